"""Compile every family of CUDA kernel with no GPU, through Triton's own launch path, and print facts from the PTX.

test_triton.py runs this in a process of its own, because the other tests put Triton in its interpreter.
"""

import json
import re
import sys

import torch
import triton
from table import ALL_DTYPES, FAMILIES, POINTWISE, sample, with_gradients
from triton.backends.compiler import GPUTarget

import torch_phi as phi
from csrc_py import copies
from csrc_py import plans as plan
from csrc_py.backends import cuda
from csrc_py.backends.cuda import diagonal, pointwise

kernels = []


class Driver:
    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", int(sys.argv[1]), 32)


def compile_only(kernel, device, programs, *args, **options):
    compiled = kernel.warmup(*args, grid=(programs,), **options)
    assert compiled.asm["cubin"]
    kernels.append(compiled.asm["ptx"])


def launches():
    """Make each call, then yield its name."""
    for op in POINTWISE:
        for dtype in (torch.int64, torch.float32, torch.complex64, torch.complex128):
            if any(dtype in FAMILIES[family] for family in op.families):
                operands = op.operands(dtype, [(5003,), (5003,)])
                op.ours(*operands) if dtype == torch.int64 else with_gradients(op.ours, *operands)
                yield f"contiguous {op.name} {dtype}"
    for dtype in ALL_DTYPES:
        x = sample((96, 80), dtype)
        phi.sgn(x), phi.permute_copy(x, (1, 0))
        yield f"contiguous and transposed {dtype}"
        phi.diag(x), phi.diag(x[0], 1, 1)
        yield f"diag {dtype}"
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


if __name__ == "__main__":
    triton.runtime.driver.set_active(Driver())
    pointwise.launch = diagonal.launch = compile_only
    plan.backend_for = copies.backend_for = lambda _: cuda
    assert cuda.usable()
    facts = {}
    for name in launches():
        facts[name] = [sorted(set(re.findall(r"^\s*(?:@\S+ )?([a-z][\w.]+)\s", ptx, re.MULTILINE))) for ptx in kernels]
        kernels.clear()
    json.dump(facts, sys.stdout)
