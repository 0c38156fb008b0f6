"""Tensor subclasses, containers, and the contexts that a training script runs in."""

import copy
import io
import pickle
from pathlib import Path

import pytest
import torch
from table import BY_NAME, POINTWISE, SINGLES, assert_identical, cases, with_gradients
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint

import torch_phi as phi
from csrc_py.ops.table import RECORDS
from torch_phi._autograd.evaluation import autocasts


class Tagged(torch.Tensor):
    pass


@cases(SINGLES)
def test_meta_and_fake_tensors(op, dtype):
    def summary(tensors):
        return [(x.shape, x.dtype) for x in tensors], tensors[0].stride()

    operands = [x.T for x in op.operands(dtype, [(4, 3), (1, 3)])]
    expected = summary(with_gradients(op.ours, *operands))
    assert summary(with_gradients(op.ours, *(x.to("meta") for x in operands))) == expected
    with FakeTensorMode() as mode:
        assert summary(with_gradients(op.ours, *map(mode.from_tensor, operands))) == expected


@cases(SINGLES)
def test_subclasses_keep_their_type(op, dtype):
    operands = op.operands(dtype)
    expected = with_gradients(op.ours, *operands)
    tagged = with_gradients(op.ours, *(x.as_subclass(Tagged) for x in operands))
    assert type(tagged[0]) is Tagged
    assert_close([x.as_subclass(torch.Tensor) for x in tagged], expected)


@cases(SINGLES, POINTWISE)
def test_wrapper_subclasses_run_our_formulas(op, dtype):
    operands = op.operands(dtype)
    operands[0][0, 0] = 0
    expected = with_gradients(op.ours, *operands)
    pairs = [TwoTensor(x, x.clone()) for x in operands]
    assert_close([getattr(x, "b", x) for x in with_gradients(op.ours, *pairs)], expected, equal_nan=True)
    with torch.inference_mode():
        assert_close(op.ours(*pairs).a, expected[0], equal_nan=True)


@cases(SINGLES)
def test_inference_mode_checkpoint_and_hooks(op, dtype):
    operands = op.operands(dtype)
    expected = with_gradients(op.ours, *operands, upstream=1)
    with torch.inference_mode():
        assert_identical(op.ours(*(x.clone() for x in operands)), expected[0])
    with torch.autograd.graph.saved_tensors_hooks(lambda x: x.detach().mT.clone(), lambda x: x.mT):
        assert_close(with_gradients(op.ours, *operands, upstream=1), expected)
    for reentrant in (False, True):
        leaves = [x.clone().requires_grad_() for x in operands]
        result = checkpoint(op.ours, *leaves, use_reentrant=reentrant)
        result.backward(torch.ones_like(result))
        assert_close([x.grad for x in leaves], expected[1:])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_gives_torchs_dtypes(dtype):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    x = torch.rand(4, dtype=dtype, device=device)
    with torch.autocast(device, dtype):
        for name in ("abs", "exp", "log", "sqrt", "pow", "maximum", *["polar"] * (device == "cpu")):
            op = BY_NAME[name]
            dtype = op.torchs(*[x] * op.arity).dtype
            assert op.ours(*[x] * op.arity).dtype == phi.fuse(op.torchs)(*[x] * op.arity).dtype == dtype


@pytest.mark.parametrize(
    "name", ["abs", "angle", "exp", "log", "sqrt", "pow.Tensor_Tensor", "polar", "maximum", "hypot"]
)
def test_the_cuda_autocast_rule_is_torchs(name, monkeypatch):
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda _: True)
    listed = torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", "AutocastCUDA")
    assert autocasts(RECORDS[name.partition(".")[0]], "cuda") == listed


@phi.fuse
def gate(z, bias):
    return z * (z.abs() + bias).relu()


class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.bias, self.steps = torch.nn.Parameter(torch.rand(4)), [phi.conj, phi.functions.Sgn.apply]
        self.gate = gate

    @phi.enable()
    def forward(self, z):
        for step in self.steps:
            z = step(z)
        return self.gate(z, self.bias).abs()


def test_models_pickle_and_deepcopy():
    model, z = Layer(), torch.randn(4, dtype=torch.complex64)
    expected = model(z)
    torch.save(model, buffer := io.BytesIO())
    for twin in (
        copy.deepcopy(model),
        pickle.loads(pickle.dumps(model)),
        torch.load(io.BytesIO(buffer.getvalue()), weights_only=False),
    ):
        assert_identical(twin(z), expected)


