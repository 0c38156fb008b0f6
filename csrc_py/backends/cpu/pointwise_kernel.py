"""The pointwise kernel: one pass that loads each operand, runs the graph, and stores or sums each result.

Its arguments are 8-byte slots: the table of boxes, the address of the alarm flag, each operand
that it reads (an address, or the parts of a number), and the address of each result.
"""

import operator
from functools import lru_cache, reduce

import torch
from llvmlite import ir

from csrc_py.backends.cpu import nest
from csrc_py.backends.cpu.access import Access
from csrc_py.backends.cpu.arithmetic import Arithmetic
from csrc_py.backends.cpu.builder import I1, I64, POINTER, Builder, Value, scalar_type, vector
from csrc_py.backends.cpu.jit import VECTOR_BYTES, compile_kernel
from csrc_py.backends.cpu.tiles import Stage
from csrc_py.ir.expr import ELEMENT, UNIFORM, Body, Expr, Op, fma, join, unless_zero, walk, where
from csrc_py.ir.primitives import ALARM, alarm, isnan
from csrc_py.ir.storage import stored_as
from csrc_py.planning.graph import sole_op
from csrc_py.planning.kernel import KernelSpec, Stride


def _watched(results: list[Expr]) -> list[Expr]:
    """One test for all results: a sum is NaN if any term is."""
    parts = [part for result in results for part in result.parts]
    floats = [part.to(torch.float32) for part in parts if part.dtype.is_floating_point]
    first, *others = results[0].parts
    return [join([alarm(first, isnan(reduce(operator.add, floats)), "a gradient is NaN"), *others]), *results[1:]]


_HOPEFUL: dict[Op, Body] = {unless_zero: lambda condition, value: value}
# Only a NaN is replaced, so that both kernels agree on the signs of zeros.
_CAREFUL: dict[Op, Body] = {unless_zero: lambda condition, value: where(condition & isnan(value), 0, value)}


class PointwiseKernel:
    """A `hopeful` kernel does not look for the zeros that win in the chain rule, which can take half its time.

    Wherever one would have changed a result, that result is NaN, and the kernel raises its alarm.
    """

    def __init__(self, spec: KernelSpec, long_rows: bool, hopeful: bool) -> None:
        results = spec.lowered(_HOPEFUL if hopeful else _CAREFUL, _watched if hopeful else list)
        emitter = _Emitter(spec, results, long_rows)
        self.heavy = emitter.heavy
        self.alarm: str | None = next((expr.attr for expr in emitter.nodes if expr.op is ALARM), None)
        self.address = compile_kernel(emitter.module())


pointwise_kernel = lru_cache(maxsize=1024)(PointwiseKernel)


