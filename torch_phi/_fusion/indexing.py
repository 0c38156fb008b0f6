"""Routes for views, selections and joins along an axis of length 1 or 2, and for calls that return their tensor."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from math import prod
from typing import Any

import torch
from torch import Tensor

from csrc_py.ops.conversions import CASTS, requested_dtype
from csrc_py.ops.record import Record
from csrc_py.planning import layout
from torch_phi._fusion.chain import Chain
from torch_phi._fusion.nodes import Node, Unfusible, call_node, dims_of, is_size
from torch_phi._fusion.reductions import axis_of
from torch_phi._fusion.stacks import joined, stacked


def _pair(chain: Chain, x: Node, axis: int) -> tuple[Node, ...]:
    if not (is_size(x.shape[axis], 2) or (x.parts and x.axis == axis)):
        raise Unfusible("the axis is not one of pairs")
    return chain.parts(x, axis)


def _select(chain: Chain, input: Node, dim: int, index: int) -> Node:
    return _pair(chain, input, axis_of(dim, len(input.shape)))[index]


def _index(chain: Chain, input: Node, key: Any) -> Node:
    """One int, slice or None, among full slices and an ellipsis."""
    keys = key if type(key) is tuple else (key,)
    if not all(type(k) in (int, slice) or k is None or k is Ellipsis for k in keys):
        raise Unfusible("it indexes with a tensor, a list or a symbol")
    chosen = [place for place, k in enumerate(keys) if k is not Ellipsis and not _is_full(k)]
    rank = len(input.shape) + keys.count(None)
    if len(chosen) != 1 or len(keys) - keys.count(Ellipsis) > rank or keys.count(Ellipsis) > 1:
        raise Unfusible("it does not index one axis")
    place = chosen[0]
    axis, k = place - (len(keys) if Ellipsis in keys[:place] else rank), keys[place]
    if k is None:
        return _unsqueeze(chain, input, axis)
    parts = _pair(chain, input, axis)
    return _restacked(parts[k], axis) if isinstance(k, slice) else parts[k]


def _is_full(key: object) -> bool:
    return type(key) is slice and key.start is key.stop is key.step is None


def _restacked(parts: Sequence[Node], axis: int) -> Node:
    if not 0 < len(parts) <= 2:
        raise Unfusible("it does not give one part or two")
    return stacked(tuple(parts), axis)


def _unsqueeze(chain: Chain, input: Node, dim: int) -> Node:
    if input.op is None:
        raise Unfusible("no chain leads to it")
    return stacked((input,), axis_of(dim, len(input.shape) + 1))


def _squeeze(chain: Chain, input: Node, dim: int) -> Node:
    if len(input.parts) != 1 or input.axis != axis_of(dim, len(input.shape)):
        raise Unfusible("the axis is not one that the chain made")
    return input.parts[0]


@lru_cache(maxsize=1024)
def _flattened(x: Node, start: int) -> Node:
    return call_node(torch.flatten, x, (start,), [*dims_of(x)[:start], (prod(x.shape[start:]), 1)])


def _flatten(chain: Chain, input: Node, start_dim: int = 0, end_dim: int = -1) -> Node:
    """Merge trailing axes, as is common before a sum, which then runs over them as they were."""
    rank = len(input.shape)
    if input.op is None or axis_of(end_dim, rank) != -1 or axis_of(start_dim, rank) == -1 or not _is_contiguous(input):
        raise Unfusible("it does not merge the last axes of a chain's contiguous value")
    return _flattened(input, start_dim % rank)


def _reshape(chain: Chain, input: Node, *shape: Any) -> Node:
    if not isinstance(shape[0], tuple | list | int | torch.SymInt):
        raise Unfusible("it views another dtype")
    *leading, last = shape[0] if isinstance(shape[0], tuple | list) else shape
    if not (is_size(last, -1) and layout.same(leading, input.shape[: len(leading)])):
        raise Unfusible("it does not merge the last axes")
    return _flatten(chain, input, len(leading))


def _unbind(chain: Chain, input: Node, dim: int = 0) -> tuple[Node, ...]:
    return _pair(chain, input, axis_of(dim, len(input.shape)))


def _split(chain: Chain, input: Node, split_size_or_sections: Any, dim: int = 0) -> tuple[Node, ...]:
    if split_size_or_sections not in (1, [1, 1], (1, 1)):
        raise Unfusible("it does not split a pair")
    return tuple(stacked((part,), axis_of(dim, len(input.shape))) for part in _unbind(chain, input, dim))


def _chunk(chain: Chain, input: Node, chunks: int, dim: int = 0) -> tuple[Node, ...]:
    return _split(chain, input, 1 if chunks == 2 else None, dim)


def _copied(chain: Chain, parts: Sequence[Node], axis: int) -> Node:
    """A join never shares memory with what it joins, nor do its parts."""
    return _restacked(
        [x if isinstance(x.op, Record) and not x.op.view else chain.step("clone", x) for x in parts], axis
    )


def _stack(chain: Chain, tensors: Sequence[Node], dim: int = 0) -> Node:
    return _copied(chain, tensors, axis_of(dim, len(tensors[0].shape) + 1))


def _cat(chain: Chain, tensors: Sequence[Node], dim: int = 0) -> Node:
    axis, rank = axis_of(dim, len(tensors[0].shape)), len(tensors[0].shape)
    if len(tensors) != 2 or not all(len(x.shape) == rank and is_size(x.shape[axis], 1) for x in tensors):
        raise Unfusible("it does not join a pair")
    if axis != -1 and not any(x.parts for x in tensors):
        raise Unfusible("torch joins along this axis as quickly")
    return _copied(chain, [chain.parts(x, axis)[0] for x in tensors], axis)


def _view_as_real(chain: Chain, input: Node) -> Node:
    if input.dtype not in (torch.complex64, torch.complex128):
        raise Unfusible(f"it views {input.dtype}")
    return stacked((chain.step("real", input), chain.step("imag", input)), -1)


def _view_as_complex(chain: Chain, input: Node) -> Node:
    if input.dtype not in (torch.float32, torch.float64):
        raise Unfusible(f"it views {input.dtype}")
    return joined(*_pair(chain, input, -1))


def _along_channels(weight: Tensor, trailing: int) -> Tensor:
    return weight[(..., *[None] * trailing)]


@lru_cache(maxsize=256)
def _channels(weight: Node, trailing: int) -> Node:
    return call_node(_along_channels, weight, (trailing,), dims_of(weight) + [(1, 1)] * trailing)


def _prelu(chain: Chain, input: Node, weight: Node) -> Node:
    shared = is_size(weight.numel, 1)
    if (
        chain.autocasting
        or len(weight.shape) > 1
        or not input.shape
        or not (shared or layout.same(weight.shape, input.shape[1:2]))
    ):
        raise Unfusible("its weight is not one for each channel, or autocast is on")
    return chain.step("prelu", input, weight if shared else _channels(weight, len(input.shape) - 2))


def _itself_if(condition: Callable[..., bool]) -> Callable[..., Node | None]:
    return lambda chain, input, *args, **kwargs: input if condition(input, *args, **kwargs) else None


def _is_contiguous(x: Node) -> bool:
    return layout.agree(x.shape, x.strides, layout.dense(x.shape))


# Routes of calls whose result shares memory with their tensor, or is that tensor.
VIEWS: dict[str, Callable[..., Any]] = {
    "__getitem__": _index,
    "select": _select,
    "unbind": _unbind,
    "split": _split,
    "chunk": _chunk,
    "unsqueeze": _unsqueeze,
    "squeeze": _squeeze,
    "flatten": _flatten,
    "reshape": _reshape,
    "view": _reshape,
    "view_as_real": _view_as_real,
    "view_as_complex": _view_as_complex,
    "contiguous": _itself_if(_is_contiguous),
    **dict.fromkeys(["positive", "__pos__"], _itself_if(lambda x: x.dtype != torch.bool)),
    **dict.fromkeys(["real", "conj", "conj_physical"], _itself_if(lambda x: not x.dtype.is_complex)),
    **dict.fromkeys(["to", "type", "type_as"], _itself_if(lambda x, *a, **k: requested_dtype(x, *a, **k) == x.dtype)),
    **{name: _itself_if(lambda x, dtype=dtype: x.dtype == dtype) for dtype, name in CASTS.items()},
}
JOINS: dict[str, Callable[..., Node]] = {
    "stack": _stack,
    "cat": _cat,
    "concat": _cat,
    "concatenate": _cat,
    "prelu": _prelu,
}
