"""Modulus, direction and phase.

Each formula is the textbook one while the squared modulus is far from overflow and underflow. Other
lanes take a branch that first scales by a power of two.
"""

import math

from csrc_py.ir.branches import branch, refine
from csrc_py.ir.expr import Expr, complex_valued, constant, fma, op, pair, real_valued, scale, where
from csrc_py.ir.floats import INF, NAN, format_of, isfinite, isinf, ldexp, moderate, nearest, split, within
from csrc_py.ir.primitives import bitcast, copysign, isnan, library, polynomial, root, signbit, times_i
from csrc_py.ops import coefficients
from csrc_py.ops.arithmetic import norm, over, shrink, unit_infinity
from csrc_py.ops.record import Keeps, Record, Reroute, binary, spelled


def extreme(z: Expr) -> Expr:
    """Whether z needs scaling or is not finite. Zero, which is common, does not count."""
    return ~(within(norm(z), 0.75) | (z == 0))


@op(lambda g, x: [scale(g, sgn(x))], real_valued)
def absolute(x: Expr) -> Expr:
    if not x.is_complex:
        return abs(x)
    m, e = split(x)
    return branch(extreme(x), where(isinf(x), INF, ldexp(root(norm(m)), e)), root(norm(x)))


def _per_modulus_rule(g: Expr, c: Expr, z: Expr) -> list[Expr]:
    return [per_modulus(g, z), -scale(scale(per_modulus(g, z).conj(), per_modulus(c, z)).real, sgn(z))]


@op(_per_modulus_rule)
def per_modulus(c: Expr, z: Expr) -> Expr:
    """The gradient c / |z| for complex c and z, and 0 at the origin."""
    (mc, ec), (m, e) = split(c), split(z)
    special = where(isinf(z), 0, ldexp(shrink(mc, root(norm(m))), ec - e))
    return branch(extreme(z), special, where(z == 0, 0, c / root(norm(z))))


def _exact_part(value: Expr, g: Expr, part: Expr, z: Expr, power: int) -> Expr:
    """value = g part / |z|^power, made accurate in itself even where `part` is far smaller than z."""
    (mg, eg), (mp, ep), (m, e) = split(g), split(part), split(z)
    better = ldexp(mg * mp / (norm(m) if power == 2 else root(norm(m))), eg + ep - power * e)
    return refine(~(moderate(part, 0.25) & within(norm(z), 0.5)) & (part != 0) & isfinite(z), better, value)


def _hypot_rule(g: Expr, x: Expr, y: Expr) -> list[Expr]:
    z = pair(x, y)
    grad = scale(g, sgn(z))
    return [_exact_part(grad.real, g, x, z, 1), _exact_part(grad.imag, g, y, z, 1)]


@op(_hypot_rule)
def hypot(x: Expr, y: Expr) -> Expr:
    return absolute(pair(x, y))


def _sgn_rule(g: Expr, x: Expr) -> list[Expr | None]:
    return [times_i(scale(scale(per_modulus(g, x), sgn(x).conj()).imag, sgn(x))) if x.is_complex else None]


@op(_sgn_rule)
def sgn(x: Expr) -> Expr:
    if x.is_complex:
        m = where(isinf(x), unit_infinity(x), split(x)[0])
        return branch(extreme(x), m / root(norm(m)), where(x == 0, 0, x / root(norm(x))))
    if x.dtype.is_floating_point:
        return where(x == 0, 0, where(isnan(x), x, copysign(1, x)))
    return where(x < 0, -constant(1, x.dtype), (x != 0).to(x.dtype)) if x.dtype.is_signed else (x != 0).to(x.dtype)


@op(lambda g, z: [times_i(over(g, z.conj())) if z.is_complex else None], real_valued)
def angle(z: Expr) -> Expr:
    """A polynomial for atan on the first octant, reflected into the other seven."""
    if not z.is_complex:
        return where(z < 0, math.pi, where(isnan(z), NAN, constant(0, z.dtype)))
    x, y = abs(z.real), abs(z.imag)
    steep = y > x
    t = where(x == y, (x != 0).to(x.dtype), where(steep, x, y) / where(steep, y, x))
    octant = fma(t * t * polynomial(t * t, coefficients.ATAN[t.dtype]), t, t)
    quadrant = where(steep, math.pi / 2 - octant, octant)
    return copysign(where(signbit(z.real), math.pi - quadrant, quadrant), z.imag)


