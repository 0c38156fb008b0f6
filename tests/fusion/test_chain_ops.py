"""The ops that have no public name: each fuses, and gives torch's values and gradients."""

import math

import pytest
import torch
import torch.nn.functional as F
from table import assert_identical, sample, with_gradients, work
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

import torch_phi as phi

_UNARY = "sigmoid tanh rsqrt log1p log2 log10 expm1 sin cos tan sinh cosh asin acos atan reciprocal square neg"

# A row is a name, a function of two tensors, and whether torch takes complex ones.
ROWS = [
    *((name, lambda x, y, name=name: getattr(x, name)(), True) for name in _UNARY.split()),
    *(
        (name, lambda x, y, name=name: getattr(torch, name)(x * 4), False)
        for name in ["sign", "round", "floor", "ceil", "trunc"]
    ),
    *(
        (name, lambda x, y, name=name: getattr(F, name)(x * 4), False)
        for name in [
            "gelu",
            "silu",
            "softplus",
            "elu",
            "celu",
            "leaky_relu",
            "logsigmoid",
            "softshrink",
            "hardtanh",
            "relu6",
        ]
    ),
    *(
        (name, lambda x, y, name=name: getattr(torch, name)(x / (y.real > 0)) * x, True)
        for name in ("isnan", "isinf", "isfinite")
    ),
    ("gelu_tanh", lambda x, y: F.gelu(x * 4, approximate="tanh"), False),
    ("softplus options", lambda x, y: F.softplus(x * 4, beta=2, threshold=3), False),
    ("elu options", lambda x, y: F.elu(x, 0.3) + F.leaky_relu(y, negative_slope=0.2), False),
    ("prelu", lambda x, y: F.prelu(x, y[0]) + F.prelu(x[..., None], y[0])[..., 0], False),
    ("lerp", lambda x, y: torch.lerp(x, y, 0.3) + x.lerp(y, y), True),
    ("addcmul", lambda x, y: torch.addcmul(x, y, x, value=0.3) + x.addcdiv(x, y), True),
    ("alpha", lambda x, y: torch.add(x, y, alpha=2) * x.sub(y, alpha=0.5), True),
    ("masked_fill", lambda x, y: x.masked_fill(y.real > 0, 2), True),
    ("nan_to_num", lambda x, y: torch.nan_to_num(x.masked_fill(y > 0, math.inf), posinf=7.0), False),
    ("clamp", lambda x, y: x.clamp(-0.5, 0.5) + x.clip(min=y) + torch.clamp_max(x, 0.1), False),
    ("fills", lambda x, y: x * torch.full_like(y, 3) + torch.ones_like(y) - torch.zeros_like(x), True),
    ("casts", lambda x, y: (x * 2).to(torch.complex128) + (y.real > 0).type_as(x) + x.real.type(torch.cdouble), True),
    ("logic", lambda x, y: x * torch.logical_xor(x > 0, y > 0) + (~(x > y) | (y < 0)), False),
]
CASES = [(row[1], dtype) for row in ROWS for dtype in [torch.float64, torch.complex128][: 1 + row[2]]]
each = pytest.mark.parametrize(
    "body, dtype", CASES, ids=[f"{row[0]}-{kind}" for row in ROWS for kind in "fc"[: 1 + row[2]]]
)


def operands(dtype, device="cpu"):
    return [(sample((3, 5), dtype) * 0.4).to(device) for _ in range(2)]


@each
def test_values_and_gradients_are_torchs(body, dtype, device):
    values = operands(dtype, device)
    ours, theirs = with_gradients(phi.fuse(body), *values), with_gradients(body, *values)
    defined = theirs[0].isfinite()  # outside its domain, a real op's gradient is NaN or a number that means nothing
    assert_close(ours[0], theirs[0], equal_nan=True)
    assert_close(*([torch.where(defined.all() | defined, x, 0) for x in grads[1:]] for grads in (ours, theirs)))


@each
def test_each_fuses_and_has_every_order(body, dtype):
    values = operands(dtype)
    if not body(*values).isfinite().all():
        values = [x.abs() for x in values]
    assert work(phi.fuse(body), *values)[1] == []
    leaves = [x.requires_grad_() for x in values]
    assert gradcheck(phi.fuse(body), leaves, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(phi.fuse(body), leaves, fast_mode=True)


@pytest.mark.parametrize("name", [*_UNARY.split(), "sign", "round", "floor", "ceil", "trunc", "nan_to_num"])
def test_special_values_are_torchs(name, device):
    x = torch.tensor(
        [0.0, -0.0, 1, -1, 0.5, -0.5, 1.5, 2.5, -2.5, 1e30, -1e30, math.inf, -math.inf, math.nan], device=device
    )
    ours, theirs = phi.fuse(getattr(torch, name))(x), getattr(torch, name)(x)
    assert_close(ours, theirs, equal_nan=True)
    assert_identical(ours[theirs == 0], theirs[theirs == 0])


@pytest.mark.parametrize("name", ["gelu", "silu", "softplus", "elu", "logsigmoid", "sigmoid", "tanh"])
def test_activations_have_their_limits_at_infinity(name, device):
    x = torch.tensor([math.inf, -math.inf, 1e4, -1e4], device=device)
    value, grad = with_gradients(phi.fuse(getattr(F, name)), x, upstream=1)
    assert_close(torch.where(value.isinf(), value.sign() * 1e4, value)[:2], value[2:])
    assert_close(grad[:2], grad[2:])


@pytest.mark.parametrize("name", ["asin", "acos", "atan", "log1p"])
def test_complex_cuts_follow_the_sign_of_zero(name, device):
    sides = [complex(a, b) for x in (3.0, -3.0, 1e20, -1e20) for zero in (0.0, -0.0) for a, b in ((x, zero), (zero, x))]
    z = torch.tensor(sides, dtype=torch.complex128, device=device)
    assert_close(phi.fuse(getattr(torch, name))(z).cpu(), getattr(torch, name)(z.cpu()))
