"""torch.func and forward mode run our formulas and derivatives, alone and nested."""

import pytest
import torch
from ops.test_edges import ROWS, assert_row, tensor
from table import DOUBLES, cases, with_gradients
from torch.autograd import forward_ad
from torch.func import functionalize, grad, hessian, jacfwd, jacrev, jvp, vjp, vmap
from torch.testing import assert_close

import torch_phi as phi


def on_reals(function, operands):
    """The function as one from a real vector to a real vector, which every transform takes."""
    pieces = [torch.view_as_real(x) if x.is_complex() else x for x in operands]

    def flat(vector):
        parts = [
            part.reshape(p.shape) for part, p in zip(vector.split([p.numel() for p in pieces]), pieces, strict=True)
        ]
        result = function(
            *(p[..., 0] + 1j * p[..., 1] if x.is_complex() else p for p, x in zip(parts, operands, strict=True))
        )
        return (result.real + (result * 2j).real if result.is_complex() else result).flatten().sin()

    return flat, torch.cat([piece.flatten() for piece in pieces])


TRANSFORMS = {
    "jacrev": jacrev,
    "jacfwd": jacfwd,
    "hessian": hessian,
    "jacfwd of jacfwd": lambda f: jacfwd(jacfwd(f)),
    "jacrev of jacfwd": lambda f: jacrev(jacfwd(f)),
    "jacrev of jacrev": lambda f: jacrev(jacrev(f)),
    "vmap of grad": lambda f: lambda v: vmap(grad(lambda v: f(v).sum()))(torch.stack([v, v * 1.01])),
    "grad of vmap": lambda f: grad(lambda v: vmap(f, 1)(torch.stack([v, v * 1.01], 1)).sum()),
    "functionalize": functionalize,
    "vectorized hessian": lambda f: (
        lambda v: torch.autograd.functional.hessian(lambda v: f(v).sum(), v, vectorize=True)
    ),
}


@cases(DOUBLES)
def test_transforms_agree_with_torch(op, dtype):
    operands = op.operands(dtype, [(2, 2), (2,)])
    (ours, vector), (torchs, _) = on_reals(op.ours, operands), on_reals(op.torchs, operands)
    first, second = torch.autograd.functional.jacobian, jacrev(jacrev(torchs))(vector)
    for name, transform in TRANSFORMS.items():
        expected = second if name.count("jac") == 2 or name == "hessian" else None
        expected = first(torchs, vector) if name in ("jacrev", "jacfwd") else expected
        assert_close(transform(ours)(vector), transform(torchs)(vector) if expected is None else expected, msg=name)


@pytest.mark.parametrize("row", ROWS, ids=lambda row: f"{row[0].__name__}{row[1]}-{row[2]}")
def test_edge_values_under_vmap_and_vjp(row):
    function, operands, upstream, *expected = row
    value, pull = vjp(vmap(function), *map(tensor, operands))
    assert_row([value, *pull(torch.full_like(value, upstream))], expected)


def test_forward_mode_at_the_edges():
    z = torch.tensor([0j, 3e-20 + 4e-20j, 3e-40 + 4e-40j])
    assert_close(jvp(phi.angle, (z[:2],), (torch.ones(2) + 0j,))[1], torch.tensor([0, -1.6e19]))
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(z, torch.ones_like(z))
        assert_close(forward_ad.unpack_dual(phi.abs(dual)).tangent, torch.tensor([0, 0.6, 0.6]))
        assert forward_ad.unpack_dual(phi.pow(phi.abs(dual), 0.3)).tangent[0] == 0


def test_vmap_keeps_0d_promotion_and_per_sample_gradients():
    x, scalars = torch.rand(3) + 1, torch.rand(4, dtype=torch.float64)
    assert vmap(phi.pow, (None, 0))(x, scalars).dtype == torch.float32
    per_sample = vmap(grad(lambda x, p: phi.pow(x, p).sum()), (None, 0))(x, scalars)
    assert_close(per_sample, torch.stack([with_gradients(torch.pow, x, p, upstream=1)[1] for p in scalars]))


def test_no_grad_inside_nested_transforms():
    def f(x):
        with torch.no_grad():
            frozen = phi.exp(x)
        return frozen * x * x

    assert_close(grad(grad(f))(torch.tensor(1.0)), 2 * torch.tensor(1.0).exp())


def test_batched_gradients_can_be_differentiated_again():
    def curvature(function):
        x = torch.tensor([0.5, 2.0], dtype=torch.float64, requires_grad=True)
        jacobian = torch.autograd.functional.jacobian(function, x, create_graph=True, vectorize=True)
        return torch.autograd.grad(jacobian.sum(), x)

    assert_close(curvature(lambda x: phi.pow(x, x)), curvature(lambda x: x**x))
