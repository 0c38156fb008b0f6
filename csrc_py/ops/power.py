"""pow and its two partial derivatives, for integer, real and complex operands."""

from typing import Any, NamedTuple

import torch

from csrc_py.ir.branches import branch, branches, refine
from csrc_py.ir.expr import Expr, constant, fma, holomorphic, op, scale, where
from csrc_py.ir.floats import (
    INF,
    NAN,
    exact_product,
    exponent,
    format_of,
    isinf,
    ldexp,
    mantissa,
    moderate,
    split,
    two_to,
    within,
)
from csrc_py.ir.primitives import floor, isnan, signbit
from csrc_py.ir.program import Attributes
from csrc_py.ir.promotion import Kind, family, inexact
from csrc_py.ops.arithmetic import divide, shrink, square
from csrc_py.ops.elementary import assemble, centred, exp_of_sum, exp_parts, log, log_parts, long_log
from csrc_py.ops.fixed_powers import (
    FRACTION,
    POWER_HINTS,
    WHOLE,
    fraction_gradient,
    fraction_power,
    half_power,
    inverse_root,
    power_hint,
    whole_power,
)
from csrc_py.ops.record import Record, Reroute, spelled, swapped


def _signed(size: Expr, x: Expr, y: Expr) -> Expr:
    """Give |x| ** y the sign of x ** y."""
    whole = floor(y) == y
    odd = whole & (floor(y * 0.5) != y * 0.5)
    return where((x < 0) & (x > -INF) & ~whole, NAN, where(signbit(x) & odd, -size, size))


def _at_pole(x: Expr, y: Expr) -> Expr:
    """x ** y for an x that is zero or infinite."""
    vanishes = where(x == 0, y.real > 0, y.real < 0)
    size = where(vanishes, 0, constant(complex(INF, NAN) if x.is_complex else INF, x.dtype))
    size = where(y == 0, 1, where(isnan(y), y, size))
    return size if x.is_complex else _signed(size, x, y)


def _parts(x: Expr, y: Expr) -> list[Expr]:
    """[m, k] with x ** y = m 2^k."""
    if x.is_complex:
        m, k = exp_parts(y * log(x))
        edge = (x == 0) | (x == 1) | (y == 0)
        return branches(edge, [where(x == 1, x, _at_pole(x, y)), constant(0, k.dtype)], [m, k])
    high, low = log_parts(abs(x))
    product, error = exact_product(y, high)
    m, k = exp_parts(product, fma(y, low, error))
    one = (y == 0) | (x == 1) | ((x == -1) & ~isnan(y))
    return branches(~(x > 0) | isnan(m), [_signed(where(one, 1, m), x, y), where(one, 0, k)], [m, k])


class _Ordinary(NamedTuple):
    """x ** y and log x of real numbers, by the formulas with no tests. They hold, with room to spare, unless `rare`."""

    value: Expr
    logarithm: Expr
    rare: Expr


def _ordinary(x: Expr, y: Expr) -> _Ordinary:
    high, low = long_log(*centred(mantissa(x), exponent(x)))
    product, error = exact_product(y, high)
    m, k = exp_of_sum(product, fma(y, low, error))
    return _Ordinary(m * two_to(k), high, ~(within(x, 0.4) & (abs(k) < 0.4 * format_of(x).bias)))


def _squarings(result: Expr, x: Expr, y: Expr, bits: int, left: int) -> Expr:
    """result x ** y for y >= 0: `bits` steps of square and multiply, then more only if y has bits left."""
    for _ in range(min(bits, left)):
        result, x, y = where((y & 1) == 0, result, result * x), x * x, y >> 1
    return result if bits >= left else branch(y > 0, _squarings(result, x, y, 3 * bits, left - bits), result)


def _integer_power(x: Expr, y: Expr) -> Expr:
    if x.dtype == torch.bool:
        return x | ~y
    one = constant(1, x.dtype)
    inverse = where(abs(x) == 1, where((y & 1) == 0, one, x), 0)
    return where(y < 0, inverse, _squarings(one, x, where(y < 0, 0, y), 2, 8 * x.dtype.itemsize))


@op(holomorphic(lambda g, x, y: [base_grad(g, x, y), exponent_grad(g, x, y)]))
def power(x: Expr, y: Expr) -> Expr:
    if not inexact(x.dtype):
        return _integer_power(x, y)
    general = assemble(*_parts(x, y))
    return general if x.is_complex else branch(_ordinary(x, y).rare, general, _ordinary(x, y).value)


