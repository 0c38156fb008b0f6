"""The real primitives that every back end supplies, and the complex arithmetic that needs no scaling."""

from collections.abc import Sequence

import torch

from csrc_py.ir.expr import Expr, Op, constant, holomorphic, join, node, op


def real_valued(*dtypes: torch.dtype) -> torch.dtype:
    return dtypes[-1].to_real()


def complex_valued(*dtypes: torch.dtype) -> torch.dtype:
    return dtypes[-1].to_complex()


def _boolean(*dtypes: torch.dtype) -> torch.dtype:
    return torch.bool


lt, le = Op("lt", result=_boolean), Op("le", result=_boolean)
bit_and, bit_or, bit_xor = Op("bit_and"), Op("bit_or"), Op("bit_xor")
shift_left, shift_right = Op("shift_left"), Op("shift_right")  # the right shift is of non-negative values
floor, copysign = Op("floor"), Op("copysign")
fma = Op("fma")  # a b + c. Torch calls round the product too: `residual` is for where that matters.
truncated_quotient = Op("truncated_quotient")  # of integers; the divisor is neither 0 nor -1
nonzero = Op("nonzero")  # an integer divisor, passed through; where it is 0 the CPU raises
BITCAST, LIBRARY = Op("bitcast"), Op("library")

pair = Op("pair", rule=lambda g, x, y: g.parts, result=complex_valued)


def bitcast(x: Expr, dtype: torch.dtype) -> Expr:
    return node(BITCAST, (x,), dtype)


def library(name: str, *args: Expr) -> Expr:
    """Call the target's own maths function. On the CPU this runs lane by lane, so keep it in a branch."""
    return node(LIBRARY, args, args[0].dtype, name)


@op()
def fmod(x: Expr, y: Expr) -> Expr:
    return library("fmod", x, y)


@op(lambda g, z: [pair(g, 0)], real_valued)
def real(z: Expr) -> Expr:
    return z.real


@op(lambda g, z: [pair(0, g)], real_valued)
def imag(z: Expr) -> Expr:
    return z.imag


@op()
def detach(x: Expr) -> Expr:
    return x


def times_i(z: Expr) -> Expr:
    return pair(-z.imag, z.real) if z.is_complex else pair(0, z)


def _promoted(a: Expr, b: Expr) -> list[tuple[Expr, Expr]]:
    dtype = a.dtype if a.is_complex else b.dtype
    return list(zip(a.to(dtype).parts, b.to(dtype).parts, strict=True))


@op(lambda g, a, b: [g, g])
def add(a: Expr, b: Expr) -> Expr | None:
    if a.dtype == torch.bool:
        return a | b
    return join([x + y for x, y in _promoted(a, b)]) if a.is_complex or b.is_complex else None


@op(lambda g, a, b: [g, -g])
def sub(a: Expr, b: Expr) -> Expr | None:
    return join([x - y for x, y in _promoted(a, b)]) if a.is_complex or b.is_complex else None


@op(lambda g, x: [-g])
def neg(x: Expr) -> Expr | None:
    return pair(-x.real, -x.imag) if x.is_complex else None


@op(holomorphic(lambda g, a, b: [g * b, g * a]))
def mul(a: Expr, b: Expr) -> Expr | None:
    if a.is_complex and b.is_complex:
        # No fma in the imaginary part, so that z conj(z) is exactly real.
        return pair(fma(a.real, b.real, -(a.imag * b.imag)), a.real * b.imag + a.imag * b.real)
    if a.is_complex or b.is_complex:
        return join([x * y for x in a.parts for y in b.parts])
    return a & b if a.dtype == torch.bool else None


@op(result=_boolean)
def eq(a: Expr, b: Expr) -> Expr | None:
    if not (a.is_complex or b.is_complex):
        return None
    (ar, br), (ai, bi) = _promoted(a, b)
    return (ar == br) & (ai == bi)


@op(lambda g, condition, a, b: [None, where(condition, g, 0), where(condition, 0, g)])
def select(condition: Expr, a: Expr, b: Expr) -> Expr | None:
    if not (a.is_complex or b.is_complex):
        return None
    return join([select(condition, x, y) for x, y in _promoted(a, b)])


def where(condition: Expr, a: Expr | complex, b: Expr | complex) -> Expr:
    """Choose between two values, of which one may be a Python number."""
    return select(condition, a, b)


@op()
def residual(a: Expr, b: Expr, c: Expr) -> Expr:
    """a b - c with the product unrounded, for c near a b and all far from the ends of the range."""
    return fma(a, b, -c)


@op(result=_boolean)
def signbit(x: Expr) -> Expr:
    return bitcast(x, torch.int32 if x.dtype == torch.float32 else torch.int64) < 0


def isnan(x: Expr) -> Expr:
    return x != x


def clip(x: Expr, limit: float) -> Expr:
    """x held within ±limit. NaN stays NaN."""
    x = where(x > limit, limit, x)
    return where(x < -limit, -limit, x)


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """Horner's rule, from the highest coefficient down."""
    total = constant(coefficients[0], x.dtype)
    for coefficient in coefficients[1:]:
        total = fma(total, x, coefficient)
    return total
