"""`phi.enable()`: unmodified torch code runs on torch_phi."""

import operator
import threading

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from table import POINTWISE, SINGLES, assert_identical, cases, with_gradients
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import torch_phi as phi


def rerouted(result):
    return isinstance(result.grad_fn, torch.autograd.function.BackwardCFunction)


def enabled():
    return rerouted(torch.ones(1, requires_grad=True).abs())


@cases(SINGLES, [op for op in POINTWISE if hasattr(torch, op.name)])
def test_functions_and_methods(op, dtype):
    operands = op.operands(dtype, grad=True)
    left_alone = op.name in ("exp", "conj_physical") and not dtype.is_complex
    for function in filter(None, (getattr(torch, op.name), getattr(torch.Tensor, op.name, None))):
        with phi.enable():
            result = function(*operands)
        assert rerouted(result) != left_alone
        assert_close(result, op.ours(*operands))


@pytest.mark.parametrize(
    "symbol, function", [(operator.pow, phi.pow), (operator.mod, phi.remainder), (operator.floordiv, phi.floor_divide)]
)
def test_operators(symbol, function):
    x = torch.rand(5).add(0.5).requires_grad_()
    for operands in ((x, x.flip(0)), (x, 0.7), (3, x), (x, np.float32(2))):
        with phi.enable():
            result = symbol(*operands)
        assert rerouted(result)
        assert_identical(result, function(*operands))


def test_other_spellings():
    x, out = torch.rand(5, requires_grad=True), torch.empty(5)
    with phi.enable():
        results = [abs(x), x.absolute(), torch.abs(x=x), torch.pow(self=2, exponent=x), x.pow(exponent=2)]
        results += [torch.arctan2(x, other=x), torch.exp(1j * x), torch.max(x, x), x.min(x), torch.abs(x, out=None)]
        assert torch.abs(-x.detach(), out=out) is out
        assert not rerouted(x.max())
        assert x.max(0).indices == x.argmax()
    assert all(map(rerouted, results))
    assert_identical(out, x)


def test_what_it_cannot_improve_is_left_alone():
    x = torch.arange(4)
    with phi.enable(), torch.profiler.profile() as profile:
        x.abs(), x % 2, x.float().exp(), x.float().sqrt(), x.float() * x.float(), x.float().abs_(), (x * 1j).real
    assert not [event for event in profile.events() if "torch_phi" in event.name]


def test_an_operand_that_torch_defers_to_still_gets_its_turn():
    class Unit:
        def __rpow__(self, other):
            return "mine"

    with phi.enable():
        assert torch.ones(2) ** Unit() == "mine"
        assert (torch.ones(2) % np.full(2, 0.75)).tolist() == [0.25, 0.25]


def test_it_nests_restores_and_stays_in_its_thread():
    block, seen = phi.enable(), []
    with pytest.raises(KeyError), block:
        with block:
            assert enabled()
        assert enabled()
        thread = threading.Thread(target=lambda: seen.append(enabled()))
        thread.start(), thread.join()
        raise KeyError
    assert seen == [False]
    assert not enabled()
    assert phi.enable()(enabled)()


def test_one_instance_serves_several_threads():
    block, inside, leave = phi.enable(), threading.Event(), threading.Event()

    def other():
        with block:
            inside.set(), leave.wait()

    with block:
        (thread := threading.Thread(target=other)).start()
        inside.wait()
    assert not enabled()
    leave.set(), thread.join()


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("backward_inside", [False, True])
def test_checkpoint_recomputes_on_torch_phi(reentrant, backward_inside):
    def loss(z):
        return torch.polar(z.abs() ** 0.3, z.angle()).real.sum()

    z = torch.tensor([0j, 3e-20 + 4e-20j, 1j], requires_grad=True)
    with phi.enable():
        expected = with_gradients(loss, z, upstream=1)[1]
        result = checkpoint(lambda z: checkpoint(loss, z, use_reentrant=reentrant), z, use_reentrant=reentrant)
    (phi.enable()(lambda: result.backward()) if backward_inside else result.backward)()
    assert expected.isfinite().all()
    assert_identical(z.grad, expected)


def test_a_checkpoint_from_outside_recomputes_on_torch():
    z = torch.randn(3, dtype=torch.complex64, requires_grad=True)
    result = checkpoint(lambda z: (z.sgn() ** 2).abs().sum(), z, use_reentrant=False)
    with phi.enable():
        result.backward()
    assert_identical(z.grad, with_gradients(lambda z: (z.sgn() ** 2).abs().sum(), z, upstream=1)[1])


def test_generators_are_decorated_and_classes_refused():
    @phi.enable()
    def steps():
        yield enabled()
        yield enabled()

    assert [(inside, enabled()) for inside in steps()] == [(True, False)] * 2
    with pytest.raises(TypeError, match="cannot decorate a class"):
        phi.enable()(torch.nn.Linear)


def test_reductions_and_overriding_subclasses_stay_torchs():
    class Loud(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            return "mine" if func is torch.abs else super().__torch_function__(func, types, args, kwargs)

    x = torch.tensor([[1.0, 2.0]])
    with phi.enable():
        assert torch.max(x, out=torch.empty(())) == x.max(dim=torch.tensor(1)).values == 2
        assert torch.abs(x.as_subclass(Loud)) == "mine"
        assert rerouted(torch.nn.Parameter(x).abs())


def test_a_bare_statement_warns():
    with pytest.warns(RuntimeWarning, match="does nothing by itself"):
        phi.enable()


COMPLEX_CALLS = {
    "norm": lambda z: torch.linalg.norm(z),
    "vector_norm": lambda z: torch.linalg.vector_norm(z, dim=0),
    "method": lambda z: z.norm(),
    "quotient": lambda z: (z / z.flip(0)).abs().prod() * 13e19,
    "l1_loss": lambda z: F.l1_loss(z, torch.zeros_like(z), reduction="sum") * (13 / 17),
}


@pytest.mark.parametrize("name", COMPLEX_CALLS)
def test_complex_norms_and_quotients_do_not_overflow(name):
    z = torch.tensor([3e19 + 4e19j, 12e19j])
    value, grad = with_gradients(phi.enable()(COMPLEX_CALLS[name]), z, upstream=1)
    assert_close(value, torch.tensor(13e19))
    assert grad.isfinite().all()


def test_writes_that_torch_tolerates():
    def program(r, phase, a):
        phase, a, total = phase * 1, a * 1, 0
        for _ in range(3):
            total = total + torch.polar(r, phase).real.sum()
            phase += 0.25
        a[:1] = a[:1].sqrt()
        b = a * 1
        total = total + (1 / b).tanh().real.sum() + F.l1_loss(b, a * 2) + b.exp().imag.sum()
        b.zero_()
        return total + a.real.sum()

    operands = torch.rand(3) + 1, torch.rand(3), torch.randn(3, dtype=torch.complex64)
    assert_close(with_gradients(phi.enable()(program), *operands), with_gradients(program, *operands))
