"""A wrapped module is still a module, and a fused one can be traced and exported."""

import copy
import io
import pickle
import threading

import pytest
import torch
from table import with_gradients
from torch import nn
from torch.testing import assert_close

import torch_phi as phi

wrappers = pytest.mark.parametrize(
    "wrap", [phi.fuse, lambda x: phi.enable()(x), phi.compile], ids=["fuse", "enable", "compile"]
)


class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.rand(3))
        self.register_buffer("scale", torch.tensor(2.0))

    def forward(self, x):
        return ((x * self.weight) ** 2).sqrt() * (self.scale if self.training else 1) + x.abs().mean()


class FusedGate(Gate):
    @phi.fuse
    def forward(self, x):
        return self.gate(x)

    @phi.fuse
    def gate(self, x):
        return Gate.forward(self, x)


def is_ours(module):
    return bool(with_gradients(module, torch.zeros(3))[1].isfinite().all())


@wrappers
def test_it_keeps_its_parameters_keys_hooks_and_mode(wrap):
    plain, x, calls = nn.Sequential(Gate()), torch.rand(3), []
    net = nn.Sequential(wrap(plain[0]))
    net[0].register_forward_hook(lambda *args: calls.append(1))
    assert isinstance(net[0], Gate) and is_ours(net) and not is_ours(plain)
    assert list(net.state_dict()) == ["0.weight", "0.scale"]
    assert next(net.parameters()) is plain[0].weight
    net.load_state_dict(nn.Sequential(Gate()).state_dict())
    for mode in (False, True):
        assert_close(net.train(mode)(x), plain(x))
    assert len(calls) == 6
    assert_close(net.double()(x.double()), plain(x.double()))


@wrappers
def test_its_copies_are_wrapped_and_independent(wrap):
    model = wrap(Gate())
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert is_ours(twin)
        assert twin.weight is not model.weight
        assert_close(twin.state_dict(), model.state_dict())


@wrappers
def test_a_module_with_a_forward_of_its_own(wrap):
    model = Gate()
    model.forward = lambda x: (x * x).sqrt()
    assert is_ours(wrap(model))


def test_a_lazy_module_stays_wrapped():
    model, x = phi.fuse(nn.LazyLinear(2)), torch.ones(3)
    assert_close(model(x), model.weight @ x + model.bias)
    assert type(model) is type(phi.fuse(nn.Linear(3, 2)))


def test_it_reroutes_in_the_threads_of_data_parallel(monkeypatch):
    def in_a_thread(replicas, *args):
        seen = []
        thread = threading.Thread(target=lambda: seen.append(is_ours(replicas[0])))
        thread.start(), thread.join()
        return seen[0]

    def replica(module):
        twin = module._replicate_for_data_parallel()
        twin.weight = module.weight.detach()
        return twin

    monkeypatch.setattr(
        torch.nn.parallel.data_parallel.__globals__["DataParallel"],
        "parallel_apply",
        lambda _, *args: in_a_thread(*args),
    )
    assert nn.DataParallel(Gate()).parallel_apply([replica(phi.enable()(Gate()))], [], [])
    assert phi.enable()(nn.DataParallel(Gate())).parallel_apply([replica(Gate())], [], [])


@pytest.mark.parametrize("make", [FusedGate, lambda: phi.fuse(Gate()), lambda: nn.Sequential(phi.fuse(Gate()))])
@pytest.mark.parametrize("how", ["export", "strict", "fx", "compile", "jit"])
def test_a_fused_module_is_traced_with_its_gradients(make, how):
    model, x = make(), torch.rand(4, 3)
    if how in ("export", "strict"):
        program = torch.export.export(
            model, (x,), dynamic_shapes=[{0: torch.export.Dim("rows", min=2)}], strict=how == "strict"
        )
        assert (
            sum("torch_phi" in str(node.target) for node in program.graph.nodes) == 3
        )  # the sum, its mean, and the rest
        torch.export.save(program, buffer := io.BytesIO())
        traced = torch.export.load(buffer).module()
    elif how == "jit":
        traced = torch.jit._trace.trace(model, x, check_trace=False)
    else:
        traced = (
            torch.fx.symbolic_trace(model)
            if how == "fx"
            else torch.compile(model, backend="aot_eager", fullgraph=True, dynamic=True)
        )
    x = torch.rand(6, 3) * (torch.rand(6, 3) > 0.5)
    assert_close(with_gradients(traced, x), with_gradients(model, x))
