"""`phi.fuse`: a fused chain is the unfused one, and refuses by name what it cannot hold."""

import copy
import pickle
import random
import weakref
from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from table import assert_identical, sample, with_gradients, work
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import torch_phi as phi

# Each link takes any two values so far, and keeps its result of a moderate size.
LINKS = [
    lambda a, b: a + b,
    lambda a, b: 1.5 - a * b,
    lambda a, b: a / (b.abs() + 1),
    lambda a, b: torch.sub(a, b, alpha=0.5).conj(),
    lambda a, b: (abs(a) + 0.5) ** b.real.cos(),
    lambda a, b: torch.polar(a.real, (b + 0.1j).angle()),
    lambda a, b: torch.complex(a.real, (1j * b).imag).sgn(),
    lambda a, b: torch.where((a.real > 0.1) & ~(b.real >= 1), a + 0j, -b + 0j),
    lambda a, b: a.real.clamp(-0.7, 0.9) + torch.nn.functional.relu(b.real - 0.2),
    lambda a, b: torch.maximum(a.real, b.real + 0.1) - phi.minimum(a.real, -b.abs() + 0.1),
    lambda a, b: a.real % 0.77 + (b.real + 0.01) // 0.93,
    lambda a, b: torch.exp(1j * a.real) * b.sin() * 0.3,
    lambda a, b: phi.log(a.square() + 9j) + (b + 3j).sqrt().cos() * 0.2,
    lambda a, b: torch.atan2(a.real, b.real + 0.3) * phi.hypot(a.real, b.abs() + 1) / 3,
    lambda a, b: phi.compress(a + 0.1, 0.6) + phi.modrelu(b + 0.1, -0.4),
]


def random_chain(seed):
    rng = random.Random(seed)
    links = [(rng.choice(LINKS), rng.randrange(3 + index)) for index in range(rng.randint(2, 6))]

    def chain(*values):
        values = list(values)
        for link, other in links:
            values.append(link(values[-1], values[other]))
        return values[-1]

    return chain


def operands(device="cpu"):
    forms = [((2, 3), torch.complex128), ((3,), torch.float64), ((2, 1), torch.complex128)]
    return [sample(*form).mul(0.5).to(device).requires_grad_() for form in forms]


@pytest.mark.parametrize("seed", range(25))
def test_random_chains_equal_the_unfused_ops(seed, device):
    chain, values = random_chain(seed), operands(device)
    assert_close(with_gradients(phi.fuse(chain), *values), with_gradients(phi.enable()(chain), *values))


