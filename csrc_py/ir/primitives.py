"""The real primitives that every back end supplies, beside those of the operators, and small helpers on them."""

from collections.abc import Sequence

import torch

from csrc_py.ir.expr import Expr, Op, boolean, constant, flat, fma, node, op, pair, where

floor, copysign = Op("floor", rule=flat), Op("copysign")
root = Op("root")  # the square root of a real number
truncated_quotient = Op("truncated_quotient")  # of integers; the divisor is neither 0 nor -1
BITCAST, LIBRARY, ALARM = Op("bitcast"), Op("library"), Op("alarm")


def bitcast(x: Expr, dtype: torch.dtype) -> Expr:
    return node(BITCAST, (x,), dtype)


def library(name: str, *args: Expr) -> Expr:
    """Call the target's own maths function. On the CPU this runs lane by lane, so keep it in a branch."""
    return node(LIBRARY, args, args[0].dtype, name)


def alarm(x: Expr, condition: Expr, message: str) -> Expr:
    """The real number x. Where the condition holds, a CPU kernel's plan raises; a GPU's would have to synchronise."""
    return node(ALARM, (x, condition), x.dtype, message)


@op()
def nonzero(y: Expr) -> Expr:
    """An integer divisor that the divider can take."""
    return alarm(where(y == 0, 1, y), y == 0, "ZeroDivisionError: an integer divisor is 0")


@op()
def fmod(x: Expr, y: Expr) -> Expr:
    return library("fmod", x, y)


@op(flat)
def detach(x: Expr) -> Expr:
    return x


def times_i(z: Expr) -> Expr:
    return pair(-z.imag, z.real) if z.is_complex else pair(0, z)


@op()
def residual(a: Expr, b: Expr, c: Expr) -> Expr:
    """a b - c with the product unrounded, for c near a b and all far from the ends of the range."""
    return fma(a, b, -c)


@op(result=boolean)
def signbit(x: Expr) -> Expr:
    return bitcast(x, torch.int32 if x.dtype == torch.float32 else torch.int64) < 0


def isnan(x: Expr) -> Expr:
    return x != x


def clip(x: Expr, limit: float) -> Expr:
    """x held within ±limit. NaN stays NaN."""
    x = where(x > limit, limit, x)
    return where(x < -limit, -limit, x)


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """Horner's rule, from the highest coefficient down."""
    value = constant(coefficients[0], x.dtype)
    for coefficient in coefficients[1:]:
        value = fma(value, x, coefficient)
    return value
