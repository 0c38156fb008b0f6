"""Plan a pointwise call on the CPU: order its loops, share them among threads, and launch the kernel."""

import ctypes
import struct
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor

from csrc_py.backends.cpu import nest
from csrc_py.backends.cpu.pointwise_kernel import pointwise_kernel
from csrc_py.backends.cpu.threads import launcher
from csrc_py.backends.cpu.tiles import COLUMNS, tile_side
from csrc_py.ir.promotion import inexact
from csrc_py.ir.storage import computed_as
from csrc_py.planning import layout, memory
from csrc_py.planning.backend import Alarm, Plan
from csrc_py.planning.call import CPU, Call, Output
from csrc_py.planning.kernel import ADDRESS, NUMBER_SLOTS, KernelSpec, Source, Stride, Target, bound_launch
from csrc_py.planning.layout import Dim

GRAIN, HEAVY_GRAIN = 16384, 4096  # the fewest elements worth a thread, for a short formula and a long one
ALIGNMENT = 64  # threads cut a row at multiples of this, so that they share no cache line
SHORT_ROW = 4  # rows of at most this length would leave most lanes of a vector idle
LONG_ROW = 192  # rows of at least this length fill several vectors at a time
LONG_SUM = 17  # sums of at least this many terms accumulate in float64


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
        return [dims[0], dims[across], *dims[1:across], *dims[across + 1 :]], [
            (0, 256 if dims[0].size > COLUMNS else COLUMNS, 2),
            (1, 64, 3),
        ]
    return dims, []


class CpuPlan(Plan):
    alarms = True

    def __init__(self, call: Call, threads: int, hopeful: bool = False) -> None:
        super().__init__(call)
        reads = [(index, call.operands[index]) for index in call.graph.reads]
        tensors = [operand for _, operand in reads if operand.device is not None]
        self.sums = {i: _Sum(call, output) for i, output in enumerate(call.outputs) if output.summed}
        written = [
            output._replace(dtype=self.sums[i].dtype, strides=self.sums[i].strides) if output.summed else output
            for i, output in enumerate(call.outputs)
        ]
        dims, blocks = _arrange(call.loops([*tensors, *written]))

        lies = iter(_lie(dims[: 1 + bool(blocks)], k, o.dtype.itemsize) for k, o in enumerate(tensors))
        sources = tuple(Source(index, next(lies) if o.device else None, o.conj, o.neg) for index, o in reads)
        targets = tuple(
            Target(Stride(step) if step < 2 else Stride.SCATTERED, o.dtype.to_real() if o.summed else None)
            for step, o in zip(dims[0].strides[len(tensors) :], written, strict=True)
        )
        long_rows = dims[0].size >= LONG_ROW and max(dims[0].strides) <= 2 and not blocks
        self.kernel = pointwise_kernel(KernelSpec(call.graph, sources, targets), long_rows, hopeful)

        box = nest.whole(dims, [*(o.dtype.itemsize for o in tensors), *(o.dtype.itemsize for o in written)])
        grain = HEAVY_GRAIN if self.kernel.heavy else GRAIN
        parts = self._share(box, len(tensors), max(1, min(threads, call.numel // grain)))
        self.table = nest.table(parts, blocks)
        self.table_address = self.table.buffer_info()[0]
        self.parts = launcher(self.kernel.address, len(parts))
        allocators = [
            self.sums[i].allocate if o.summed else memory.allocator(call.name, o.shape, o.strides, o.dtype, CPU)
            for i, o in enumerate(call.outputs)
        ]
        slots = {index: ADDRESS if o.device else NUMBER_SLOTS[o.dtype] for index, o in reads}
        finishers = {index: total.finish for index, total in self.sums.items()}
        self.run = bound_launch(call.name, slots, allocators, finishers, self._launcher)

    def _launcher(self, codes: str) -> Callable[..., object]:
        pack, run = struct.Struct(f"qq{codes}").pack, self.parts
        message = self.kernel.alarm and f"{self.call.name}: {self.kernel.alarm}"

        def watching(*arguments: object) -> None:
            flag = ctypes.c_int64()
            run(pack(self.table_address, ctypes.addressof(flag), *arguments))
            if flag:
                raise Alarm(message)

        # Both hold the plan, and so the table that the kernel reads by its address.
        return watching if message else lambda *arguments: run(pack(self.table_address, 0, *arguments))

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


def _lie(dims: list[Dim], tensor: int, itemsize: int) -> Stride:
    """`dims` has a second loop if rows are short enough to be staged."""
    if (stride := dims[0].strides[tensor]) <= Stride.DOUBLE:
        return Stride(stride)
    tiled = dims[1:] and dims[1].strides[tensor] == 1 and 1 < tile_side(itemsize) <= min(dim.size for dim in dims)
    return Stride.ACROSS if tiled else Stride.SCATTERED


class HopefulPlan(Plan):
    """A gradient by the hopeful kernel, until the first time that fails. From then on, by the careful one."""

    def __init__(self, call: Call, threads: int) -> None:
        super().__init__(call)
        self.threads, self.hopeful = threads, CpuPlan(call, threads, hopeful=True)
        self.careful: Plan | None = None

    def run(self, operands: Sequence[Any], out: Tensor | None = None) -> tuple[Tensor, ...]:
        if self.careful is None:
            try:
                return self.hopeful.run(operands, out)
            except Alarm:
                self.careful = CpuPlan(self.call, self.threads)
        return self.careful.run(operands, out)


def plan_pointwise(call: Call, threads: int) -> Plan:
    gradient = call.graph.program.derivations and all(inexact(output.dtype) for output in call.outputs)
    return HopefulPlan(call, threads) if gradient and call.numel >= HEAVY_GRAIN else CpuPlan(call, threads)
