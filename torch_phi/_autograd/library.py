"""The three ops that torch_phi registers, through which torch.func, torch.compile and torch.export see it.

Each runs the same Function and the same kernels as eager mode. Exported models store their names and schemas.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from csrc_py import copies
from csrc_py.ir.promotion import NUMBER
from csrc_py.planning.graph import Program, trace
from csrc_py.plans import plan
from torch_phi import _private
from torch_phi._api.arguments import permutation
from torch_phi._autograd import movement as _movement
from torch_phi._autograd.dispatch import Pointwise, foreign, symbolic_call, with_torch_calls

_library = torch.library.Library("torch_phi", "DEF")
_record_pointwise, _record_permute, _record_diag = map(
    _private.single_level, (Pointwise, _movement.TransposeCopy, _movement.Diag)
)


def _register(
    schema: str,
    kernel: Callable[..., Any],
    fake: Callable[..., Any],
    autograd: Callable[..., Any],
    vmap: Callable[..., Any],
) -> Any:
    name = _library.define(schema, tags=[torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides])
    _library.impl(name, kernel, "CompositeExplicitAutograd")
    _library.impl(name, autograd, "Autograd")
    torch.library.register_fake(f"torch_phi::{name}", fake, lib=_library)
    torch.library.register_vmap(f"torch_phi::{name}", vmap, lib=_library)
    return getattr(torch.ops.torch_phi, name).default


def _stored(x: Tensor) -> Tensor:
    if x.numel() and not x.data_ptr():
        raise RuntimeError("torch_phi: a tensor has elements but its storage is not allocated")
    return x


def _pointwise_kernel(program: str, kinds: str, tensors: list[Tensor]) -> list[Tensor]:
    operands = [x.item() if kind == NUMBER else _stored(x) for kind, x in zip(kinds, tensors, strict=True)]
    with _private.without_torch_function():
        planned = plan(program, operands, kinds)
        with _private.profiled(f"torch_phi::{planned.call.name}"):
            return planned(operands)


def _pointwise_fake(program: str, kinds: str, tensors: list[Tensor]) -> list[Tensor]:
    call = symbolic_call(program, kinds, tensors)
    return [torch.empty_strided(o.shape, o.strides, dtype=o.dtype, device=call.device) for o in call.outputs]


class _Redispatch:
    """Takes the place of a plan in `Pointwise`: it passes the call on to the next level."""

    def __init__(self, program: str, kinds: str, tensors: list[Tensor]) -> None:
        signature = tuple(zip((x.dtype for x in tensors), kinds, strict=True))
        self.graph, self.kinds = trace(program, signature, torch.get_default_dtype()), kinds
        run = with_torch_calls if foreign(tensors) else _private.below_autograd(_pointwise)
        self.run = partial(run, program, kinds)

    def __call__(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        return self.run(list(tensors))


def _pointwise_autograd(program: str, kinds: str, tensors: list[Tensor]) -> list[Tensor]:
    watched = torch.is_grad_enabled() or _private.intercepted() or foreign(tensors)
    # A compiled graph needs no node, unless it has opened forward mode, which it does behind Python's back.
    if not watched and all(forward_ad.unpack_dual(x, level=0).tangent is None for x in tensors):
        with _private.skipping_autograd():
            return _pointwise(program, kinds, tensors)
    return list(_record_pointwise(_Redispatch(program, kinds, tensors), *tensors))


def _batch_first(program: str, kinds: str, size: int, tensors: list[Tensor], batched: list[bool]) -> list[Tensor]:
    """Run on operands whose batch, where they have one, is axis 0. Every result has one."""
    likes = Program(program).likes
    rank = max(x.ndim - has for x, has in zip(tensors, batched, strict=True))
    operands, shapes = [], []
    for index, (x, has) in enumerate(zip(tensors, batched, strict=True)):
        shapes.append(x.shape[has:])
        if has or index in likes:  # each sample has its own gradient, even for a shared operand
            x = x if has else x.expand(size, *x.shape)
            x = x.reshape(size, *[1] * (rank - len(shapes[-1])), *shapes[-1])
        operands.append(x)
    results = zip(_pointwise(program, kinds, operands), likes, strict=True)
    return [result if like is None else result.reshape(size, *shapes[like]) for result, like in results]


def _pointwise_vmap(info: Any, axes: Any, program: str, kinds: str, tensors: list[Tensor]) -> tuple[Any, Any]:
    moved = [x if axis is None else x.movedim(axis, 0) for x, axis in zip(tensors, axes[2], strict=True)]
    results = _batch_first(program, kinds, info.batch_size, moved, [axis is not None for axis in axes[2]])
    return results, [0] * len(results)


def _pointwise_old_vmap(program: str, kinds: str, tensors: list[Tensor]) -> list[Tensor]:
    return _private.old_vmap(tensors, partial(_batch_first, program, kinds))


def _permute_autograd(x: Tensor, perm: list[int]) -> Tensor:
    if foreign([x]):
        return _movement.permuted_copy(x, tuple(perm))
    return _record_permute(_private.below_autograd(_permute), x, perm)


def _diag_autograd(x: Tensor, *args: Any) -> Tensor:
    run = _movement.diagonal_with_torch_calls if foreign([x]) else _private.below_autograd(_diag)
    return _record_diag(run, x, *args)


_pointwise: Any = _register(
    "pointwise(str program, str kinds, Tensor[] operands) -> Tensor[]",
    _pointwise_kernel,
    _pointwise_fake,
    _pointwise_autograd,
    _pointwise_vmap,
)
_library.impl("pointwise", _pointwise_old_vmap, "Batched")
_permute: Any = _register(
    "permute_copy(Tensor input, int[] perm) -> Tensor",
    lambda x, perm: copies.permuted_copy(_stored(x), permutation("permute_copy", "perm", perm, x.ndim)),
    lambda x, perm: x.new_empty([x.shape[axis] for axis in perm]),
    _permute_autograd,
    lambda _, axes, x, perm: (_permute(x.movedim(axes[0], 0), [0, *(axis + 1 for axis in perm)]), 0),
)
_diag: Any = _register(
    "diag(Tensor input, SymInt offset, SymInt[] shape, Scalar padding) -> Tensor",
    lambda x, *args: _movement.diagonal_kernel(_stored(x), *args),
    lambda x, offset, shape, _: x.new_empty([*x.shape[:-1], *shape] if shape else x.diagonal(offset, -2, -1).shape),
    _diag_autograd,
    lambda _, axes, x, *args: (_diag(x.movedim(axes[0], 0), *args), 0),
)
for _key in ("Conjugate", "Negative"):  # the kernels apply these lazy bits as they load
    _library.impl("pointwise", torch.library.fallthrough_kernel, _key)
    _library.impl("permute_copy", torch.library.fallthrough_kernel, _key)
