"""Sums, means, norms and losses at the end of a kernel, and real (..., 2) pairs."""

import pytest
import torch
import torch.nn.functional as F
from table import sample, with_gradients, work
from torch.autograd import gradcheck, gradgradcheck
from torch.linalg import matrix_norm, norm, vector_norm
from torch.testing import assert_close

import torch_phi as phi

REDUCTIONS = {
    "sum": lambda a, b: (a * b).sum(),
    "first axis": lambda a, b: (a * b).sum(0),
    "middle axis": lambda a, b: torch.sum(a * b, dim=1, keepdim=True),
    "two axes": lambda a, b: (a + b).sum(axis=(0, -1), keepdims=True),
    "mean": lambda a, b: (a - b).abs().mean([2, 0]),
    "mean of all": lambda a, b: (a * b).mean(None, True),
    "root sum of squares": lambda a, b: (a.abs() ** 2).sum(1).sqrt(),
    "normalised": lambda a, b: a / a.abs().mean() + b,
    "flattened": lambda a, b: (a * b).reshape(len(a), -1).sum(1) + (a + b).flatten().mean() + (a - b).view(-1).norm(),
    "twice": lambda a, b: (a * b).sum(-1).abs().mean(),
    "norm": lambda a, b: (a - b).norm() / torch.norm(b, p="fro"),
    "1-norm": lambda a, b: a.norm(1, dim=1) + vector_norm(a * b, ord=1, dim=1),
    "2-norms": lambda a, b: norm(a, dim=-1) + norm(a + b, 2, 2) + vector_norm(a, dim=(0, 2), keepdim=True)[..., 0],
    "matrix norms": lambda a, b: matrix_norm(a) + norm(a * b, "fro", (1, 2)),
    "normalize": lambda a, b: F.normalize(a * b),
    "l1_loss": lambda a, b: F.l1_loss(a, a * b) + F.l1_loss(a, a + b, reduction="sum"),
}


def product(x, y):
    re = x[..., 0] * y[..., 0] - x[..., 1] * y[..., 1]
    return torch.stack((re, x[..., 0] * y[..., 1] + x[..., 1] * y[..., 0]), dim=-1)


def swapped(x, y):
    re, im = (x * y).chunk(2, -1)
    return torch.cat([im, -re], -1) + torch.cat(y.split(1, dim=-1)[::-1], dim=-1)


def planar(x, y):
    both = torch.stack(x.unbind(-1))
    both = both - both.mean((1, 3), keepdim=True)
    return torch.complex(both[0] * y[..., 0], both[1])


PAIRS = {
    "magnitude": lambda x, y: (x**2).sum(dim=-1).sqrt(),
    "norm": lambda x, y: x.norm(dim=-1, keepdim=True) * y,
    "product": product,
    "coil sum": lambda x, y: product(x, y).sum(1, keepdim=True),
    "rss": lambda x, y: x / (x**2).sum(-1).sum(1).sqrt().unsqueeze(-1).unsqueeze(1),
    "views": lambda x, y: torch.view_as_real(torch.view_as_complex(x * 2) * torch.view_as_complex(y).conj()),
    "slices": lambda x, y: x[..., :1] * y[..., 1:] + x.select(-1, 1)[..., None].exp(),
    "unbind": lambda x, y: torch.atan2(*(x + y).unbind(-1)),
    "mean": lambda x, y: (x * y).mean(-1),
    "swapped": swapped,
    "planar": planar,
}
CASES = [(name, dtype) for name in REDUCTIONS for dtype in (torch.float32, torch.complex128)]
CASES += [(name, dtype) for name in PAIRS if name not in REDUCTIONS for dtype in (torch.float32, torch.float64)]


def case(name, dtype, device="cpu"):
    shapes = [(3, 4, 5), (4, 1)] if name in REDUCTIONS else [(3, 4, 5, 2), (4, 1, 2)]
    return (REDUCTIONS | PAIRS)[name], [sample(shape, dtype).to(device) for shape in shapes]


@pytest.mark.parametrize("name, dtype", CASES, ids=str)
def test_values_gradients_and_shapes_are_torchs(name, dtype, device):
    body, operands = case(name, dtype, device)
    assert_close(with_gradients(phi.fuse(body), *operands), with_gradients(body, *operands), rtol=2e-5, atol=2e-5)


