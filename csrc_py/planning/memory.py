"""New tensors. Large ones on the CPU get huge pages, or their first write would be mostly page faults."""

import ctypes
import mmap
from collections.abc import Callable, Sequence
from functools import partial
from math import prod

import torch
from torch import Tensor

LARGE = 4 << 20  # bytes; NumPy's threshold for the same advice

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
    if prod(shape) * dtype.itemsize < LARGE:
        return partial(torch.empty_strided, tuple(shape), tuple(strides), dtype=dtype, device=device)
    return partial(allocate, name, shape, strides, dtype, device)
