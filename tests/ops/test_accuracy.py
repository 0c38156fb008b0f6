"""The documented error limits, against mpmath and exact rational arithmetic."""

import math
from fractions import Fraction

import mpmath as mp
import numpy as np
import pytest
import torch
from exact import CHAIN_OPS, EXACT, GRADIENT_LIMIT, Exact, errors, spread
from table import INTEGERS, POINTWISE, assert_identical, cases, with_gradients

import torch_phi as phi
from csrc_py.ops.table import SINGLE
from torch_phi._autograd.evaluation import run

floats = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def assert_within_limits(case, rows):
    for column, limit in enumerate((case.limit, GRADIENT_LIMIT)):
        worst = max(rows, key=lambda row: row[column])
        assert worst[column] <= limit, ("value", "gradient")[column]


@floats
@pytest.mark.parametrize("case", EXACT, ids=lambda case: case.name + "-complex" * case.complex)
def test_value_and_gradient_over_the_whole_range(case, dtype, device):
    assert_within_limits(case, errors(case, getattr(phi, case.name), dtype, 2000, device))


@floats
@pytest.mark.parametrize("case", CHAIN_OPS, ids=lambda case: case.name + "-complex" * case.complex)
def test_chain_ops_over_the_whole_range(case, dtype, device):
    numbers = {"softplus": (1.0, 20.0), "elu": (1.0,)}.get(case.name, ())
    assert_within_limits(case, errors(case, lambda x: run(SINGLE[case.name].text, x, *numbers)[0], dtype, 600, device))


@floats
@pytest.mark.parametrize("y", [0.3, 0.002, 0.75, 0.998])
def test_a_fractional_power_of_a_real_number(y, dtype, device):
    held = float(dtype(y))
    case = Exact("sqrt", False, 2, lambda x: x**held, lambda g, x: [g * held * x**held / x])
    assert_within_limits(case, errors(case, lambda x: phi.pow(x, y), dtype, 1500, device))


@floats
@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize("y", [2, 3, 1, -1, -2, 0.5, -0.5, 4, 0.25, -7])
def test_pow_with_a_python_exponent(y, is_complex, dtype, device):
    case = Exact(
        "sqrt" if y % 1 else "power",
        is_complex,
        4 if is_complex else 2,
        lambda x: x**y,
        lambda g, x: [g * mp.conj(y * x**y / x)],
        slack=lambda x: 1 + is_complex * abs(y * mp.log(x)),
    )
    assert_within_limits(case, errors(case, lambda x: phi.pow(x, y), dtype, 400, device))


@floats
def test_real_division_against_fractions(dtype, device):
    rng, bits = np.random.default_rng(2), np.finfo(dtype).nmant + 1
    x, y = spread(rng, 3000, dtype, False), spread(rng, 3000, dtype, False)
    multiples = y * torch.from_numpy(np.round(rng.normal(size=3000) * 2.0 ** rng.integers(0, bits + 1, 3000))).to(
        y.dtype
    )
    x = torch.where((torch.arange(3000) % 2 == 0) & multiples.isfinite(), multiples, x)
    remainders, quotients = (f(x.to(device), y.to(device)).tolist() for f in (phi.remainder, phi.floor_divide))
    for a, b, r, q in zip(x.tolist(), y.tolist(), remainders, quotients, strict=True):
        whole, rest = divmod(Fraction(a), Fraction(b))
        with mp.workprec(bits):
            assert r == mp.fdiv(rest.numerator, rest.denominator), (a, b)
        assert math.copysign(1, r) == math.copysign(1, b)
        assert q == whole or (abs(whole) >= 2**bits and q == dtype(a) / dtype(b)), (a, b)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_powers_that_a_float_holds_are_exact(dtype, device):
    x = torch.arange(1, 4096, dtype=dtype, device=device)
    for base, y in ((x, 1), (x * 1.001, 1), (x * 1e30, 1), (x, 2), (x[:255], 3), (x[:63], 4)):
        assert_identical(phi.pow(base, torch.full_like(base, y)), math.prod([base] * y))
    assert_identical(phi.pow(x * x, torch.full_like(x, 0.5)), x)


