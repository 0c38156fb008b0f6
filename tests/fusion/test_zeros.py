"""An exact zero wins in the chain rule, under every wrapper."""

import pytest
import torch
import torch.nn.functional as F
from table import with_gradients
from torch.testing import assert_close

import torch_phi as phi

WRAPPERS = {"enable": lambda f: phi.enable()(f), "fuse": phi.fuse, "compile": phi.compile}
SQUARES = [lambda x: x**2, lambda x: x.pow(2.0), torch.square, lambda x: x * x]
AT_ZERO = [
    *(lambda x, f=f: torch.sqrt(f(x[:, 0]) + f(x[:, 1])) for f in SQUARES),
    *(lambda x, f=f: f(x).sum(0) ** 0.5 for f in SQUARES),
    lambda x: (x[:, 0] * x[:, 0] + x[:, 1] * x[:, 1]).sqrt(),
    lambda x: (x**2).sum(-1).sum(0).sqrt(),
    lambda x: F.mse_loss(x, torch.zeros(3, 2)).sqrt(),
    lambda x: x.square().mean().sqrt(),
    lambda x: x.norm() ** 0.5,
    lambda x: ((z := torch.view_as_complex(x)) * z.conj()).real.sqrt(),
    *(
        lambda x, f=f: torch.where(x > 0, f(x), 0)
        for f in (torch.sqrt, torch.log, torch.log2, torch.log10, torch.rsqrt)
    ),
    *(lambda x, f=f: torch.where(x > 0, f(x - 1), 0) for f in (torch.log1p, torch.asin, torch.acos)),
    lambda x: torch.where(x > 0, 1 / x, 0),
    lambda x: x.sqrt() * torch.zeros(2),
]


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("function", AT_ZERO)
def test_the_gradient_at_zero_is_zero(function, wrapper):
    torch.compiler.reset()
    assert with_gradients(WRAPPERS[wrapper](function), torch.zeros(3, 2))[1].eq(0).all()


def test_slopes_stay_true():
    for wrap in WRAPPERS.values():
        assert with_gradients(wrap(lambda x: x.sqrt()), torch.zeros(1))[1].item() == torch.inf


@pytest.mark.parametrize("square", SQUARES)
@pytest.mark.parametrize("size", [lambda x: torch.complex(x[0], x[1]).abs(), lambda x: torch.hypot(x[0], x[1])])
def test_the_square_of_a_modulus_is_smooth_in_one_kernel(square, size, device):
    hessian = torch.autograd.functional.hessian(phi.fuse(lambda x: square(size(x))), torch.zeros(2, device=device))
    assert_close(hessian, 2 * torch.eye(2, device=device))
