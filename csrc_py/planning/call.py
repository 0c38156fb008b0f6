"""What one call of a program computes: its graph, its device, and the shape and layout of each result."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import torch

from csrc_py.ir.expr import ELEMENT, UNIFORM, Body, Expr, Op, join, node
from csrc_py.ir.lowering import lower
from csrc_py.ir.storage import decode, encode, stored_as
from csrc_py.planning import layout, memory
from csrc_py.planning.graph import Graph, trace
from csrc_py.planning.layout import Holds, Shape

CPU = torch.device("cpu")


class Operand(NamedTuple):
    """All that a plan knows of a tensor. A Python number has no device."""

    dtype: torch.dtype
    shape: Shape = ()
    strides: Shape = ()
    device: torch.device | None = None
    conj: bool = False
    neg: bool = False


class Output(NamedTuple):
    dtype: torch.dtype
    shape: Shape
    strides: Shape
    summed: bool  # over the axes along which its operand is broadcast


def _device(name: str, operands: Sequence[Operand]) -> torch.device:
    """The one device of the operands. A 0-d CPU tensor goes with any."""
    devices = {o.device for o in operands if o.device is not None and (o.shape or o.device != CPU)}
    if len(devices) > 1:
        listed = " and ".join(sorted(map(str, devices)))
        raise RuntimeError(f"{name}: expected all tensors to be on the same device, got {listed}")
    return devices.pop() if devices else CPU


class Call:
    def __init__(
        self,
        program: str,
        operands: Sequence[Operand],
        kinds: str,
        default: torch.dtype,
        strides: Shape | None = None,
        holds: Holds = bool,
    ) -> None:
        """Check the operands. `strides` fixes the layout of the results, as `out=` does."""
        self.operands = operands
        self.graph = trace(program, tuple(zip((o.dtype for o in operands), kinds, strict=True)), default)
        self.name = self.graph.program.name
        self.device = _device(self.name, operands)
        tensors = [(o.shape, o.strides) for o in operands if o.device is not None]
        self.shape = shape = layout.broadcast(self.name, [shape for shape, _ in tensors], holds)
        if strides is None and self.graph.contiguous:
            strides = layout.dense(shape, None, holds)
        self.strides = layout.result_strides(shape, tensors, holds) if strides is None else strides
        self.outputs = []
        for result, like in zip(self.graph.results, self.graph.program.likes, strict=True):
            own = shape if like is None else operands[like].shape
            padded = [1] * (len(shape) - len(own)) + list(own)
            summed = not all(holds(a == b) for a, b in zip(padded, shape, strict=True))
            steps = layout.dense(own, None, holds) if summed else self.strides[len(shape) - len(own) :]
            self.outputs.append(Output(result.dtype, tuple(own), tuple(steps), summed))

    @property
    def numel(self) -> int:
        return prod(self.shape)

    def in_loop_order(self, output: Output) -> list[int]:
        """Gapless strides for a summed result, with its axes in the order in which a kernel visits them."""
        missing = len(self.shape) - len(output.shape)
        return layout.dense(
            output.shape, [axis - missing for axis in layout.by_stride(self.strides) if axis >= missing]
        )

    def loops(self, tensors: Sequence[Operand | Output]) -> list[layout.Dim]:
        """The merged loops that visit these tensors in the order of the results' memory."""
        spread = [layout.expanded(tensor.shape, tensor.strides, self.shape) for tensor in tensors]
        return layout.loops(self.shape, layout.by_stride(self.strides), spread)

    def allocate(self, output: Output) -> torch.Tensor:
        return memory.allocate(self.name, output.shape, output.strides, output.dtype, self.device)


class Plan(ABC):
    """A back end's way to make one call."""

    kinds = ""  # a plan takes numbers as they are, so it needs no string that marks them

    def __init__(self, call: Call) -> None:
        self.call, self.graph = call, call.graph

    @abstractmethod
    def __call__(self, operands: Sequence[Any], out: torch.Tensor | None = None) -> list[torch.Tensor]:
        """Compute the results. `out` takes the place of the only one, and has the planned strides."""


def kernel_graph(
    graph: Graph, bits: dict[int, tuple[bool, bool]], sums: Sequence[bool], bodies: dict[Op, Body]
) -> list[tuple[Expr, ...]]:
    """Lower a graph to what a kernel runs: the parts to store for each result, from the parts loaded.

    A loaded part is a leaf whose `attr` is (operand, part). `bits` holds the lazy conj and neg bits of
    the operands that are read. A result marked in `sums` stays in the dtype that it is computed in.
    """
    inputs = {}
    for index, (conj, neg) in bits.items():
        leaf, dtype, _ = graph.inputs[index]
        kind = UNIFORM if leaf.uniform else ELEMENT
        value = join([decode(node(kind, (), stored_as(dtype), (index, k)), dtype) for k in range(len(leaf.parts))])
        value = value.conj() if conj else value
        inputs[leaf] = -value if neg else value
    results = [
        [part if summed else encode(part, dtype) for part in expr.parts]
        for (expr, dtype), summed in zip(graph.results, sums, strict=True)
    ]
    lowered = iter(lower([part for parts in results for part in parts], inputs, bodies))
    return [tuple(next(lowered) for _ in parts) for parts in results]
