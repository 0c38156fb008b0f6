"""Where torch is right, torch_phi agrees with it: values, gradients, dtypes, strides and views."""

import itertools
import re
from functools import partial

import numpy as np
import pytest
import torch
from table import (
    ALL_DTYPES,
    BY_NAME,
    DOUBLES,
    FAMILIES,
    FLOATS,
    INTEGERS,
    POINTWISE,
    SINGLES,
    cases,
    sample,
    with_gradients,
)
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

import torch_phi as phi

BINARY = [op for op in POINTWISE if op.arity == 2]


@cases([torch.bool, *INTEGERS, *SINGLES, *DOUBLES])
def test_values_and_gradients(op, dtype, device):
    operands = op.operands(dtype, [(5, 37), (37,)], device)
    result = op.ours(*operands)
    wide = [x.to(torch.complex128) if x.is_complex() else x for x in operands]  # torch's own complex64 error is larger
    assert result.dtype == op.torchs(*operands).dtype
    assert_close(
        result, op.torchs(*wide), check_dtype=False, **{"rtol": 1e-5, "atol": 1e-6} if dtype == torch.complex64 else {}
    )
    if dtype in DOUBLES:
        assert_close(with_gradients(op.ours, *operands), with_gradients(op.torchs, *operands))


@cases(DOUBLES)
def test_gradcheck(op, dtype, device):
    operands = op.operands(dtype, [(2, 2), (2,)], device, grad=True)
    assert gradcheck(op.ours, operands, fast_mode=True)
    assert gradgradcheck(op.ours, operands, fast_mode=True)


@cases(DOUBLES)
def test_gradcheck_in_full_with_forward_mode_and_batches(op, dtype):
    operands = op.operands(dtype, [(2, 3), (2, 1)], grad=True)
    batched_tangents = op.name != "conj"  # gradcheck's own vmap cannot batch the tangent of torch's lazy view
    assert gradcheck(
        op.ours, operands, check_forward_ad=True, check_batched_grad=True, check_batched_forward_grad=batched_tangents
    )
    assert gradgradcheck(op.ours, operands, check_fwd_over_rev=True, check_batched_grad=True)


@cases(DOUBLES, POINTWISE)
def test_third_order(op, dtype):
    def gradient(*operands):
        result = op.ours(*operands)
        return torch.autograd.grad(result, operands, result, create_graph=True)

    assert gradgradcheck(gradient, op.operands(dtype, [(2,), (2,)], grad=True), fast_mode=True)


@cases([*SINGLES, torch.int32], POINTWISE)
@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (1,)])
def test_0d_and_empty(op, dtype, shape, device):
    operands = op.operands(dtype, [shape, (1,) * len(shape)], device)
    run = (lambda f, *args: f(*args)) if dtype == torch.int32 else with_gradients
    assert_close(run(op.ours, *operands), run(op.torchs, *operands), rtol=1e-5, atol=1e-5)


def outcome(function, *operands):
    try:
        return function(*operands)
    except (RuntimeError, TypeError) as error:
        return error


@pytest.mark.parametrize("name", ["maximum", "remainder", "floor_divide", "pow", "atan2", "hypot"])
def test_promotion_is_torchs(name):
    def forms(dtype):
        return torch.ones(2, dtype=dtype, device="meta"), torch.ones((), dtype=dtype, device="meta")

    numbers = [True, 2, 2.5, 1j] * (name in ("remainder", "floor_divide", "pow"))
    operands = [x for dtype in ALL_DTYPES for x in forms(dtype)]
    compared = 0
    for x, y in [*itertools.product(operands, operands + numbers), *itertools.product(numbers, operands)]:
        dtype, result = torch.result_type(x, y), outcome(getattr(phi, name), x, y)
        dtype = torch.complex64 if str(dtype) == "torch.bcomplex32" else dtype  # torch 2.16 has no ops for it
        if isinstance(result, NotImplementedError):
            assert not any(dtype in FAMILIES[family] for family in BY_NAME[name].families + "b" * (name == "pow"))
        else:
            floats = name == "atan2" and not dtype.is_floating_point
            assert result.dtype == (torch.float32 if floats else dtype), (x, y)
            compared += 1
    assert compared > 200


@pytest.mark.parametrize("name", ["maximum", "remainder", "pow"])
@pytest.mark.parametrize(
    "dtypes",
    [
        (torch.int32, torch.float32),
        (torch.uint8, torch.int8),
        (torch.bool, torch.int64),
        (torch.float32, torch.float64),
        (torch.float16, torch.bfloat16),
        (torch.int64, torch.float16),
    ],
)
def test_mixed_dtypes(name, dtypes, device):
    x, y = (sample((33,), dtype, positive=True).to(device) for dtype in dtypes)
    for other in (y, y[0], y[0].cpu()):
        assert_close(getattr(phi, name)(x, other), getattr(torch, name)(x, other))


def test_gradients_take_each_operands_dtype(device):
    x, y = sample((9,), torch.float32, positive=True).to(device), sample((9,), torch.complex128).to(device)
    assert_close(with_gradients(phi.pow, x, y), with_gradients(torch.pow, x, y))


