"""Routes for sums, means, norms and losses. A sum ends a kernel, and what follows it starts the next."""

from collections.abc import Callable
from functools import lru_cache
from math import prod
from typing import Any

import torch
from torch import Tensor

from csrc_py.ir.promotion import inexact
from csrc_py.ir.storage import computed_as
from csrc_py.ops.conversions import CASTS
from csrc_py.planning import layout
from torch_phi._fusion.chain import Chain
from torch_phi._fusion.nodes import Node, Unfusible, call_node, dims_of, is_size, sum_node, under
from torch_phi._fusion.stacks import stacked, without

Axes = tuple[int, ...]


def axis_of(dim: Any, rank: int) -> int:
    """Counted from the end."""
    if type(dim) is not int or not -rank <= dim < rank:
        raise Unfusible("its axis is not a constant in range")
    return dim % rank - rank


def _axes(x: Node, dim: Any) -> Axes:
    rank, dims = len(x.shape), dim if isinstance(dim, list | tuple) else [] if dim is None else [dim]
    axes = sorted(axis_of(each, rank) for each in dims or range(rank))
    if len(set(axes)) < len(axes):
        raise Unfusible("it repeats an axis")
    return tuple(axes)


def _unflattened(x: Node, dim: Any, keepdim: bool) -> tuple[Node, Axes]:
    """What to reduce and along which axes, seeing through a merge of the last ones."""
    axes = _axes(x, dim)
    if x.op is not torch.flatten or keepdim or -1 not in axes:
        return x, axes
    merged = len(x.args[0].shape) - len(x.shape)
    return x.args[0], (*(axis - merged for axis in axes), *range(-merged, 0))


def _count(*args: Any) -> int:
    """The terms in a sum over operands of these shapes. The last argument is the axes."""
    shape = layout.broadcast("mean", [x.shape for x in args[:-1]])
    return prod(shape[axis] for axis in args[-1])


@lru_cache(maxsize=1024)
def _count_node(x: Node, axes: Axes) -> Node:
    tensors = [node for node in under([x], inside=lambda n: n.is_step and not n.is_sum) if node.device]
    operands = tuple(node for node in tensors if not node.is_step or node.is_sum)
    return Node(_count, operands, (axes,), torch.int64, (), (), None, False)


def _with_leading_axes(x: Tensor, count: int) -> Tensor:
    return x[(None,) * count]


@lru_cache(maxsize=1024)
def _shaped(total: Node, axes: Axes, rank: int, keepdim: bool) -> Node:
    """A kernel's sum keeps its axes unless they lead. torch keeps all or none."""
    dims, missing = dims_of(total), rank - len(total.shape)
    if keepdim:
        return (
            call_node(_with_leading_axes, total, (missing,), [(1, total.numel)] * missing + dims) if missing else total
        )
    kept = tuple(axis for axis in axes if axis >= -len(dims))
    rest = [dim for axis, dim in enumerate(dims, -len(dims)) if axis not in kept]
    return call_node(torch.squeeze, total, (kept,), rest) if kept else total


def _pair_axis(x: Node, axes: Axes) -> int | None:
    """An axis that is better added up part by part."""
    if x.parts and x.axis in axes:
        return x.axis
    return -1 if -1 in axes and -2 not in axes and x.shape[1:] and is_size(x.shape[-1], 2) else None


def _total(chain: Chain, x: Node, axes: Axes, keepdim: bool, mean: bool = False) -> Node:
    if not axes:
        return x
    if (pair := _pair_axis(x, axes)) is not None:
        first, *others = chain.parts(x, pair)
        both = chain.step("add", first, *others) if others else first
        both = chain.step("mul", both, 0.5) if others and mean else both
        result = _total(chain, both, tuple(without(axis, pair) for axis in axes if axis != pair), keepdim, mean)
        return stacked((result,), pair) if keepdim else result
    if x.parts:
        parts = [_total(chain, part, tuple(without(axis, x.axis) for axis in axes), keepdim, mean) for part in x.parts]
        return stacked(tuple(parts), x.axis if keepdim else x.axis + sum(axis > x.axis for axis in axes))
    total = _shaped(sum_node(x, axes), axes, len(x.shape), keepdim)
    if not mean:
        return total
    sizes = [x.shape[axis] for axis in axes]
    return chain.step("div", total, prod(sizes) if all(type(size) is int for size in sizes) else _count_node(x, axes))


def _cast(chain: Chain, x: Node, dtype: torch.dtype) -> Node:
    return x if x.dtype == dtype else chain.step(CASTS[dtype], x)


def _checked(chain: Chain, x: Node, dtype: torch.dtype | None = None) -> Node:
    x = x if dtype is None else _cast(chain, x, dtype)
    if not inexact(x.dtype) or x.dtype not in CASTS or (chain.autocasting and x.dtype != computed_as(x.dtype)):
        raise Unfusible(f"it reduces {x.dtype}")
    return x


