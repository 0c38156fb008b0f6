"""What can be known of the CUDA kernels from their PTX, and what needs a GPU.

The `device` fixture runs the rest of the suite on these kernels: on a GPU, or else in Triton's interpreter.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from table import with_gradients
from torch.testing import assert_close

import torch_phi as phi
from csrc_py.ops.table import SINGLE
from csrc_py.planning.call import Call, Operand
from csrc_py.plans import backend_for

pytestmark = pytest.mark.triton
pytest.importorskip("triton")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("architecture, every, families", [(70, 5, 40), (90, 1, 80)])
def test_every_kernel_family_compiles_to_exact_and_wide_code(architecture, every, families, tmp_path):
    tests = Path(__file__).parent
    env = {**os.environ, "TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    env["PYTHONPATH"] = os.pathsep.join(sys.path)
    command = [sys.executable, tests / "compile_for_gpu.py", str(architecture), str(every)]
    facts = json.loads(subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE).stdout)
    assert len(facts) > families
    assert len(facts["changing lengths"]) <= 4  # two variants each way
    for name, kernels in facts.items():
        returns_its_input = re.fullmatch(r"contiguous conj_physical torch.(int64|float32)", name)
        assert kernels or returns_its_input, name
        for kernel in kernels:
            instructions = kernel["instructions"]
            assert kernel["registers"] < 255, name  # at the limit, it spills
            assert not re.search(r"atom\.|div\.full|(sin|cos|sqrt)\.approx", instructions), name
            if name != "contiguous remainder torch.float32":  # libdevice's exact fmod starts from an estimate
                assert not re.search(r"ftz\.f32", instructions), name
            if name.startswith("contiguous"):
                wide_loads = re.search(r"ld\.global\.(v4\.b32|v2\.b64)", instructions)
                assert wide_loads or "ld.global" not in instructions, name
                assert re.search(r"st\.global\.(v4\.b32|v2\.b64)", instructions), name


@pytest.mark.parametrize("dtype", [torch.bool, torch.int16, torch.bfloat16, torch.float64, torch.complex64])
def test_a_cpu_scalar_beside_a_device_tensor_goes_by_value(dtype, device):
    x, y = torch.rand(5, device=device) + 1, torch.tensor(-1.5 + 2j if dtype.is_complex else -2).to(dtype).conj()
    home = torch.device(device, 0)  # "cpu:0" is another device than "cpu" to a plan
    operands = [Operand(x.dtype, x.shape, x.stride(), home), Operand(y.dtype, (), (), y.device, y.is_conj())]
    planned = backend_for(home).plan_pointwise(Call(SINGLE["pow"], operands, None, torch.float32), 1)
    assert_close(planned.run([x, y])[0], torch.pow(x, y))


@needs_gpu
def test_the_current_stream_and_graph_capture():
    def step(z, bias):
        return with_gradients(lambda z, bias: phi.abs(phi.modrelu(z, bias)), z, bias, upstream=upstream)

    z, bias = torch.randn(64, 1000, dtype=torch.complex64, device="cuda"), torch.randn(1000, device="cuda")
    upstream, graph = torch.ones(64, 1000, device="cuda"), torch.cuda.CUDAGraph()
    step(z, bias)
    with torch.cuda.graph(graph):  # runs on a side stream, and fails on any synchronisation
        captured = step(z, bias)
    z.mul_(2j)
    graph.replay()
    assert_close(captured, step(z, bias), rtol=0, atol=0)


@needs_gpu
def test_more_than_two_billion_elements():
    x = torch.full((2**31 + 77,), -3, dtype=torch.int8, device=f"cuda:{torch.cuda.device_count() - 1}")
    assert phi.abs(x).eq(3).all()
