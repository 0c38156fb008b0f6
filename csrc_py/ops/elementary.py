"""exp, log and sqrt, real and complex."""

import math

from csrc_py.ir.branches import branch, branches
from csrc_py.ir.expr import Expr, constant, fma, holomorphic, op, pair, scale, where
from csrc_py.ir.floats import (
    INF,
    NAN,
    exact_product,
    exact_sum,
    exponent,
    format_of,
    isfinite,
    isinf,
    ldexp,
    mantissa,
    nearest,
    ordered_sum,
    split,
    two_to,
)
from csrc_py.ir.primitives import clip, copysign, floor, isnan, polynomial, residual, root
from csrc_py.ops import coefficients
from csrc_py.ops.arithmetic import norm, shrink
from csrc_py.ops.polar import angle, cis, extreme
from csrc_py.ops.record import Keeps, Record, Reroute, spelled


def small_expm1(r: Expr) -> Expr:
    return fma(r * r, polynomial(r, coefficients.EXP[r.dtype]), r)


def _unclipped_exp_parts(x: Expr) -> tuple[Expr, Expr]:
    head, rest = coefficients.LOG_2[x.dtype]
    k = nearest(x, math.log2(math.e))
    return 1 + small_expm1(fma(k, -rest, fma(k, -head, x))), k


def exp_parts(x: Expr, low: Expr | None = None) -> tuple[Expr, Expr]:
    """(m, k) with exp(x + low) = m 2^k and |m| near 1, far past the point where exp itself overflows."""
    if x.is_complex:
        m, k = exp_parts(x.real)
        lost = where(x.real == -INF, 0j, where(x.real == INF, pair(m, NAN), pair(NAN, m * NAN)))
        edge = where(x.imag == 0, pair(m, x.imag), where(isfinite(x.imag), m * cis(x.imag), lost))
        m, k = branches(~isfinite(x), [edge, where(isnan(k), 0, k)], [m * cis(x.imag), k])
        return m, k
    limit = 3.2 * format_of(x).bias  # beyond it, no three finite factors bring the result back into range
    held = clip(x, limit)
    if low is None:
        return _unclipped_exp_parts(held)
    return exp_of_sum(held, where(abs(x) < limit, low, 0))


def exp_of_sum(x: Expr, low: Expr) -> tuple[Expr, Expr]:
    """`exp_parts` of a real number that needs no clipping."""
    head, rest = coefficients.LOG_2[x.dtype]
    k = nearest(x, math.log2(math.e))
    r = fma(k, -head, x)  # exact
    # Only the last sum rounds much, so a power that a float can hold comes out exactly.
    low = fma(k, -rest, low)
    high, carry = ordered_sum(constant(1, x.dtype), r)
    r = r + low
    return high + fma(r * r, polynomial(r, coefficients.EXP[r.dtype]), carry + low), k


def _in_range(k: Expr) -> Expr:
    return abs(k) < format_of(k).bias - 2


def assemble(m: Expr, k: Expr) -> Expr:
    """m 2^k from `exp_parts`."""
    return branch(~_in_range(k), ldexp(m, k), m * two_to(k))


@op(holomorphic(lambda g, x: [times_exp(g, x)]))
def exp(x: Expr) -> Expr:
    if x.is_complex:
        return assemble(*exp_parts(x))
    m, k = _unclipped_exp_parts(x)
    return branch(~_in_range(k), ldexp(*exp_parts(x)), m * two_to(k))


@op(holomorphic(lambda g, c, x: [times_exp(g, x), times_exp(scale(g, c), x)]))
def times_exp(c: Expr, x: Expr) -> Expr:
    """c exp(x), also where exp(x) alone is out of range."""
    (m, k), (factor, e) = exp_parts(x), split(c)
    special = where((c == 0) | (x.real == -INF), 0, ldexp(scale(factor, m), k + e))
    m, k = (m, k) if x.is_complex else _unclipped_exp_parts(x)
    return branch(~_in_range(k), special, scale(c, m * two_to(k)))


def near_one(x: Expr) -> tuple[Expr, Expr]:
    """(f, e) with x = (1 + f) 2^e and 1 + f within √2 of 1. Where log x is not finite, e is log x."""
    usual = (x >= format_of(x).tiny) & (x < INF)
    m, e = split(x)
    finite = (x > 0) & (x < INF)
    edge = where(x == 0, -INF, where(x > 0, x, NAN))
    m, e = branches(~usual, [where(finite, m, 1), where(finite, e, edge)], [mantissa(x), exponent(x)])
    return centred(m, e)