def _reduced(chain: Chain, x: Node, axes: Axes, keepdim: bool, mean: bool) -> Node:
    wide = _cast(chain, x, computed_as(x.dtype)) if mean else x  # the sum may overflow 16 bits where the mean fits
    result = _cast(chain, _total(chain, wide, axes, keepdim, mean), x.dtype)
    return chain.step("clone", x) if result is x else result


def _summing(mean: bool) -> Callable[..., Node]:
    def route(
        chain: Chain, input: Node, dim: Any = None, keepdim: bool = False, *, dtype: torch.dtype | None = None
    ) -> Node:
        x, axes = _unflattened(input, dim, keepdim)
        x = _checked(chain, x, dtype)
        if x.op is None and x.shape and _pair_axis(x, axes) is None:
            raise Unfusible("no chain leads to it")
        return _reduced(chain, x, axes, keepdim, mean)

    return route


def _vector_norm(
    chain: Chain, input: Node, ord: Any = 2, dim: Any = None, keepdim: bool = False, *, dtype: None = None
) -> Node:
    x, axes = _unflattened(_checked(chain, input), dim, keepdim)
    if ord not in (1, 2) or dtype is not None:
        raise Unfusible("it is not a 1-norm or a 2-norm in the tensor's own dtype")
    if ord == 1 or not axes:
        return _reduced(chain, chain.step("abs", x), axes, keepdim, False)
    if axes == (_pair_axis(x, axes),) and is_size(x.shape[axes[0]], 2) and not x.dtype.is_complex:
        length = chain.step("hypot", *chain.parts(x, axes[0]))
        return stacked((length,), axes[0]) if keepdim else length
    if x.dtype.to_real() == torch.float64 or (x.device and x.device.type == "mps"):
        sums = [_total(chain, chain.step(f"{band}_squares", x), axes, keepdim) for band in ("huge", "ordinary", "tiny")]
        return _cast(chain, chain.step("banded_norm_root", *sums), x.dtype.to_real())
    size = chain.step("abs", _cast(chain, x, torch.promote_types(x.dtype, torch.float64)))
    return _cast(
        chain, chain.step("norm_root", _total(chain, chain.step("square", size), axes, keepdim)), x.dtype.to_real()
    )


def _norm(
    chain: Chain, input: Node, p: Any = "fro", dim: Any = None, keepdim: bool = False, dtype: None = None
) -> Node:
    if p == "fro" and dim is not None and len(_axes(input, dim)) > 2:
        raise Unfusible("a matrix norm takes two axes")
    return _vector_norm(chain, input, 2 if p in ("fro", None) else p, dim, keepdim, dtype=dtype)


def _linalg_norm(
    chain: Chain, input: Node, ord: Any = None, dim: Any = None, keepdim: bool = False, *, dtype: None = None
) -> Node:
    count = len(_axes(input, dim))
    if not (count <= 2 or dim is None if ord is None else count == 1 + (ord == "fro")):
        raise Unfusible("it is a matrix norm other than Frobenius's")
    return _vector_norm(chain, input, 2 if ord in ("fro", None) else ord, dim, keepdim, dtype=dtype)


def _matrix_norm(chain: Chain, input: Node, ord: Any = "fro", dim: Any = (-2, -1), keepdim: bool = False) -> Node:
    if ord != "fro":
        raise Unfusible("it is a matrix norm other than Frobenius's")
    return _linalg_norm(chain, input, ord, dim, keepdim)


def _normalize(chain: Chain, input: Node, p: float = 2.0, dim: Any = 1, eps: float = 1e-12) -> Node:
    return chain.step("div", input, chain.step("clamp_min", _vector_norm(chain, input, p, dim, True), eps))


def _loss(squared: bool) -> Callable[..., Node]:
    def route(chain: Chain, input: Node, target: Node, reduction: str = "mean", **unusual: Any) -> Node:
        if (
            any(x is not None for x in unusual.values())
            or reduction not in ("none", "sum", "mean")
            or not layout.same(input.shape, target.shape)
        ):
            raise Unfusible("it has weights, an unknown reduction or shapes that differ")
        error = chain.step("abs", chain.step("sub", _checked(chain, input), _checked(chain, target)))
        error = chain.step("square", error) if squared else error
        return error if reduction == "none" else _reduced(chain, error, _axes(error, None), False, reduction == "mean")

    return route


NORMS: dict[str, Callable[..., Node]] = {
    "norm": _norm,
    "linalg_vector_norm": _vector_norm,
    "linalg_norm": _linalg_norm,
    "linalg_matrix_norm": _matrix_norm,
    "normalize": _normalize,
}
LOSSES: dict[str, Callable[..., Node]] = {"mse_loss": _loss(True), "l1_loss": _loss(False)}
REDUCTIONS = {"sum": _summing(False), "mean": _summing(True), **NORMS, **LOSSES}
