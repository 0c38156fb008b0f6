"""floor_divide and remainder, for integer, real and complex operands."""

import torch

from csrc_py.ir.branches import branch, refine
from csrc_py.ir.expr import Expr, flat, fma, join, op, pair, scale, where
from csrc_py.ir.floats import NAN, exact_product, exact_sum, format_of, isinf, ldexp, split
from csrc_py.ir.primitives import copysign, floor, fmod, nonzero, truncated_quotient
from csrc_py.ops.arithmetic import divide, norm
from csrc_py.ops.record import Record, Reroute, binary, spelled, swapped


def _opposed(r: Expr, y: Expr) -> Expr:
    """Whether a remainder has the wrong sign for its divisor."""
    return where(y < 0, r > 0, r < 0)


def integer_quotient(x: Expr, y: Expr) -> Expr:
    """x // y by the integer divider, which is kept from the two divisors that make it fault."""
    y = nonzero(y)
    if not x.dtype.is_signed:
        return truncated_quotient(x, y)
    q = truncated_quotient(x, where(y == -1, 1, y))
    return where(y == -1, -x, where(_opposed(x - q * y, y), q - 1, q))


@op(flat)
def floor_divide(x: Expr, y: Expr) -> Expr:
    if x.dtype.is_floating_point:
        # The rounded quotient's floor is right or one too high, and the exact remainder tells which.
        q = floor(x / y)
        high = _opposed(where(q == 0, x, fma(-q, y, x)), y) & (abs(q) < 2 * format_of(x).whole)
        return where(isinf(x) & (y != 0), NAN, where(high, q - 1, q))
    # CPUs divide vectors of floats but not of integers, and a wide enough float gives the exact floor.
    wide = torch.float32 if x.dtype.itemsize < 4 else torch.float64
    q = floor(x.to(wide) / nonzero(y).to(wide)).to(x.dtype)
    if x.dtype.itemsize == 8:
        return branch(abs(x.to(wide)) > 2.0**52, integer_quotient(x, y), q)
    return where(y == -1, -x, q) if x.dtype.is_signed else q


def library_remainder(x: Expr, y: Expr) -> Expr:
    r = fmod(x, y)
    return copysign(where(_opposed(r, y), r + y, r), y)


def _round_away(x: Expr) -> Expr:
    whole = floor(abs(x))
    return copysign(where(abs(x) - whole >= 0.5, whole + 1, whole), x)


@op(flat)
def nearest_quotient(x: Expr, y: Expr) -> Expr:
    """x / y with each part rounded, halves away from zero. In float64, ties of 24-bit integers are exact."""
    return join([_round_away(part) for part in divide(x.to(torch.complex128), y.to(torch.complex128)).parts]).to(
        x.dtype
    )


def _less_products(x: Expr, a: Expr, b: Expr, c: Expr, d: Expr) -> Expr:
    """x - (a b + c d), keeping the digits that survive when they nearly cancel."""
    (first, first_low), (second, second_low) = exact_product(a, b), exact_product(c, d)
    total, low = exact_sum(first, second)
    return (x - total) - (low + (first_low + second_low))


def _complex_remainder(x: Expr, y: Expr) -> Expr:
    """Work in units of the divisor's size.

    A quotient too large for float64 to round is first cut down: x conj(y), taken modulo |y|^2 part by part,
    is conj(y) times a number that differs from x by a multiple of y.
    """
    (mx, ex), (unit, e) = split(x), split(y)
    scaled = ldexp(mx, where(ex - e > 900, 900, ex - e))
    a, b, c, d, size = *scaled.parts, *unit.parts, norm(unit)
    ac, bd, bc, ad = (fmod(term, size) for term in (a * c, b * d, b * c, a * d))
    huge = (ex - e > 46) & (x != 0)
    scaled = branch(huge, pair(ac + bd, bc - ad) * unit / size, scaled)
    q = nearest_quotient(scaled, unit)
    real = _less_products(scaled.real, c, q.real, -d, q.imag)
    imag = _less_products(scaled.imag, c, q.imag, d, q.real)
    return where((q == 0) & ~huge, x, ldexp(pair(real, imag), e))


def _remainder_rule(g: Expr, x: Expr, y: Expr) -> list[Expr]:
    q = nearest_quotient(x, y) if x.is_complex else floor_divide(x, y)
    (mg, eg), (mx, ex), (my, ey) = split(g), split(x), split(y)
    past_range = ldexp(scale(mg, divide(mx, my).conj()), eg + ex - ey)
    return [g, -refine(isinf(q) & (y != 0), past_range, scale(g, q.conj()))]


@op(_remainder_rule)
def remainder(x: Expr, y: Expr) -> Expr:
    if x.is_complex:
        return _complex_remainder(x.to(torch.complex128), y.to(torch.complex128)).to(x.dtype)
    q = floor_divide(x, y)
    if not x.dtype.is_floating_point:
        return x - q * y
    exact = (abs(q) < 2 * format_of(x).whole) & ~isinf(y)
    return branch(~exact, library_remainder(x, y), copysign(fma(-q, y, x), y))


def _floored(input: object, other: object, *, rounding_mode: str) -> tuple[object, object] | None:
    return (input, other) if rounding_mode == "floor" else None


RECORDS = [
    Record(
        "floor_divide",
        floor_divide,
        spelled("floor_divide __floordiv__", binary)
        | spelled("__rfloordiv__", swapped)
        | spelled("div divide", _floored),
        2,
        families="if",
        sparse=True,
        reroute=Reroute.ALWAYS,
        cost=2,
    ),
    Record(
        "remainder",
        remainder,
        spelled("remainder __mod__", binary) | spelled("__rmod__", swapped),
        2,
        families="ifc",
        rounds=True,
        reroute=Reroute.ALWAYS,
        cost=3,
    ),
]