def _atan2_rule(g: Expr, y: Expr, x: Expr) -> list[Expr]:
    z = pair(x, y)
    grad = over(g, z)
    return [_exact_part(grad.real, g, x, z, 2), _exact_part(grad.imag, g, -y, z, 2)]


@op(_atan2_rule)
def atan2(y: Expr, x: Expr) -> Expr:
    return angle(pair(x, y))


@op(lambda g, theta: [scale(g, cis(theta).conj()).imag], complex_valued)
def cis(theta: Expr) -> Expr:
    """cos θ + i sin θ, by polynomials on θ less a whole number of quarter turns (Cody and Waite)."""
    form = format_of(theta)
    turns = nearest(theta, 2 / math.pi)
    r = theta
    for piece in coefficients.HALF_PI[theta.dtype]:
        r = fma(turns, -piece, r)
    q = r * r
    sine = where(theta == 0, theta, fma(q * polynomial(q, coefficients.SIN[r.dtype]), r, r))
    cosine = polynomial(q, (*coefficients.COS[r.dtype], -0.5, 1))
    quarter = bitcast(turns + 1.5 * form.whole, form.integer)
    turned = where((quarter & 1) == 0, pair(cosine, sine), pair(-sine, cosine))
    return branch(abs(theta) > form.whole**0.7, library_cis(theta), where((quarter & 2) == 0, turned, -turned))


def library_cis(theta: Expr) -> Expr:
    return pair(library("cos", theta), library("sin", theta))


def _polar_rule(g: Expr, r: Expr, theta: Expr) -> list[Expr]:
    turned = scale(g, cis(theta).conj())
    (m, e), shift = split(r), split(g)[1] - format_of(g).bias // 2
    better = ldexp(scale(m, scale(ldexp(g, -shift), cis(theta).conj()).imag), e + shift)
    return [turned.real, refine(~moderate(turned.imag) & (g != 0), better, scale(r, turned.imag))]


@op(_polar_rule, complex_valued)
def from_polar(r: Expr, theta: Expr) -> Expr:
    return r * cis(theta)


def polar(r: Expr, theta: Expr) -> Expr:
    """r cis θ. Where θ is the phase of z, as in a fused chain, cis θ is sgn z and needs no trigonometry."""
    if theta.op is angle and theta.args[0].is_complex:
        z = theta.args[0]
        return r * pair(where(z == 0, where(signbit(z.real), -1, constant(1, r.dtype)), sgn(z).real), sgn(z).imag)
    return from_polar(r, theta)


RECORDS = [
    Record(
        "abs",
        absolute,
        spelled("abs absolute"),
        families="ifc",
        cuda_families="b",
        exact_out="bif",
        torchs="if",
        sparse=True,
        reroute=Reroute.ALWAYS,
    ),
    Record(
        "angle",
        angle,
        spelled("angle"),
        floats=True,
        contiguous=lambda z: z.dtype.is_complex,
        sparse=True,
        reroute=Reroute.ALWAYS,
        cost=3,
    ),
    Record("sgn", sgn, spelled("sgn"), exact_out="bifc", sparse=True, lazy_zeros=True, reroute=Reroute.ALWAYS, cost=2),
    Record(
        "polar",
        polar,
        spelled("polar", lambda abs, angle: (abs, angle)),
        2,
        families="f",
        same_dtype=True,
        autocast="cpu",
        exact_out="f",
        keeps=Keeps.RESULT,
        reroute=Reroute.ALWAYS,
        cost=3,
    ),
    Record("hypot", hypot, spelled("hypot", binary), 2, families="f", keeps=Keeps.WANTED, reroute=Reroute.ALWAYS),
    Record(
        "atan2", atan2, spelled("atan2 arctan2", binary), 2, families="f", floats=True, reroute=Reroute.ALWAYS, cost=3
    ),
]
