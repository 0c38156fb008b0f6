"""The kernels that move elements without computing: the contiguous copy, and the diagonal matrix."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from csrc_py.ir.promotion import TENSOR
from csrc_py.planning import layout, memory
from csrc_py.planning.call import CPU, Call, Operand
from csrc_py.planning.graph import SINGLE
from csrc_py.plans import backend_for, describe, plan_call

_BY_SIZE = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.complex128}


def permuted_copy(x: Tensor, perm: tuple[int, ...]) -> Tensor:
    """`x.permute(perm)` in new, contiguous memory. `perm` has no negative axes."""
    return _copier(describe(x), perm, torch.get_num_threads())(x)


@lru_cache(maxsize=1024)
def _copier(fields: tuple[Any, ...], perm: tuple[int, ...], threads: int) -> Callable[[Tensor], Tensor]:
    source = Operand(*fields)
    shape, strides = (tuple(values[axis] for axis in perm) for values in (source.shape, source.strides))
    dtype, device, lazy = source.dtype, source.device or CPU, source.conj or source.neg
    backend = backend_for(device)
    if backend is None or 0 in shape:
        return lambda x: x.permute(perm).clone(memory_format=torch.contiguous_format)
    dense = layout.dense(shape)
    dims = layout.loops(shape, range(len(shape))[::-1], [strides, dense])
    tiled = None if lazy else backend.plan_copy(dims, dtype.itemsize, threads)
    if tiled is None:
        source = source._replace(dtype=dtype if lazy else _BY_SIZE[dtype.itemsize], shape=shape, strides=strides)
        stream = plan_call(Call(SINGLE["clone"], [source], TENSOR, torch.float32, dense), threads)
    allocate = memory.allocator("permute_copy", shape, dense, dtype, device)

    def copy(x: Tensor) -> Tensor:
        result = allocate()
        if tiled is None:
            stream([x], result)
        else:
            tiled(x.data_ptr(), result.data_ptr())
        return result

    return copy


def embed_diagonal(vector: Tensor, shape: layout.Shape, offset: int, padding: complex) -> Tensor:
    """A matrix with `vector` on the diagonal at `offset`, and `padding` elsewhere. Leading axes are a batch."""
    shape = (*vector.shape[:-1], *shape)
    result = memory.allocate("diag", shape, layout.dense(shape), vector.dtype, vector.device)
    kernel = getattr(backend_for(vector.device), "embed_diagonal", None)
    if kernel is not None and vector.numel():
        kernel(vector, result, offset, padding)
    else:  # on the CPU, page faults take nearly all the time
        result.fill_(padding).diagonal(offset, -2, -1).copy_(vector)
    return result
