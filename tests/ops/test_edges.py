"""Zeros, infinities, NaN and the ends of the range: each row is an input and its right value."""

import itertools
import math

import numpy as np
import pytest
import torch
from table import COMPLEX, FLOATS, POINTWISE, assert_identical, with_gradients

import torch_phi as phi

inf, nan, pi, c = math.inf, math.nan, math.pi, complex
ANY = object()


def root_of_modulus(z):
    return phi.abs(z) ** 0.3


def half_power(x):
    return phi.pow(x, 0.5)


def inverse_half_power(x):
    return phi.pow(x, -0.5)


# function, float32 or complex64 operands, upstream gradient, then the value and each gradient
ROWS = [
    (phi.abs, [0j], inf, 0, 0j),
    (phi.abs, [0j], nan, 0, 0j),
    (phi.abs, [0.0], inf, 0, 0),
    (phi.abs, [inf], 1, inf, 1),
    (phi.abs, [-inf], 1, inf, -1),
    (phi.abs, [nan], 1, nan, nan),
    (phi.abs, [1e-40j], 1, 1e-40, 1j),
    (phi.abs, [3e-40 + 4e-40j], 1, 5e-40, 0.6 + 0.8j),
    (phi.abs, [2.4e38 + 3.2e38j], 1, inf, 0.6 + 0.8j),
    (phi.abs, [3e38 + 3e38j], 1, inf, (1 + 1j) / 2**0.5),
    (phi.abs, [c(inf, 1)], 1, inf, 1 + 0j),
    (phi.abs, [c(nan, -inf)], 1, inf, c(nan, nan)),
    (phi.abs, [c(nan, 1)], 1, nan, c(nan, nan)),
    (root_of_modulus, [0j], 1, 0, 0j),
    (phi.angle, [0j], inf, 0, 0j),
    (phi.angle, [c(-0.0, 0)], nan, pi, 0j),
    (phi.angle, [c(-1, -0.0)], 1, -pi, -1j),
    (phi.angle, [3e-20 + 4e-20j], 1, ANY, -1.6e19 + 1.2e19j),
    (phi.angle, [3e-22 + 4e-22j], 1, ANY, -1.6e21 + 1.2e21j),
    (phi.angle, [3e-30 + 4e-30j], 1, ANY, -1.6e29 + 1.2e29j),
    (phi.angle, [3e19 + 4e19j], 1, ANY, -1.6e-20 + 1.2e-20j),
    (phi.angle, [3e30 + 4e30j], 1, ANY, -1.6e-31 + 1.2e-31j),
    (phi.angle, [c(inf, 1)], 1, 0, 0j),
    (phi.angle, [-2.0], inf, pi, 0),
    (phi.angle, [-0.0], 1, 0, 0),
    (phi.angle, [nan], 1, nan, 0),
    (phi.sgn, [0j], c(inf, nan), 0j, 0j),
    (phi.sgn, [3e-40 + 4e-40j], 1, 0.6 + 0.8j, ANY),
    (phi.sgn, [1e-40 + 0j], 1, 1 + 0j, 0j),
    (phi.sgn, [2.4e38 + 3.2e38j], 1, 0.6 + 0.8j, ANY),
    (phi.sgn, [c(0, inf)], 1, 1j, 0j),
    (phi.sgn, [c(inf, 1)], 1, 1 + 0j, 0j),
    (phi.sgn, [c(nan, 1)], 1, c(nan, nan), ANY),
    (phi.sgn, [nan], 1, nan, 0),
    (phi.hypot, [0.0, 0.0], inf, 0, 0, 0),
    (phi.hypot, [3e-40, 4e-40], 1, 5e-40, 0.6, 0.8),
    (phi.atan2, [0.0, 0.0], nan, 0, 0, 0),
    (phi.atan2, [4e-20, 3e-20], 1, ANY, 1.2e19, -1.6e19),
    (phi.polar, [0.0, 0.5], 1, 0j, math.cos(0.5), 0),
    (phi.polar, [-2.0, 0.5], 1, ANY, math.cos(0.5), 2 * math.sin(0.5)),
    (phi.polar, [inf, 0.0], 1, ANY, 1, ANY),
    (phi.maximum, [1.0, 1.0], 3, 1, 1.5, 1.5),
    (phi.minimum, [1.0, 1.0], 3, 1, 1.5, 1.5),
    (phi.maximum, [nan, 1.0], 3, nan, 3, 3),
    (phi.minimum, [1.0, nan], 3, nan, 3, 3),
    (phi.maximum, [2.0, 1.0], inf, 2, inf, 0),
    (phi.minimum, [2.0, 1.0], nan, 1, 0, nan),
    (phi.floor_divide, [1.0, 0.1], inf, 9, 0, 0),
    (phi.floor_divide, [-1.0, 0.0], 1, -inf, 0, 0),
    (phi.floor_divide, [0.0, 0.0], 1, nan, 0, 0),
    (phi.floor_divide, [inf, 2.0], 1, nan, 0, 0),
    (phi.floor_divide, [-1.0, inf], 1, -1, 0, 0),
    (phi.remainder, [3e37, 7e-3], 1, 0.00492775, 1, ANY),
    (phi.remainder, [1e30, 1e-30], 1, 8.166816e-31, 1, ANY),
    (phi.remainder, [1e30, 1e-10], 1e-10, ANY, 1e-10, -1e30),
    (phi.remainder, [1e30, 1e-10], 0, ANY, 0, 0),
    (phi.remainder, [1e30j, 1e-30 + 0j], 1e-30, ANY, ANY, 1e30j),
    (phi.pow, [1 + 0j, c(inf, nan)], 1, 1 + 0j, ANY, 0j),
    (phi.remainder, [1.0, 0.1], 1, 0.1, 1, -9),
    (phi.remainder, [-1e-30, 1e30], 1, 1e30, 1, 1),
    (phi.remainder, [-1e-10, 1.0], 1, 1, 1, 1),
    (phi.remainder, [-1.0, inf], 1, inf, 1, 1),
    (phi.remainder, [inf, 2.0], 1, nan, 1, nan),
    (phi.remainder, [1.0, 0.0], 1, nan, 1, ANY),
    (phi.remainder, [7 + 0j, 4 + 0j], 1j, -1 + 0j, 1j, -2j),
    (phi.remainder, [41 + 0j, 82 + 0j], 1, -41 + 0j, 1 + 0j, -1 + 0j),
    (phi.remainder, [49 + 0j, 98 + 0j], 1, -49 + 0j, ANY, ANY),
    (phi.remainder, [2.5 + 0j, 1 + 0j], 1, -0.5 + 0j, ANY, ANY),
    (phi.remainder, [-2.5 + 0j, 1 + 0j], 1, 0.5 + 0j, ANY, ANY),
    (phi.remainder, [5 + 3j, 2 + 1j], 1, -1 + 0j, ANY, ANY),
    (phi.remainder, [4j, 1 + 0j], 1, 0j, 1 + 0j, 4j),
    (phi.remainder, [1e10 + 0j, 3 + 0j], 1, 1 + 0j, ANY, ANY),
    (phi.remainder, [5e-40 + 3e-40j, 2e-40 + 1e-40j], 1, -1e-40 + 0j, ANY, ANY),
    (phi.remainder, [2e38 + 2e38j, 2e38 + 2e38j], 1, 0j, ANY, ANY),
    (phi.remainder, [1 + 0j, 0j], 1, c(nan, nan), ANY, ANY),
    (phi.remainder, [c(inf, 0), 1 + 0j], 1, c(nan, nan), ANY, ANY),
    (phi.remainder, [1 + 0j, c(inf, 0)], 1, 1 + 0j, 1 + 0j, 0j),
    (phi.pow, [0.0, 0.0], 1, 1, 0, 0),
    (phi.pow, [0.0, 0.5], 1, 0, inf, 0),
    (phi.pow, [0.0, 0.5], 0, 0, 0, 0),
    (phi.pow, [0.0, 1.0], 1, 0, 1, 0),
    (phi.pow, [0.0, 2.0], 1, 0, 0, 0),
    (phi.pow, [0.0, -1.0], 1, inf, -inf, -inf),
    (phi.pow, [-2.0, 3.0], 1, -8, 12, nan),
    (phi.pow, [-1.0, 2.0**25], 1, 1, -(2.0**25), nan),
    (phi.pow, [1e-40, 1e-40], 1, 1, 1, math.log(1e-40)),
    (phi.pow, [2.0, -inf], 1, 0, 0, 0),
    (phi.pow, [inf, -1.0], 1, 0, 0, 0),
    (phi.pow, [0j, 0j], 1, 1 + 0j, 0j, 0j),
    (phi.pow, [0j, 1 + 0j], 1, 0j, 1 + 0j, 0j),
    (phi.pow, [0j, 0.5 + 0j], 1, 0j, ANY, 0j),
    (phi.pow, [0j, 2 + 1j], 1, 0j, 0j, 0j),
    (phi.pow, [1 + 2j, 0.5 - 1j], 1 + 2j, ANY, -4.5959 - 2.1134j, 12.6663 + 5.5959j),
    (half_power, [-inf], 1, inf, 0),
    (half_power, [0.0], 1, 0, inf),
    (inverse_half_power, [-inf], 1, 0, 0),
    (inverse_half_power, [-0.0], 1, inf, -inf),
    (phi.sqrt, [0.0], 1, 0, inf),
    (phi.sqrt, [0.0], 0, 0, 0),
    (phi.exp, [100.0], 1e-10, inf, math.exp(100) * 1e-10),
    (phi.log, [0.0], 1, -inf, inf),
    (phi.log, [0.0], 0, -inf, 0),
    (phi.log, [inf], nan, inf, 0),
    (phi.exp, [-inf], inf, 0, 0),
    (phi.hypot, [2.0, 0.0], inf, 2, inf, 0),
    (phi.atan2, [0.0, 2.0], inf, 0, inf, 0),
    (phi.pow, [0.0, 2.0], inf, 0, 0, 0),
    (phi.pow, [1.0, 2.0], inf, 1, inf, 0),
    (phi.remainder, [1.0, 2.0], inf, 1, inf, 0),
    (phi.polar, [0.0, 0.5], inf, 0j, inf, 0),
]


