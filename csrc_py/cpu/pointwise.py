"""Plan a pointwise call on the CPU: order its loops, share them among threads, and launch the kernel."""

import ctypes
import struct
from collections.abc import Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor

from csrc_py import layout, memory
from csrc_py.call import CPU, Call, Output, Plan
from csrc_py.cpu import nest
from csrc_py.cpu.access import SCATTERED
from csrc_py.cpu.pointwise_kernel import Source, Target, pointwise_kernel
from csrc_py.formulas.storage import computed_as
from csrc_py.layout import Dim

GRAIN = 16384  # the fewest elements worth a thread
SHORT_ROW = 4  # rows of at most this length would leave most lanes of a vector idle
LONG_SUM = 64  # sums of at least this many terms accumulate in float64
_PACKING = {torch.bool: "q", torch.int64: "q", torch.float64: "d", torch.complex128: "dd"}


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


def _arrange(dims: list[Dim]) -> tuple[list[Dim], tuple[int, ...]]:
    """Choose the two inner loops, and the block size of each, so that vectors fill and cache lines are reused."""
    if len(dims) == 1:
        return dims, ()
    if dims[0].size <= SHORT_ROW:
        long = next((axis for axis, dim in enumerate(dims) if dim.size >= 4 * SHORT_ROW), 0)
        if long:
            return [dims[long], *dims[:long], *dims[long + 1 :]], (256,)
    if across := layout.crosswise(dims):
        return [dims[0], dims[across], *dims[1:across], *dims[across + 1 :]], (32, 64)
    return dims, ()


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
        self.kernel = pointwise_kernel(call.graph, sources, targets)

        box = nest.whole(dims, [*(o.dtype.itemsize for o in tensors), *(o.dtype.itemsize for o in written)])
        parts = [[part] for part in self._share(box, len(tensors), max(1, min(threads, call.numel // GRAIN)))]
        for axis, size in enumerate(blocks):
            position = 2 + axis if len(blocks) > 1 else sum(dim.size <= SHORT_ROW for dim in dims[1:4]) + 1
            parts = [[piece for box in part for piece in box.block(axis, size, max(2, position))] for part in parts]
        self.table = nest.table(parts)
        self.address = self.table.buffer_info()[0]
        self.launch = self.kernel.launcher(len(parts))
        self.reads = [(index, o.device is not None, o.dtype.is_complex) for index, o in reads]
        fields = "".join("q" if o.device is not None else _PACKING[o.dtype] for _, o in reads)
        self.pack = struct.Struct(f"qq{fields}{'q' * len(written)}").pack

    def _share(self, box: nest.Box, first_result: int, parts: int) -> list[nest.Box]:
        """Cut the outermost loop that shares out evenly without large private sums."""
        if parts == 1:
            return [box]
        units = [nest.ALIGNMENT] + [1] * len(box.dims)

        def private(axis: int) -> list[int]:
            return [index for index in self.sums if not box.dims[axis].strides[first_result + index]]

        def cost(axis: int) -> tuple[float, int]:
            copied = parts * sum(self.sums[index].pitch for index in private(axis)) / self.call.numel
            return max(1.1, nest.imbalance(box.dims[axis].size, parts, units[axis]) + 8 * copied), -axis

        axis = min(range(len(box.dims)), key=cost)
        boxes = nest.share(box, axis, parts, units[axis])
        shifts = [0] * len(box.offsets)
        for index in private(axis):
            self.sums[index].copies = len(boxes)
            shifts[first_result + index] = self.sums[index].pitch * self.sums[index].dtype.itemsize
        return [
            nest.Box(tuple(offset + copy * shift for offset, shift in zip(offsets, shifts, strict=True)), dims)
            for copy, (offsets, dims) in enumerate(boxes)
        ]

    def __call__(self, operands: Sequence[Any], out: Tensor | None = None) -> list[Tensor]:
        arguments = []
        for index, is_tensor, is_complex in self.reads:
            operand = operands[index]
            if is_tensor:
                arguments.append(operand.data_ptr())
            elif is_complex:
                arguments += operand.real, operand.imag
            else:
                arguments.append(operand)
        results = []
        for dtype, shape, strides, summed in self.call.outputs:
            if summed:
                result = self.sums[len(results)].allocate()
            elif out is None:
                result = memory.allocate(self.call.name, shape, strides, dtype, CPU)
            else:
                result = out
            results.append(result)
            arguments.append(result.data_ptr())
        if self.kernel.divides:
            zero = ctypes.c_int64()
            self.launch(self.pack(self.address, ctypes.addressof(zero), *arguments))
            if zero:
                raise RuntimeError(f"{self.call.name}: ZeroDivisionError: an integer divisor is 0")
        else:
            self.launch(self.pack(self.address, 0, *arguments))
        for index, total in self.sums.items():
            results[index] = total.finish(results[index])
        return results


def _step(stride: int, largest: int) -> int:
    return stride if stride <= largest else SCATTERED
