"""The description of a pointwise kernel, and the part of a plan that every device that compiles one shares."""

from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor

from csrc_py.ir.expr import Body, Expr, Op, join, node
from csrc_py.ir.lowering import lower
from csrc_py.ir.storage import decode, encode, stored_as
from csrc_py.planning.backend import Run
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

    def lowered(
        self, bodies: Mapping[Op, Body], edit: Callable[[list[Expr]], list[Expr]] = list
    ) -> list[tuple[Expr, ...]]:
        """The parts to store for each result, from the parts loaded: leaves whose `attr` is (operand, part).

        A summed result stays in the dtype that it is computed in. `edit` may change the results first.
        """
        inputs = {}
        for index, _, conj, negated in self.sources:
            whole, dtype, _ = self.graph.inputs[index]
            parts = [node(whole.op, (), stored_as(dtype), (index, k)) for k in range(len(whole.parts))]
            value = join([decode(part, dtype) for part in parts])
            value = value.conj() if conj else value
            inputs[whole] = -value if negated else value
        exprs = edit([result.expr for result in self.graph.results])
        results = [
            [part if target.total else encode(part, dtype) for part in expr.parts]
            for expr, (_, dtype, _), target in zip(exprs, self.graph.results, self.targets, strict=True)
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


@lru_cache(maxsize=256)
def _caller(readers: tuple[tuple[int, bool], ...], results: int, finished: tuple[int, ...]) -> Callable[..., Any]:
    """Straight-line code for a call, which takes half the time of loops. A reader is (operand, whether an address)."""
    inputs, outputs = [f"a{k}" for k in range(len(readers))], [f"r{k}" for k in range(results)]
    lines = [
        f"{name} = operands[{index}].data_ptr() or unallocated()"
        if address
        else f"{name} = read_{name}(operands[{index}])"
        for name, (index, address) in zip(inputs, readers, strict=True)
    ]
    lines += [f"{name} = allocate_{name}() if out is None else out" for name in outputs]
    lines += [f"launch({', '.join(inputs + [f'{name}.data_ptr()' for name in outputs])})"]
    lines += [f"return ({''.join(f'finish_r{k}(r{k}), ' if k in finished else f'r{k}, ' for k in range(results))})"]
    given = [f"read_{name}" for name in inputs] + [f"allocate_{name}" for name in outputs]
    given += [f"finish_r{k}" for k in finished]
    header = f"def bind(launch, unallocated, {', '.join(given)}):\n def run(operands, out=None):"
    namespace: dict[str, Any] = {}
    exec("\n  ".join([header, *lines]) + "\n return run", namespace)
    return namespace["bind"]


def bound_launch(
    name: str,
    slots: Mapping[int, Slots],
    allocators: Sequence[Callable[[], Tensor]],
    finishers: Mapping[int, Callable[[Tensor], Tensor]],
    launcher: Callable[[str], Callable[..., object]],
) -> Run:
    """Allocate the results, launch a kernel on the operands' slots and the results' addresses, and finish its sums.

    `launcher` gets the `struct` codes of the arguments that its function will be called with.
    """

    def unallocated() -> NoReturn:
        raise RuntimeError(f"{name}: a tensor has elements but its storage is not allocated")

    flat = [(index, read, code) for index, own in slots.items() for read, code in own]
    launch = launcher("".join(code for *_, code in flat) + "q" * len(allocators))
    bind = _caller(
        tuple((index, read is Tensor.data_ptr) for index, read, _ in flat), len(allocators), tuple(finishers)
    )
    return bind(launch, unallocated, *(read for _, read, _ in flat), *allocators, *finishers.values())
