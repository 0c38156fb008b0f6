"""`phi.compile` and `phi.explain`: an unmodified model is fused, and gives what eager gives."""

import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from fusion.test_reductions import PAIRS, REDUCTIONS, case
from table import with_gradients, work
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import torch_phi as phi
from torch_phi._compile.rewrite import rewrite
from torch_phi._private import with_cuda_graphs


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def modrelu(z, bias):
    return F.relu(z.abs() + bias) * torch.exp(1j * z.angle())


def network(z, bias):
    hidden = torch.fft.fft(modrelu(z, bias))
    return (phi.abs(modrelu(hidden, bias)) ** 0.3 - 1).square().mean()


def inputs(rows=70):
    z = torch.randn(rows, 64, dtype=torch.complex128)
    z[0] = 0
    return z, -torch.rand(64, dtype=torch.float64) / 4


def test_each_region_is_one_kernel_each_way():
    compiled, operands = phi.compile(network, fullgraph=True), inputs()
    assert_close(with_gradients(compiled, *operands), with_gradients(phi.enable()(network), *operands))
    compiled(*operands)
    ours, torchs = work(compiled, *operands)
    assert ours == ["fuse", "fuse", "div"]
    assert set(torchs) == set(work(torch.fft.fft, operands[0])[1])
    assert work(with_gradients, compiled, *operands)[0][3:] == ["div_grad", "fuse_grad", "fuse_grad"]


@pytest.mark.parametrize("name", REDUCTIONS | PAIRS)
@pytest.mark.parametrize("dynamic", [False, True])
def test_reductions_and_pairs(name, dynamic):
    body, (a, b) = case(name, torch.float64)
    compiled = phi.compile(body, fullgraph=True, dynamic=dynamic)
    for repeats in (100, 130)[: 1 + dynamic]:
        large = torch.cat([a] * repeats)
        with torch.compiler.set_stance("fail_on_recompile" if repeats > 100 else "default"):
            assert_close(with_gradients(compiled, large, b), with_gradients(body, large, b))


def test_gradients_of_any_order():
    leaves = [x[1:3, :3].clone().requires_grad_() if x.ndim > 1 else x[:3].clone().requires_grad_() for x in inputs()]
    assert gradcheck(phi.compile(network), leaves, fast_mode=True)
    assert gradgradcheck(phi.compile(network), leaves, fast_mode=True)


def test_a_changing_number_is_not_frozen():
    compiled, x = phi.compile(lambda x, p, n: (x.abs() ** p * p + n).sin()), torch.rand(5000)
    for step, p in enumerate((0.3, 0.4, 2.0, 0.7, 1.5)):
        with torch.compiler.set_stance("fail_on_recompile" if step > 1 else "default"):
            assert_close(compiled(x, p, step + 2), (x**p * p + step + 2).sin())


def breaking(z, bias):
    size = z.abs() ** 0.3
    torch._dynamo.graph_break()
    return torch.compiler.disable(lambda: (z * z.conj()).real.sqrt())() + size + bias


def in_place(z, bias):
    y, kept = z.abs() * 2, z.real * 3
    y *= bias
    y.add_(1).tanh_()
    view, before = kept[0], (kept + y).sin()
    view.zero_()
    return before + kept * y


def modes(z, bias):
    y = z.abs() * bias + 1
    with torch.no_grad():
        frozen = y.exp() * bias
    with torch.autocast("cpu", torch.bfloat16):
        low = y.float() @ y.float().T / 64
        turned = torch.polar(low, y[:, :1].bfloat16().detach()).real
    return y * frozen + turned[:, :1]


def dropped(z, bias):
    torch.manual_seed(1)
    return checkpoint(lambda z: F.dropout(z.abs() ** 0.3 * bias).sin(), z, use_reentrant=False)


class Reversal(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.abs() * 2 + 1)
    backward = staticmethod(lambda ctx, grad: -grad)


def penalty(z, bias):
    hidden = z.abs() * bias + 1
    return torch.autograd.grad((hidden * hidden).sum(), hidden, create_graph=True)[0]


def hooked(z, bias):
    hidden = z.abs() * bias + 1
    squared = hidden * hidden
    hidden.register_hook(lambda grad: grad * 3)
    return squared * 2


def inferred(z, bias):
    with torch.inference_mode():
        offset = bias * 2 + 1
    return (z.abs() + offset).sin()


def tangent(z, bias):
    with forward_ad.dual_level():
        size = forward_ad.make_dual(z, torch.ones_like(z)).abs() ** 2 * bias
        return forward_ad.unpack_dual(size).tangent


