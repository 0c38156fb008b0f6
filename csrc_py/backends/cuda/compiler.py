"""Compile a kernel's source ahead of its launches. Triton sees no sizes, so it cannot specialise on them."""

import hashlib
import linecache
import re
from functools import lru_cache
from typing import Any

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.language.extra import libdevice

from csrc_py.backends.cuda.driver import Binary
from csrc_py.backends.cuda.pointwise_kernel import KernelSource, Tile, write_kernel
from csrc_py.planning.kernel import KernelSpec

# Contraction would break the formulas' exact sums, and libdevice would otherwise flush subnormals.
OPTIONS = {"enable_fp_fusion": False, "enable_reflect_ftz": False}


def as_function(text: str) -> Any:
    """The source holds only names and numbers from this package, never a user's text."""
    filename = f"<torch_phi {hashlib.sha256(text.encode()).hexdigest()[:16]}>"
    linecache.cache[filename] = (len(text), None, text.splitlines(keepends=True), filename)  # Triton reads it
    namespace = {"__name__": __name__, "tl": tl, "libdevice": libdevice}
    exec(compile(text, filename, "exec"), namespace)
    return triton.jit(namespace["pointwise"])


def assemble(source: KernelSource, capability: int) -> Any:
    signature = {name: "*i8" if alignment else "i64" for name, alignment in source.parameters.items()}
    attributes = {(k,): [["tt.divisibility", known]] for k, known in enumerate(source.parameters.values()) if known}
    tree = ASTSource(as_function(source.text), signature, {}, attributes)
    return triton.compile(tree, target=GPUTarget("cuda", capability, 32), options=OPTIONS)


def _binary(source: KernelSource, capability: int) -> Binary:
    kernel = assemble(source, capability)
    meta, header = kernel.metadata, re.search(r"\.entry [^)]*\)", kernel.asm["ptx"])
    assert header and not meta.global_scratch_size
    return Binary(meta.name, kernel.asm["cubin"], header[0].count(".param"), 32 * meta.num_warps, meta.shared)


@lru_cache(maxsize=1024)
def compiled(spec: KernelSpec, tile: Tile, capability: int) -> Binary:
    return _binary(write_kernel(spec, tile), capability)
