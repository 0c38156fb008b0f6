"""Compile every family of CUDA kernel with no GPU, launch each on the stand-in driver, and print facts from its code.

test_triton.py runs this in a process of its own, because the other tests put Triton in its interpreter.
"""

import json
import re
import subprocess
import sys
import tempfile

import stand_in
import torch
import triton
from table import ALL_DTYPES, FAMILIES, POINTWISE, sample, with_gradients

import torch_phi as phi
from csrc_py import plans
from csrc_py.backends import cuda
from csrc_py.backends.cuda import compiler, driver
from csrc_py.ir.program import read
from csrc_py.ir.promotion import Kind
from torch_phi._autograd import evaluation

STAND_IN, FACTS, assemble = stand_in.Driver(divmod(int(sys.argv[1]), 10)), {}, compiler.assemble


def inspected(source, capability):
    """Tell the driver what the PTX declares: only 8-byte parameters, of which the last are scratch pointers."""
    kernel = assemble(source, capability)
    ptx, cubin = kernel.asm["ptx"], kernel.asm["cubin"]
    declared = re.findall(r"\.param \.(\w+)( \.ptr)?", re.search(r"\.entry [^)]*\)", ptx)[0])
    alignments = list(source.parameters.values())
    assert {kind for kind, _ in declared} <= {"u64", "b64"}
    assert [bool(pointer) for _, pointer in declared] == [
        *map(bool, alignments),
        *[True] * (len(declared) - len(alignments)),
    ]
    STAND_IN.register(cubin, alignments + [0] * (len(declared) - len(alignments)))
    with tempfile.NamedTemporaryFile() as file:
        file.write(cubin), file.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    instructions = sorted(set(re.findall(r"^\s*(?:@\S+ )?([a-z][\w.]+)\s", ptx, re.MULTILINE)))
    FACTS[cubin] = {"instructions": " ".join(instructions), "registers": int(re.search(r"REG:(\d+)", usage)[1])}
    return kernel


def launches(every):
    """Make each call, then yield its name. Of the single ops, it takes every so many."""
    for op in POINTWISE[::every]:
        for dtype in (torch.int64, torch.float32, torch.complex64, torch.complex128):
            if any(dtype in FAMILIES[family] for family in op.families):
                operands = op.operands(dtype, [(5003,), (5003,)])
                op.ours(*operands) if dtype == torch.int64 else with_gradients(op.ours, *operands)
                yield f"contiguous {op.name} {dtype}"
    for dtype in ALL_DTYPES:
        x = sample((96, 80), dtype)
        phi.sgn(x), phi.permute_copy(x, (1, 0))
        yield f"contiguous and transposed {dtype}"
    z = sample((4, 5, 70, 33), torch.complex64)
    for function, *operands in [
        *((function, z.real.double(), z.imag.double()) for function in (phi.pow, phi.polar, phi.remainder)),
        *((phi.pow, x, y) for x, y in ((z.real.half(), 2), (z, 0.5j), (2.0, z.real))),
        *((phi.modrelu, z, torch.rand(shape)) for shape in ((), (33,), (5, 1, 1))),
        *((phi.angle, x) for x in (z.mT.conj(), z[::2, ::2, 1:, ::3], z[0, 0, 0, 0])),
        (phi.grad.abs_grad, z, z.real),
        (phi.fuse(lambda z, p: torch.polar(z.abs() ** p, z.angle().clamp(-1, 1))), z, 0.3),
    ]:
        with_gradients(function, *operands)
        yield f"{function.__name__} {[getattr(x, 'shape', x) for x in operands]}"
    phi.abs(torch.empty(2**32 + 64, dtype=torch.int8).as_strided((3, 20), (2**31, 1)))
    yield "64-bit strides"
    ones = torch.ones(3000)
    planned = plans.plan(read("2; pow 0 1; return 2"), [ones, ones[0].double()], (Kind.TENSOR, Kind.NUMBER))
    planned.run([ones, ones[0].double()])
    yield "a number in the device's memory"
    for length in range(100, 1200, 37):
        spectrum = sample((3, length, 257), torch.complex64).mT
        with_gradients(phi.angle, spectrum)
    yield "changing lengths"


if __name__ == "__main__":
    evaluation._torchs_own = lambda *_: None  # other layouts get these kernels
    compiler.assemble, driver.runtime, plans.backend_for = inspected, STAND_IN.runtime, lambda _: cuda
    assert cuda.obstacle(0) is None
    facts = {}
    for name in launches(int(sys.argv[2])):
        cubins = list(STAND_IN.kernels)
        facts[name] = [FACTS[cubins[handle - 1]] for handle in {handle for handle, _ in STAND_IN.launches}]
        STAND_IN.launches.clear()
    json.dump(facts, sys.stdout)
