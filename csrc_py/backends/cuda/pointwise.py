"""Plan a pointwise call on CUDA: choose the two loops that a tile spans and its shape, and launch the kernel."""

from collections.abc import Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from csrc_py.backends.cuda.launch import launch, words
from csrc_py.backends.cuda.pointwise_kernel import OPTIONS, Source, Target, pointwise_kernel
from csrc_py.ir.storage import computed_as
from csrc_py.planning import layout
from csrc_py.planning.call import Call, Plan
from csrc_py.planning.layout import Dim

THREADS = 128  # per program: Triton's default
SIDE = 32  # the width of a tile that spans two loops


def _tiling(dims: list[Dim], summed: list[int], tile: int) -> tuple[int, int, int]:
    """The loop that a tile spans beside the innermost, and the tile's width and height."""
    reduced = [axis for axis in range(1, len(dims)) for k in summed if dims[0].strides[k] and not dims[axis].strides[k]]
    second = max(reduced, key=lambda axis: dims[axis].size) if reduced else layout.crosswise(dims)
    rows = next_power_of_2(dims[second or 1].size)
    width = min(next_power_of_2(dims[0].size), max(SIDE, tile // rows) if second else tile)
    # Few shapes, so that changing sizes seldom compile: a single row, or else a full tile.
    return (1, tile, 1) if len(dims) == 2 and rows == 1 else (second or 1, width, tile // width)


class PointwisePlan(Plan):
    def __init__(self, call: Call, threads: int) -> None:
        super().__init__(call)
        reads = [(index, call.operands[index]) for index in call.graph.reads]
        self.values = [index for index, o in reads if o.device != call.device]
        self.tensors = [index for index, _ in reads if index not in self.values]
        written = [o._replace(strides=call.in_loop_order(o)) if o.summed else o for o in call.outputs]
        dims = call.loops([*(call.operands[index] for index in self.tensors), *written])
        dims += [Dim(1, (0,) * len(dims[0].strides))] * (len(dims) == 1)
        first = len(self.tensors)
        # A thread takes just enough elements for 16-byte accesses. With more, the long formulas spill registers.
        dtypes = [call.operands[index].dtype for index in self.tensors] + [o.dtype for o in written]
        narrowest = min(dtype.itemsize for dtype in dtypes)
        summed = [first + k for k, o in enumerate(written) if o.summed]
        second, width, height = _tiling(dims, summed, THREADS * max(2, 16 // narrowest))
        order = [0, second, *(axis for axis in range(1, len(dims)) if axis != second)]
        tiles = [cdiv(dim.size, {0: width, second: height}.get(axis, 1)) for axis, dim in enumerate(dims)]
        strides = [[dim.strides[k] for dim in dims] for k in range(first + len(written))]

        def gapless(k: int, loops: Sequence[int]) -> int | None:
            return next((loop for loop in loops if strides[k][order[loop]] == 1), None)

        sources = tuple(
            Source(
                i, i in self.values, None if i in self.values else gapless(self.tensors.index(i), (0, 1)), o.conj, o.neg
            )
            for i, o in reads
        )
        targets = []
        self.sums: dict[int, tuple[list[int], list[int], Sequence[int]]] = {}
        for k, output in enumerate(written, first):
            steps = strides[k]
            targets.append(Target(gapless(k, [0]), (not steps[0], not steps[second]) if output.summed else None))
            if output.summed:  # into a buffer with one cell per tile along each summed loop
                cells = [dim.size if step else count for dim, step, count in zip(dims, steps, tiles, strict=True)]
                axes = [-1 - axis for axis, step in enumerate(steps) if not step]
                self.sums[k - first] = cells[::-1], axes, output.strides
                strides[k] = layout.dense(cells, range(len(cells)))
        self.kernel = pointwise_kernel(call.graph, sources, tuple(targets), len(dims))
        self.geometry = [dims[axis].size for axis in order] + [steps[axis] for steps in strides for axis in order]
        self.programs, self.options = prod(tiles), {"X": width, "Y": height, **OPTIONS}

    def __call__(self, operands: Sequence[Any], out: Tensor | None = None) -> list[Tensor]:
        call = self.call
        results = [
            torch.empty(self.sums[index][0], dtype=computed_as(output.dtype), device=call.device)
            if output.summed
            else (call.allocate(output) if out is None else out)
            for index, output in enumerate(call.outputs)
        ]
        addresses = [x.data_ptr() for x in (*(operands[index] for index in self.tensors), *results)]
        values = [word for index in self.values for word in words(operands[index])]
        launch(self.kernel, call.device, self.programs, *self.geometry, *addresses, *values, **self.options)
        for index, (_, axes, strides) in self.sums.items():
            output = call.outputs[index]
            total = results[index].sum(axes).as_strided(output.shape, strides)
            results[index] = call.allocate(output).copy_(total)
        return results
