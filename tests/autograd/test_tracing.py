"""torch.compile, torch.export and ONNX."""

import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from table import BY_NAME, OPS, SINGLES, assert_identical, cases, with_gradients
from torch.autograd import forward_ad
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import torch_phi as phi
from csrc_py.ops.table import SINGLE


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *operands):
        return self.function(*operands)


@cases(SINGLES)
@pytest.mark.parametrize("dynamic", [False, True])
def test_each_op_compiles_whole(op, dtype, dynamic):
    compiled = torch.compile(lambda *xs: op.ours(*xs), backend="aot_eager", fullgraph=True, dynamic=dynamic)
    for shape in [(3, 4), (5, 7)][: 1 + dynamic]:
        with torch.compiler.set_stance("fail_on_recompile" if shape == (5, 7) else "default"):
            operands = op.operands(dtype, [shape, shape[1:]])
            assert_close(with_gradients(compiled, *operands), with_gradients(op.ours, *operands), rtol=0, atol=0)


def everything(z, bias):
    size = phi.pow(phi.abs(z), 0.3)
    turned = phi.polar(phi.maximum(size, bias), phi.angle(phi.conj(z))) + phi.modrelu(z, bias)
    return phi.diag(phi.permute_copy(turned, (1, 0))[0]).sum(0) + phi.imag(phi.compress(z, 0.5)).sum(1)


def silent_input(rows=6):
    z = torch.randn(5, rows, dtype=torch.complex64).T
    z[0], z[1, 0] = 0, 3e-20 + 4e-20j
    return z, torch.rand(5)


@pytest.mark.filterwarnings("ignore:Torchinductor does not support")
@pytest.mark.parametrize("dynamic", [False, True])
def test_inductor_keeps_our_gradients(dynamic):
    operands = silent_input()
    results = with_gradients(torch.compile(everything, fullgraph=True, dynamic=dynamic), *operands)
    assert all(result.isfinite().all() for result in results)
    assert_close(results, with_gradients(everything, *operands))


def test_a_changing_number_is_not_frozen_and_recompiles_once():
    compiled = torch.compile(lambda x, p: phi.pow(x, p) + phi.compress(x, p), backend="aot_eager", fullgraph=True)
    x = torch.rand(5)
    for step, p in enumerate((0.3, 0.4, 0.7, 2.0)):
        with torch.compiler.set_stance("fail_on_recompile" if step > 1 else "default"):
            assert_close(compiled(x, p), 2 * x**p)


@pytest.mark.parametrize("inside", [False, True])
def test_enable_and_function_classes_under_compile(inside):
    def loss(z):
        return z.abs() ** 0.3 + phi.functions.Angle.apply(z)

    def enabled(z):
        with phi.enable():
            return loss(z)

    options = {"backend": "aot_eager", "fullgraph": True}
    compiled = torch.compile(enabled, **options) if inside else phi.enable()(torch.compile(loss, **options))
    z = silent_input()[0]
    assert_close(with_gradients(compiled, z), with_gradients(enabled, z))


def test_a_users_fused_function_compiles():
    weight = torch.nn.Parameter(torch.rand(5))

    @phi.fuse
    def chain(z, scale):
        size = torch.clamp(weight * z.abs(), max=1.0)
        return torch.polar(2 * size**scale, z.angle()), 1 - z.real

    z = silent_input()[0]
    compiled = torch.compile(lambda z: sum(chain(z, 1.5)), backend="aot_eager", fullgraph=True)
    assert_close(with_gradients(compiled, z), with_gradients(lambda z: sum(chain(z, 1.5)), z))


def test_other_interfaces_compile():
    def function(z, n, out):
        phi.angle(z, out=out)
        grads = phi.grad.abs_grad(z, out), phi.grad.angle_grad(z, out), phi.grad.transpose_grad(z, [1, 0])
        return (phi.pow(n, 2), phi.remainder(7, n), phi.floor_divide(n, True), phi.pow(z, 1j), phi.diag(n, 1, 3), grads)

    operands = torch.randn(3, 2, dtype=torch.complex64), torch.arange(1, 4), torch.empty(3, 2)
    assert_close(torch.compile(function, backend="aot_eager", fullgraph=True)(*operands), function(*operands))


