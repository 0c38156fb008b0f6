"""Compile an LLVM module for this CPU, and run its kernel on torch's threads."""

import ctypes
import os
import threading
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from llvmlite import binding as llvm
from llvmlite import ir

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()

_host = llvm.get_host_cpu_features()
# torch's own switch, ATEN_CPU_CAPABILITY=avx2, narrows these kernels too.
_narrow = torch.backends.cpu.get_cpu_capability() == "AVX2" and _host.get("avx512f", False)
_CPU, _FEATURES = ("x86-64-v3", "") if _narrow else (llvm.get_host_cpu_name(), _host.flatten())

VECTOR_BYTES = 64 if _host.get("avx512f") and not _narrow else 32 if _host.get("avx") else 16
# The formulas need a fused multiply-add. Only old x86 CPUs lack one, and only x86 lists these features.
SUPPORTED = _host.get("fma", True) and _host.get("f16c", True)

_lock = threading.Lock()
if hasattr(os, "register_at_fork"):  # a child must not inherit LLVM in the middle of a compilation
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)

_KERNEL = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_char_p)


@cache
def _parallel_for() -> Any:
    """`torch_parallel_for` of libtorch's stable C interface."""
    folder = Path(torch.__file__).parent / "lib"
    path = next(path for path in folder.glob("*torch_cpu.*") if path.suffix in (".so", ".dylib", ".dll"))
    int64 = ctypes.c_int64
    prototype = ctypes.CFUNCTYPE(ctypes.c_int32, int64, int64, int64, _KERNEL, ctypes.c_char_p)
    return prototype(("torch_parallel_for", ctypes.CDLL(str(path))))


class Kernel:
    """Machine code for the module's function `kernel(first part, last part + 1, arguments)`."""

    def __init__(self, module: ir.Module) -> None:
        with _lock:
            machine = llvm.Target.from_default_triple().create_target_machine(_CPU, _FEATURES, opt=2, jit=True)
            parsed = llvm.parse_assembly(str(module))
            parsed.triple, parsed.data_layout = machine.triple, str(machine.target_data)
            passes = llvm.create_new_module_pass_manager()
            passes.add_sroa_pass()
            passes.add_instruction_combine_pass()
            passes.add_aggressive_dce_pass()
            passes.add_simplify_cfg_pass()
            passes.run(parsed, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
            self.engine = llvm.create_mcjit_compiler(parsed, machine)
            self.engine.finalize_object()
            self.function = _KERNEL(self.engine.get_function_address("kernel"))

    def launcher(self, parts: int) -> Callable[[bytes], object]:
        """A function that runs all parts on a block of arguments. It is valid while the kernel lives."""
        if parts == 1:
            return partial(self.function, 0, 1)
        return partial(_parallel_for(), 0, parts, 1, self.function)