def tensor(value, device="cpu"):
    return torch.full(
        (19,), value, dtype=torch.complex64 if isinstance(value, complex) else torch.float32, device=device
    )


def assert_row(results, expected):
    for actual, value in zip(results, expected, strict=True):
        if value is not ANY:
            wanted = torch.full_like(actual, value)
            parts = [torch.view_as_real(x.resolve_conj()) if x.is_complex() else x for x in (actual, wanted)]
            size = abs(value) if math.isfinite(abs(value)) else 0
            torch.testing.assert_close(*parts, rtol=0, atol=1e-4 * size, equal_nan=True)


@pytest.mark.parametrize("row", ROWS, ids=lambda row: f"{row[0].__name__}{row[1]}-{row[2]}")
def test_edge_values(row, device):
    function, operands, upstream, *expected = row
    assert_row(with_gradients(function, *(tensor(x, device) for x in operands), upstream=upstream), expected)


def test_edge_values_in_double_precision(device):
    z = torch.tensor([3e-310 + 4e-310j, 3e-200 + 4e-200j, 3e200 + 4e200j], dtype=torch.complex128, device=device)
    assert_row(with_gradients(phi.abs, z, upstream=1), [ANY, 0.6 + 0.8j])
    assert_row(with_gradients(phi.angle, z[1], upstream=1), [ANY, -1.6e199 + 1.2e199j])
    assert_row(with_gradients(phi.angle, z[2], upstream=1), [ANY, -1.6e-201 + 1.2e-201j])


SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 2.0, -2.0, 3.0, -3.0, inf, -inf, nan]


def grid(dtype, device):
    return torch.tensor(list(itertools.product(SPECIAL, SPECIAL)), dtype=dtype, device=device).unbind(1)


def assert_like_c99(actual, expected, free_signs=False):
    """Values agree, and so do the signs of zeros."""
    torch.testing.assert_close(actual.cpu(), expected, equal_nan=True)
    zeros = (expected == 0) & ~torch.as_tensor(free_signs)
    assert torch.equal(actual.cpu().signbit()[zeros], expected.signbit()[zeros])


@pytest.mark.parametrize("dtype", FLOATS[2:])
@pytest.mark.parametrize("name", ["pow", "atan2", "hypot", "remainder", "floor_divide", "exp", "log", "sqrt"])
def test_real_special_values_follow_annex_f(name, dtype, device):
    reference = getattr(np, {"pow": "float_power", "atan2": "arctan2"}.get(name, name))
    operands = grid(dtype, device)[: reference.nin]
    expected = torch.from_numpy(reference(*(x.cpu().numpy() for x in operands))).to(dtype)
    assert_like_c99(getattr(phi, name)(*operands), expected)


@pytest.mark.parametrize("exponent", [*SPECIAL, 4.0])
def test_a_python_exponent_acts_as_a_tensor_one(exponent, device):
    x = torch.tensor(SPECIAL, device=device)
    ours, expected = (with_gradients(phi.pow, x, exponent), with_gradients(phi.pow, x, torch.full_like(x, exponent)))
    assert_like_c99(ours[0], expected[0].cpu())
    torch.testing.assert_close(ours[1], expected[1], equal_nan=True)


