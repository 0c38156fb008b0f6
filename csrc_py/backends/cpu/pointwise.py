"""Plan a pointwise call on the CPU: order its loops, share them among threads, and launch the kernel."""

import ctypes
import struct
from collections.abc import Callable, Sequence
from math import prod
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

from csrc_py.backends.cpu import nest
from csrc_py.backends.cpu.access import SCATTERED
from csrc_py.backends.cpu.pointwise_kernel import Source, Target, pointwise_kernel
from csrc_py.ir.storage import computed_as
from csrc_py.planning import layout, memory
from csrc_py.planning.call import CPU, Call, Output, Plan
from csrc_py.planning.layout import Dim

GRAIN, HEAVY_GRAIN = 16384, 4096  # the fewest elements worth a thread, for a short formula and a long one
ALIGNMENT = 64  # threads cut a row at multiples of this, so that they share no cache line
SHORT_ROW = 4  # rows of at most this length would leave most lanes of a vector idle
LONG_ROW = 192  # rows of at least this length fill several vectors at a time
LONG_SUM = 64  # sums of at least this many terms accumulate in float64

# The kernel's argument slots for an operand: how to get each from it, and its `struct` code.
_Slots = list[tuple[Callable[[Any], Any], str]]
_ADDRESS: _Slots = [(Tensor.data_ptr, "q")]
_NUMBERS: dict[torch.dtype, _Slots] = {
    torch.bool: [(int, "q")],
    torch.int64: [(int, "q")],
    torch.float64: [(float, "d")],
    torch.complex128: [(attrgetter("real"), "d"), (attrgetter("imag"), "d")],
}


class _Sum:
    """The buffer that a summed result accumulates in. Threads that add to the same cells get a copy each."""

    def __init__(self, call: Call, output: Output) -> None:
        self.name, self.output, self.copies = call.name, output, 1
        self.dtype = computed_as(output.dtype)
        if call.numel >= LONG_SUM * prod(output.shape):
            self.dtype = torch.promote_types(self.dtype, torch.float64)
        self.strides = call.in_loop_order(output)
        self.pitch = prod(output.shape) + 16  # keeps the copies off each other's cache lines

    def allocate(self) -> Tensor:
        shape, strides = self.output.shape, self.strides
        if self.copies > 1:
            shape, strides = (self.copies, *shape), [self.pitch, *strides]
        return memory.allocate(self.name, shape, strides, self.dtype, CPU).zero_()

    def finish(self, buffer: Tensor) -> Tensor:
        return (buffer.sum(0) if self.copies > 1 else buffer).to(self.output.dtype).contiguous()


def _arrange(dims: list[Dim]) -> tuple[list[Dim], nest.Blocking]:
    """Choose the two inner loops and how to block them, so that vectors fill and cache lines are reused."""
    long = next((axis for axis, dim in enumerate(dims) if dim.size >= 4 * SHORT_ROW), 0)
    if long and dims[0].size <= SHORT_ROW:  # run along the long loop, in blocks that stay in cache for the short ones
        return [dims[long], *dims[:long], *dims[long + 1 :]], [(0, 256, long + 1)]
    if across := layout.crosswise(dims):
        return [dims[0], dims[across], *dims[1:across], *dims[across + 1 :]], nest.CROSSWISE
    return dims, []


class PointwisePlan(Plan):
    def __init__(self, call: Call, threads: int) -> None:
        super().__init__(call)
        reads = [(index, call.operands[index]) for index in call.graph.reads]
        tensors = [operand for _, operand in reads if operand.device is not None]
        self.sums = {i: _Sum(call, output) for i, output in enumerate(call.outputs) if output.summed}
        written = [
            output._replace(dtype=self.sums[i].dtype, strides=self.sums[i].strides) if output.summed else output
            for i, output in enumerate(call.outputs)
        ]
        dims, blocks = _arrange(call.loops([*tensors, *written]))

        steps = iter(dims[0].strides)
        sources = tuple(
            Source(index, None if o.device is None else _step(next(steps), 2), o.conj, o.neg) for index, o in reads
        )
        targets = tuple(Target(_step(next(steps), 1), o.dtype.to_real() if o.summed else None) for o in written)
        long_rows = dims[0].size >= LONG_ROW and max(dims[0].strides) <= 2 and not blocks
        self.kernel = pointwise_kernel(call.graph, sources, targets, long_rows)

        box = nest.whole(dims, [*(o.dtype.itemsize for o in tensors), *(o.dtype.itemsize for o in written)])
        grain = HEAVY_GRAIN if self.kernel.heavy else GRAIN
        parts = self._share(box, len(tensors), max(1, min(threads, call.numel // grain)))
        self.table = nest.table(parts, blocks)
        self.address = self.table.buffer_info()[0]
        self.launch = self.kernel.launcher(len(parts))
        slots = [(index, *slot) for index, o in reads for slot in (_ADDRESS if o.device else _NUMBERS[o.dtype])]
        self.reads = [(index, read) for index, read, _ in slots]
        self.pack = struct.Struct(f"qq{''.join(code for *_, code in slots)}{'q' * len(written)}").pack
        self.allocators = [
            self.sums[i].allocate if o.summed else memory.allocator(call.name, o.shape, o.strides, o.dtype, CPU)
            for i, o in enumerate(call.outputs)
        ]

    def _share(self, box: nest.Box, first_result: int, parts: int) -> list[nest.Box]:
        """Cut the box among threads, avoiding a cut that would need large private copies of a sum."""
        if parts == 1:
            return [box]

        def private(axis: int) -> list[int]:
            return [index for index in self.sums if not box.dims[axis].strides[first_result + index]]

        def copying(axis: int) -> float:
            return 8 * parts * sum(self.sums[index].pitch for index in private(axis)) / self.call.numel

        axis, boxes = nest.share(box, parts, (ALIGNMENT, 1), copying)
        shifts = [0] * len(box.offsets)
        for index in private(axis):
            self.sums[index].copies = len(boxes)
            shifts[first_result + index] = self.sums[index].pitch * self.sums[index].dtype.itemsize
        return [
            nest.Box(tuple(offset + copy * shift for offset, shift in zip(offsets, shifts, strict=True)), dims)
            for copy, (offsets, dims) in enumerate(boxes)
        ]

    def __call__(self, operands: Sequence[Any], out: Tensor | None = None) -> list[Tensor]:
        arguments, results = [], []
        for index, read in self.reads:
            arguments.append(read(operands[index]))
        for allocate in self.allocators:
            results.append(result := allocate() if out is None else out)
            arguments.append(result.data_ptr())
        if self.kernel.divides:
            zero = ctypes.c_int64()
            self.launch(self.pack(self.address, ctypes.addressof(zero), *arguments))
            if zero:
                raise RuntimeError(f"{self.call.name}: ZeroDivisionError: an integer divisor is 0")
        else:
            self.launch(self.pack(self.address, 0, *arguments))
        if self.sums:
            for index, total in self.sums.items():
                results[index] = total.finish(results[index])
        return results


def _step(stride: int, largest: int) -> int:
    return stride if stride <= largest else SCATTERED
