"""Floats as mantissa and exponent, which keeps intermediate results in range, and as sums of two floats.

Exponents are held as floats, so that no formula converts between floats and integers.
"""

import math
from typing import NamedTuple

import torch

from csrc_py.ir.expr import Expr, fma, join, op, where
from csrc_py.ir.primitives import bitcast, clip, residual

INF, NAN = math.inf, math.nan


class Format(NamedTuple):
    fraction_bits: int
    bias: int
    integer: torch.dtype

    @property
    def tiny(self) -> float:
        """The smallest normal number."""
        return 2.0 ** (1 - self.bias)

    @property
    def whole(self) -> float:
        """The number from which on every float is an integer."""
        return 2.0**self.fraction_bits


def format_of(x: Expr) -> Format:
    return Format(23, 127, torch.int32) if x.dtype.to_real() == torch.float32 else Format(52, 1023, torch.int64)


def isinf(x: Expr) -> Expr:
    return (abs(x.real) == INF) | (abs(x.imag) == INF) if x.is_complex else abs(x) == INF


def isfinite(x: Expr) -> Expr:
    return (abs(x.real) < INF) & (abs(x.imag) < INF) if x.is_complex else abs(x) < INF


def within(size: Expr, share: float) -> Expr:
    """Whether a non-negative number lies in the middle `share` of the normal exponents. False for NaN."""
    bound = 2.0 ** int(share * (format_of(size).bias - 3))
    return (size >= 1 / bound) & (size <= bound)


def moderate(x: Expr, share: float = 1.0) -> Expr:
    """`within`, for the size of a real or complex number."""
    return within(abs(x.real) + abs(x.imag) if x.is_complex else abs(x), share)


def nearest(x: Expr, factor: float) -> Expr:
    """The integer nearest to x times `factor`, for a product below half of `Format.whole`."""
    shift = 1.5 * format_of(x).whole
    return fma(x, factor, shift) - shift


@op()
def exponent(x: Expr) -> Expr:
    """floor(log2 x) of a positive normal number."""
    form = format_of(x)
    whole_bits = (form.bias + form.fraction_bits) << form.fraction_bits
    field = bitcast(x, form.integer) >> form.fraction_bits
    return bitcast(field | whole_bits, x.dtype) - (form.whole + form.bias)


@op()
def mantissa(x: Expr) -> Expr:
    """x / 2^exponent(x) of a positive normal number."""
    form = format_of(x)
    fraction = bitcast(x, form.integer) & ((1 << form.fraction_bits) - 1)
    return bitcast(fraction | (form.bias << form.fraction_bits), x.dtype)


@op()
def two_to(k: Expr) -> Expr:
    """2^k for an integer k that makes it normal."""
    form = format_of(k)
    return bitcast(bitcast(k + (form.whole + form.bias), form.integer) << form.fraction_bits, k.dtype)


def ldexp(x: Expr, k: Expr) -> Expr:
    """x 2^k for any integer k. Three normal factors reach from the least number to the greatest."""
    for _ in range(3):
        step = clip(k, format_of(k).bias - 1)
        x, k = x * two_to(step), k - step
    return x


def split(x: Expr) -> tuple[Expr, Expr]:
    """(m, e) with x = m 2^e and the larger part of m in [1, 2). For 0, infinity and NaN it is (x, 0)."""
    form = format_of(x)
    size = abs(x.real)
    if x.is_complex:
        size = where(size > abs(x.imag), size, abs(x.imag))
    subnormal = size < form.tiny
    e = exponent(where(subnormal, size * form.whole, size))
    e = where((size > 0) & (size < INF), where(subnormal, e - form.fraction_bits, e), 0)
    half = nearest(e, 0.5)
    return join([part * two_to(-half) * two_to(half - e) for part in x.parts]), e


def ordered_sum(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """a + b and its rounding error, for |a| >= |b| or a = 0 (Dekker)."""
    total = a + b
    return total, b - (total - a)


def exact_sum(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """a + b and its rounding error (Knuth)."""
    total = a + b
    share = total - a
    return total, (a - (total - share)) + (b - share)


def exact_product(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """a b and its rounding error."""
    product = a * b
    return product, residual(a, b, product)
