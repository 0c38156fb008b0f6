"""Powers whose exponent is a Python number of a common kind. They are far shorter than the general formula."""

import math
import operator
from functools import reduce

from csrc_py.ir.branches import branch
from csrc_py.ir.expr import Expr, constant, fma, holomorphic, op, scale, where
from csrc_py.ir.floats import (
    INF,
    NAN,
    exact_product,
    exponent,
    isinf,
    ldexp,
    mantissa,
    moderate,
    nearest,
    split,
    two_to,
    within,
)
from csrc_py.ir.program import Attributes
from csrc_py.ops.arithmetic import divide, shrink
from csrc_py.ops.elementary import centred, log_near_one, small_expm1, sqrt

WHOLE, FRACTION = (1, 2, 3, -1, -2), (0, 0.8)
POWER_HINTS: tuple[Attributes, ...] = (*((y,) for y in (*WHOLE, 0.5, -0.5)), FRACTION)
_EXACT = {hint[0]: hint for hint in POWER_HINTS if len(hint) == 1}


def power_hint(y: complex) -> Attributes:
    """The exponent itself if it has a formula, or FRACTION if it lies in that range."""
    return _EXACT.get(y) or (FRACTION if type(y) is float and 2.0**-10 < y < FRACTION[1] else ())  # type: ignore[call-overload]


def _whole_power(x: Expr, n: float) -> Expr:
    if n < 0:
        return reduce(divide, [x] * int(-n - 1), divide(1, x))
    return reduce(operator.mul, [x] * int(n)) if n else constant(1, x.dtype)


def _monomial_rule(g: Expr, c: Expr, x: Expr, k: Expr, n: Expr) -> list[Expr | None]:
    slope = monomial(scale(g, c), x, k.attr * n.attr, n.attr - 1) if n.attr else None
    return [monomial(g, x, k, n), slope, None, None]


@op(holomorphic(_monomial_rule))
def monomial(c: Expr, x: Expr, k: Expr, n: Expr) -> Expr:
    """The gradient c k x^n for small constants k and n, n whole. No factor leaves the range before the product."""
    (mc, ec), (mx, ex), slope = split(c), split(x), k * _whole_power(x, n.attr)
    special = ldexp(scale(mc, k * _whole_power(mx, n.attr)), ec + n * ex)
    usual = moderate(slope) | (x == 0) if n.attr > 0 else moderate(slope)
    return branch(~usual, special, scale(c, slope))


@op(holomorphic(lambda g, x, n: [monomial(g, x, n, n.attr - 1), None]))
def whole_power(x: Expr, n: Expr) -> Expr:
    return _whole_power(x, n.attr)


@op(holomorphic(lambda g, x: [shrink(g, 2 * half_power(x))]))
def half_power(x: Expr) -> Expr:
    """x ** 0.5, which unlike sqrt is +0 at -0 and +inf at -inf."""
    return sqrt(x) if x.is_complex else where(x == -INF, INF, abs(sqrt(x)))


@op(holomorphic(lambda g, c, x: [inverse_root_grad(g, x), -1.5 * shrink(inverse_root_grad(scale(g, c), x), x)]))
def inverse_root_grad(c: Expr, x: Expr) -> Expr:
    """-c / (2 x √x)."""
    (mc, ec), (mx, ex), (mr, er) = split(c), split(x if x.is_complex else abs(x)), split(half_power(x))
    special = where(isinf(x), 0, ldexp(shrink(mc, -2 * mx * mr), ec - ex - er))
    return branch(~moderate(x, 0.6), special, shrink(c, -2 * x * half_power(x)))


@op(holomorphic(lambda g, x: [inverse_root_grad(g, x)]))
def inverse_root(x: Expr) -> Expr:
    return divide(1, half_power(x))


def _fraction_parts(m: Expr, e: Expr, y: Expr) -> tuple[Expr, Expr]:
    """(p, k) with (m 2^e) ** y = p 2^k, for m in [1, 2). As y < 1, only y e needs more than one float."""
    f, e = centred(m, e)
    logarithm, (high, low) = y * log_near_one(f), exact_product(y, e)
    k = nearest(fma(logarithm, math.log2(math.e), high), 1)
    return 1 + small_expm1(fma((high - k) + low, math.log(2), logarithm)), k


def _usual_fraction(x: Expr, y: Expr) -> tuple[Expr, Expr]:
    """x ** y, and whether x is too large, too small or negative for that formula. Zero is not."""
    p, k = _fraction_parts(mantissa(x), exponent(x), y)
    return where(x == 0, 0, p * two_to(k)), ~(within(x, 0.8) | (x == 0))


def fraction_power(x: Expr, y: Expr) -> Expr:
    """The body of x ** y for real x and y in FRACTION."""
    usual, rare = _usual_fraction(x, y)
    return branch(rare, where(isinf(x), INF, where(x > 0, ldexp(*_fraction_parts(*split(x), y)), NAN)), usual)


def fraction_gradient(c: Expr, x: Expr, y: Expr) -> Expr:
    """The body of c y x ** (y - 1), likewise."""
    (usual, rare), (mc, ec), (m, e) = _usual_fraction(x, y), split(c), split(x)
    p, k = _fraction_parts(m, e, y)
    special = where(isinf(x) | (c == 0), 0, where(x > 0, ldexp(mc * (y * p / m), ec + k - e), NAN))
    return branch(rare, special, scale(c, where(x == 0, INF, y * usual / x)))