def wrap(value, dtype):
    info = torch.iinfo(dtype)
    return (value - info.min) % 2**info.bits + info.min


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_ops_against_python(dtype, device):
    info = torch.iinfo(dtype)
    near = [2**k + d for k in (0, 1, 3, 6, 7, 15, 24, 31, 52, 53, 62) for d in (-1, 0, 1)]
    values = sorted({v for n in (*near, info.min, info.max) for v in (n, -n) if info.min <= v <= info.max})
    divisors = [v for v in values if v]
    x, y = (
        torch.tensor(values, dtype=dtype, device=device)[:, None],
        torch.tensor(divisors, dtype=dtype, device=device),
    )
    assert phi.floor_divide(x, y).tolist() == [[wrap(a // b, dtype) for b in divisors] for a in values]
    assert phi.remainder(x, y).tolist() == [[a % b for b in divisors] for a in values]

    def power(a, b):
        return wrap(pow(a, b, 2**64), dtype) if b >= 0 else a ** (b % 2) * (abs(a) == 1)

    assert phi.pow(x, x.T).tolist() == [[power(a, b) for b in values] for a in values]


def gaussian_remainder(x, y):
    a, b, c, d = map(Fraction, (x.real, x.imag, y.real, y.imag))
    ratios = (a * c + b * d) / (c * c + d * d), (b * c - a * d) / (c * c + d * d)
    p, q = (math.floor(abs(t) + Fraction(1, 2)) * (1 if t > 0 else -1) for t in ratios)
    return complex(a - c * p + d * q, b - c * q - d * p)


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
def test_complex_remainder_is_exact_for_integers_and_ties(dtype, device):
    def integers(bound):
        return torch.view_as_complex(torch.randint(-bound, bound, (800, 2)).double())

    halves = integers(2**11)
    x = torch.cat([integers(13), integers(2**24), integers(2**24), halves * integers(2**11)])
    y = torch.cat([integers(13), integers(2**24), integers(40), 2 * halves])
    x, y = x[y != 0], y[y != 0]
    result = phi.remainder(x.to(device, dtype), y.to(device, dtype))
    assert result.tolist() == list(map(gaussian_remainder, x.tolist(), y.tolist()))


@floats
def test_complex_remainder_is_finite_and_small_for_any_operands(dtype, device):
    rng = np.random.default_rng(3)
    x, y = spread(rng, 2000, dtype, True), spread(rng, 2000, dtype, True)
    result = phi.remainder(x.to(device), y.to(device))
    assert result.isfinite().all()
    for r, a, b in zip(result.tolist(), x.tolist(), y.tolist(), strict=True):
        assert abs(mp.mpc(r)) <= abs(mp.mpc(b))
        if abs(mp.mpc(a) / b) < 1e6 and abs(mp.mpc(exact := gaussian_remainder(a, b))) > np.finfo(dtype).tiny:
            assert abs(mp.mpc(r) - exact) <= 4 * float(np.finfo(dtype).eps) * abs(mp.mpc(exact)), (a, b)


@cases([torch.float16, torch.bfloat16, torch.complex32], POINTWISE)
def test_16_bit_floats_compute_in_float32_and_round_once(op, dtype, device):
    operands = op.operands(dtype, [(300,), (300,)], device)
    wide = [x.to(torch.complex64 if dtype.is_complex else torch.float32) for x in operands]
    pairs = zip(
        with_gradients(op.ours, *operands, upstream=0.75), with_gradients(op.ours, *wide, upstream=0.75), strict=True
    )
    for narrow, exact in pairs:
        assert narrow.dtype.to_real() == dtype.to_real() or (dtype, narrow.dtype) == (torch.bfloat16, torch.complex64)
        assert_identical(narrow, exact.to(narrow.dtype))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_every_16_bit_value_loads_and_rounds_as_torch_does(dtype, device):
    x = torch.arange(-(2**15), 2**15, device=device).short().view(dtype)
    assert_identical(phi.pow(x, 2), (x.float() * x.float()).to(dtype))
