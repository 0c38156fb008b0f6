"""asin, acos and atan, real and complex. The complex forms are Kahan's, which get the sides of the cuts right."""

import math

from csrc_py.ir.branches import branch
from csrc_py.ir.expr import Expr, fma, holomorphic, join, op, pair, scale, where
from csrc_py.ir.floats import format_of
from csrc_py.ir.primitives import copysign, root
from csrc_py.ops.arithmetic import divide, norm, shrink
from csrc_py.ops.elementary import log, sqrt
from csrc_py.ops.exponentials import log1p
from csrc_py.ops.fixed_powers import monomial
from csrc_py.ops.polar import angle
from csrc_py.ops.record import Record, Reroute, spelled


def _huge(z: Expr) -> Expr:
    """Whether 1 is lost beside the square of z."""
    return sum(map(abs, z.parts[1:]), abs(z.real)) > format_of(z).whole


def _one_less(z: Expr) -> Expr:
    return join([1 - z.real, *(-part for part in z.parts[1:])])


def _asinh(x: Expr) -> Expr:
    a = abs(x)
    return copysign(log1p(fma(a, a / (1 + root(fma(a, a, 1))), a)), x)


@op(holomorphic(lambda g, z: [-scale(g, shrink(z, complement(z)))]))
def complement(z: Expr) -> Expr:
    """√(1 - z²)."""
    if not z.is_complex:
        return root(where(abs(z) < 0.5, fma(-z, z, 1), (1 - z) * (1 + z)))
    x, y = z.parts
    return where(_huge(z), pair(abs(y), -x * copysign(1, y)), sqrt(pair(fma(y, y, (1 - x) * (1 + x)), -2 * x * y)))


def _roots(z: Expr) -> tuple[Expr, Expr, Expr]:
    """√(1 - z), √(1 + z), and the imaginary part of asin z."""
    below, above = sqrt(_one_less(z)), sqrt(_one_less(-z))
    far = copysign(log(z).real + math.log(2), z.imag)
    return below, above, where(_huge(z), far, _asinh((below.conj() * above).imag))


@op(holomorphic(lambda g, z: [shrink(g, complement(z))]))
def asin(z: Expr) -> Expr:
    if not z.is_complex:
        return angle(pair(complement(z), z))
    below, above, height = _roots(z)
    return pair(angle(pair(where(_huge(z), abs(z.imag), (below * above).real), z.real)), height)


@op(holomorphic(lambda g, z: [-shrink(g, complement(z))]))
def acos(z: Expr) -> Expr:
    if not z.is_complex:
        return angle(pair(z, complement(z)))
    below, above, height = _roots(z)
    return pair(2 * angle(pair(above.real, below.real)), -height)


@op(holomorphic(lambda g, c, z: [atan_grad(g, z), -2 * atan_grad(scale(atan_grad(scale(g, c), z), z), z)]))
def atan_grad(c: Expr, z: Expr) -> Expr:
    """c / (1 + z²)."""
    if z.is_complex:
        x, y = z.parts
        divisor = pair(fma(x, x, (1 - y) * (1 + y)), 2 * x * y)
    else:
        divisor = fma(z, z, 1)
    return branch(_huge(z), monomial(c, z, 1, -2), shrink(c, divisor))


@op(holomorphic(lambda g, z: [atan_grad(g, z)]))
def atan(z: Expr) -> Expr:
    if not z.is_complex:
        return angle(pair(1, z))
    x, y = z.real, abs(z.imag)
    height = 0.25 * log1p(4 * y / norm(pair(x, 1 - y)))
    at_pole = 0.5 * (math.log(2) - log(abs(x)))
    height = branch((y == 1) & (abs(x) * format_of(x).whole < 1), at_pole, height)
    usual = pair(0.5 * angle(pair(fma(-x, x, (1 - y) * (1 + y)), x + x)), copysign(height, z.imag))
    inverse = divide(1, z)
    return branch(_huge(z), pair(copysign(math.pi / 2, x) - inverse.real, -inverse.imag), usual)


RECORDS = [
    Record("asin", asin, spelled("asin arcsin"), floats=True, autocast="cuda", reroute=Reroute.GRADIENT, cost=4),
    Record("acos", acos, spelled("acos arccos"), floats=True, autocast="cuda", reroute=Reroute.GRADIENT, cost=4),
    Record("atan", atan, spelled("atan arctan"), floats=True, reroute=Reroute.COMPLEX, cost=3),
]
