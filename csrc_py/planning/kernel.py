"""The description of a pointwise kernel, and the part of a plan that every device that compiles one shares."""

from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from csrc_py.ir.expr import Body, Expr, Op, join, node
from csrc_py.ir.lowering import lower
from csrc_py.ir.storage import decode, encode, stored_as
from csrc_py.planning.backend import Plan
from csrc_py.planning.graph import Graph


class Stride(IntEnum):
    """How a tensor lies along a kernel's innermost loop. Up to DOUBLE, the value is the stride in elements."""

    BROADCAST = 0
    UNIT = 1
    DOUBLE = 2
    ACROSS = 3  # it has no gaps along the second loop instead, as a transposed tensor
    SCATTERED = 4


class Source(NamedTuple):
    operand: int
    stride: Stride | None  # None if it is passed by value
    conj: bool
    neg: bool


class Target(NamedTuple):
    stride: Stride
    total: torch.dtype | None = None  # the real dtype in which the result is summed, if it is
    rows_summed: bool = False  # whether the kernel adds up along its second loop before it stores


class KernelSpec(NamedTuple):
    """All that a kernel's code depends on, besides its back end's tiling. It has no sizes."""

    graph: Graph
    sources: tuple[Source, ...]
    targets: tuple[Target, ...]

    def lowered(self, bodies: Mapping[Op, Body]) -> list[tuple[Expr, ...]]:
        """The parts to store for each result, from the parts loaded: leaves whose `attr` is (operand, part).

        A summed result stays in the dtype that it is computed in.
        """
        inputs = {}
        for index, _, conj, negated in self.sources:
            whole, dtype, _ = self.graph.inputs[index]
            parts = [node(whole.op, (), stored_as(dtype), (index, k)) for k in range(len(whole.parts))]
            value = join([decode(part, dtype) for part in parts])
            value = value.conj() if conj else value
            inputs[whole] = -value if negated else value
        results = [
            [part if target.total else encode(part, dtype) for part in expr.parts]
            for (expr, dtype, _), target in zip(self.graph.results, self.targets, strict=True)
        ]
        lowered = iter(lower([part for parts in results for part in parts], inputs, bodies))
        return [tuple(next(lowered) for _ in parts) for parts in results]


# A kernel's arguments are 8-byte slots. For each slot of an operand: how to get it, and its `struct` code.
Slots = Sequence[tuple[Callable[[Any], object], str]]
ADDRESS: Slots = [(Tensor.data_ptr, "q")]
NUMBER_SLOTS: dict[torch.dtype, Slots] = {
    torch.bool: [(int, "q")],
    torch.int64: [(int, "q")],
    torch.float64: [(float, "d")],
    torch.complex128: [(attrgetter("real"), "d"), (attrgetter("imag"), "d")],
}


class KernelPlan(Plan):
    """Allocates the results, launches a kernel on the operands' slots and the results' addresses, and finishes sums."""

    def bind(
        self,
        slots: Mapping[int, Slots],
        allocators: Sequence[Callable[[], Tensor]],
        finishers: Mapping[int, Callable[[Tensor], Tensor]],
        launcher: Callable[[str], Callable[..., object]],
    ) -> None:
        """`launcher` gets the `struct` codes of the arguments that its function will be called with."""
        self.readers = [(index, read) for index, own in slots.items() for read, _ in own]
        self.allocators, self.finishers = allocators, list(finishers.items())
        self.launch = launcher("".join(code for own in slots.values() for _, code in own) + "q" * len(allocators))

    def __call__(self, operands: Sequence[Any], out: Tensor | None = None) -> list[Tensor]:
        arguments, results = [], []
        for index, read in self.readers:
            arguments.append(read(operands[index]))
        for allocate in self.allocators:
            results.append(result := allocate() if out is None else out)
            arguments.append(result.data_ptr())
        self.launch(*arguments)
        for index, finish in self.finishers:
            results[index] = finish(results[index])
        return results
