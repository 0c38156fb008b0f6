"""What torch_phi/_private.py assumes of torch, so that a new release fails here and by name."""

import inspect

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.autograd import forward_ad
from torch.testing._internal.two_tensor import TwoTensor

from torch_phi import _private

x = torch.ones(2)


def observed(probe, wrapper):
    seen = []
    wrapper(lambda x: seen.append(probe()) or x * 2)
    return seen[0]


def inside(context):
    def wrapper(function):
        with context():
            function(x)

    return wrapper


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "probe, wrapper",
    [
        (_private.watched, lambda f: torch.vmap(f)(x)),
        (_private.watched, lambda f: torch.jit._trace.trace(f, x)),
        (_private.watched, inside(forward_ad.dual_level)),
        (_private.watched, inside(lambda: FakeTensorMode(allow_non_fake_inputs=True))),
        (lambda: _private.profiler._is_profiler_enabled, inside(torch.profiler.profile)),
        (_private.any_autocast, inside(lambda: torch.autocast("cpu"))),
        (_private.torch_function_modes, inside(lambda: torch.device("cpu"))),
        (lambda: _private.modes_of(torch.overrides.TorchFunctionMode), inside(lambda: torch.device("cpu"))),
    ],
)
def test_each_probe_sees_its_setting(probe, wrapper):
    assert observed(probe, wrapper)
    assert not probe()


def test_a_tensor_guard_sees_all_that_a_plan_depends_on():
    z = torch.ones(2, 2, dtype=torch.complex64)
    alike = _private.tensor_guard([z])
    others = [z.T, z[:1], z.conj(), z._neg_view(), z.cdouble(), z.to("meta"), z.to_sparse(), z.clone().requires_grad_()]
    assert alike(z.clone())
    assert not any(map(alike, [*others, torch._efficientzerotensor(2, 2, dtype=z.dtype), TwoTensor(z, z), 1.0]))


def test_torch_function_modes_can_be_suspended():
    with torch.device("meta"), _private.without_torch_function():
        assert torch.ones(1).is_cpu


def test_wrapper_subclasses_are_told_from_tracing_ones():
    assert _private.wraps_tensors(TwoTensor(x, x))
    assert not any(map(_private.wraps_tensors, (x, torch.nn.Parameter(x), FakeTensorMode().from_tensor(x))))


class View(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x[:])
    backward = staticmethod(lambda ctx, grad: grad)


def test_a_recorded_view_can_be_made_writable():
    source = torch.ones(2, requires_grad=True) * 1
    with pytest.raises(RuntimeError, match="custom Function"):
        _private.recorder(View, "view")(source).mul_(2)
    _private.allow_writes(_private.recorder(View, "view")(source), source).mul_(2)
    assert source.tolist() == [2, 2]


def test_a_single_level_function_runs_under_a_transform():
    assert torch.func.grad(lambda x: _private.single_level(View)(x).sum())(x).tolist() == [1, 1]


def test_calls_below_autograd_are_not_recorded():
    assert _private.below_autograd(torch.sin)(torch.ones(1, requires_grad=True)).grad_fn is None


def test_the_old_vmap_is_opened_level_by_level():
    def rule(size, tensors, batched):
        assert (size, batched) == (3, [True, False])
        return [tensors[0] + tensors[1]]

    batched = torch._vmap_internals._vmap(lambda row: _private.old_vmap([row, x], rule)[0])
    assert batched(torch.zeros(3, 2)).tolist() == [[1, 1]] * 3


def test_the_mark_of_a_constant_is_torchs():
    assert vars(_private.constant_when_compiled(lambda: 0)) == vars(torch.compiler.assume_constant_result(lambda: 0))


def test_checkpoints_take_their_function_second():
    names = [
        list(inspect.signature(getattr(owner, name)).parameters)[1]
        for owner, name, _ in _private.checkpoint_patches(None)
    ]
    assert names == ["recompute_fn", "run_function"]


def test_writes_are_counted():
    assert _private.version(x.clone().add_(1)) == 1


def test_the_autograd_setting_sees_what_a_body_may_enter():
    outer, hooks = _private.autograd_setting(), lambda: torch.autograd.graph.saved_tensors_hooks(int, int)
    for wrapper in (inside(torch.no_grad), inside(hooks), inside(forward_ad.dual_level), lambda f: torch.vmap(f)(x)):
        assert observed(_private.autograd_setting, wrapper) != outer
        assert not observed(lambda: _private.in_custom_function(outer), wrapper)

    class Probe(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * _private.in_custom_function(outer))

    assert Probe.apply(x).all()


def test_a_jagged_tensor_remembers_its_lengths():
    assert _private.cached_lengths(torch.nested.nested_tensor([x, x[:1]], layout=torch.jagged)) == (1, 2)
