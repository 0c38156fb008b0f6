"""Axes of length 2, such as the last one of a real (..., 2) pair, and of length 1.

A kernel never sees such an axis. A value that has one is held as its parts, and a selection along it is pushed
down to the inputs. A pair of neighbours in memory is loaded and stored as one complex element.
"""

import operator
from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor

from csrc_py.ops.record import Record
from csrc_py.ops.table import RECORDS
from csrc_py.planning import layout
from csrc_py.planning.layout import holds
from torch_phi._fusion.nodes import Node, Unfusible, call_node, dims_of, is_size, step_node, under

_INTERLEAVED = (torch.float32, torch.float64)


def as_complex(x: Tensor) -> Tensor:
    """`view_as_complex`, for any offset and strides."""
    try:
        if not holds(x.storage_offset() % 2 == 1):
            return torch.view_as_complex(x)
    except RuntimeError:  # an odd stride, as vmap may hide
        pass
    return torch.view_as_complex(x.clone(memory_format=torch.contiguous_format))


def _stack(*args: Tensor) -> Tensor:
    return torch.stack(args[:-1], args[-1])  # type: ignore[arg-type]


def _is_part(x: Node, name: str) -> bool:
    return x.op is RECORDS[name] and x.args[0].dtype.is_complex


def joined(real: Node, imag: Node) -> Node:
    if _is_part(real, "real") and _is_part(imag, "imag") and real.args == imag.args:
        return real.args[0]
    return step_node("complex", torch.float32, real, imag)


@lru_cache(maxsize=4096)
def stacked(parts: tuple[Node, ...], axis: int) -> Node:
    first, place = parts[0], len(parts[0].shape) + 1 + axis
    if any(x.dtype != first.dtype or x.device != first.device or not layout.same(x.shape, first.shape) for x in parts):
        raise Unfusible("its parts differ in dtype, device or shape")
    if len(parts) == 1:
        dims = dims_of(first)
        dims.insert(place, (1, dims[place][0] * dims[place][1] if place < len(dims) else 1))
        return call_node(torch.unsqueeze, first, (axis,), dims, parts=parts, axis=axis)
    shape = (*first.shape[:place], 2, *first.shape[place:])
    dims = list(zip(shape, layout.dense(shape), strict=True))
    if axis == -1 and first.dtype in _INTERLEAVED:
        return call_node(torch.view_as_real, joined(*parts), (), dims, dtype=first.dtype, parts=parts, axis=axis)
    return call_node(_stack, first, (axis,), dims, args=parts, grad=any(x.grad for x in parts), parts=parts, axis=axis)


def without(axis: int, removed: int) -> int:
    """Where an axis is once another has gone. Both count from the end."""
    return axis + (axis < removed)


@lru_cache(maxsize=4096)
def _parts_of_tensor(x: Node, axis: int) -> tuple[Node, ...]:
    dims = dims_of(x)
    size, stride = dims.pop(axis)
    if is_size(size, 1):
        return (call_node(torch.squeeze, x, (axis,), dims),)
    if axis == -1 and x.dtype in _INTERLEAVED and is_size(stride, 1) and all(holds(step % 2 == 0) for _, step in dims):
        z = call_node(as_complex, x, (), [(size, step // 2) for size, step in dims], dtype=x.dtype.to_complex())
        return tuple(step_node(name, torch.float32, z) for name in ("real", "imag"))
    if x.op is not None:  # it may be handed out, and torch lets nobody write to what unbind gives
        return tuple(call_node(torch.select, x, (axis, k), dims) for k in (0, 1))
    both = call_node(torch.unbind, x, (axis,), dims)  # its backward fills no zeros
    return tuple(call_node(operator.getitem, both, (k,), dims) for k in (0, 1))


@lru_cache(maxsize=4096)
def parts_of(x: Node, axis: int, default: torch.dtype) -> tuple[Node, ...]:
    """x at each index along an axis of length 1 or 2. A value that lacks the axis is its own one part."""
    if len(x.shape) >= -axis and not (is_size(x.shape[axis], 1) or is_size(x.shape[axis], 2)):
        raise Unfusible("the axis is longer than 2")
    found: dict[Node, tuple[Node, ...]] = {}

    def pointwise(node: Node) -> bool:
        return node.is_step and not node.is_sum and len(node.shape) >= -axis

    for node in under([x], inside=pointwise):
        if len(node.shape) < -axis:
            found[node] = (node,)
        elif isinstance(node.op, Record) and pointwise(node):
            found[node] = part_by_part(node, [found[arg] for arg in node.args], axis, default)
        elif node.parts and node.axis != axis:
            inner = [parts_of(part, without(axis, node.axis), default) for part in node.parts]
            found[node] = tuple(stacked(parts, without(node.axis, axis)) for parts in zip(*inner, strict=True))
        else:
            found[node] = node.parts or _parts_of_tensor(node, axis)
    return found[x]


def part_by_part(whole: Node, args: Sequence[Sequence[Node]], axis: int, default: torch.dtype) -> tuple[Node, ...]:
    """The parts of a step, from those of its arguments."""
    assert isinstance(whole.op, Record)
    rows = [[parts[k % len(parts)] for parts in args] for k in range(whole.shape[axis])]
    results = tuple(distributed(whole.op.name, row, default) for row in rows)
    if results[0].dtype != whole.dtype:
        raise Unfusible("a part with no dimensions would promote differently")
    return results


def distributed(name: str, args: Sequence[Node], default: torch.dtype) -> Node:
    """A step. It goes part by part if an argument is a stack, or if pairs meet a value that is broadcast to them."""
    whole = step_node(name, default, *args)
    axes = [x.axis for x in args if x.parts]
    if whole.shape[1:] and is_size(whole.shape[-1], 2) and any(x.shape and is_size(x.shape[-1], 1) for x in args):
        axes.append(-1)
    for axis in axes:
        if is_size(whole.shape[axis], 2) or is_size(whole.shape[axis], 1):
            parts = [parts_of(x, axis, default) for x in args]
            return stacked(part_by_part(whole, parts, axis, default), axis)
    return whole
