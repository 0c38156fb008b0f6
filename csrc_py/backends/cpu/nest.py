"""The loop nest that all CPU kernels share.

A kernel knows no shapes. It walks boxes, read from a table: each box is a nest of loops with an offset and
strides for every tensor. Threading and cache blocking are thus ways to cut the index space into boxes, and
need no new code. The table is int64: [words per box, boxes per part], then for each box

    rank, an offset per tensor, and for each loop from the inside: its size, a stride per tensor

with offsets and strides in bytes and a rank of at least 2.
"""

from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, repeat
from typing import NamedTuple

from csrc_py.backends.cpu.builder import I64, POINTER, Builder, Value
from csrc_py.planning.layout import Dim

Blocking = Sequence[tuple[int, int, int]]  # the arguments of successive calls of `Box.block`
CROSSWISE: Blocking = [(0, 256, 2), (1, 64, 3)]  # for two inner loops that different tensors are dense along


class Box(NamedTuple):
    offsets: tuple[int, ...]
    dims: tuple[Dim, ...]

    def narrow(self, axis: int, start: int, size: int) -> "Box":
        strides = self.dims[axis].strides
        offsets = tuple(offset + start * step for offset, step in zip(self.offsets, strides, strict=True))
        return Box(offsets, (*self.dims[:axis], Dim(size, strides), *self.dims[axis + 1 :]))

    def block(self, axis: int, size: int, position: int) -> list["Box"]:
        """Run `axis` in blocks of `size`, with the loop over blocks at `position`; a second box has the rest."""
        length, strides = self.dims[axis]
        count, rest = divmod(length, size)
        offsets, dims = self.narrow(axis, 0, size)
        blocks = Dim(count, tuple(step * size for step in strides))
        boxes = [Box(offsets, (*dims[:position], blocks, *dims[position:]))] * (count > 0)
        return boxes + [self.narrow(axis, count * size, rest)] * (rest > 0)


def whole(dims: Sequence[Dim], itemsizes: Sequence[int]) -> Box:
    """One box for loops whose strides count elements."""
    padded = [*dims, Dim(1, (0,) * len(itemsizes))][: max(2, len(dims))]
    scaled = (Dim(size, tuple(map(int.__mul__, strides, itemsizes))) for size, strides in padded)
    return Box((0,) * len(itemsizes), tuple(scaled))


def share(
    box: Box, parts: int, units: Sequence[int], penalty: Callable[[int], float] = lambda _: 0
) -> tuple[int, list[Box]]:
    """Cut a box into at most `parts` along the outermost loop that shares out evenly, and say which that is.

    The two inner loops are cut at multiples of `units`. `penalty` is a loop's extra cost, as a share of the work.
    """
    sizes = [dim.size for dim in box.dims]
    steps = [-(-size // (parts * unit)) * unit for size, unit in zip(sizes, chain(units, repeat(1)), strict=False)]
    costs = [min(sizes[axis], step) * parts / sizes[axis] + penalty(axis) for axis, step in enumerate(steps)]
    axis = min(reversed(range(len(sizes))), key=lambda axis: max(costs[axis], 1.1))
    starts = range(0, sizes[axis], steps[axis])
    return axis, [box.narrow(axis, start, min(steps[axis], sizes[axis] - start)) for start in starts]


def table(shares: Sequence[Box], blocking: Blocking) -> "array[int]":
    parts = [[box] for box in shares]
    for block in blocking:
        parts = [[piece for box in part for piece in box.block(*block)] for part in parts]
    rows = [
        [[len(dims), *offsets, *(word for size, steps in dims for word in (size, *steps))] for offsets, dims in boxes]
        for boxes in parts
    ]
    count, width = max(map(len, rows)), max(len(row) for part in rows for row in part)
    words = array("q", [width, count])
    for part in rows:
        for row in part + [[]] * (count - len(part)):  # a box of zeros is empty
            words.extend(row + [0] * (width - len(row)))
    return words


class Plane(NamedTuple):
    """The two inner loops at one position of the outer ones."""

    sizes: tuple[Value, Value]
    pointers: list[Value]
    strides: tuple[list[Value], list[Value]]


@contextmanager
def planes(b: Builder, slots: Sequence[int]) -> Iterator[Plane]:
    """Emit the outer loops. Argument 0 is the table, and the arguments at `slots` are the tensors."""
    first, stop, arguments = b.function.args
    words, bases = b.word(arguments, 0, POINTER), [b.word(arguments, slot, POINTER) for slot in slots]
    width, count, n = b.word(words, 0), b.word(words, 1), len(slots)
    with b.loop(b.mul(stop, count), start=b.mul(first, count)) as index:
        box = b.at(words, b.add(b.mul(index, width), I64(2)), 8)

        def dim(axis: Value) -> tuple[Value, list[Value]]:
            entry = b.at(box, b.add(axis, I64(1)), 8 * (n + 1))
            return b.word(entry, 0), [b.word(entry, 1 + k) for k in range(n)]

        rank, total = b.word(box, 0), b.variable(I64(1))
        with b.loop(rank, start=I64(2)) as axis:
            b.store(b.mul(b.load(total), dim(axis)[0]), total)
        (columns, inner), (rows, outer) = dim(I64(0)), dim(I64(1))
        with b.loop(b.load(total)) as plane:
            rest, offsets = b.variable(plane), [b.variable(b.word(box, 1 + k)) for k in range(n)]
            with b.loop(rank, start=I64(2)) as axis:
                size, strides = dim(axis)
                position = b.urem(b.load(rest), size)
                b.store(b.udiv(b.load(rest), size), rest)
                for offset, stride in zip(offsets, strides, strict=True):
                    b.store(b.add(b.load(offset), b.mul(position, stride)), offset)
            pointers = [b.at(base, b.load(offset)) for base, offset in zip(bases, offsets, strict=True)]
            yield Plane((columns, rows), pointers, (inner, outer))
    b.ret_void()
