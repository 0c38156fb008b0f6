"""The bodies that torch calls use in place of an op's own: they have no bit casts and no fused multiply-add.

A kernel skips its rare paths, but torch calls run every one. So where torch's own kernel is right, `NATIVE` calls it.
"""

from functools import partial

import torch

from csrc_py.ir import floats, primitives, storage
from csrc_py.ir.expr import Body, Expr, Op, constant, fma, join, node, scale, where
from csrc_py.ir.floats import INF, format_of, isinf, ldexp, split, two_to
from csrc_py.ir.primitives import ALARM, LIBRARY, clip, floor, library, signbit
from csrc_py.ops import division, elementary, polar, power


def _exponent(x: Expr) -> Expr:
    guess = clip(floor(library("log2", x)), format_of(x).bias - 1)
    return where(x < two_to(guess), guess - 1, where(x >= 2 * two_to(guess), guess + 1, guess))


def _residual(a: Expr, b: Expr, c: Expr) -> Expr:
    """Dekker's product: the halves of two floats multiply exactly."""
    splitter = 2.0 ** (format_of(a).fraction_bits // 2 + 1) + 1
    ah, bh = (x * splitter - (x * splitter - x) for x in (a, b))
    al, bl = a - ah, b - bh
    return (a * b - c) + ((((ah * bh - a * b) + ah * bl) + al * bh) + al * bl)


def _fmod(x: Expr, y: Expr) -> Expr:
    """torch.fmod gives NaN where x / y overflows, so first reduce by multiples of y that are nearer to x."""
    span = format_of(x).bias - 8
    (m, e), limit = split(y), constant(format_of(x).bias, x.dtype)
    for stage in (2, 1):
        x = library("fmod", x, ldexp(m, where(e + stage * span > limit, limit, e + stage * span)))
    return library("fmod", x, y)


def _floor_divide(x: Expr, y: Expr) -> Expr:
    if not x.dtype.is_floating_point:
        return division.integer_quotient(x, y)
    # A whole quotient was rounded up if the remainder is most of the divisor.
    q = x / y
    r = division.library_remainder(x, y)
    high = (floor(q) == q) & (abs(q) < 2 * format_of(x).whole) & ((abs(r) > abs(y - r)) | (abs(r) == INF))
    return where(isinf(x) & (y != 0), floats.NAN, where(high, q - 1, floor(q)))


def _fraction_gradient(c: Expr, x: Expr, y: Expr) -> Expr:
    """x ** y is a normal number even where x is not, and its ratio to x needs one shift at most."""
    value = library("pow", x, y)
    ratio = value / x
    shift = where(ratio > 2.0**100, 2.0**60, where(ratio < 2.0**-100, 2.0**-60, constant(1, x.dtype)))
    slope = where(x == INF, 0, where(x == 0, INF, y * (value / (x * shift))))
    return scale(c, slope) * shift


def _if_floating(body: Body) -> Body:
    return lambda *args: body(*args) if args[0].dtype.is_floating_point else None


PORTABLE: dict[Op, Body] = {
    fma: lambda a, b, c: a * b + c,
    primitives.residual: _residual,
    primitives.signbit: lambda x: (x < 0) | (1 / x < 0),
    primitives.copysign: lambda x, y: where(signbit(y), -abs(x), abs(x)),
    where: lambda c, a, b: (c & a) | (~c & b) if a.dtype == torch.bool else None,
    primitives.nonzero: lambda y: y,
    ALARM: lambda x, condition: x,
    primitives.fmod: _fmod,
    floats.exponent: _exponent,
    floats.mantissa: lambda x: x / two_to(floats.exponent(x)),
    floats.two_to: lambda k: library("pow", constant(2, k.dtype), k),
    storage.round_to_bfloat16: lambda x: x.to(torch.bfloat16).to(x.dtype),
    polar.cis: polar.library_cis,
    elementary.exp: _if_floating(partial(library, "exp")),
    elementary.log: _if_floating(partial(library, "log")),
    power.power: lambda x, y: None if x.is_complex or x.dtype == torch.bool else library("pow", x, y),
    power.fraction: partial(library, "pow"),
    power.fraction_grad: _fraction_gradient,
    division.floor_divide: _floor_divide,
    division.remainder: _if_floating(division.library_remainder),
}


def _unit_square(z: Expr) -> tuple[Expr, Expr]:
    """(u, size) with z = u size and the larger part of u ±1, also at infinity. At the origin u is 0."""
    size = library("maximum", abs(z.real), abs(z.imag))
    return join([where(abs(part) == size, library("sign", part), part / size) for part in z.parts]), size


def _length(u: Expr) -> Expr:
    """The modulus on the unit square, and 1 at the origin."""
    return library("clamp_min", library("hypot", *u.parts), constant(1, u.real.dtype))


def _sgn(z: Expr) -> Expr | None:
    if not z.is_complex:
        return None
    u = _unit_square(z)[0]
    return u / _length(u)


def _per_modulus(c: Expr, z: Expr) -> Expr:
    """The modulus is size times a length of 1 to √2. A small size is doubled, so c over it cannot overflow early."""
    u, size = _unit_square(z)
    small, length = size < 1, library("nan_to_num", _length(u), constant(1, size.dtype))
    divisor, rest = where(small, size + size, size), where(small, 0.5 * length, length)
    level = (size == 0) | (size == INF)
    return join([where(level | (part == 0), 0, part / divisor) / rest for part in c.parts])


NATIVE: dict[Op, Body] = PORTABLE | {
    primitives.signbit: lambda x: node(LIBRARY, (x,), torch.bool, "signbit"),
    primitives.copysign: partial(library, "copysign"),
    polar.absolute: lambda z: library("hypot", *z.parts) if z.is_complex else None,
    polar.angle: lambda z: library("atan2", z.imag, z.real) if z.is_complex else None,
    polar.sgn: _sgn,
    polar.per_modulus: _per_modulus,
}
