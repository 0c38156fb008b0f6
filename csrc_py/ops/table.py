"""The table of pointwise ops: each one's formula, the dtypes that it takes and how it promotes them."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch

from csrc_py.ir import primitives, storage
from csrc_py.ir.expr import Expr, constant, pair, where
from csrc_py.ir.promotion import KINDS, NUMBER, SCALAR, complex_of, family, promote
from csrc_py.ops import chains, division, elementary, order, polar, power
from csrc_py.ops.arithmetic import divide

_ROUNDINGS = {torch.float16: storage.round_to_float16, torch.bfloat16: storage.round_to_bfloat16}


class Value(NamedTuple):
    """A tensor or number in a program. `expr` has the dtype in which `dtype` is computed."""

    expr: Expr
    dtype: torch.dtype
    kind: str


@dataclass(frozen=True)
class Pointwise:
    formula: Callable[..., Expr]
    arity: int = 1
    families: str = "bifc"  # which promoted dtypes it takes
    floats: bool = False  # bool and integers become the default float
    mixed: bool = False  # a real operand stays real beside a complex one
    rounds: bool = False  # operands are rounded to a 16-bit result dtype first, as the op has jumps
    to: torch.dtype | None = None  # the operand is converted to this dtype
    widens: bool = False  # a 16-bit float becomes float32
    same_dtype: bool = False
    real_parameter: bool = False  # the last operand cannot be complex
    conditions: int = 0  # leading bool operands, which stay out of promotion

    def __call__(self, name: str, operands: list[Value], default: torch.dtype) -> Value:
        conditions, values = operands[: self.conditions], operands[self.conditions :]
        if any(condition.dtype != torch.bool for condition in conditions):
            raise RuntimeError(f"{name}: the condition must be a bool tensor, got {conditions[0].dtype}")
        if self.same_dtype and values[0].dtype != values[1].dtype:
            raise NotImplementedError(f"{name}: expected one dtype, got {values[0].dtype} and {values[1].dtype}")
        if self.real_parameter and values[-1].dtype.is_complex:
            raise RuntimeError(f"{name}: the second argument must be real, got {values[-1].dtype}")
        common = self.to or promote(((value.dtype, value.kind) for value in values), default)
        if self.floats and family(common) in "bi":
            common = default
        if self.widens and common in _ROUNDINGS:
            common = torch.float32
        if family(common) not in self.families:
            raise NotImplementedError(f"{name}: not implemented for {common}")
        expr = self.formula(*(value.expr for value in conditions), *(self._cast(v, common) for v in values))
        dtype = complex_of(common) if expr.is_complex else common.to_real()
        kind = min((value.kind for value in operands), key=KINDS.index)
        return Value(expr, torch.bool if expr.dtype == torch.bool else dtype, kind.replace(NUMBER, SCALAR))

    def _cast(self, value: Value, common: torch.dtype) -> Expr:
        dtype = storage.computed_as(common)
        expr = value.expr.to(dtype.to_real() if self.mixed and not value.expr.is_complex else dtype)
        return _ROUNDINGS[common](expr) if self.rounds and common in _ROUNDINGS and value.dtype != common else expr


POINTWISE = {
    "real": Pointwise(lambda z: z.real),
    "imag": Pointwise(lambda z: z.imag, families="c"),
    "conj_physical": Pointwise(Expr.conj),
    "complex": Pointwise(pair, 2, "f", same_dtype=True),
    "real_to_complex": Pointwise(lambda x: pair(x, 0), families="f", floats=True),
    "imag_to_complex": Pointwise(lambda x: pair(0, x), families="f", floats=True),
    "abs": Pointwise(polar.absolute, families="ifc"),
    "angle": Pointwise(polar.angle, floats=True),
    "sgn": Pointwise(polar.sgn),
    "polar": Pointwise(polar.polar, 2, "f", same_dtype=True),
    "hypot": Pointwise(polar.hypot, 2, "f"),
    "atan2": Pointwise(polar.atan2, 2, "f", floats=True),
    "maximum": Pointwise(order.maximum, 2, "bif", rounds=True),
    "minimum": Pointwise(order.minimum, 2, "bif", rounds=True),
    "floor_divide": Pointwise(division.floor_divide, 2, "if"),
    "remainder": Pointwise(division.remainder, 2, "ifc", rounds=True),
    "pow": Pointwise(power.power, 2),
    "exp": Pointwise(elementary.exp, floats=True),
    "log": Pointwise(elementary.log, floats=True),
    "sqrt": Pointwise(elementary.sqrt, floats=True),
    "compress": Pointwise(chains.compress, 2, floats=True, mixed=True, real_parameter=True),
    "modrelu": Pointwise(chains.modrelu, 2, floats=True, mixed=True, real_parameter=True),
    # The rest appear only inside fused chains and copies.
    "clone": Pointwise(lambda x: x),
    "autocast": Pointwise(lambda x: x, widens=True),
    "add": Pointwise(operator.add, 2, mixed=True),
    "sub": Pointwise(operator.sub, 2, "ifc", mixed=True),
    "mul": Pointwise(operator.mul, 2, mixed=True),
    "div": Pointwise(divide, 2, floats=True, mixed=True),
    "neg": Pointwise(operator.neg, families="ifc"),
    "square": Pointwise(lambda x: x * x, families="ifc"),
    "sin": Pointwise(elementary.sin, floats=True),
    "cos": Pointwise(elementary.cos, floats=True),
    "detach": Pointwise(primitives.detach),
    "float": Pointwise(lambda x: x, to=torch.float32),
    "double": Pointwise(lambda x: x, to=torch.float64),
    "ones_like": Pointwise(lambda x: constant(1, x.dtype)),
    "zeros_like": Pointwise(lambda x: constant(0, x.dtype)),
    "relu": Pointwise(order.relu, families="if"),
    "clamp_min": Pointwise(order.clamp_min, 2, "if", rounds=True),
    "clamp_max": Pointwise(order.clamp_max, 2, "if", rounds=True),
    "where": Pointwise(where, 3, conditions=1),
    "lt": Pointwise(operator.lt, 2, "bif", rounds=True),
    "le": Pointwise(operator.le, 2, "bif", rounds=True),
    "gt": Pointwise(operator.gt, 2, "bif", rounds=True),
    "ge": Pointwise(operator.ge, 2, "bif", rounds=True),
    "eq": Pointwise(operator.eq, 2, rounds=True),
    "ne": Pointwise(operator.ne, 2, rounds=True),
    "bitwise_and": Pointwise(operator.and_, 2, "bi"),
    "bitwise_or": Pointwise(operator.or_, 2, "bi"),
    "bitwise_xor": Pointwise(operator.xor, 2, "bi"),
    "bitwise_not": Pointwise(operator.invert, families="b"),
}
