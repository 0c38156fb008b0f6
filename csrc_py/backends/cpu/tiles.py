"""Transpose square tiles in registers. Elements move as words, so only their size in bytes matters."""

from collections.abc import Iterable
from math import gcd

from llvmlite import ir

from csrc_py.backends.cpu.builder import I64, POINTER, Builder, Value
from csrc_py.backends.cpu.jit import VECTOR_BYTES

COLUMNS = 320  # the longest row that a `Stage` holds


class Words:
    """Vectors of elements of one size."""

    def __init__(self, itemsize: int) -> None:
        self.word, self.count = ir.IntType(8 * gcd(itemsize, 8)), itemsize // gcd(itemsize, 8)

    def vector(self, elements: int) -> Value:
        return ir.VectorType(self.word, elements * self.count)

    def lanes(self, elements: Iterable[int]) -> list[int]:
        return [element * self.count + k for element in elements for k in range(self.count)]

    def transposed(self, b: Builder, lines: list[Value]) -> list[Value]:
        """log2(n) perfect shuffles transpose a square of side n."""
        side, half = len(lines), len(lines) // 2
        zips = [self.lanes(k * side + low + e for e in range(half) for k in (0, 1)) for low in (0, half)]
        for _ in range(half.bit_length()):
            lines = [b.shuffle(lines[k], lines[k + half], zipped) for k in range(half) for zipped in zips]
        return lines


def tile_side(itemsize: int) -> int:
    return min(16, VECTOR_BYTES // itemsize)


class Stage:
    """A buffer on the stack from which a pointwise kernel reads a transposed operand as if it were not."""

    def __init__(self, b: Builder, itemsize: int) -> None:
        self.b, self.itemsize, self.side, self.words = b, itemsize, tile_side(itemsize), Words(itemsize)
        with b.goto_entry_block():
            buffer = b.alloca(self.words.vector(self.side), COLUMNS)
        self.buffer = b.inttoptr(b.ptrtoint(buffer, I64), POINTER)

    def row(self, start: Value, stride: Value, row: Value, sizes: tuple[Value, Value]) -> Value:
        """The address of a copy of the row at `start`. The first of each few rows copies them all."""
        b, side, (columns, rows) = self.b, self.side, sizes
        place = b.and_(row, I64(side - 1))
        with b.if_then(b.icmp_signed("==", place, I64(0))):
            height = b.intrinsic("smin", I64, [b.sub(rows, row), I64(side)])
            whole = b.select(b.icmp_signed("==", height, I64(side)), b.and_(columns, I64(-side)), I64(0))
            with b.loop(whole, side) as column:
                origin = b.at(start, column, stride)
                lines = [b.read(self.words.vector(side), b.at(origin, k, stride)) for k in range(side)]
                for k, line in enumerate(self.words.transposed(b, lines)):
                    b.write(line, self._cell(I64(k), column))
            with b.loop(columns, start=whole) as column, b.loop(height) as k:
                b.write(
                    b.read(self.words.vector(1), b.at(b.at(start, column, stride), k, self.itemsize)),
                    self._cell(k, column),
                )
        return self._cell(place, I64(0))

    def _cell(self, row: Value, column: Value) -> Value:
        return self.b.at(self.b.at(self.buffer, row, COLUMNS * self.itemsize), column, self.itemsize)
