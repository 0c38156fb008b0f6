"""The transposing copy: tiles are loaded along the source's rows, shuffled in registers, and stored along the result's.

Kernels depend on the element's size in bytes alone. The blocking follows HPTT (arXiv 1704.04374).
"""

import struct
from functools import lru_cache, partial
from math import prod

from torch import Tensor

from csrc_py.backends.cpu import nest
from csrc_py.backends.cpu.builder import I64, Builder, Value
from csrc_py.backends.cpu.jit import VECTOR_BYTES, compile_kernel
from csrc_py.backends.cpu.pointwise import plan_pointwise
from csrc_py.backends.cpu.threads import launcher
from csrc_py.backends.cpu.tiles import Words
from csrc_py.planning import memory
from csrc_py.planning.backend import Copier
from csrc_py.planning.call import Operand
from csrc_py.planning.copies import copy_loops, result_allocator, streamed_copy
from csrc_py.planning.layout import Dim

GRAIN = 1 << 16  # the fewest bytes worth a thread
FEW = 8  # a side of at most this many elements is shuffled whole, if it is gapless
_ARGUMENTS = struct.Struct("qqq")


def _concatenate(b: Builder, rows: list[Value]) -> Value:
    total = sum(row.type.count for row in rows)
    while len(rows) > 1:
        pairs = zip(rows[::2], [*rows[1::2], rows[-1]], strict=False)
        rows = [b.shuffle(first, second, range(2 * first.type.count)) for first, second in pairs]
    return b.pick(rows[0], range(total))


@lru_cache(maxsize=256)
def _kernel(itemsize: int, width: int, height: int) -> int:
    """Tiles of `width` elements along the result's rows by `height` along the source's.

    An oblong tile spans its short side, which has no gaps. The last tile of a row overlaps the one before.
    """
    b, words = Builder(), Words(itemsize)

    def start(index: Value, size: Value, side: int) -> Value:
        return b.intrinsic("smin", I64, [index, b.sub(size, I64(side))])

    with nest.planes(b, [1, 2]) as plane:
        (columns, rows), (source, result), (along, down) = plane
        with b.loop(rows, height) as row, b.loop(columns, width) as column:
            i, j = start(column, columns, width), start(row, rows, height)
            origin, target = (b.at(b.at(p, i, along[k]), j, down[k]) for k, p in enumerate((source, result)))
            if width > height:
                block = b.read(words.vector(width * height), origin)
                lines = [b.pick(block, words.lanes(range(k, width * height, height))) for k in range(height)]
            else:
                lines = [b.read(words.vector(height), b.at(origin, k, along[0])) for k in range(width)]
            if width < height:
                woven = [k * height + element for element in range(height) for k in range(width)]
                lines = [b.pick(_concatenate(b, lines), words.lanes(woven))]
            elif width == height:
                lines = words.transposed(b, lines)
            for k, line in enumerate(lines):
                b.write(line, b.at(target, k, down[1]))
    return compile_kernel(b.module)


def _tile(itemsize: int, first: Dim, second: Dim) -> tuple[int, int]:
    if second.strides[0] != itemsize or VECTOR_BYTES % itemsize:
        return 1, 1
    lanes = VECTOR_BYTES // itemsize
    if first.size <= FEW and first.size < lanes <= second.size and second.strides[1] == first.size * itemsize:
        return first.size, lanes
    if second.size <= FEW and second.size < lanes <= first.size and first.strides[0] == second.size * itemsize:
        return lanes, second.size
    side = 1 << (min(16, lanes, first.size, second.size).bit_length() - 1)
    return side, side


class Copy:
    def __init__(self, box: nest.Box, itemsize: int, threads: int) -> None:
        sides = _tile(itemsize, *box.dims[:2])
        parts = max(1, min(threads, itemsize * prod(dim.size for dim in box.dims) // GRAIN))
        shares = nest.share(box, parts, sides)[1]
        self.table = nest.table(shares, nest.CROSSWISE if sides[0] == sides[1] else [])
        self.launch = launcher(_kernel(itemsize, *sides), len(shares))

    def __call__(self, source: int, result: int) -> None:
        self.launch(_ARGUMENTS.pack(self.table.buffer_info()[0], source, result))


def _tiled(dims: list[Dim], itemsize: int, threads: int) -> Copy | None:
    """A copy between two addresses, for loops in the result's order with (source, result) strides.

    None where the source's rows are the result's, and long: the pointwise kernel streams those.
    """
    loops = list(nest.whole(dims, [itemsize, itemsize]).dims)
    if dims[0].strides[0] == 1:
        if len(dims) < 3 or dims[0].size * itemsize > 64:
            return None
        itemsize *= loops.pop(0).size  # a short row moves as one element
    across = min(range(1, len(loops)), key=lambda axis: loops[axis].strides[0])
    if not 0 < loops[across].strides[0] < loops[0].strides[0]:
        return None
    return Copy(nest.Box((0, 0), (loops[0], loops.pop(across), *loops[1:])), itemsize, threads)


def plan_copy(source: Operand, threads: int) -> Copier | None:
    itemsize, lazy, dims = source.dtype.itemsize, source.conj or source.neg, copy_loops(source)
    tiled = None if lazy else _tiled(dims, itemsize, threads)
    if tiled is None:
        if not lazy and dims[0].strides[0] == 1 and prod(source.shape) * itemsize < memory.LARGE:
            return None  # torch moves rows as quickly, and only large results gain from huge pages
        return streamed_copy(source, partial(plan_pointwise, threads=threads))
    allocate = result_allocator(source)

    def copy(x: Tensor) -> Tensor:
        result = allocate()
        tiled(x.data_ptr(), result.data_ptr())
        return result

    return copy