@pytest.mark.parametrize("seed", range(25, 40))
def test_random_chains_pass_gradcheck(seed):
    fused = phi.fuse(random_chain(seed))
    assert gradcheck(fused, operands(), check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(fused, operands(), fast_mode=True)


def by_polar(z, p):
    return torch.polar(z.abs() ** p, z.angle())


@pytest.mark.parametrize("p", [0.3, 0, 1, 2.0])
def test_the_rule_at_the_origin_and_the_edges(p, device):
    z = torch.tensor([0j, complex(-0.0, 0), 3e-20 + 4e-20j, -2e15j, 1 + 1j], device=device)
    fused, unfused = with_gradients(phi.fuse(by_polar), z, p), with_gradients(phi.enable()(by_polar), z, p)
    assert_close(fused, unfused, rtol=1e-5, atol=2e-7)


def test_ready_made_chains(device):
    z, p = torch.tensor([0, 3 + 4j, 0.3j], device=device), torch.tensor(0.5, device=device)
    value, dz, dp = with_gradients(phi.compress, z, p)
    assert_close(value, z.sgn() * z.abs().sqrt())
    assert_close((dz[0].item(), dp.isfinite().item()), (0j, True))
    assert_close(phi.modrelu(z, -1), z * torch.tensor([0, 0.8, 0], device=device))
    assert_close(phi.modrelu(z.real - 1, -0.5), torch.nn.functional.softshrink(z.real - 1))


def test_one_node_and_only_the_inputs_saved():
    z, saved = torch.randn(9, dtype=torch.complex64, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        result = phi.fuse(lambda z: phi.modrelu(by_polar(z, 0.3), -0.1) * z)(z)
    assert len(saved) == 1
    assert saved[0] is z is result.grad_fn.next_functions[0][0].variable


def test_several_results_of_any_shape_dtype_and_nesting():
    Pair = namedtuple("Pair", "first second")

    def body(z, options):
        bias = options["bias"]
        size = z.abs()
        return Pair(size + bias, [bias * 2, size > 1, z, size, size]), {"note": "text", "root": size.sqrt()}

    z, bias = torch.tensor([[0j, 2j]], requires_grad=True), torch.rand(3, 1, requires_grad=True)
    fused, unfused = phi.fuse(body)(z, {"bias": bias}), phi.enable()(body)(z, {"bias": bias})
    assert (type(fused[0]), fused[1]["note"]) == (Pair, "text")
    assert fused[0].second[2] is z
    assert_close(fused[0], unfused[0])
    assert_close(*(torch.autograd.grad(r[0].first.sum() + r[0].second[3].sum(), (z, bias)) for r in (fused, unfused)))


def test_an_unused_result_sends_no_nan_back():
    x = torch.zeros(2, requires_grad=True)
    assert torch.autograd.grad(phi.fuse(lambda x: (x * 2, x.log()))(x)[0].sum(), x)[0].tolist() == [2, 2]


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int32, torch.bfloat16, torch.float32])
def test_dtypes_are_those_of_the_unfused_chain(dtype, device):
    def body(x, s):
        return (x * 2, x / 2, x + x, x * s, (x + 1) * 1.5, x == 1, torch.where(x > 0, 1, 0.5), x * x, (x * 1) // 2)

    x, s = sample((4,), dtype).to(device), torch.tensor(2.0, dtype=torch.float64)
    assert_close(phi.fuse(body)(x, s), body(x, s))


def test_captured_values_are_never_frozen():
    from csrc_py.backends.cpu.pointwise_kernel import pointwise_kernel

    state, x = {"weight": torch.rand(3, requires_grad=True), "scale": 2.0}, torch.rand(3)
    fused = phi.fuse(lambda x, p: x**p * state["weight"].sum() * state["scale"] + state["weight"].abs() ** 0.5)
    with_gradients(fused, x, 0.5)
    state.update(weight=torch.zeros(3, requires_grad=True), scale=np.float32(5))
    assert_close(torch.autograd.grad(fused(x, 2.5).sum(), state["weight"])[0], (5 * x**2.5).sum().expand(3))
    before = pointwise_kernel.cache_info().misses
    fused(x, 4.25)
    assert pointwise_kernel.cache_info().misses == before


def test_methods_and_captured_stand_ins():
    class Scale(torch.nn.Module):
        weight = torch.tensor([2.0])

        @phi.fuse
        def forward(self, x):
            y = np.float64(3) * x + self.weight * x
            return phi.fuse(lambda w: w * y)(self.weight)

    assert Scale()(torch.ones(2)).tolist() == [10, 10]


def without_gradient(x):
    y = x * 2
    with torch.no_grad():
        frozen = y.abs() + x
    return y * frozen


def changing_constant(x):
    k = torch.ones(())
    return x + k + k.add_(1)


def late_write(x):
    k = torch.full_like(x, 2).contiguous() @ torch.eye(3)
    y = (x + k).sin()
    y.sum().item()
    k.zero_()
    return y


def own_writes(x):
    y = x * 2
    alias = y
    y += 1
    y.mul_(x).clamp_(min=0.7)
    torch.nn.functional.hardtanh(y, 0, 5, inplace=True)
    y[0] = 5
    y /= 2
    return alias


def write_behind_a_view(x):
    y = x * 1j
    part, column = y.real, y[None]
    y += 1
    column.T.mul_(x[0])
    return part


def penalty(x):
    hidden = x * 2 + 1
    return torch.autograd.grad((hidden * hidden).sum(), hidden, create_graph=True)[0]


class Reversal(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x * 1)
    backward = staticmethod(lambda ctx, grad: -grad)


MIXED = [
    without_gradient,
    changing_constant,
    late_write,
    own_writes,
    penalty,
    write_behind_a_view,
    lambda x: Reversal.apply(x) * x,
    lambda x: torch.cat([x * 2, x, x]).exp(),
    lambda x: (x + 1)[1] * x,
    lambda x: x.sin() if (x * x).sum() > 0 else -x,
    lambda x: (x * x) @ x.cos() + float((x * 2).max().detach()),
    lambda x: phi.diag(x * 2) + phi.permute_copy(x + 1, [0]),
    lambda x: x * phi.exp(x.detach() * 2, out=torch.ones(3)) + torch.exp(x.detach(), out=torch.ones(3)),
    lambda x: torch.ones(3).add_(x * x) + (x + 1).new_ones(3) + torch.zeros_like(x * 2, dtype=torch.int64),
    lambda x: checkpoint(lambda y: y.abs().sqrt() * x, x * 2, use_reentrant=False) + x,
    lambda x: checkpoint(phi.fuse(lambda y: y.abs().sqrt() * x), x * 2, use_reentrant=False) + x,
    lambda x: torch.vmap(torch.func.grad(lambda y: (y * y).abs()))(x) * x,
]


@pytest.mark.parametrize("body", MIXED)
def test_what_does_not_fuse_runs_in_torch_between_the_kernels(body):
    x = torch.rand(3) + 0.5
    assert_close(with_gradients(phi.fuse(body), x), with_gradients(body, x))


def test_a_custom_function_on_a_fused_value_is_refused_by_name():
    with pytest.raises(NotImplementedError, match=r"fuse: .*autograd.Function"):
        phi.fuse(lambda x: Reversal.apply(x * 2))(torch.ones(1, requires_grad=True))


def test_a_result_is_an_ancestor_of_those_made_from_it():
    def body(x):
        hidden = x * 2 + 1
        return (hidden * hidden).sum(), hidden

    x = torch.rand(5, requires_grad=True)
    assert_close(*(torch.autograd.grad(*f(x)) for f in (phi.fuse(body), body)))


def test_a_hook_that_comes_too_late_is_refused():
    def body(x):
        hidden = x * 2
        torch.fft.fft(hidden.sin())
        hidden.retain_grad()

    with pytest.raises(NotImplementedError, match="fuse: retain_grad"):
        phi.fuse(body)(torch.rand(5, requires_grad=True))


def test_a_body_sees_tensors_and_its_own_arguments():
    def body(z, log, box):
        size = z.abs() * 2
        facts = [(x.shape, x.size(-1), x.dim(), x.ndim, x.numel(), len(x), x.dtype, x.device) for x in (z, size)]
        facts += [
            (torch.is_tensor(x), x.is_complex(), torch.is_floating_point(x), x.requires_grad, x.stride())
            for x in (z, size, size > 1)
        ]
        log.append(size)
        box.half = size / 2
        return facts, size

    z = torch.randn(2, 3, dtype=torch.complex64).T.requires_grad_()
    log, box = [], SimpleNamespace()
    assert work(phi.fuse(body), z, [], box) == (["fuse", "div"], [])
    (facts, size), (expected, wanted) = phi.fuse(body)(z, log, box), body(z, [], SimpleNamespace())
    assert facts == expected
    assert type(log[0]) is type(box.half) is torch.Tensor
    assert_close((size, log[0], box.half), (wanted, wanted, wanted / 2))
    assert_close(*(torch.autograd.grad(x.sum(), z) for x in (log[0], wanted)))


def test_a_detached_input_gets_none_and_its_graph_is_let_go():
    x, w, state = torch.ones(2, requires_grad=True), torch.ones(2, requires_grad=True), torch.zeros(2)
    for body in (lambda: x * w.detach(), lambda: x * (w * 2).detach(), lambda: x * (w > 0) + torch.ones_like(w)):
        assert torch.autograd.grad(phi.fuse(body)().sum(), w, allow_unused=True) == (None,)
    for _ in range(2):
        y = x.exp()
        state = phi.fuse(lambda state, y: 0.9 * state + 0.1 * (y * 1).detach())(state, y)
        (y * state).sum().backward()
    assert not state.requires_grad


def test_an_op_means_the_same_fused_as_alone():
    def outcome(function, *args):
        try:
            return function(*args)
        except (RuntimeError, TypeError) as error:
            return type(error)

    n, mask = torch.tensor([3, -5], dtype=torch.int16), torch.zeros(1)
    for body in [
        lambda: torch.sub(torch.tensor([100.0]), torch.tensor([100], dtype=torch.uint8), alpha=3),
        lambda: n.clamp(-32768, 32768),
        lambda: n**-1,
        lambda: torch.add(n, n, alpha=0.5),
        lambda: (n > 0) - 1,
        lambda: n.half().masked_fill(n > 0, 1e9),
        lambda: n.to(torch.uint8) < 300,
        lambda: (n * 1).add_(0.5),
        lambda: n + "text",
        lambda: n.float() + torch.ones(3),
        *(lambda z=z: (z * mask).angle() for z in (-1 - 1j, -1 + 1j, 1 - 1j)),
        *(lambda z=z: (torch.tensor([z]) * mask / -2 - mask).angle() for z in (-1 - 1j, -1 + 1j, 1 - 1j)),
    ]:
        ours, theirs = outcome(phi.fuse(body)), outcome(body)
        assert ours is theirs if isinstance(theirs, type) else assert_identical(ours, theirs) is None


def test_integer_arithmetic_inside_a_chain_has_no_gradient():
    x, i = torch.rand(4), torch.arange(4)
    assert with_gradients(phi.fuse(lambda x: x * (i % 2)), x, upstream=1)[1].tolist() == [0, 1, 0, 1]


def test_an_inference_tensor_may_be_an_input():
    with torch.inference_mode():
        phase = torch.rand(3)
    assert_close(with_gradients(phi.fuse(lambda r: (r + phase).sin()), torch.zeros(3), upstream=1)[1], phase.cos())


def test_a_long_chain_is_split_and_nested_powers_stay_small():
    def iterate(z, c, rounds):
        for _ in range(rounds):
            z = z**2 + c
        return z

    z, c = (torch.randn(5, dtype=torch.complex128) / 10 for _ in range(2))
    assert len(work(phi.fuse(iterate), z, c, 700)[0]) == 11
    assert_close(with_gradients(phi.fuse(iterate), z, c, 700), with_gradients(iterate, z, c, 700))


def test_many_inputs_are_split_too():
    terms = [torch.rand(3) for _ in range(60)]
    assert_close(with_gradients(phi.fuse(lambda *xs: sum(xs)), *terms), with_gradients(lambda *xs: sum(xs), *terms))


def test_a_body_holds_no_tensor_that_it_has_done_with():
    def body(x):
        for _ in range(5):
            x = torch.fft.fft(x * 0.5 + 1)
            seen.append(weakref.ref(x))
        return sum(ref() is not None for ref in seen)

    seen = []
    assert phi.fuse(body)(torch.ones(4)) == 1


def test_lanes_past_the_end_divide_by_nothing():
    x = torch.tensor([7, 9, 4])
    assert_identical(phi.fuse(lambda x: 10 // (x - 1))(x), 10 // (x - 1))


def test_more_of_torchs_pointwise_ops(device):
    def body(x):
        mask = torch.logical_and(torch.greater(x, 0), torch.logical_not(x > 2)).float()
        unit = torch.polar(torch.ones_like(x), torch.sin(x, out=None)).real + torch.zeros_like(x)
        return (mask + unit).double() * x.detach().clamp(max=1), x.clamp(min=0).sqrt()

    x = torch.tensor([-1.0, 0.5, 3.0, torch.nan], device=device)
    for index in range(2):
        pair = (with_gradients(lambda x, f=f, i=index: f(x)[i], x) for f in (phi.fuse(body), body))
        assert_close(*pair, equal_nan=True, rtol=1e-6, atol=1e-6)


def test_results_share_no_more_of_the_graph_than_they_must():
    a, b, c = torch.ones(2, requires_grad=True), torch.ones(2, requires_grad=True), torch.ones(2)
    u, v = phi.fuse(lambda a, b: (a * a, b * b))(a, b)
    u.sum().backward(), v.sum().backward()
    a.grad = b.grad = None
    u, _, w = phi.fuse(lambda a, b, c: (a * c, a * b, c * 2))(a, b, c)
    u.sum().backward()
    assert (a.grad.tolist(), b.grad, w.requires_grad) == ([1, 1], None, False)


def test_a_captured_tensor_is_read_when_it_is_used_in_inference_mode():
    with torch.inference_mode():
        assert phi.fuse(changing_constant)(torch.zeros(1)).item() == 3


class Holder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))
        self.steps = phi.fuse(self.scale), phi.fuse(by_polar)

    def scale(self, z):
        return z * self.weight

    @phi.fuse
    def twice(self, z):
        return 2 * z

    def forward(self, z):
        return self.twice(self.steps[1](self.steps[0](z), 1))


def test_copies_of_a_model_use_their_own_parameters():
    model = Holder()
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        twin.weight.data.fill_(5)
        assert twin(torch.tensor(1j)) == 10j
    assert torch.compile(model, backend="aot_eager", fullgraph=True)(torch.tensor(1j)) == 2j
