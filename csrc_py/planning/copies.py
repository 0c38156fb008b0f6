"""A contiguous copy as a pointwise call."""

from collections.abc import Callable

import torch
from torch import Tensor

from csrc_py.ops.table import SINGLE
from csrc_py.planning import layout, memory
from csrc_py.planning.backend import Copier, Plan
from csrc_py.planning.call import CPU, Call, Operand

_BY_SIZE = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.complex128}


def copy_loops(source: Operand) -> list[layout.Dim]:
    """The loops in the result's order, with the (source, result) strides."""
    shape = source.shape
    return layout.loops(shape, range(len(shape))[::-1], [source.strides, layout.dense(shape)])


def result_allocator(source: Operand) -> Callable[[], Tensor]:
    shape = source.shape
    return memory.allocator("permute_copy", shape, layout.dense(shape), source.dtype, source.device or CPU)


def streamed_copy(source: Operand, plan: Callable[[Call], Plan]) -> Copier:
    """The kernel moves words, so it serves every dtype of a size, unless it has a lazy bit to apply."""
    words = source if source.conj or source.neg else source._replace(dtype=_BY_SIZE[source.dtype.itemsize])
    stream = plan(Call(SINGLE["clone"], [words], None, torch.float32, layout.dense(source.shape)))
    allocate = result_allocator(source)
    return lambda x: stream.run([x], allocate())[0]
