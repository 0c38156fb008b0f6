"""Values that are recorded but not yet computed. Equal nodes are one object, so work on them can be cached."""

from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from math import prod
from typing import Any

import torch

from csrc_py.ir.program import SUM
from csrc_py.ir.promotion import inexact
from csrc_py.ops.record import Record
from csrc_py.ops.table import RECORDS, SINGLE
from csrc_py.planning import layout
from csrc_py.planning.call import Call, Operand


class Unfusible(Exception):
    """The call is left to torch, for the reason given."""


@dataclass(eq=False, frozen=True, slots=True, repr=False)
class Node:
    """An input (no op), a step of a kernel (a record), or a torch call between kernels, `op(*args, *attributes)`."""

    op: Record | Callable[..., Any] | None
    args: tuple["Node", ...]
    attributes: tuple[Any, ...]
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # those that torch would give it
    device: torch.device | None  # None for a number
    grad: bool  # whether it needs a gradient
    # A stack is also known by its one or two parts along an axis, which counts from the end.
    parts: tuple["Node", ...] = ()
    axis: int = 0

    @property
    def is_step(self) -> bool:
        return type(self.op) is Record

    @property
    def is_sum(self) -> bool:
        return self.op is RECORDS[SUM]

    @property
    def domain(self) -> tuple[int, ...]:
        """The shape that a kernel runs over to compute it."""
        return self.args[0].shape if self.is_sum else self.shape

    @property
    def numel(self) -> int:
        return prod(self.shape)


def new_input(
    slot: int, dtype: torch.dtype, shape: Sequence[int], strides: Sequence[int], device: torch.device | None, grad: bool
) -> Node:
    return Node(None, (), (slot,), dtype, tuple(shape), tuple(strides), device, grad)


input_node = lru_cache(maxsize=8192)(new_input)  # not for symbolic sizes, which have no hash


@lru_cache(maxsize=16384)
def step_node(name: str, default: torch.dtype, *args: Node) -> Node:
    """An op that does not take these arguments raises here."""
    call = Call(SINGLE[name], [Operand(x.dtype, x.shape, x.strides, x.device) for x in args], None, default)
    record, (dtype, shape, strides, _) = RECORDS[name], call.outputs[0]
    grad = record.differentiable and inexact(dtype) and any(x.grad for x in args)
    return Node(record, args, (), dtype, tuple(shape), tuple(strides), call.device, grad)


@lru_cache(maxsize=4096)
def sum_node(x: Node, axes: tuple[int, ...]) -> Node:
    shape = layout.reduced(x.shape, axes)
    return Node(RECORDS[SUM], (x,), axes, x.dtype, tuple(shape), tuple(layout.dense(shape)), x.device, x.grad)


def call_node(
    function: Callable[..., Any], x: Node, attributes: tuple[Any, ...], dims: Iterable[tuple[int, int]], **changes: Any
) -> Node:
    """A view of x with these (size, stride) pairs."""
    dims = list(dims)
    shape, strides = (tuple(dim[k] for dim in dims) for k in (0, 1))
    return replace(Node(function, (x,), attributes, x.dtype, shape, strides, x.device, x.grad), **changes)


def dims_of(x: Node) -> list[tuple[int, int]]:
    return list(zip(x.shape, x.strides, strict=True))


def is_size(size: object, value: int) -> bool:
    """Never for a symbolic size, so that no guard is added."""
    return type(size) is int and size == value


def under(roots: Iterable[Node], known: Container[Node] = (), inside: Callable[[Node], bool] = bool) -> list[Node]:
    """The nodes under `roots`, arguments first. Those that are `known`, or not `inside`, are listed but not entered."""
    order: dict[Node, None] = {}
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, entered = stack.pop()
        if entered or node in known or not inside(node):
            order[node] = None
        elif node not in order:
            stack += [(node, True), *[(arg, False) for arg in reversed(node.args)]]
    return list(order)
