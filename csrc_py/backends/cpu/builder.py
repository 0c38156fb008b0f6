"""Conveniences on llvmlite's IR builder: loops, variables, intrinsics and shuffles."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from llvmlite import ir

Value = Any  # llvmlite has no type annotations

I1, I8, I32, I64, POINTER = ir.IntType(1), ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.PointerType()
_FLOATS = {torch.float16: ir.HalfType(), torch.float32: ir.FloatType(), torch.float64: ir.DoubleType()}


def scalar_type(dtype: torch.dtype) -> Value:
    return I1 if dtype == torch.bool else _FLOATS.get(dtype) or ir.IntType(8 * dtype.itemsize)


def vector(element: Value, values: Iterable[Any]) -> Value:
    items = list(values)
    return ir.Constant(ir.VectorType(element, len(items)), items)


def _mangled(kind: Value) -> str:
    if kind is POINTER:
        return "p0"
    return f"v{kind.count}{_mangled(kind.element)}" if isinstance(kind, ir.VectorType) else kind.intrinsic_name


class Builder(ir.IRBuilder):
    """Builds `void kernel(i64, i64, ptr)` in a module of its own."""

    def __init__(self) -> None:
        signature = ir.FunctionType(ir.VoidType(), [I64, I64, POINTER])
        super().__init__(ir.Function(ir.Module(), signature, "kernel").append_basic_block())

    def variable(self, value: Value) -> Value:
        with self.goto_entry_block():
            slot = self.alloca(value.type)
        self.store(value, slot)
        return slot

    @contextmanager
    def loop(self, stop: Value, step: int = 1, start: Value = None) -> Iterator[Value]:
        start = I64(0) if start is None else start
        before, body, after = self.block, self.append_basic_block(), self.append_basic_block()
        self.cbranch(self.icmp_signed("<", start, stop), body, after)
        self.position_at_end(body)
        index = self.phi(I64)
        index.add_incoming(start, before)
        yield index
        following = self.add(index, I64(step))
        index.add_incoming(following, self.block)
        self.cbranch(self.icmp_signed("<", following, stop), body, after)
        self.position_at_end(after)

    def intrinsic(self, name: str, result: Value, args: Sequence[Value], overloads: Sequence[Value] = ()) -> Value:
        """Call llvm.<name>, overloaded on the given types, or else on the result's."""
        full = ".".join(["llvm", name, *map(_mangled, overloads or [result])])
        signature = ir.FunctionType(result, [arg.type for arg in args])
        return self.call(self.module.globals.get(full) or ir.Function(self.module, signature, full), args)

    def at(self, pointer: Value, offset: Value, scale: Value | int = 1) -> Value:
        """`pointer` moved by offset times scale bytes."""
        offset, scale = (I64(x) if isinstance(x, int) else x for x in (offset, scale))
        return self.gep(pointer, [self.mul(offset, scale)], source_etype=I8)

    def read(self, kind: Value, pointer: Value) -> Value:
        return self.load(pointer, typ=kind, align=1)

    def write(self, value: Value, pointer: Value) -> None:
        self.store(value, pointer, align=1)

    def word(self, pointer: Value, index: Value | int, kind: Value = I64) -> Value:
        """Entry `index` of an array of 8-byte slots."""
        return self.read(kind, self.at(pointer, index, 8))

    def shuffle(self, first: Value, second: Value, lanes: Iterable[int]) -> Value:
        return self.shuffle_vector(first, second, vector(I32, lanes))

    def pick(self, source: Value, lanes: Iterable[int]) -> Value:
        return self.shuffle(source, source, lanes)

    def splat(self, scalar: Value, lanes: int) -> Value:
        blank = ir.Constant(ir.VectorType(scalar.type, 1), ir.Undefined)
        return self.pick(self.insert_element(blank, scalar, I32(0)), [0] * lanes)

    def any(self, mask: Value) -> Value:
        return self.intrinsic("vector.reduce.or", I1, [mask], [mask.type])
