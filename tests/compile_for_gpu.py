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
from csrc_py import copies, cuda, plan
from csrc_py.cuda import diagonal, pointwise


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


def calls():
    for op in POINTWISE:
        for dtype in (torch.int64, torch.float32, torch.complex64, torch.complex128):
            if any(dtype in FAMILIES[family] for family in op.families if family != "b"):
                run = with_gradients if dtype != torch.int64 else lambda f, *xs: f(*xs)
                yield f"{op.name} {dtype}", lambda: run(op.ours, *op.operands(dtype, [(5003,), (5003,)]))
    for dtype in ALL_DTYPES:
        x = sample((96, 80), dtype)
        yield f"sgn of {dtype}", lambda: phi.sgn(x)
        yield f"transpose {dtype}", lambda: phi.permute_copy(x, (1, 0))
        yield f"diag {dtype}", lambda: (phi.diag(x), phi.diag(x[0], 1, 1))
    z = sample((4, 5, 70, 33), torch.complex64)
    yield "float64", lambda: [with_gradients(f, *[z.real.double()] * 2) for f in (phi.pow, phi.polar, phi.remainder)]
    yield "numbers", lambda: [with_gradients(phi.pow, x, y) for x, y in ((z.real.half(), 2), (z, 0.5j), (2.0, z.real))]
    yield "sums", lambda: [with_gradients(phi.modrelu, z, torch.rand(shape)) for shape in ((), (33,), (5, 1, 1))]
    yield "layouts", lambda: [with_gradients(phi.angle, x) for x in (z.mT.conj(), z[::2, ::2, 1:, ::3], z[0, 0, 0, 0])]
    yield "second order", lambda: phi.grad.abs_double_grad(z, z.real, z)
    yield "fuse", lambda: with_gradients(phi.compress, z, 0.3)
    yield "64-bit", lambda: phi.abs(torch.empty(2**32 + 64, dtype=torch.int8).as_strided((3, 20), (2**31, 1)))


if __name__ == "__main__":
    triton.runtime.driver.set_active(Driver())
    pointwise.launch = diagonal.launch = compile_only
    plan.backend_for = copies.backend_for = lambda _: cuda
    assert cuda.usable()
    facts = {}
    for name, call in calls():
        kernels = []
        call()
        facts[name] = [sorted(set(re.findall(r"^\s*(?:@\S+ )?([a-z][\w.]+)\s", ptx, re.MULTILINE))) for ptx in kernels]
    json.dump(facts, sys.stdout)
