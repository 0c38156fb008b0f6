"""Run a kernel on torch's thread pool."""

import ctypes
import os
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch

KERNEL = ctypes.CFUNCTYPE(
    None
)  # kernel(first part, last part + 1, arguments). Declared types would double a call's cost.


@cache
def _parallel_for() -> Any:
    """`torch_parallel_for` of libtorch's stable C interface, from the library that torch has already loaded."""
    # Windows finds a loaded library by its name. Elsewhere a look-up also searches all that a library depends on.
    library = ctypes.CDLL("torch_cpu.dll" if sys.platform == "win32" else torch._C.__file__)
    if pause := getattr(library, "omp_pause_resource_all", None) if hasattr(os, "register_at_fork") else None:
        # We start threads at sizes where torch does not, and a forked child of GNU OpenMP would wait for ever on
        # threads that it lacks. So the pool ends before a fork, and each side starts its own when it needs one.
        os.register_at_fork(before=partial(pause, 1))
    return library.torch_parallel_for


def launcher(address: int, parts: int) -> Callable[[bytes], object]:
    """A function that runs all parts of the kernel at this address on a block of arguments."""
    first, stop, grain = map(ctypes.c_int64, (0, parts, 1))
    if parts == 1:
        return partial(KERNEL(address), first, stop)
    return partial(_parallel_for(), first, stop, grain, ctypes.c_void_p(address))
