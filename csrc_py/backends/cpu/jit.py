"""Compile an LLVM module for this CPU."""

import hashlib
import os
import threading
from functools import cache

import torch
from llvmlite import binding as llvm
from llvmlite import ir

# llvmlite 0.44, which numba 0.61 pins, has LLVM 15: pointers are typed by default, and passes have the old interface.
_LLVM_15 = llvm.llvm_version_info[0] < 16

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

_machine = llvm.Target.from_default_triple().create_target_machine(_CPU, _FEATURES, opt=2, jit=True)
# One engine holds the machine code of all kernels, and nothing else of them: each module dies with its context.
_engine = llvm.create_mcjit_compiler(
    llvm.parse_assembly(""), llvm.Target.from_default_triple().create_target_machine(_CPU, _FEATURES, jit=True)
)
_addresses: dict[str, int] = {}


def _context() -> llvm.ContextRef:
    return llvm.ContextRef(llvm.ffi.lib.LLVMPY_ContextCreate(True)) if _LLVM_15 else llvm.create_context()


@cache
def _passes() -> llvm.ModulePassManager:
    """Made once, since llvmlite never frees one."""
    passes = llvm.ModulePassManager() if _LLVM_15 else llvm.create_new_module_pass_manager()
    old = "sroa instruction_combining aggressive_dead_code_elimination cfg_simplification"
    for name in (old if _LLVM_15 else "sroa instruction_combine aggressive_dce simplify_cfg").split():
        getattr(passes, f"add_{name}_pass")()
    return passes


def _optimise(module: llvm.ModuleRef) -> None:
    builder = [] if _LLVM_15 else [llvm.create_pass_builder(_machine, llvm.create_pipeline_tuning_options())]
    _passes().run(module, *builder)


def compile_kernel(module: ir.Module) -> int:
    """The address of the module's function `kernel`, which stays valid. Equal modules share their code."""
    text = str(module)
    name = f"kernel_{hashlib.sha256(text.encode()).hexdigest()[:32]}"
    with _lock:
        if name not in _addresses:
            with _context() as context, llvm.parse_assembly(text, context) as parsed:
                parsed.triple, parsed.data_layout = _machine.triple, str(_machine.target_data)
                parsed.get_function("kernel").name = name
                _optimise(parsed)
                _engine.add_object_file(llvm.ObjectFileRef.from_data(_machine.emit_object(parsed)))
            _engine.finalize_object()
            _addresses[name] = _engine.get_function_address(name)
        return _addresses[name]