@pytest.mark.parametrize("name", ["remainder", "floor_divide", "pow"])
@pytest.mark.parametrize("dtype", [*FLOATS[2:], torch.int32])
@pytest.mark.parametrize(
    "number", [3, 2.5, True, np.float32(0.5), np.float64(1.25), np.int64(2), np.uint8(3)], ids=repr
)
def test_numbers_on_either_side(name, dtype, number, device):
    x, plain = sample((20,), dtype, positive=True).to(device), np.asarray(number).item()
    assert_close(getattr(phi, name)(x, number), getattr(torch, name)(x, plain))
    assert_close(getattr(phi, name)(number, x), getattr(torch, name)(plain, x))


def test_default_dtype_is_followed():
    torch.set_default_dtype(torch.float64)
    try:
        assert phi.exp(torch.arange(3)).dtype == phi.pow(torch.arange(3), 0.5).dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    assert phi.exp(torch.arange(3)).dtype == torch.float32


@pytest.mark.parametrize("dtype", [torch.uint16, torch.uint32, torch.uint64, torch.float8_e4m3fn, torch.float8_e5m2])
def test_rarer_dtypes(dtype):
    x = torch.arange(12).reshape(3, 4).to(dtype)
    assert torch.equal(phi.abs(x).float(), x.float())
    assert torch.equal(phi.real_to_complex(x), x.float() + 0j)
    assert torch.equal(phi.permute_copy(x, (1, 0)).float(), x.float().T)
    assert torch.equal(phi.diag(x[1]).float(), x[1].float().diag())


LAYOUTS = {
    "transposed": lambda x: x.permute(3, 0, 2, 1),
    "channels_last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "one_channel": lambda x: x.permute(0, 3, 1, 2)[:, :1],
    "cropped": lambda x: x.transpose(1, 3)[..., 1:3],
    "expanded": lambda x: x[:1].transpose(1, 2).expand(3, -1, -1, -1),
}


@cases(SINGLES, [op for op in POINTWISE if op.torchs is getattr(torch, op.name, None)])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_strides_are_torchs(op, dtype, layout):
    x = LAYOUTS[layout](sample((2, 3, 4, 5), dtype, positive=True))
    pairs = [(x, x), (x, x.contiguous()), (x.contiguous(), x), (x[0, :, :1], x), (x, x[0, 0, 0, 0])]
    for operands in [(x,)] if op.arity == 1 else pairs + [(x, 2), (2, x)] * (op.name == "pow"):
        assert op.ours(*operands).stride() == op.torchs(*operands).stride()


VIEWS = [BY_NAME[name] for name in ("real", "imag", "conj", "transpose", "permute")]


@pytest.mark.parametrize("op", VIEWS, ids=lambda op: op.name)
@pytest.mark.parametrize("write", ["view", "base", "view of view"])
def test_views_take_in_place_writes_under_autograd(op, write):
    def run(function):
        def chain(z):
            base = z * 2
            view = function(base[1:] if write == "view of view" else base)
            assert view._base is base
            (base if write == "base" else view).mul_(3)
            return base.sum() + (view * view).sum()

        return with_gradients(chain, sample((3, 4), torch.complex128))

    ours = run(op.ours)
    torch.manual_seed(0)
    assert_close(ours, run(op.torchs))


@pytest.mark.parametrize("op", VIEWS, ids=lambda op: op.name)
def test_views_refuse_the_writes_that_torchs_refuse(op):
    leaf = sample((2, 3, 4), torch.complex64).requires_grad_()
    with pytest.raises(RuntimeError, match="leaf"):
        op.ours(leaf[0]).mul_(2)
    with pytest.raises(RuntimeError, match="multiple views"):
        op.ours((leaf * 2).unbind()[0]).mul_(2)


@pytest.mark.parametrize("op", VIEWS, ids=lambda op: op.name)
def test_views_of_conjugates_and_of_inference_parameters(op):
    z = sample((3, 4), torch.complex64)
    ours, theirs = (with_gradients(lambda z, f=f: f(z.conj()), z)[1] for f in (op.ours, op.torchs))
    assert ours.is_conj() == theirs.is_conj()
    assert_close(ours, theirs)
    with torch.inference_mode():
        frozen = torch.nn.Parameter(z.clone())
    assert_close(op.ours(frozen), op.torchs(frozen))


def test_real_tensors_pass_through():
    x = torch.randn(3)
    assert phi.real(x) is phi.conj(x) is phi.conj_physical(x) is x
    assert phi.conj(x + 1j).is_conj()
    assert not phi.conj_physical(x + 1j).is_conj()


