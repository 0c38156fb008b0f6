"""Plan a pointwise call on CUDA: choose the two loops that a tile spans and its shape, and bind the launch."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache, partial
from math import prod
from typing import Any

from torch import Tensor

from csrc_py.backends.cuda import driver
from csrc_py.backends.cuda.compiler import compiled
from csrc_py.backends.cuda.pointwise_kernel import Tile
from csrc_py.ir.storage import computed_as
from csrc_py.planning import layout, memory
from csrc_py.planning.backend import Copier, Plan, Run
from csrc_py.planning.call import Call, Operand, Output
from csrc_py.planning.copies import copy_loops, streamed_copy
from csrc_py.planning.kernel import ADDRESS, NUMBER_SLOTS, KernelSpec, Slots, Source, Stride, Target, bound_launch
from csrc_py.planning.layout import Dim

THREADS = 128  # per program: Triton's default
SHORT, SIDE, ROW = 16, 32, 128  # the longest loop that gets a tile of its own length; two widths for longer ones
FEW = 8  # torch transposes a side of at most this length more quickly


def _power_of_2(size: int) -> int:
    return 1 << (size - 1).bit_length()


def _tiling(dims: list[Dim], summed: list[int], elements: int) -> tuple[int, int]:
    """The loop that a tile spans beside the innermost, and the tile's width.

    Only short loops, such as channels and coils, shape a tile. So a changing length compiles nothing.
    """
    reduced = [axis for axis in range(1, len(dims)) for k in summed if dims[0].strides[k] and not dims[axis].strides[k]]
    second = max(reduced, key=lambda axis: dims[axis].size) if reduced else layout.crosswise(dims)
    columns, rows = dims[0].size, dims[second or 1].size
    if rows > 1 and columns <= SHORT:
        return second or 1, _power_of_2(columns)
    width = SIDE if second or columns <= 2 * SIDE else ROW
    return second or 1, max(width, elements // _power_of_2(rows)) if rows <= SHORT else width


def _by_value(operand: Operand) -> Slots:
    """A Python number, or the bits of each part of a 0-d CPU tensor."""
    if operand.device is None:
        return NUMBER_SLOTS[operand.dtype]
    size = operand.dtype.to_real().itemsize

    def bits(offset: int, x: Tensor) -> int:
        return int.from_bytes(ctypes.string_at(x.data_ptr() + offset, size), "little", signed=True)

    return [(partial(bits, offset), "q") for offset in range(0, operand.dtype.itemsize, size)]


def _finish(output: Output, partials: Tensor) -> Tensor:
    total = partials.sum(0)
    return total if total.dtype == output.dtype else total.to(output.dtype)


class CudaPlan(Plan):
    def __init__(self, call: Call) -> None:
        super().__init__(call)
        reads = {index: call.operands[index] for index in call.graph.reads}
        loaded = [index for index, o in reads.items() if o.device == call.device]
        tensors: list[Operand | Output] = [*(reads[index] for index in loaded), *call.outputs]
        dims = call.loops(tensors)
        dims += [Dim(1, (0,) * len(tensors))] * (len(dims) == 1)
        # A thread takes just enough elements for 16-byte accesses. With more, the long formulas spill registers.
        elements = THREADS * max(2, 16 // min(tensor.dtype.itemsize for tensor in tensors))
        summed = [k for k, output in enumerate(call.outputs, len(loaded)) if output.summed]
        second, width = _tiling(dims, summed, elements)
        dims = [dims[0], dims[second], *dims[1:second], *dims[second + 1 :]]
        tiles = [
            -(-dim.size // side) for dim, side in zip(dims, [width, elements // width, *[1] * len(dims)], strict=False)
        ]
        strides = [[dim.strides[k] for dim in dims] for k in range(len(tensors))]

        lies = [Stride.UNIT if a == 1 else Stride.ACROSS if b == 1 else Stride.SCATTERED for a, b, *_ in strides]
        by_operand = dict(zip(loaded, lies, strict=False))
        sources = tuple(Source(index, by_operand.get(index), o.conj, o.neg) for index, o in reads.items())
        targets, allocators, finishers = [], [], {}
        for place, output in enumerate(call.outputs):
            steps, shape, dtype, own = strides[len(loaded) + place], output.shape, output.dtype, output.strides
            if output.summed:  # each tile writes its own sums: no atomics, so the result is reproducible
                dtype, copies = computed_as(dtype), 1
                targets.append(
                    Target(Stride.SCATTERED if steps[0] else Stride.BROADCAST, dtype.to_real(), not steps[1])
                )
                for axis in [axis for axis, step in enumerate(steps) if not step]:
                    steps[axis], copies = copies * prod(shape), copies * tiles[axis]
                if copies > 1 or dtype != output.dtype:
                    shape, own, finishers[place] = (copies, *shape), (prod(shape), *own), partial(_finish, output)
            else:
                targets.append(Target(Stride.UNIT if steps[0] == 1 else Stride.SCATTERED))
            lies[len(loaded) + place] = targets[-1].stride
            allocators.append(memory.quick_allocator(shape, own, dtype, call.device))

        self.spec, self.programs = KernelSpec(call.graph, sources, tuple(targets)), prod(tiles)
        self.tile = Tile(width, elements // width, len(dims), wide=False)
        self.sizes, self.strides = [dim.size for dim in dims], strides
        # For each tensor that moves in vectors: the loop without gaps, and the elements in 16 bytes.
        self.vectors = {
            k: (int(lie is Stride.ACROSS), max(1, 16 // tensors[k].dtype.itemsize))
            for k, lie in enumerate(lies)
            if lie in (Stride.UNIT, Stride.ACROSS)
        }
        slots = {index: ADDRESS if index in loaded else _by_value(o) for index, o in reads.items()}
        pointers = [own is ADDRESS for own in slots.values() for _ in own] + [True] * len(targets)
        places = [place for place, pointer in enumerate(pointers) if pointer]
        self.addresses = [places[k] for k in self.vectors]
        self.index = call.device.index
        self.run = self._on_device(bound_launch(call.name, slots, allocators, finishers, self._launcher))

    def _variant(self, codes: str, wide: bool) -> Callable[..., None]:
        """The wide kernel takes the outer strides of a tensor that moves in vectors in units of 16 bytes."""
        fixed = list(self.sizes)
        for k, steps in enumerate(self.strides):
            fixed += [step // self.vectors[k][1] for step in steps] if wide and k in self.vectors else steps
        binary = compiled(self.spec, self.tile._replace(wide=wide), driver.capability(self.index))
        return driver.launcher(self.call.name, binary, self.programs, fixed, codes, self.index)

    def _launcher(self, codes: str) -> Callable[..., None]:
        """A kernel has two variants, each compiled when first needed: with 16-byte accesses, and without."""
        variant, addresses = cache(partial(self._variant, codes)), self.addresses
        ragged = any(
            step % unit
            for k, (loop, unit) in self.vectors.items()
            for axis, step in enumerate(self.strides[k])
            if axis != loop
        )

        def launch(*arguments: Any) -> None:
            bits = int(ragged)
            for place in addresses:
                bits |= arguments[place]
            variant(not bits & 15)(*arguments)

        return launch

    def _on_device(self, run: Run) -> Run:
        index, (_, _, current_device, _, switch_to) = self.index, driver.runtime()

        def switching(operands: Sequence[Any], out: Tensor | None = None) -> tuple[Tensor, ...]:
            if current_device() == index:
                return run(operands, out)
            with switch_to(index):
                return run(operands, out)

        return switching


def plan_pointwise(call: Call, threads: int) -> Plan:
    return CudaPlan(call)


def plan_copy(source: Operand, threads: int) -> Copier | None:
    """The pointwise kernel moves a transposed operand in square tiles. Anything else torch copies as quickly."""
    dims = copy_loops(source)
    across = layout.crosswise(dims)
    return streamed_copy(source, CudaPlan) if across and min(dims[0].size, dims[across].size) > FEW else None