def root_of_modulus(z):
    return z.abs() ** 0.3


def checkpointed(function):
    return lambda z: checkpoint(function, z, use_reentrant=False)


@pytest.mark.parametrize(
    "function, enabled",
    [
        (checkpointed(root_of_modulus), True),
        (checkpointed(phi.enable()(root_of_modulus)), False),
        (checkpointed(phi.fuse(root_of_modulus)), False),
        (lambda z: phi.fuse(lambda z: z.abs() ** 0.3)(z), False),
        (lambda z, p=np.float64(0.3): phi.pow(phi.abs(z), p), False),  # noqa: B008
    ],
)
def test_our_gradients_survive_compiled_checkpoints_and_closures(function, enabled):
    compiled, z = torch.compile(function, backend="aot_eager", fullgraph=True), silent_input()[0]
    results = with_gradients(phi.enable()(compiled) if enabled else compiled, z)
    assert_close(results, with_gradients(phi.enable()(root_of_modulus), z))


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_forward_mode_inside_a_compiled_function(backend):
    def tangents(x):
        with torch.no_grad(), forward_ad.dual_level():
            dual = forward_ad.make_dual(x, torch.ones_like(x))
            plain = forward_ad.unpack_dual(phi.abs(dual) + dual).tangent
        return plain, torch.func.jvp(phi.abs, (x,), (2 * x,))[1]

    results = torch.compile(tangents, backend=backend, fullgraph=True)(torch.tensor([-1.0, 2.0]))
    assert [x.tolist() for x in results] == [[0, 2], [2, 4]]


def test_opcheck():
    z, bias = (x.requires_grad_() for x in silent_input())
    ops = torch.ops.torch_phi
    for op, args in [
        (ops.pointwise, (SINGLE["abs"].text, "t", [z])),
        (ops.pointwise, (SINGLE["pow"].text, "tn", [bias, torch.tensor(2.0, dtype=torch.float64)])),
        (ops.pointwise, ("2; hypot 0 1; return 2; vjp 11 1", "ttt", [z.real.detach(), bias, torch.rand(6, 5)])),
        (ops.permute_copy, (z, [1, 0])),
        (ops.diag, (z, 1, [], 0)),
        (ops.diag, (bias, -1, [6, 6], 2.0)),
    ]:
        assert set(torch.library.opcheck(op.default, args).values()) == {"SUCCESS"}