@pytest.mark.parametrize("name", REDUCTIONS | PAIRS)
def test_each_fuses_and_has_every_order_and_transform(name):
    body, operands = case(name, torch.complex128 if name in REDUCTIONS else torch.float64)
    fused = phi.fuse(body)
    assert work(fused, *operands)[1] == []
    batch = torch.stack([operands[0], operands[0] * 2])
    assert_close(torch.vmap(fused, (0, None))(batch, operands[1]), torch.stack([body(x, operands[1]) for x in batch]))
    leaves = [x.requires_grad_() for x in operands]
    assert gradcheck(fused, leaves, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(fused, leaves, fast_mode=True)


@pytest.mark.parametrize("name", PAIRS)
@pytest.mark.parametrize("layout", ["odd offset", "planes", "bfloat16"])
def test_pairs_in_any_layout(name, layout):
    body, y = PAIRS[name], sample((4, 1, 2), torch.float32)
    x = sample((121,), torch.float32)[1:].view(3, 4, 5, 2)
    x = {"planes": x.view(2, 3, 4, 5).movedim(0, -1), "bfloat16": x.bfloat16()}.get(layout, x)
    if name not in ("views", "planar") or layout != "bfloat16":  # torch has no complex bfloat16
        tolerance = 0.1 if layout == "bfloat16" else 2e-5
        body = (lambda x, y: PAIRS[name](x.contiguous(), y)) if name == "views" else body
        assert_close(with_gradients(phi.fuse(body), x, y), with_gradients(body, x, y), rtol=tolerance, atol=tolerance)


def test_a_loss_holds_only_its_inputs_and_makes_no_large_temporary():
    a, b = torch.randn(2, 100_000, dtype=torch.complex64)
    for loss in (
        F.mse_loss,
        F.l1_loss,
        lambda a, b: (a - b).norm() / b.norm(),
        lambda a, b: (a / a.abs().mean() - b).abs().sum(),
    ):
        saved = []
        hooks = torch.autograd.graph.saved_tensors_hooks(lambda x, saved=saved: saved.append(x) or x, lambda x: x)
        with hooks, torch.profiler.profile(profile_memory=True) as profile:
            phi.fuse(loss)(a.requires_grad_(), b)
        assert all(x is a or x is b or x.numel() == 1 for x in saved)
        assert max(event.cpu_memory_usage for event in profile.events()) < 1000
    assert_close(phi.fuse(F.mse_loss)(a, b), (a - b).abs().square().mean())


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64, torch.float64, torch.complex128])
def test_norms_neither_overflow_nor_underflow(dtype, device):
    info = torch.finfo(dtype)
    for size in (info.tiny, info.tiny**0.7, info.tiny**0.3, 1.0, info.max**0.29, info.max**0.7, info.max / 16):
        unit = torch.tensor([3, 0, 4j if dtype.is_complex else -4, 12], dtype=dtype, device=device)
        value, grad = with_gradients(phi.fuse(vector_norm), unit * size, upstream=1)
        assert_close(value.item(), 13 * size, rtol=4 * info.eps, atol=0)
        assert_close(grad, unit / 13, rtol=0, atol=4 * info.eps)
    assert with_gradients(phi.fuse(vector_norm), unit * 0, upstream=torch.inf)[1].tolist() == [0] * 4


def test_long_sums_are_accurate_and_repeatable(threads):
    threads(2)
    x = torch.rand(1 << 21)
    for body in (
        lambda x: (x * 1.0).sum(),
        lambda x: (x.view(-1, 64) * 1.0).mean(0),
        lambda x: (x.half() * 1.0).mean(),
    ):
        exact = body(x.double()).double()
        assert (phi.fuse(body)(x) - exact).abs().max() <= (body(x) - exact).abs().max() + 1e-7 * exact.max()
        assert torch.equal(phi.fuse(body)(x), phi.fuse(body)(x))


def test_empty_and_0d_reductions():
    for body in (lambda x: (x * 2).sum(0), lambda x: (x * 2).mean(0), lambda x: x.norm(), lambda x: (x + 1).sum(-1)):
        for x in (torch.ones(0, 3), torch.ones(3, 0), torch.ones(()), torch.ones(1, 1)):
            assert_close(with_gradients(phi.fuse(body), x), with_gradients(body, x), equal_nan=True)