@pytest.mark.parametrize(
    "function",
    [
        breaking,
        in_place,
        modes,
        dropped,
        tangent,
        penalty,
        inferred,
        hooked,
        lambda z, bias: np.float64(2) * z.abs() ** np.int64(2) + (1 - np.sqrt(2.0) / 3) ** 2 * bias / -np.pi,
        lambda z, bias: Reversal.apply(z.real * bias) * z.abs(),
        lambda z, bias: torch.vmap(torch.func.grad(lambda z: (z.abs() ** 2 * bias).sum()))(z),
        lambda z, bias: phi.fuse(modrelu)(z * 2, bias) * phi.compress(z, 0.3) + phi.functions.Sgn.apply(z),
        lambda z, bias: torch.cond(bias.sum() < 0, lambda: z.abs() ** 0.3 * bias, lambda: z.abs() * 2),
        lambda z, bias: (z.T.angle() * z.T).view(-1) + (z.T * z.T.angle()).T.view(-1),
        lambda z, bias: F.conv1d(z.real[None], bias.expand(1, 70, 64)) + (z * 2).imag.reshape(-1).cumsum(0),
        lambda z, bias: (z[z.real > 0].abs() ** 0.3 * 2).sum() * bias,
    ],
)
def test_what_eager_code_does(function):
    operands = inputs()
    expected = with_gradients(phi.enable()(function), *operands)
    assert all(x.isfinite().all() for x in expected)
    assert_close(with_gradients(phi.compile(function), *operands), expected)


def test_results_alias_and_lie_as_in_eager():
    def function(z):
        y = z * 2 + 1
        return y, y.real, z.imag, z * 2 + 1, z.angle() * z

    z = inputs()[0].T
    ours, theirs = phi.compile(function)(z), function(z)
    assert [x.stride() for x in ours] == [x.stride() for x in theirs]
    for results in (ours, theirs):
        results[0].zero_()
    assert_close(ours, theirs)
    assert ours[2].data_ptr() == theirs[2].data_ptr()


def test_two_losses_can_be_differentiated_one_after_the_other():
    z = inputs()[0].requires_grad_()
    for loss in phi.compile(lambda z: ((z.abs() * 2).sum(), (z.real.sin() * 3).sum()))(z):
        loss.backward()


def test_what_would_not_gain_is_left_to_torch():
    model, x = nn.TransformerEncoderLayer(32, 2, 64, 0.0, "gelu"), torch.randn(40, 8, 32)
    compiled = phi.compile(model)
    assert_close(compiled(x), model(x))
    assert work(compiled, x)[0] == []


@pytest.mark.filterwarnings("ignore:Torchinductor does not support")
@pytest.mark.parametrize("options", [{"mode": "reduce-overhead"}, {"mode": "max-autotune-no-cudagraphs"}], ids=str)
def test_other_modes(options):
    operands = inputs()
    assert_close(
        with_gradients(phi.compile(**options)(network), *operands), with_gradients(phi.compile(network), *operands)
    )


@pytest.mark.parametrize("name", ["rss", "planar", "normalised"])
def test_the_graph_goes_through_torchs_cuda_graph_back_end(name):
    """Without a GPU that back end traces forward and backward, and then runs them uncaptured."""
    body, (a, b) = case(name, torch.float64, "cuda" if torch.cuda.is_available() else "cpu")
    compiled = torch.compile(body, backend=lambda module, inputs: rewrite(module) and with_cuda_graphs(module, inputs))
    for _ in range(3):
        torch.compiler.cudagraph_mark_step_begin()
        assert_close(with_gradients(compiled, a, b), with_gradients(body, a, b))


def test_bad_options_are_named():
    with pytest.raises(TypeError, match="back end"):
        phi.compile(network, backend="eager")
    with pytest.raises(RuntimeError, match="fastest"):
        phi.compile(network, mode="fastest")(*inputs())


def test_a_graph_of_cuda_tensors_holds_no_cpu_tensor_and_no_synchronisation():
    graphs, operands = [], inputs()
    torch.compile(network, backend=lambda module, _: rewrite(module) and (graphs.append(module) or module))(*operands)
    with FakeTensorMode():
        fakes = [torch.empty(x.shape, dtype=x.dtype, device="cuda") for x in operands]
        traced = make_fx(graphs[0])(*fakes)
    values = torch.utils._pytree.tree_leaves([node.meta.get("val") for node in traced.graph.nodes])
    assert {x.device.type for x in values if x is not None} == {"cuda"}
    assert {str(node.target) for node in traced.graph.nodes if node.op == "call_function"} <= {
        *("torch_phi.pointwise.default", "aten.full.default", "aten._fft_c2c.default", "<built-in function getitem>")
    }


def test_the_entry_point():
    script = "import torch; z = torch.zeros(3, dtype=torch.cfloat, requires_grad=True);"
    script += "torch.compile(lambda z: (z.abs() ** 0.3).sum(), backend='phi')(z).backward(); assert not z.grad.any()"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_explain(capsys):
    phi.explain(lambda z, bias: torch.fft.fft(bias + 1).sum() + network(z, bias))(*inputs())
    text = capsys.readouterr().out
    assert "Region 1: shape [70, 64]\n    ops: abs, add, relu, angle, mul x2, exp\n    test_backend.py:" in text
    assert "return F.relu(z.abs() + bias)" in text
    assert "ended by fft_fft, because it does not fuse" in text
    assert "ended by a sum" in text
    assert "Left alone: add, because too little work" in text
