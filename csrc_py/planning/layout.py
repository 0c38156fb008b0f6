"""Shapes and strides: broadcasting, the layout that torch gives a result, and merged loop dimensions.

Comparisons go through `holds`, so all but the loops also serve the symbolic sizes of a traced tensor.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch

Shape = Sequence[int]


def holds(condition: object) -> bool:
    """The truth of a comparison of sizes. One that depends on a tensor's data counts as false."""
    if type(condition) is not torch.SymBool:
        return bool(condition)
    from torch.fx.experimental.symbolic_shapes import guard_or_false  # brings in sympy, which is slow

    return guard_or_false(condition)


class Dim(NamedTuple):
    """One loop: its length, and each tensor's stride along it."""

    size: int
    strides: tuple[int, ...]


def broadcast(name: str, shapes: Sequence[Shape]) -> list[int]:
    result = [1] * max([0, *map(len, shapes)])
    for shape in shapes:
        for axis in range(-len(shape), 0):
            if holds(result[axis] == 1):
                result[axis] = shape[axis]
            elif not holds(shape[axis] == 1) and holds(shape[axis] != result[axis]):
                listed = " and ".join(str(tuple(shape)) for shape in shapes)
                raise RuntimeError(
                    f"{name}: shapes {listed} do not broadcast: "
                    f"sizes {result[axis]} and {shape[axis]} must match at dimension {axis + len(result)}"
                )
    return result


def same(first: Shape, second: Shape) -> bool:
    return len(first) == len(second) and all(holds(a == b) for a, b in zip(first, second, strict=True))


def reduced(shape: Shape, axes: Sequence[int]) -> list[int]:
    """The shape after a sum along axes that count from the end. They stay, with length 1, unless they lead."""
    first = next((axis for axis in range(-len(shape), 0) if axis not in axes), 0)
    return [1 if axis in axes else shape[axis] for axis in range(first, 0)]


def expanded(shape: Shape, strides: Shape, target: Shape) -> list[int]:
    """The strides of a tensor after broadcasting it to `target`."""
    missing = len(target) - len(shape)
    triples = zip(shape, strides, target[missing:], strict=True)
    return [0] * missing + [0 if holds(size == 1) and not holds(full == 1) else step for size, step, full in triples]


def inner_to_outer(shape: Shape, operands: Sequence[Shape]) -> list[int]:
    """The axes in the order of torch's TensorIterator: the first operand that can tell two apart decides."""

    def compare(a: int, b: int) -> int:
        for strides in operands:
            if holds(strides[a] == 0) or holds(strides[b] == 0):
                continue
            if holds(strides[a] < strides[b]):
                return -1
            if holds(strides[a] > strides[b]) or holds(shape[a] > shape[b]):
                return 1
        return 0

    order = list(reversed(range(len(shape))))
    for last in range(1, len(order)):
        for earlier in reversed(range(last)):
            verdict = compare(order[earlier], order[last])
            if verdict < 0:
                break
            if verdict > 0:
                order[earlier], order[last], last = order[last], order[earlier], earlier
    return order


def dense(shape: Shape, order: Sequence[int] | None = None) -> list[int]:
    """Gapless strides with the axes in `order`, inner to outer. The default is contiguous."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape))) if order is None else order:
        strides[axis] = step
        step = step * (1 if holds(shape[axis] == 0) else shape[axis])
    return strides


def agree(shape: Shape, first: Shape, second: Shape) -> bool:
    """Whether two sets of strides are one layout."""
    return all(holds(size == 1) or holds(a == b) for size, a, b in zip(shape, first, second, strict=True))


def result_strides(shape: Shape, operands: Sequence[tuple[Shape, Shape]]) -> list[int]:
    """The strides that a pointwise torch op gives its result, from each operand's (shape, strides)."""
    contiguous = dense(shape)
    spread = [expanded(*operand, shape) for operand in operands]
    if all(agree(shape, strides, contiguous) for strides in spread):
        return contiguous
    strides = dense(shape, inner_to_outer(shape, spread))
    first = operands[0][1]
    if len(first) == len(shape) and all(agree(shape, other, strides) for other in spread):
        return list(first)  # keeps the strides of length-1 axes, which tell channels_last from contiguous
    return strides


def loops(shape: Shape, order: Sequence[int], tensors: Sequence[Shape]) -> list[Dim]:
    """The fewest loops, inner to outer, that visit every element in `order`. There is at least one."""
    dims: list[Dim] = []
    for axis in order:
        dim = Dim(shape[axis], tuple(strides[axis] for strides in tensors))
        if dim.size == 1:
            continue
        if dims and dim.strides == tuple(step * dims[-1].size for step in dims[-1].strides):
            dims[-1] = Dim(dims[-1].size * dim.size, dims[-1].strides)
        else:
            dims.append(dim)
    return dims or [Dim(1, (1,) * len(tensors))]


def crosswise(dims: Sequence[Dim]) -> int | None:
    """The loop along which some tensor is denser than along the innermost, as a transposed one is."""
    for tensor, step in enumerate(dims[0].strides):
        denser = [(dim.strides[tensor], axis) for axis, dim in enumerate(dims) if 0 < dim.strides[tensor] < step]
        if denser:
            return min(denser)[1]
    return None


def by_stride(strides: Shape) -> list[int]:
    """The axes of a tensor, inner to outer."""
    return sorted(range(len(strides)), key=strides.__getitem__)
