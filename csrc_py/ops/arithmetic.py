"""Sums, products and quotients, and the forms of a quotient that gradients are made of."""

from csrc_py.ir.branches import branch
from csrc_py.ir.expr import Expr, fma, holomorphic, join, op, scale, where
from csrc_py.ir.floats import format_of, isfinite, isinf, ldexp, moderate, split, two_to, within
from csrc_py.ir.primitives import copysign


def norm(z: Expr) -> Expr:
    return fma(z.real, z.real, z.imag * z.imag)


def unit_infinity(z: Expr) -> Expr:
    """Infinite parts become ±1 and finite ones ±0. NaN stays."""
    return join([where(isinf(part), copysign(1, part), part * 0) for part in z.parts])


def _textbook_quotient(a: Expr, b: Expr, special: Expr) -> Expr:
    safe = within(norm(b), 0.6) & (moderate(a, 0.6) | (a == 0))
    return branch(~safe, special, a * b.conj() / norm(b))


_quotient_rule = holomorphic(lambda g, a, b: [shrink(g, b), -scale(shrink(g, b), shrink(a, b))])


@op(_quotient_rule)
def divide(a: Expr, b: Expr) -> Expr:
    if not b.is_complex:
        return a / b
    (top, up), (bottom, down) = split(a), split(b)
    vanishes = isinf(b) & isfinite(a)
    bottom = where(vanishes, unit_infinity(b), bottom)
    scaled = top * bottom.conj() / norm(bottom)
    scaled = where(vanishes, scaled * 0, ldexp(scaled, up - down))
    return _textbook_quotient(a, b, where(b == 0, a.to(b.dtype) / norm(b), scaled))


@op(_quotient_rule)
def shrink(g: Expr, b: Expr) -> Expr:
    """The quotient in the chain rule: 0 where g is 0 or b is infinite, whatever the other is."""
    if not b.is_complex:
        return join([where((part == 0) | isinf(b), 0, part / b) for part in g.parts])
    (top, up), (bottom, down) = split(g), split(b)
    scaled = ldexp(shrink(scale(top, where(b == 0, 1, bottom).conj()), norm(bottom)), up - down)
    return _textbook_quotient(g, b, where(isinf(b), 0, scaled))


def over(g: Expr, z: Expr) -> Expr:
    """`shrink`, but 0 at the origin whatever g is. The same holds for its derivatives of every order."""
    return where(z == 0, 0, shrink(g, where(z == 0, 1, z)))


def times_parts(c: Expr, m: Expr, k: Expr) -> Expr:
    """The gradient c m 2^k, also where the slope m 2^k alone is out of range. For bodies only."""
    (mc, ec), (mm, em) = split(c), split(m)
    slope = m * two_to(k)
    usual = (abs(k) < format_of(k).bias - 2) & (moderate(slope) | (m == 0))
    return branch(~usual, where(c == 0, 0, ldexp(scale(mc, mm), k + ec + em)), scale(c, slope))