@pytest.mark.parametrize("name", phi.functions.__all__)
@pytest.mark.parametrize("shape", [(0, 2), (2, 2), (300, 300)])
def test_each_pair_is_a_function(name, shape):
    function = getattr(phi.functions, name)
    op = BY_NAME[re.sub("(?<=.)(?=[A-Z])", "_", name).lower()]
    operands = op.operands(torch.complex64 if "c" in op.families else torch.float32, [shape, shape])
    arguments = {"Transpose": [0, 1], "TransposeCopy": [0, 1], "Compress": [0.3], "Modrelu": [0.3]}.get(name)
    args = operands[0], *(arguments or operands[1:])
    subclass = type("Mine", (function,), {})
    assert issubclass(function, torch.autograd.Function)
    expected = with_gradients(getattr(phi, op.name), *args)
    assert_close(with_gradients(function.apply, *args), expected, rtol=0, atol=0)
    assert_close(with_gradients(subclass.apply, *args), expected)
    assert subclass.apply(args[0].requires_grad_(), *args[1:]).grad_fn.name() == "MineBackward"


def test_a_subclass_affects_only_itself_and_runs_its_own_methods():
    class Doubled(phi.functions.Abs):
        @staticmethod
        def backward(ctx, grad):
            assert ctx.saved_tensors[0].tolist() == [-3]
            return 2 * phi.functions.Abs.backward(ctx, grad)

    x = torch.tensor([-3.0])
    for function, slope in ((Doubled.apply, -2), (phi.functions.Abs.apply, -1), (phi.abs, -1)):
        assert with_gradients(function, x, upstream=1)[1].item() == slope


def tolerates(function, operands, wanted, event):
    """The gradients after an event that comes between forward and backward, or None if autograd refuses."""
    leaves = [x.clone().requires_grad_(flag) for x, flag in zip(operands, wanted, strict=True)]
    with torch.inference_mode(event == "inference"):
        fixed = [x.clone() for x in operands]
    inputs = [x.view_as(x) if flag else other for x, other, flag in zip(leaves, fixed, wanted, strict=True)]
    try:
        result = function(*inputs)
        pull = partial(torch.autograd.grad, result, list(itertools.compress(leaves, wanted)), torch.ones_like(result))
        with torch.no_grad():
            {"again": pull, "inference": int, "result": result.zero_, 0: inputs[0].zero_, 1: inputs[-1].zero_}[event]()
        return pull()
    except RuntimeError:
        return None


@cases([*SINGLES, torch.bfloat16], [op for op in POINTWISE if hasattr(torch, op.name)])
@pytest.mark.parametrize("shapes", [[(5,), (5,)], [(2, 5), (5,)]], ids=str)
def test_whatever_torchs_backward_tolerates_ours_does(op, dtype, shapes, device):
    operands = op.operands(dtype, shapes, device)
    for wanted in set(itertools.product([False, True], repeat=op.arity)) - {(False,) * op.arity}:
        for event in ("again", "inference", "result", 0, 1):
            if tolerates(getattr(torch, op.name), operands, wanted, event) is not None:
                expected = with_gradients(op.ours, *operands, upstream=1)[1:]
                assert_close(tolerates(op.ours, operands, wanted, event), list(itertools.compress(expected, wanted)))


def test_gradients_that_need_the_overwritten_input_stay_right(device):
    r, phase, x = (torch.tensor(v, device=device, requires_grad=True) for v in ([0.0, -2], [0.5, 0.5], [100.0, 0]))
    inputs = [r * 1, phase * 1, x * 1]
    loss = phi.polar(*inputs[:2]).real.sum() + 1e-10 * phi.exp(inputs[2]).sum()
    for each in inputs:
        each += 1
    dr, dx = torch.autograd.grad(loss, (r, x))
    assert_close(dr, phase.cos())
    assert_close(dx, (1e-10 * x.double().exp()).float(), rtol=1e-6, atol=0)


def test_a_remainder_by_a_number_can_be_differentiated_twice_over():
    x = torch.rand(3, requires_grad=True)
    total = phi.remainder(x, 3).sum()
    total.backward(), total.backward()
    assert x.grad.tolist() == [2] * 3


@pytest.mark.parametrize("function", [phi.complex, phi.floor_divide, lambda x, y: phi.remainder(x, y.detach())])
def test_inputs_that_backward_does_not_read_may_change(function):
    x = torch.randn(4, requires_grad=True)
    expected = with_gradients(lambda x: function(x * 1, x * 2), x, upstream=1)[1]
    a, b = x * 1, x * 2
    result = function(a, b)
    a.zero_(), b.zero_()
    assert_close(torch.autograd.grad(result, x, torch.ones_like(result))[0], expected)


def test_a_changed_input_is_caught():
    x = torch.randn(4, requires_grad=True) * 1
    result = phi.abs(x)
    x.neg_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_a_new_number_of_a_known_kind_compiles_nothing():
    from csrc_py.backends.cpu.pointwise_kernel import pointwise_kernel

    x = torch.rand(50)
    with_gradients(phi.pow, x, 0.3), with_gradients(phi.pow, x, 1.3)
    before = pointwise_kernel.cache_info().misses
    for exponent in (0.4, 0.7, 2.5, -1.5, 4.0):
        assert_close(with_gradients(phi.pow, x, exponent), with_gradients(torch.pow, x, exponent))
    assert pointwise_kernel.cache_info().misses == before