def test_what_the_first_release_pickled_still_loads():
    """The file was written at commit cf792fd."""
    *functions, block = pickle.loads((Path(__file__).parents[1] / "data" / "version1.pickle").read_bytes())
    x = torch.tensor([-2.0, 0])
    with block:
        assert_close([f(x) for f in functions], [x.abs(), x, x, x.sgn(), x.exp(), x + 0j])
    assert b"_api" not in pickle.dumps(functions)


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
@pytest.mark.parametrize(
    "function", [phi.abs, phi.sgn, phi.angle, phi.sqrt, phi.conj_physical, lambda x: phi.pow(x, 2)]
)
def test_sparse(function, layout):
    z = torch.tensor([[0, 3e-20 + 4e-20j], [-1j, 0]])
    assert function(z.to_sparse(layout=layout)).layout == layout
    assert_close(function(z.to_sparse(layout=layout)).to_dense(), function(z))
    if layout == torch.sparse_coo:
        x = z.abs()
        grad = with_gradients(lambda x: function(x.to_sparse()).to_dense(), x)[1]
        assert_close(grad, torch.where(x == 0, 0, with_gradients(function, x)[1]))


@pytest.mark.filterwarnings("ignore:Sparse")
def test_sparse_views_gradients_and_refusals():
    x = torch.tensor([[0, -2.0], [3, 0]])
    assert_close(phi.transpose(x.to_sparse(), 0, 1).to_dense(), x.T)
    looked_up = with_gradients(lambda x: torch.embedding(phi.abs(x), torch.tensor([0]), sparse=True), x, upstream=1)
    assert looked_up[1].tolist() == [[0, -1], [0, 0]]
    with pytest.raises(NotImplementedError, match=r"exp.*sparse"):
        phi.exp(x.to_sparse())


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
@pytest.mark.parametrize("layout", [torch.jagged, torch.strided])
@cases([torch.float32], POINTWISE)
def test_nested(op, dtype, layout):
    def nested(x):
        packed = torch.nested.as_nested_tensor([x[:1], x[1:]], layout=layout)
        result = op.ours(*[packed] * op.arity)
        assert result.is_nested
        return result.values() if layout == torch.jagged else torch.cat(result.unbind())

    x = op.operands(dtype)[0]
    assert_close(nested(x), op.ours(*[x] * op.arity))
    if not nested(x).is_complex():  # torch cannot differentiate the making of a complex nested tensor
        assert_close(with_gradients(nested, x), with_gradients(lambda x: op.ours(*[x] * op.arity), x))


def test_jagged_with_dense_operands():
    packed = torch.nested.nested_tensor([torch.rand(2, 3), torch.rand(1, 3)], layout=torch.jagged)
    assert phi.pow(packed, 2).to_padded_tensor(0.0).shape == (2, 2, 3)
    x = torch.nested.as_nested_tensor([torch.rand(1, 4), torch.rand(3, 4)], layout=torch.jagged)
    for other in (2.5, torch.rand(4), torch.rand(1, 1, 4), torch.rand(2, 1, 4)):
        assert_close(phi.pow(x, other).values(), torch.pow(x, other).values())
        assert (phi.pow(x, other) + x).is_nested
    assert phi.transpose(x, 1, 2).shape == x.transpose(1, 2).shape


def test_ops_show_in_the_profiler():
    z = torch.randn(4, 4, dtype=torch.complex64)
    with torch.profiler.profile() as profile:
        with_gradients(phi.abs, z)
        phi.angle(z), phi.compress(z, 0.3), phi.diag(z), phi.permute_copy(z, (1, 0))
    names = {event.name for event in profile.events()}
    assert {
        f"torch_phi::{name}" for name in ("abs", "abs_grad", "angle", "compress", "diag", "transpose_copy")
    } <= names


def test_a_default_device_does_not_move_results():
    x = torch.rand(2, 3)
    with torch.device("meta"):
        results = [phi.abs(x), phi.diag(x[0]), phi.permute_copy(x, (1, 0)), torch.vmap(lambda x: phi.pow(x, 2))(x)]
    assert all(result.is_cpu for result in results)


def test_zero_tensors_and_expanded_gradients():
    z = torch.randn(5, dtype=torch.complex64)
    assert with_gradients(phi.abs, z, upstream=torch._efficientzerotensor(5))[1].tolist() == [0] * 5
    assert_close(with_gradients(lambda z: phi.abs(z).sum(), z, upstream=1)[1], z.sgn())