@pytest.mark.parametrize("dtype", FLOATS[2:])
@pytest.mark.parametrize("name", ["exp", "log", "sqrt"])
def test_complex_special_values_follow_annex_g(name, dtype, device):
    z = torch.complex(*grid(dtype, device))
    actual, expected = getattr(phi, name)(z), torch.from_numpy(getattr(np, name)(z.cpu().numpy()))
    unspecified = (z.real.isinf() & ~z.imag.isfinite()).cpu()  # the standard leaves some signs open here
    for part in (torch.real, torch.imag):
        ours, theirs = part(actual).cpu(), part(expected)
        assert_like_c99(torch.where(unspecified, ours.abs(), ours), torch.where(unspecified, theirs.abs(), theirs))


@pytest.mark.parametrize("dtype", FLOATS)
def test_signed_zeros(dtype, device):
    plus, minus = torch.zeros(35, dtype=dtype, device=device), -torch.zeros(35, dtype=dtype, device=device)
    for pair in ((plus, minus), (minus, plus)):
        assert_identical(phi.maximum(*pair), plus)
        assert_identical(phi.minimum(*pair), minus)
    assert_identical(phi.remainder(plus - 6, 3.0), plus)
    assert_identical(phi.remainder(plus + 6, -3.0), minus)
    assert_identical(phi.abs(minus), plus)
    assert_identical(phi.conj_physical(phi.complex(minus, plus)), phi.complex(minus, minus))


@pytest.mark.parametrize(
    "dtype, x, y, quotient",
    [(torch.bfloat16, 532, 5, 106), (torch.bfloat16, -1264, 5.1875, -244), (torch.float16, 903.5, 0.9473, 953)],
)
def test_16_bit_floor_divide(dtype, x, y, quotient, device):
    x, y = (torch.full((64,), value, dtype=dtype, device=device) for value in (x, y))
    assert phi.floor_divide(x, y).tolist() == [quotient] * 64