def _mixed_grad(c: Expr, x: Expr, y: Expr) -> Expr:
    """c times the derivative of x ** y by both x and y."""
    return scale(c, scale(power(x, y - 1), 1 + scale(y, log(x))))


def _base_rule(g: Expr, c: Expr, x: Expr, y: Expr) -> list[Expr]:
    both = scale(g, c)
    rounds = (abs(y.real) > format_of(y).whole) & (x != 0)  # where y - 1 may have the parity of y
    curvature = refine(rounds, shrink(base_grad(scale(both, y - 1), x, y), x), base_grad(scale(both, y), x, y - 1))
    return [base_grad(g, x, y), curvature, _mixed_grad(both, x, y)]


@op(holomorphic(_base_rule))
def base_grad(c: Expr, x: Expr, y: Expr) -> Expr:
    """c y x ** (y - 1), with no factor leaving the range before the product does."""
    (mc, ec), (mx, ex), (my, ey), (m, k) = split(c), split(x), split(y), _parts(x, y)
    value = assemble(m, k)
    ratio = divide(value, x)  # y - 1 may round, so it cannot be the exponent
    slope = y * ratio
    special = ldexp(mc * my * divide(m, mx), ec + ey + k - ex)
    special = where((x == 0) | isinf(x), scale(c, scale(y, _at_pole(x, y - 1))), special)
    special = where((y == 0) | (c == 0) | (isinf(y) & (k < 0)), 0, where(y == 1, c, special))
    general = branch(~(moderate(value) & moderate(ratio) & moderate(slope)), special, scale(c, slope))
    if x.is_complex:
        return general
    usual = _ordinary(x, y)
    return branch(usual.rare | ~moderate(y, 0.15), general, scale(c, y * (usual.value / x)))


def _exponent_rule(g: Expr, c: Expr, x: Expr, y: Expr) -> list[Expr]:
    return [exponent_grad(g, x, y), _mixed_grad(scale(g, c), x, y), exponent_grad(scale(scale(g, c), log(x)), x, y)]


@op(holomorphic(_exponent_rule))
def exponent_grad(c: Expr, x: Expr, y: Expr) -> Expr:
    """c x ** y log x, likewise."""
    logarithm = log(x) if x.is_complex else where(x < 0, NAN, log_parts(abs(x))[0])
    (mc, ec), (m, k) = split(c), _parts(x, y)
    value = assemble(m, k)
    level = (c == 0) | (x == 1) | ((x == 0) & (y.real >= 0)) | ((x == INF) & (y.real < 0))
    special = where(level, 0, ldexp(mc * m * logarithm, ec + k))
    general = branch(~(moderate(value) & moderate(value * logarithm)), special, scale(c, value * logarithm))
    if x.is_complex:
        return general
    usual = _ordinary(x, y)
    return branch(usual.rare, general, scale(c, usual.value * usual.logarithm))


@op(_base_rule)
def fraction_grad(c: Expr, x: Expr, y: Expr) -> Expr:
    return fraction_gradient(c, x, y)


@op(lambda g, x, y: [fraction_grad(g, x, y), None])
def fraction(x: Expr, y: Expr) -> Expr:
    return fraction_power(x, y)


def hinted_power(x: Expr, y: Expr, hint: Attributes) -> Expr:
    if not hint or not x.dtype.to_real().is_floating_point or (hint == FRACTION and x.is_complex):
        return power(x, y)
    if hint == FRACTION:
        return fraction(x, y)
    if hint[0] in WHOLE:
        return x if hint[0] == 1 else square(x) if hint[0] == 2 else whole_power(x, hint[0])
    return half_power(x) if hint[0] > 0 else inverse_root(x)


def _check_exponent(x: Any, y: Any) -> None:
    if isinstance(y, int) and hasattr(x, "dtype") and family(x.dtype) in "bi":
        if y < 0:
            raise RuntimeError("pow: Integers to negative integer powers are not allowed.")
        if x.dtype != torch.bool and y > torch.iinfo(x.dtype).max:
            raise RuntimeError(f"pow: the exponent {y} cannot be converted to {x.dtype} without overflow")


RECORDS = [
    Record(
        "pow",
        hinted_power,
        spelled("pow __pow__", lambda input, exponent: (input, exponent)) | spelled("__rpow__", swapped),
        2,
        autocast="cuda",
        check=_check_exponent,
        hint=power_hint,
        hints=POWER_HINTS,
        contiguous=lambda x, y: x.kind is Kind.NUMBER,
        sparse=True,
        reroute=Reroute.ALWAYS,
        cost=4,
    ),
]
