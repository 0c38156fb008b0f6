"""Loads and stores of one vector of elements, split into their parts. A mask covers the end of a row."""

from typing import NamedTuple

from llvmlite import ir

from csrc_py.backends.cpu.builder import I32, I64, POINTER, Builder, Value, vector
from csrc_py.planning.kernel import Stride


class Access(NamedTuple):
    b: Builder
    lanes: int
    part: Value  # the LLVM type of one part
    part_bytes: int
    parts: int
    step: Stride

    @property
    def _period(self) -> int:
        """The parts in memory for each lane, with the gaps of a double stride."""
        return self.parts * (2 if self.step == Stride.DOUBLE else 1)

    def stride(self, from_table: Value) -> Value:
        return from_table if self.step == Stride.SCATTERED else I64(self.step * self.parts * self.part_bytes)

    def load(self, pointer: Value, stride: Value, mask: Value = None) -> list[Value]:
        """Masked lanes read as 1, which no formula treats as special."""
        b, lanes, parts = self.b, self.lanes, self.parts
        if self.step == 0:
            return [b.splat(b.read(self.part, b.at(pointer, k, self.part_bytes)), lanes) for k in range(parts)]
        period = self._period
        ones = b.splat(self.part(1), lanes * period)
        if self.step == Stride.SCATTERED and mask is not None:
            args = [self._addresses(pointer, stride), I32(1), self._spread(mask), ones]
            block = b.intrinsic("masked.gather", ones.type, args, [ones.type, args[0].type])
        elif self.step == Stride.SCATTERED:
            block = self._gather(pointer, stride)
        elif mask is not None:
            args = [pointer, I32(1), self._spread(mask), ones]
            block = b.intrinsic("masked.load", ones.type, args, [ones.type, POINTER])
        elif self.step == 1:
            block = b.read(ones.type, pointer)
        else:  # the second half starts one element early, so as not to read past the last one
            count, half = lanes * parts, ir.VectorType(self.part, lanes * parts)
            first, second = (b.read(half, b.at(pointer, start, self.part_bytes)) for start in (0, count - parts))
            block = b.shuffle(first, second, (i if i < count else (i + parts) % (2 * count) for i in range(2 * count)))
        return [b.pick(block, range(k, lanes * period, period)) for k in range(parts)]

    def store(self, values: list[Value], pointer: Value, stride: Value, mask: Value = None) -> None:
        b, lanes = self.b, self.lanes
        block = b.shuffle(values[0], values[-1], (k * lanes + lane for lane in range(lanes) for k in range(self.parts)))
        if mask is not None:
            name, target = ("store", pointer) if self.step == 1 else ("scatter", self._addresses(pointer, stride))
            args = [block, target, I32(1), self._spread(mask)]
            b.intrinsic(f"masked.{name}", ir.VoidType(), args, [block.type, target.type])
        elif self.step == 1:
            b.write(block, pointer)
        else:
            words, per_lane = self._as_words(), self._words_per_lane()
            block = b.bitcast(block, words)
            for index in range(words.count):
                target = b.at(b.at(pointer, index // per_lane, stride), index % per_lane, 8)
                b.write(b.extract_element(block, I32(index)), target)

    def _words_per_lane(self) -> int:
        return -(-self.parts * self.part_bytes // 8)

    def _as_words(self) -> Value:
        """The vector as integers of up to 8 bytes, so that one scalar move carries both parts if it can."""
        word = ir.IntType(8 * min(8, self.parts * self.part_bytes))
        return ir.VectorType(word, self.lanes * self._words_per_lane())

    def _gather(self, pointer: Value, stride: Value) -> Value:
        """Scalar loads, which are at least as quick as the gather instruction on most CPUs."""
        b, words, per_lane = self.b, self._as_words(), self._words_per_lane()
        block = ir.Constant(words, ir.Undefined)
        for index in range(words.count):
            source = b.at(b.at(pointer, index // per_lane, stride), index % per_lane, 8)
            block = b.insert_element(block, b.read(words.element, source), I32(index))
        return b.bitcast(block, ir.VectorType(self.part, self.lanes * self.parts))

    def _addresses(self, pointer: Value, stride: Value) -> Value:
        b, count = self.b, self.lanes * self.parts
        offsets = b.mul(vector(I64, (i // self.parts for i in range(count))), b.splat(stride, count))
        offsets = b.add(offsets, vector(I64, (i % self.parts * self.part_bytes for i in range(count))))
        addresses = b.add(b.splat(b.ptrtoint(pointer, I64), count), offsets)
        return b.inttoptr(addresses, ir.VectorType(POINTER, count))

    def _spread(self, mask: Value) -> Value:
        """From one flag per lane to one per part in memory. The gaps of a step of 2 are off."""
        period = self._period
        flags = (i // period if i % period < self.parts else self.lanes for i in range(self.lanes * period))
        return self.b.shuffle(mask, mask.type(None), flags)