class _Emitter:
    def __init__(self, spec: KernelSpec, results: list[tuple[Expr, ...]], long_rows: bool) -> None:
        graph, sources, targets = spec
        self.b, self.targets, self.results = Builder(), targets, results
        self.roots = [part for parts in results for part in parts]
        self.nodes = walk(self.roots)
        self.widest = max((expr.dtype.itemsize for expr in self.nodes if not expr.uniform), default=4)
        self.lanes = VECTOR_BYTES // self.widest
        self.heavy = sum(expr.op is fma for expr in self.nodes) > 8  # more than a short formula has
        if long_rows:  # several registers at once hide the latency of a long chain of arithmetic
            length = len(walk(self.roots, lazy=True))  # but a very long one would spill them, and compile slowly
            self.lanes *= 1 if length > 600 else 4 if self.heavy and (length < 160 or sole_op(graph.program)) else 2
        self.leaves = {expr.attr: expr for expr in self.nodes if expr.op in (ELEMENT, UNIFORM)}
        self.live = self.b.variable(vector(I1, [1] * self.lanes))
        self.arithmetic = Arithmetic(self.b, self.lanes, self._flag)
        self.loads: list[tuple[int, Access]] = []
        self.stages: dict[int, Stage] = {}
        self.slots: list[int] = []
        slot = 2
        for operand, step, _, _ in sources:
            dtype = graph.inputs[operand].dtype
            parts = 1 + dtype.is_complex
            if step is None:
                for k in range(parts):
                    number = self.b.word(self.b.function.args[2], slot + k, scalar_type(stored_as(dtype)))
                    self._bind((operand, k), self.b.splat(number, self.lanes))
                slot += parts
            else:
                if step is Stride.ACROSS:
                    self.stages[len(self.loads)], step = Stage(self.b, dtype.itemsize), Stride.UNIT
                self.loads.append((operand, self._access(stored_as(dtype), parts, step)))
                self.slots.append(slot)
                slot += 1
        self.slots += range(slot, slot + len(targets))
        self.stores = [
            self._access(total or parts[0].dtype, len(parts), step)
            for (step, total, _), parts in zip(targets, results, strict=True)
        ]

    def _access(self, dtype: torch.dtype, parts: int, step: Stride) -> Access:
        return Access(self.b, self.lanes, scalar_type(dtype), dtype.itemsize, parts, step)

    def _bind(self, key: tuple[int, int], value: Value) -> None:
        if key in self.leaves:
            self.arithmetic.values[self.leaves[key]] = value

    def module(self) -> ir.Module:
        b = self.b
        self.arithmetic.hoist(self.nodes)
        accesses = [access for _, access in self.loads] + self.stores
        with nest.planes(b, self.slots) as plane, b.loop(plane.sizes[1]) as row:
            strides = [access.stride(known) for access, known in zip(accesses, plane.strides[0], strict=True)]
            starts = [b.at(p, row, stride) for p, stride in zip(plane.pointers, plane.strides[1], strict=True)]
            for index, stage in self.stages.items():
                starts[index] = stage.row(starts[index], plane.strides[0][index], row, plane.sizes)
            # A result that the whole row adds to is summed in registers.
            sums = {
                index: [b.variable(ir.VectorType(store.part, self.lanes)(None)) for _ in range(store.parts)]
                for index, store in enumerate(self.stores)
                if store.step == 0
            }
            with b.loop(plane.sizes[0], self.lanes) as column:
                pointers = [b.at(p, column, stride) for p, stride in zip(starts, strides, strict=True)]
                self._vector(list(zip(pointers, strides, strict=True)), b.sub(plane.sizes[0], column), sums)
            for index, variables in sums.items():
                for k, variable in enumerate(variables):
                    cell = b.at(starts[len(self.loads) + index], k, self.stores[index].part_bytes)
                    b.write(b.fadd(b.read(self.stores[index].part, cell), self._total(b.load(variable))), cell)
        return b.module

    def _total(self, value: Value) -> Value:
        while (half := value.type.count // 2) > 0:
            value = self.b.fadd(self.b.pick(value, range(half)), self.b.pick(value, range(half, 2 * half)))
        return self.b.extract_element(value, I64(0))

    def _vector(self, places: list[tuple[Value, Value]], left: Value, sums: dict[int, list[Value]]) -> None:
        """One vector of a row that has `left` elements to go. Full and partial ones share the arithmetic."""
        b, lanes, live, arithmetic = self.b, self.lanes, self.live, self.arithmetic
        full = b.icmp_signed(">=", left, I64(lanes))
        b.store(vector(I1, [1] * lanes), live)
        loaded = [[b.variable(ir.VectorType(a.part, lanes)(None)) for _ in range(a.parts)] for _, a in self.loads]
        with b.if_else(full, likely=True) as halves:
            for partial, half in enumerate(halves):
                with half:
                    if partial:
                        index = ir.IntType(8 * max(2, self.widest))
                        count = b.splat(b.trunc(left, index), lanes)
                        b.store(b.icmp_signed("<", vector(index, range(lanes)), count), live)
                    for (_, access), place, variables in zip(self.loads, places, loaded, strict=False):
                        parts = access.load(*place, b.load(live) if partial else None)
                        for variable, part in zip(variables, parts, strict=True):
                            b.store(part, variable)
        for (operand, _), variables in zip(self.loads, loaded, strict=True):
            for k, variable in enumerate(variables):
                self._bind((operand, k), b.load(variable))
        arithmetic.emit(self.roots)
        with b.if_else(full, likely=True) as halves:
            for partial, half in enumerate(halves):
                with half:
                    for index, place in enumerate(places[len(self.loads) :]):
                        parts = [arithmetic.values[part] for part in self.results[index]]
                        self._store(index, parts, place, b.load(live) if partial else None, sums)

    def _flag(self, lanes: Value) -> None:
        b = self.b
        with b.if_then(b.any(b.and_(lanes, b.load(self.live))), likely=False):
            b.write(I64(1), b.word(b.function.args[2], 1, POINTER))

    def _store(
        self, index: int, parts: list[Value], place: tuple[Value, Value], mask: Value, sums: dict[int, list[Value]]
    ) -> None:
        b, access = self.b, self.stores[index]
        if self.targets[index].total is None:
            access.store(parts, *place, mask)
            return
        parts = [b.fpext(part, ir.VectorType(access.part, self.lanes)) for part in parts]
        if access.step:
            access.store(list(map(b.fadd, access.load(*place, mask), parts)), *place, mask)
            return
        for variable, part in zip(sums[index], parts, strict=True):
            b.store(b.fadd(b.load(variable), part if mask is None else b.select(mask, part, part.type(None))), variable)
