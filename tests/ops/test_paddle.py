"""Values and gradients recorded from PaddlePaddle by scripts/record_paddle.py, and PHI's gradient kernels."""

import json
from pathlib import Path

import pytest
import torch
from table import ALL_DTYPES, COMPLEX, FLOATS, INTEGERS, assert_identical, sample, with_gradients
from torch.testing import assert_close

import torch_phi as phi

CASES = json.loads((Path(__file__).parents[1] / "data" / "paddle.json").read_text())["cases"]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['op']}-{case['operands'][0]['dtype']}")
def test_recorded_vectors(case, device):
    def decode(record):
        dtype = getattr(torch, record["dtype"])
        return torch.tensor(record["parts"], dtype=dtype.to_real(), device=device).view(dtype).reshape(record["shape"])

    def function(*operands):
        return getattr(phi, case["op"])(*operands, *case["args"])

    operands = [decode(record) for record in case["operands"]]
    assert_close(function(*operands), decode(case["result"]))
    if "grads" in case:
        grads = with_gradients(function, *operands, upstream=decode(case["upstream"]))[1:]
        assert_close(grads, [decode(record) for record in case["grads"]])


@pytest.mark.parametrize("dtype", FLOATS + COMPLEX)
def test_gradient_kernels_are_what_backward_runs(dtype, device):
    x, dout = sample((3, 5), dtype).to(device), sample((3, 5), dtype.to_real()).to(device)
    pairs = [(phi.abs, dout, phi.grad.abs_grad(x, dout)), (phi.angle, dout, phi.grad.angle_grad(x, dout))]
    pairs += [(lambda x: phi.diag(x, 1), x[1, :3], phi.grad.diag_grad(x, x[1, :3], 1))]
    pairs += [(lambda x: phi.transpose(x, [1, 0]), x.T, phi.grad.transpose_grad(x.T, [-1, 0]))]
    if dtype.is_complex:
        pairs += [(phi.real, dout, phi.grad.real_grad(dout)), (phi.imag, dout, phi.grad.imag_grad(dout))]
    for function, upstream, alone in pairs:
        assert_identical(alone, with_gradients(function, x, upstream=upstream)[1])


def test_abs_double_grad(device):
    x, dout, ddx = (torch.tensor([value], device=device) for value in (3 + 4j, 2.0, 1 + 2j))
    assert_close([t.item() for t in phi.grad.abs_double_grad(x, dout, ddx)], [-0.128 + 0.096j, 2.2], rtol=1e-6, atol=0)


@pytest.mark.parametrize("dtype", INTEGERS[1:])
def test_integer_gradient_kernels(dtype, device):
    x, dout = torch.tensor([[-3, 0, 5], [7, 8, 9]], dtype=dtype, device=device)
    assert phi.grad.abs_grad(x, dout).tolist() == [-7, 0, 9]
    assert [t.tolist() for t in phi.grad.abs_double_grad(x, x, dout)] == [[0, 0, 0], [-7, 0, 9]]
    assert phi.grad.abs_grad(x, dout).dtype == dtype


@pytest.mark.parametrize("dtype", ALL_DTYPES)
def test_movement_gradient_kernels_take_every_dtype(dtype, device):
    dout = sample((2, 3, 4), dtype).to(device)
    back = phi.grad.transpose_grad(dout, [2, 0, 1])
    assert back.is_contiguous()
    assert_identical(back.permute(2, 0, 1), dout)
    assert_identical(phi.grad.diag_grad(dout[0, 0, :2], dout[0, :, :3], -1), dout[0, :, :3].diagonal(-1))
    assert_identical(phi.grad.diag_grad(dout[0, 0, 0], dout[0, :1, :1]), dout[0, 0, 0])
    assert_identical(phi.grad.diag_grad(dout[0], dout[1, 0, :3]).diagonal(), dout[1, 0, :3])


def test_paddles_spellings():
    x = torch.randn(2, 3, 4)
    for axes in ([2, 0, 1], (-1, 0, -2), torch.tensor([2, 0, 1]), torch.tensor([2, 0, 1]).numpy()):
        assert_identical(phi.transpose(x, axes), x.permute(2, 0, 1))
        assert_identical(phi.transpose_copy(x, perm=axes), x.permute(2, 0, 1))
    assert phi.transpose(x[0, 0, 0], []).shape == phi.transpose(x[0, 0, 0], 0, -1).shape == ()
    assert phi.elementwise_pow is phi.pow


def test_diag_edges(device):
    x = torch.tensor(2.0, device=device)
    assert [t.tolist() for t in with_gradients(lambda x: phi.diag(x, 1), x, upstream=3)] == [[[0, 2], [0, 0]], 3]
    assert phi.diag(x[None][:0], -2, 5).tolist() == [[5, 5], [5, 5]]
    for offset in (4, -2, 2**70):
        value, grad = with_gradients(lambda x, k=offset: phi.diag(x, k), x.expand(2, 3))
        assert (value.tolist(), grad.tolist()) == ([], [[0] * 3] * 2)


@pytest.mark.parametrize(
    "dtype, padding",
    [
        (torch.float64, 0.1),
        (torch.float64, 1e300),
        (torch.float32, torch.finfo().max),
        (torch.float32, -torch.inf),
        (torch.int64, 2**62 + 1),
        (torch.int32, -2.0),
        (torch.complex128, 0.1j),
    ],
)
def test_padding_is_held_exactly(dtype, padding, device):
    assert phi.diag(torch.ones(2, dtype=dtype, device=device), padding_value=padding)[0, 1].item() == padding