def test_python_numbers_keep_their_precision(device):
    def of(value, dtype):
        return torch.tensor([value], dtype=dtype, device=device)

    assert phi.floor_divide(of(1e9, torch.float64), 0.1).item() == 9999999999
    assert phi.pow(of(3, torch.float64), 0.1).item() == pytest.approx(1.1161231740339044, rel=5e-16)
    assert phi.pow(of(1 + 2j, torch.complex128), 3).item() == -11 - 2j
    assert phi.pow(of(3, torch.int64), 39).item() == 3**39
    assert phi.pow(of(3, torch.int32), 21).item() == 1870418611
    assert phi.remainder(of(7, torch.int32), 2.5).item() == 2
    assert phi.remainder(of(7, torch.int32), 0.5).item() == 0
    assert phi.floor_divide(2**63, 2.0).item() == 2.0**62
    assert phi.abs(of(-(2**31), torch.int32)).item() == -(2**31)


def test_second_gradients(device):
    def second(function, x, g, ddx):
        x, g, ddx = (
            torch.tensor(v, dtype=torch.tensor(v).dtype, device=device, requires_grad=True) for v in (x, g, ddx)
        )
        return torch.autograd.grad(torch.autograd.grad(function(x), x, g, create_graph=True), (x, g), ddx)

    assert_row(second(phi.abs, 3 + 4j, 2.0, 1 + 2j), [-0.128 + 0.096j, 2.2])
    assert_row(second(phi.abs, 1e30, 1.0, 1e30), [0, 1e30])
    assert_row(second(phi.abs, 1e-30, 1.0, 1e-30), [0, 1e-30])
    assert_row(second(lambda x: phi.pow(x, 3), 1 + 2j, 2 + 1j, 1 + 3j), [-30 - 90j, ANY])
    assert_row(second(lambda x: phi.pow(x, 2**25), -1.0, 1.0, 1.0), [2.0**50, -(2.0**25)])
    for function in (phi.abs, phi.angle):
        assert_row(second(function, 0j, 2.0, 1 + 2j), [0j, 0])


@pytest.mark.parametrize("dtype", COMPLEX)
@pytest.mark.parametrize(
    "function", [phi.abs, phi.angle, phi.sgn, lambda z: phi.compress(z, 0.3), lambda z: phi.modrelu(z, 1.0)]
)
def test_the_origin_selects_in_every_dtype(function, dtype, device):
    value, grad = with_gradients(function, torch.zeros(5, dtype=dtype, device=device), upstream=nan)
    assert value.tolist() == grad.tolist() == [0] * 5


@pytest.mark.parametrize("op", POINTWISE, ids=lambda op: op.name)
def test_a_zero_upstream_gradient_gives_zero_whatever_the_slope(op, device):
    x, y = grid(torch.float32, device)
    z = torch.complex(x, y)
    for operands in [(x, y)] * ("f" in op.families) + [(z, z.roll(5))] * ("c" in op.families):
        for grad in with_gradients(op.ours, *operands[: op.arity], upstream=0)[1:]:
            assert grad.eq(0).all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
def test_a_chain_that_is_the_identity_has_slope_1_at_the_origin(dtype, device):
    z = torch.zeros(3, dtype=dtype, device=device)
    for function, parameter in ((phi.compress, 1), (phi.modrelu, 0), (phi.compress, torch.ones(3, device=device))):
        assert with_gradients(function, z, parameter, upstream=2)[1].tolist() == [2] * 3


@pytest.mark.parametrize("y, expected", [(1.0, -inf), (0.5, -inf), (2.0, 0)])
def test_the_mixed_second_derivative_of_pow_at_zero(y, expected, device):
    x, y = (torch.tensor(value, device=device, requires_grad=True) for value in (0.0, y))
    dx, dy = torch.autograd.grad(phi.pow(x, y), (x, y), create_graph=True)
    assert torch.autograd.grad(dx, y, retain_graph=True)[0] == torch.autograd.grad(dy, x)[0] == expected
