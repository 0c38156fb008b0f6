"""maximum, minimum and the ops that clip."""

import operator
from collections.abc import Callable

from csrc_py.ir.expr import Expr, op, where
from csrc_py.ir.primitives import isnan, signbit
from csrc_py.ops.record import Binder, Record, Reroute, binary, spelled


def _share(g: Expr, loses: Expr, ties: Expr) -> Expr:
    return where(loses, 0, where(ties, g * 0.5, g))


def _above(x: Expr, y: Expr) -> Expr:
    """x > y, with +0 above -0."""
    return (x > y) | ((x == y) & signbit(y)) if x.dtype.is_floating_point else x > y


@op(lambda g, x, y: [_share(g, x < y, x == y), _share(g, x > y, x == y)])
def maximum(x: Expr, y: Expr) -> Expr:
    return where(_above(x, y) | isnan(x), x, y)


@op(lambda g, x, y: [_share(g, x > y, x == y), _share(g, x < y, x == y)])
def minimum(x: Expr, y: Expr) -> Expr:
    return where(_above(y, x) | isnan(x), x, y)


@op(lambda g, x, low: [where(x >= low, g, 0), where(x < low, g, 0)])
def clamp_min(x: Expr, low: Expr) -> Expr:
    return where((x < low) | isnan(low), low, x)


@op(lambda g, x, high: [where(x <= high, g, 0), where(x > high, g, 0)])
def clamp_max(x: Expr, high: Expr) -> Expr:
    return where((x > high) | isnan(high), high, x)


def relu(x: Expr) -> Expr:
    return where(x <= 0, 0, x)


def _of_two_tensors(input: object, other: object) -> tuple[object, object] | None:
    return (input, other) if hasattr(other, "dtype") else None


def _clamping(low: bool, high: bool) -> Binder:
    def bind(input: object, min: object = None, max: object = None) -> tuple[object, ...] | None:
        bounds = [bound for bound in (min, max) if bound is not None]
        return (input, *bounds) if (min is not None, max is not None) == (low, high) else None

    return bind


def _clamp(x: Expr, low: Expr, high: Expr) -> Expr:
    return clamp_max(clamp_min(x, low), high)


def _comparison(name: str, formula: Callable[..., Expr], alias: str, families: str = "bif") -> Record:
    return Record(name, formula, spelled(f"{name} {alias}", binary), 2, families=families, rounds=True)


def _logic(name: str, formula: Callable[[Expr, Expr], Expr]) -> list[Record]:
    return [
        Record(f"bitwise_{name}", formula, spelled(f"bitwise_{name} __{name}__ __r{name}__", binary), 2, families="bi"),
        Record(f"logical_{name}", lambda a, b: formula(a != 0, b != 0), spelled(f"logical_{name}", binary), 2),
    ]


RECORDS = [
    *(
        Record(
            name,
            formula,
            spelled(f"{name} {name[:3]}", _of_two_tensors),
            2,
            families="bif",
            rounds=True,
            torchs="bi",
            reroute=Reroute.ALWAYS,
        )
        for name, formula in (("maximum", maximum), ("minimum", minimum))
    ),
    Record("clamp", _clamp, spelled("clamp clip", _clamping(True, True)), 3, families="if", rounds=True),
    Record(
        "clamp_min",
        clamp_min,
        spelled("clamp clip clamp_min", _clamping(True, False)),
        2,
        families="if",
        rounds=True,
    ),
    Record(
        "clamp_max",
        clamp_max,
        spelled("clamp clip", _clamping(False, True)) | spelled("clamp_max", lambda input, max: (input, max)),
        2,
        families="if",
        rounds=True,
    ),
    Record(
        "hardtanh",
        lambda x, low, high: where(x <= low, low, where(x >= high, high, x)),
        spelled(
            "hardtanh",
            lambda input, min_val=-1.0, max_val=1.0: (input, min_val, max_val) if min_val <= max_val else None,
        )
        | spelled("relu6", lambda input: (input, 0, 6)),
        3,
        families="f",
        rounds=True,
        parameters=2,
    ),
    Record("relu", relu, spelled("relu"), families="if"),
    Record(
        "where",
        where,
        spelled("torch.where", lambda condition, input, other: (condition, input, other))
        | spelled("Tensor.where", lambda input, condition, other: (condition, input, other)),
        3,
        conditions=1,
    ),
    _comparison("lt", operator.lt, "less"),
    _comparison("le", operator.le, "less_equal"),
    _comparison("gt", operator.gt, "greater"),
    _comparison("ge", operator.ge, "greater_equal"),
    _comparison("eq", operator.eq, "", "bifc"),
    _comparison("ne", operator.ne, "not_equal", "bifc"),
    *_logic("and", operator.and_),
    *_logic("or", operator.or_),
    *_logic("xor", operator.xor),
    Record("bitwise_not", operator.invert, spelled("bitwise_not __invert__"), families="b"),
    Record("logical_not", lambda x: x == 0, spelled("logical_not")),
]