def centred(m: Expr, e: Expr) -> tuple[Expr, Expr]:
    """`near_one` of m 2^e, for m in [1, 2)."""
    high = m > math.sqrt(2)
    return where(high, m * 0.5, m) - 1, where(high, e + 1, e)


def log_near_one(f: Expr, low: Expr | None = None) -> Expr:
    """log(1 + f) + low. With s = f / (2 + f), log(1 + f) = 2 atanh s = f - s (f - series)."""
    s = f / (f + 2)
    series = s * s * polynomial(s * s, (*coefficients.LOG[f.dtype], 2 / 3))
    return fma(s, series - f, f) if low is None else f + fma(s, series - f, low)


def scaled_log(f: Expr, e: Expr) -> Expr:
    """log((1 + f) 2^e)."""
    head, rest = coefficients.LOG_2[f.dtype]
    return fma(e, head, log_near_one(f, e * rest))


def log_parts(x: Expr) -> tuple[Expr, Expr]:
    """log x of a real number as a sum of two floats, good to about ten more bits than one float holds."""
    f, e = near_one(x)
    high, low = long_log(f, e)
    return where(isinf(e), e, high), low


def long_log(f: Expr, e: Expr) -> tuple[Expr, Expr]:
    """`log_parts` of (1 + f) 2^e."""
    head, rest = coefficients.LOG_2[f.dtype]
    third, third_low = (constant(c, f.dtype) for c in coefficients.TWO_THIRDS[f.dtype])
    divisor, divisor_low = ordered_sum(constant(2, f.dtype), f)
    inverse = 1 / divisor
    s = f * inverse
    s_low = -fma(s, divisor_low, residual(s, divisor, f)) * inverse
    square, square_low = exact_product(s, s)
    cube, cube_low = exact_product(square, s)
    term, term_low = exact_product(cube, third)
    low = fma(fma(square_low, s, cube_low), third, fma(cube, third_low, term_low))
    low = fma(s_low, fma(square, 2, 2), low)
    high, carry = ordered_sum(s + s, term)
    high, second_carry = ordered_sum(e * head, high)
    low = fma(cube * square, polynomial(square, coefficients.LOG[f.dtype]), low + (carry + second_carry))
    return ordered_sum(high, fma(e, rest, low))


@op(holomorphic(lambda g, x: [shrink(g, x)]))
def log(x: Expr) -> Expr:
    if not x.is_complex:
        return scaled_log(*near_one(x))
    m, e = split(x)
    z, shift = branches(extreme(x), [where(isinf(x), INF, m), e], [x, constant(0, e.dtype)])
    (xx, xx_low), (yy, yy_low) = (exact_product(part, part) for part in z.parts)
    total, low = exact_sum(xx, yy)
    f, e = near_one(total)
    e = fma(shift, 2, e)
    # Near the unit circle the logarithm is as small as the rounding errors of the squared modulus.
    return pair(0.5 * scaled_log(where(e == 0, f + (low + (xx_low + yy_low)), f), e), angle(x))


@op(holomorphic(lambda g, x: [shrink(g, 2 * sqrt(x))]))
def sqrt(x: Expr) -> Expr:
    """The larger part of a complex root is √((|Re z| + |z|) / 2), and the other Im z over twice that."""
    if not x.is_complex:
        return root(x)
    m, e = split(x)
    half = floor(e * 0.5)
    scaled = ldexp(root((abs(m.real) + root(norm(m))) * two_to(e - 2 * half - 1)), half)
    large = branch(extreme(x), where(isinf(x), INF, scaled), root((abs(x.real) + root(norm(x))) * 0.5))
    small = x.imag / where(large == 0, 1, large + large)
    result = where(x.real < 0, pair(abs(small), copysign(large, x.imag)), pair(large, small))
    return where(isinf(x.imag), pair(INF, x.imag), result)


RECORDS = [
    Record(
        "exp",
        exp,
        spelled("exp"),
        floats=True,
        autocast="cuda",
        keeps=Keeps.RESULT,
        from_result="exp_backward",
        normal_result=True,
        reroute=Reroute.COMPLEX,
        cost=2,
    ),
    Record("exp_backward", lambda y, g: scale(g, y.conj()), arity=2, families="fc"),
    Record("log", log, spelled("log"), floats=True, autocast="cuda", reroute=Reroute.GRADIENT, cost=3),
    Record(
        "sqrt",
        sqrt,
        spelled("sqrt"),
        floats=True,
        sparse=True,
        keeps=Keeps.RESULT,
        from_result="sqrt_backward",
        reroute=Reroute.GRADIENT,
    ),
    Record("sqrt_backward", lambda y, g: shrink(g, 2 * y.conj()), arity=2, families="fc"),
]
