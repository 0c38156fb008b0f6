"""Sums, products and quotients, and the forms of a quotient that gradients are made of."""

import operator
from functools import reduce
from typing import Any

import torch

from csrc_py.ir.branches import branch
from csrc_py.ir.expr import Expr, fma, holomorphic, join, mul, op, pair, scale, unless_zero, where
from csrc_py.ir.floats import format_of, isfinite, isinf, ldexp, moderate, split, two_to, within
from csrc_py.ir.primitives import copysign
from csrc_py.ops.record import Keeps, Record, Reroute, binary, spelled, swapped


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
        return join([unless_zero((part == 0) | isinf(b), part / b) for part in g.parts])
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


def _zero_like(x: Expr) -> Expr:
    """x times 0, but 0 for infinity and NaN too."""
    return copysign(0, x)


def _turned_zeros(z: Expr) -> Expr:
    """z times 0i. It gives torch's signs to the zeros in a sum or a product, and their sign decides a phase."""
    return pair(-_zero_like(z.imag), _zero_like(z.real))


@op(lambda g, a, b: [g, g])
def plus(a: Expr, b: Expr) -> Expr:
    """As torch, which for complex operands computes a + (1 + 0i) b."""
    return a + (b + _turned_zeros(b)) if b.is_complex else a + b


@op(lambda g, a, b: [g, -g])
def minus(a: Expr, b: Expr) -> Expr:
    return a + (_turned_zeros(b) - b) if b.is_complex else a - b


@op(mul.rule)
def product(a: Expr, b: Expr) -> Expr:
    """As torch, which makes a real factor complex first."""
    if a.is_complex == b.is_complex:
        return a * b
    return a * b + _turned_zeros(a if a.is_complex else b)


@op(holomorphic(lambda g, x: [2 * scale(g, x)]))
def _square(x: Expr) -> Expr:
    return x * x


def square(x: Expr) -> Expr:
    """The square of a modulus is smooth at the origin, so it is not built on the kink of one."""
    if x.op.name not in ("absolute", "hypot"):
        return _square(x)
    return reduce(operator.add, [_square(part) for arg in x.args for part in arg.parts])


@op(_quotient_rule)
def quotient(a: Expr, b: Expr) -> Expr:
    """As torch, likewise."""
    if b.is_complex or not a.is_complex:
        return divide(a, b)
    return where(b == 0, a, a - _turned_zeros(a) * copysign(1, b)) / where(b == 0, 0, b)


def _unscaled(input: object, other: object, *, alpha: complex = 1) -> tuple[object, object] | None:
    return (input, other) if type(alpha) is int and alpha == 1 else None


def _scaled(input: object, other: object, *, alpha: complex) -> tuple[object, object, complex]:
    return input, other, alpha


def _true_quotient(input: object, other: object, *, rounding_mode: None = None) -> tuple[object, object] | None:
    return (input, other) if rounding_mode is None else None


def _no_bool(*operands: Any) -> None:
    if any(isinstance(x, bool) or getattr(x, "dtype", None) == torch.bool for x in operands):
        raise RuntimeError("sub: subtraction of a bool is not supported")


def _with_value(input: object, tensor1: object, tensor2: object, *, value: complex = 1) -> tuple[object, ...]:
    return input, tensor1, tensor2, value


def _lerp(a: Expr, b: Expr, weight: Expr) -> Expr:
    return where(
        norm(weight) < 0.25 if weight.is_complex else abs(weight) < 0.5,
        a + weight * (b - a),
        b - (b - a) * (1 - weight),
    )


RECORDS = [
    Record("add", plus, spelled("add __radd__", _unscaled), 2),
    Record("add_scaled", lambda a, b, alpha: a + alpha * b, spelled("add", _scaled), 3, families="ifc", parameters=1),
    Record(
        "sub",
        minus,
        spelled("sub subtract", _unscaled) | spelled("__rsub__ rsub", swapped),
        2,
        families="ifc",
        check=_no_bool,
    ),
    Record(
        "sub_scaled",
        lambda a, b, alpha: a - alpha * b,
        spelled("sub subtract", _scaled),
        3,
        families="ifc",
        parameters=1,
        check=_no_bool,
    ),
    Record(
        "mul",
        lambda a, b: square(a) if a is b else product(a, b),
        spelled("mul multiply __rmul__", binary),
        2,
        mixed=True,
        reroute=Reroute.PRODUCT,
    ),
    Record(
        "number_over",
        lambda x, number: quotient(number, x),
        spelled("__rtruediv__ __rdiv__", binary)
        | spelled("__truediv__", lambda input, other: None if hasattr(input, "dtype") else (other, input))
        | spelled("reciprocal", lambda input: (input, 1)),
        2,
        floats=True,
        mixed=True,
        autocast="cuda",
        keeps=Keeps.RESULT,
        reroute=Reroute.GRADIENT,
        cost=2,
    ),
    Record(
        "div",
        quotient,
        spelled("div divide true_divide __truediv__", _true_quotient),
        2,
        floats=True,
        mixed=True,
        reroute=Reroute.COMPLEX,
        cost=2,
    ),
    Record("neg", operator.neg, spelled("neg negative"), families="ifc"),
    Record("square", square, spelled("square"), families="ifc", autocast="cuda", reroute=Reroute.GRADIENT),
    Record(
        "addcmul",
        lambda a, b, c, value: a + value * b * c,
        spelled("addcmul", _with_value),
        4,
        families="ifc",
        parameters=1,
    ),
    Record(
        "addcdiv",
        lambda a, b, c, value: a + divide(value * b, c),
        spelled("addcdiv", _with_value),
        4,
        families="fc",
        parameters=1,
        cost=2,
    ),
    Record(
        "lerp",
        _lerp,
        spelled("lerp", lambda input, end, weight: (input, end, weight)),
        3,
        families="fc",
        same_dtype=True,
        parameters=1,
    ),
]
