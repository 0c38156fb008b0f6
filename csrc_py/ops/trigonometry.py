"""The hyperbolic functions and the logistic one, real and complex, and the circular ones as their turned forms."""

from collections.abc import Callable
from typing import Any

from csrc_py.ir.expr import Expr, fma, holomorphic, op, pair, scale, where
from csrc_py.ir.primitives import copysign, polynomial, times_i
from csrc_py.ops import coefficients
from csrc_py.ops.arithmetic import divide, times_parts
from csrc_py.ops.elementary import exp, exp_parts, times_exp
from csrc_py.ops.exponentials import expm1
from csrc_py.ops.polar import cis
from csrc_py.ops.record import Keeps, Record, Reroute, spelled


def _decay(x: Expr) -> Expr:
    """exp(-2 |Re x|)."""
    return exp(-2 * abs(x.real))


def _damped(z: Expr) -> tuple[Expr, Expr]:
    """cosh z and sinh z, each times 2 exp(-|Re z|), which keeps them near 1."""
    even, odd = 1 + _decay(z), copysign(expm1(-2 * abs(z.real)), z.real)
    if not z.is_complex:
        return even, odd
    cosine, sine = cis(z.imag).parts
    return pair(even * cosine, odd * sine), pair(odd * cosine, even * sine)


def _times_hyperbolic(c: Expr, z: Expr, odd: bool) -> Expr:
    m, k = exp_parts(abs(z.real))
    return times_parts(c, _damped(z)[odd] * m, k - 1)


@op(holomorphic(lambda g, c, z: [times_cosh(g, z), times_sinh(scale(g, c), z)]))
def times_cosh(c: Expr, z: Expr) -> Expr:
    return _times_hyperbolic(c, z, False)


@op(holomorphic(lambda g, c, z: [times_sinh(g, z), times_cosh(scale(g, c), z)]))
def times_sinh(c: Expr, z: Expr) -> Expr:
    return _times_hyperbolic(c, z, True)


def _halves(x: Expr) -> tuple[Expr, Expr]:
    """cosh and sinh of a real number."""
    rising, falling = times_exp(0.5, abs(x)), times_exp(0.5, -abs(x))
    return rising + falling, where(abs(x) < 1, 0.5 * (expm1(x) - expm1(-x)), copysign(rising - falling, x))


def _unless_zero(factor: Expr, size: Expr) -> Expr:
    return where(factor == 0, factor, factor * size)


@op(holomorphic(lambda g, z: [times_sinh(g, z)]))
def cosh(z: Expr) -> Expr:
    even, odd = _halves(z.real)
    if not z.is_complex:
        return even
    return pair(cis(z.imag).real * even, _unless_zero(cis(z.imag).imag * copysign(1, odd), abs(odd)))


@op(holomorphic(lambda g, z: [times_cosh(g, z)]))
def sinh(z: Expr) -> Expr:
    even, odd = _halves(z.real)
    if not z.is_complex:
        return where(z == 0, z, odd)
    return pair(cis(z.imag).real * odd, _unless_zero(cis(z.imag).imag, even))


def _times_sech_squared(c: Expr, z: Expr, doublings: int) -> Expr:
    """c 2^doublings / (2 cosh z)²."""
    m, k = exp_parts(-2 * abs(z.real))
    if not z.is_complex:
        e = _decay(z)
        return times_parts(c, m / fma(e, 2 + e, 1), k + doublings)
    damped = _damped(z)[0]
    return times_parts(c, divide(m, damped * damped), k + doublings)


@op(holomorphic(lambda g, c, z: [tanh_grad(g, z), -2 * tanh_grad(scale(scale(g, c), tanh(z)), z)]))
def tanh_grad(c: Expr, z: Expr) -> Expr:
    return _times_sech_squared(c, z, 2)


@op(holomorphic(lambda g, z: [tanh_grad(g, z)]))
def tanh(z: Expr) -> Expr:
    e = _decay(z)
    if not z.is_complex:
        near = fma(z * z * polynomial(z * z, coefficients.TANH[z.dtype]), z, z)
        return copysign(where(abs(z) < 0.625, near, 1 - (e + e) / (1 + e)), z)
    odd, (cosine, sine) = expm1(-2 * abs(z.real)), cis(z.imag).parts
    top = pair(copysign(expm1(-4 * abs(z.real)), z.real), 4 * e * (sine * cosine))
    return top / fma(4 * e, cosine * cosine, odd * odd)


@op(holomorphic(lambda g, c, z: [sigmoid_grad(g, z), -sigmoid_grad(scale(scale(g, c), tanh(0.5 * z)), z)]))
def sigmoid_grad(c: Expr, z: Expr) -> Expr:
    return _times_sech_squared(c, 0.5 * z, 0)


@op(holomorphic(lambda g, z: [sigmoid_grad(g, z)]))
def sigmoid(z: Expr) -> Expr:
    """exp(z / 2) / (2 cosh(z / 2)), which does not cancel near a pole."""
    e = _decay(0.5 * z)
    size = where(z.real < 0, e, 1)
    return size * divide(cis(0.5 * z.imag), _damped(0.5 * z)[0]) if z.is_complex else size / (1 + e)


@op(lambda g, x: [scale(g, real_cos(x))])
def real_sin(x: Expr) -> Expr:
    return cis(x).imag


@op(lambda g, x: [-scale(g, real_sin(x))])
def real_cos(x: Expr) -> Expr:
    return cis(x).real


@op(lambda g, x: [scale(g, 1 + real_tan(x) * real_tan(x))])
def real_tan(x: Expr) -> Expr:
    return cis(x).imag / cis(x).real


def sin(z: Expr) -> Expr:
    return -times_i(sinh(times_i(z))) if z.is_complex else real_sin(z)


def cos(z: Expr) -> Expr:
    return cosh(times_i(z)) if z.is_complex else real_cos(z)


def tan(z: Expr) -> Expr:
    return -times_i(tanh(times_i(z))) if z.is_complex else real_tan(z)


def _record(name: str, formula: Callable[..., Expr], aliases: str = "", **rules: Any) -> Record:
    return Record(name, formula, spelled(f"{name} {aliases}"), floats=True, reroute=Reroute.COMPLEX, cost=3, **rules)


RECORDS = [
    _record("sin", sin),
    _record("cos", cos),
    _record("tan", tan, autocast="cuda", keeps=Keeps.RESULT),
    _record("sinh", sinh, autocast="cuda"),
    _record("cosh", cosh, autocast="cuda"),
    _record("tanh", tanh, keeps=Keeps.RESULT),
    _record("sigmoid", sigmoid, "special_expit", keeps=Keeps.RESULT),
]
