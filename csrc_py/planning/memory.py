"""New tensors. Large ones on the CPU get huge pages, or their first write would be mostly page faults."""

import ctypes
import mmap
from collections.abc import Callable, Sequence
from functools import partial
from math import prod

import torch
from torch import Tensor
from torch._C._dynamo.guards import _empty_strided_cpu, _empty_strided_cuda  # type: ignore[attr-defined]

# The bytes from which malloc always maps new pages, so that every step pays for their faults. Smaller blocks it
# reuses, and there the advice only costs: a virtual machine gives free huge pages back to its host, and is slow to
# get them again.
LARGE = 32 << 20

# What Inductor's code allocates with: a third of the time of `torch.empty_strided`. They use the current device.
_QUICK = {"cpu": _empty_strided_cpu, "cuda": _empty_strided_cuda}
_HUGE_PAGES = getattr(mmap, "MADV_HUGEPAGE", None)  # Linux only
if _HUGE_PAGES is not None:
    _madvise = ctypes.CDLL(None).madvise
    _madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


def advise(tensor: Tensor) -> Tensor:
    """Ask for huge pages under a gapless tensor that nothing has written to yet. A refusal costs only speed."""
    if tensor.nbytes >= LARGE and _HUGE_PAGES is not None and tensor.is_cpu:
        start = tensor.data_ptr()
        _madvise(start - start % mmap.PAGESIZE, tensor.nbytes + start % mmap.PAGESIZE, _HUGE_PAGES)
    return tensor


def allocate(
    name: str, shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype, device: torch.device
) -> Tensor:
    try:
        return advise(torch.empty_strided(shape, strides, dtype=dtype, device=device))
    except RuntimeError as error:
        raise type(error)(f"{name}: cannot allocate a result of shape {tuple(shape)}: {error}") from None


def allocator(
    name: str, shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype, device: torch.device
) -> Callable[[], Tensor]:
    """`allocate` for repeated use. A small tensor needs neither the advice nor the message, so it skips their cost."""
    if device.type == "cpu" and prod(shape) * dtype.itemsize < LARGE:
        return quick_allocator(shape, strides, dtype, device)
    return partial(allocate, name, shape, strides, dtype, device)


def quick_allocator(
    shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype, device: torch.device
) -> Callable[[], Tensor]:
    """For the CPU, or for a CUDA device that is current at each call."""
    return partial(_QUICK[device.type], tuple(shape), tuple(strides), dtype)