@pytest.mark.parametrize("strict", [False, True])
def test_every_op_exports_and_runs_in_a_new_process(strict, tmp_path):
    def every_op(z, x):
        return [op.ours(*[z if "c" in op.families else x] * op.arity) for op in OPS]

    def operands(rows):
        return torch.randn(rows, 4, dtype=torch.complex64), torch.rand(rows, 4)

    rows = {0: torch.export.Dim.AUTO}
    program = torch.export.export(Model(every_op), operands(6), dynamic_shapes=((rows, rows),), strict=strict)
    torch.export.save(program, tmp_path / "model.pt2")
    torch.save((inputs := operands(9), [x.clone() for x in every_op(*inputs)]), tmp_path / "io.pt")
    script = (
        "import sys, torch, torch_phi; inputs, expected = torch.load(sys.argv[1] + '/io.pt');"
        "torch.testing.assert_close(torch.export.load(sys.argv[1] + '/model.pt2').module()(*inputs), expected)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True, cwd=Path(__file__).parents[2])


def test_an_exported_model_trains_through_zeros():
    operands = silent_input()
    exported = torch.export.export(Model(everything), operands).module()
    assert_close(with_gradients(exported, *operands), with_gradients(everything, *operands))


def test_stored_programs_keep_their_meaning():
    """Exported models hold these op names, schemas and program texts."""
    ops, x = torch.ops.torch_phi, torch.tensor([-2.0, 3.0])
    assert [str(op.default._schema) for op in (ops.pointwise, ops.permute_copy, ops.diag)] == [
        "torch_phi::pointwise(str program, str kinds, Tensor[] operands) -> Tensor[]",
        "torch_phi::permute_copy(Tensor input, int[] perm) -> Tensor",
        "torch_phi::diag(Tensor input, SymInt offset, SymInt[] shape, Scalar padding) -> Tensor",
    ]
    chain, operands = "2; abs 0; pow 2 1; return 3", [x, torch.tensor(2)]
    assert ops.pointwise(chain, "tn", operands)[0].tolist() == [4, 9]
    assert ops.pointwise(f"{chain}; vjp 10 1", "tnt", [*operands, x])[0].tolist() == [8, 18]
    assert ops.pointwise(f"{chain}; vjp 10 1; jvp 100", "tntt", [*operands, x, x])[0].tolist() == [8, 18]
    steps = (Path(__file__).parents[1] / "data" / "programs.txt").read_text().splitlines()
    assert set(steps) <= {program.text for program in SINGLE.values()}


def run_onnx(function, operands, how):
    model = Model(function).eval()
    if how == "torchscript":
        torch.onnx.export(model, operands, buffer := io.BytesIO(), dynamo=False)
        data = buffer.getvalue()
    else:
        source = torch.export.export(model, operands) if how == "exported" else model
        data = torch.onnx.export(source, operands, dynamo=True, verbose=False).model_proto.SerializeToString()
    session = onnxruntime.InferenceSession(data)
    feed = {entry.name: x.numpy() for entry, x in zip(session.get_inputs(), operands, strict=True)}
    return [torch.from_numpy(result) for result in session.run(None, feed)]


@pytest.mark.parametrize("family", "ifc")
@pytest.mark.parametrize("how", ["module", "exported"])
def test_onnx(family, how):
    ops = [op for op in OPS if family in op.families]
    ops = [op for op in ops if family != "c" or "diag" not in op.name]  # torch exports no complex diagonal either

    def every_op(a, b):
        operands = (torch.complex(a, b), torch.complex(b, a * a)) if family == "c" else (a, b)
        results = [op.ours(*operands[: op.arity]) for op in ops]
        return [torch.view_as_real(x.resolve_conj()) if x.is_complex() else x for x in results]

    operands = tuple(BY_NAME["pow"].operands(torch.int64 if family == "i" else torch.float32))
    operands = (operands[0], operands[1].abs()) if family == "i" else operands
    for op, actual, expected in zip(ops, run_onnx(every_op, operands, how), every_op(*operands), strict=True):
        assert_close(actual, expected, rtol=1e-5, atol=1e-5, msg=lambda text, op=op: f"{op.name}: {text}")


@pytest.mark.filterwarnings("ignore")
def test_the_torchscript_tracer_and_its_onnx_exporter():
    def function(x, y):
        return phi.maximum(phi.pow(phi.abs(x), 0.3), phi.remainder(phi.permute_copy(x, (1, 0)), y))

    operands = torch.randn(3, 3), torch.rand(3)
    assert_close(run_onnx(function, operands, "torchscript")[0], function(*operands))
    assert_identical(
        torch.jit._trace.trace(function, operands)(operands[0].T, operands[1]), function(operands[0].T, operands[1])
    )


def test_fx_records_our_functions():
    traced = torch.fx.symbolic_trace(lambda z: phi.diag(phi.pow(phi.abs(phi.conj(z)), 2)))
    assert SINGLE["abs"].text in [arg for node in traced.graph.nodes for arg in node.args]
    assert traced(torch.tensor([3 + 4j])).tolist() == [[25]]


def test_a_program_saved_in_the_first_format_gives_the_same_values():
    """Both files were written at commit cf792fd. The program holds a fused chain, gradients and each kind of number."""
    data = Path(__file__).parents[1] / "data"
    program = torch.export.load(data / "version1.pt2")
    results = program.module()(*program.example_inputs[0])
    assert_close(results, torch.load(data / "version1_results.pt"), equal_nan=True)
