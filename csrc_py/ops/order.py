"""maximum, minimum and the ops that clip."""

from csrc_py.ir.expr import Expr, op, where
from csrc_py.ir.primitives import isnan, signbit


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
