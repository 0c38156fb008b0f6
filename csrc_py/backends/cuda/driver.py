"""Load compiled kernels and launch them through the CUDA driver. Triton's own launcher would need a C compiler."""

import ctypes
import struct
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from ctypes import byref, c_char_p, c_int, c_void_p
from functools import cache
from typing import Any, NamedTuple

import torch
import triton

OLDEST_TRITON, OLDEST_CAPABILITY = (3, 6), 70
MAX_ARGUMENTS = 512  # of 8 bytes each: the 4 KiB that every GPU takes
_INVALID_CONTEXT = 201


class Runtime(NamedTuple):
    """All that a launch needs of the driver and of torch. Devices are given by index."""

    library: Any
    capability: Callable[[int], tuple[int, int]]
    current_device: Callable[[], int]
    current_stream: Callable[[int], int]
    switch_to: Callable[[int], AbstractContextManager[Any]]


@cache
def runtime() -> Runtime:
    library = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    return Runtime(
        library,
        torch.cuda.get_device_capability,
        torch._C._cuda_getDevice,
        torch._C._cuda_getCurrentRawStream,
        torch.cuda.device,
    )


def capability(device: int) -> int:
    major, minor = runtime().capability(device)
    return 10 * major + minor


def obstacle(device: int) -> str | None:
    """Why this device cannot have the kernels, if it cannot."""
    if tuple(map(int, triton.__version__.split(".")[:2])) < OLDEST_TRITON:
        return f"Triton {triton.__version__} is older than {'.'.join(map(str, OLDEST_TRITON))}"
    try:
        runtime()
    except OSError as error:
        return f"the CUDA driver library did not load ({error})"
    if capability(device) < OLDEST_CAPABILITY:
        return f"its compute capability is below {OLDEST_CAPABILITY / 10}"
    return None


def _check(code: int, name: str) -> None:
    if code:
        text = c_char_p()
        runtime().library.cuGetErrorName(code, byref(text))
        raise RuntimeError(f"{name}: the CUDA driver returned {(text.value or b'error').decode()} ({code})")


@cache
def _primary_context(device: int) -> c_void_p:
    library, handle, context = runtime().library, c_int(), c_void_p()
    _check(library.cuDeviceGet(byref(handle), device), "torch_phi")
    _check(library.cuDevicePrimaryCtxRetain(byref(context), handle), "torch_phi")
    return context


class _Arguments(threading.local):
    """Each thread's argument slots, and the table of their addresses that the driver reads during a launch."""

    def __init__(self) -> None:
        slots = (ctypes.c_int64 * MAX_ARGUMENTS)()
        self.both = slots, (c_void_p * MAX_ARGUMENTS)(*(ctypes.addressof(slots) + 8 * k for k in range(MAX_ARGUMENTS)))


_arguments = _Arguments()


class Binary(NamedTuple):
    """A compiled kernel. Its `parameters` end with Triton's scratch pointers, which our kernels do not use."""

    name: str
    cubin: bytes
    parameters: int
    threads: int
    shared_bytes: int


@cache
def _load(binary: Binary) -> c_void_p:
    """A handle that serves every device and context."""
    library, module, kernel = runtime().library, c_void_p(), c_void_p()
    _check(library.cuLibraryLoadData(byref(module), binary.cubin, None, None, 0, None, None, 0), "torch_phi")
    _check(library.cuLibraryGetKernel(byref(kernel), module, binary.name.encode()), "torch_phi")
    return kernel


def launcher(
    name: str, binary: Binary, programs: int, fixed: Sequence[int], codes: str, device: int
) -> Callable[..., None]:
    """A function that launches on the current stream of `device`, which must be the current device.

    The kernel's arguments are the `fixed` integers, and then the function's own, which have these `struct` codes.
    """
    if binary.parameters > MAX_ARGUMENTS:
        raise RuntimeError(f"{name}: too many operands and dimensions for one CUDA kernel")
    library, _, _, stream, _ = runtime()
    head, scratch = struct.pack(f"{len(fixed)}q", *fixed), binary.parameters - len(fixed) - len(codes)
    pack = struct.Struct(f"{len(head)}s{codes}{8 * scratch}x").pack_into
    call, kernel, threads, shared = library.cuLaunchKernel, _load(binary), binary.threads, binary.shared_bytes

    def launch(*arguments: object) -> None:
        slots, table = _arguments.both
        pack(slots, 0, head, *arguments)
        queue = c_void_p(stream(device))
        if code := call(kernel, programs, 1, 1, threads, 1, 1, shared, queue, table, None):
            if code == _INVALID_CONTEXT:  # a thread that has made no CUDA call yet, as autograd's may be
                _check(library.cuCtxSetCurrent(_primary_context(device)), name)
                code = call(kernel, programs, 1, 1, threads, 1, 1, shared, queue, table, None)
            _check(code, name)

    return launch
