"""The three ops that torch_phi registers, through which torch.func, torch.compile and torch.export see it.

Each runs the same Function and the same kernels as eager mode. Exported models store their names and schemas.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

import torch_phi._private as private
from csrc_py.ir.program import Program, read
from csrc_py.ir.promotion import Kind
from csrc_py.ops.record import Setting
from csrc_py.planning.graph import trace
from csrc_py.planning.hints import hinted
from csrc_py.planning.layout import broadcast, reduced
from csrc_py.planning.saving import unkept
from csrc_py.plans import plan
from torch_phi._autograd.containers import dense
from torch_phi._autograd.evaluation import registered, symbolic_call, with_torch_calls
from torch_phi._autograd.movement import (
    Diag,
    TransposeCopy,
    copy_kernel,
    diagonal_kernel,
    diagonal_with_torch_calls,
    permuted_copy,
)
from torch_phi._autograd.paths import foreign
from torch_phi._autograd.recording import Pass, Registered

_library = torch.library.Library("torch_phi", "DEF")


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


def _pointwise_kernel(text: str, letters: str, tensors: list[Tensor]) -> list[Tensor]:
    with private.without_torch_function():
        program, kinds = read(text), _kinds(text, letters, len(tensors))
        operands = [
            x.item() if kind is Kind.NUMBER and x.is_cpu else _stored(x) for kind, x in zip(kinds, tensors, strict=True)
        ]
        planned = plan(hinted(program, operands), operands, kinds)
        with private.profiled(planned.call.name):
            return list(planned.run(operands))


@lru_cache(maxsize=1024)
def _kinds(text: str, letters: str, count: int) -> tuple[Kind, ...]:
    if not read(text).arity == len(letters) == count:
        raise ValueError(f"torch_phi: the program {text!r} does not take {count} operands of the kinds {letters!r}")
    return tuple(map(Kind, letters))


def _pointwise_fake(program: str, kinds: str, tensors: list[Tensor]) -> list[Tensor]:
    call = symbolic_call(program, kinds, tensors)
    return [torch.empty_strided(o.shape, o.strides, dtype=o.dtype, device=call.device) for o in call.outputs]


def _derived(kinds: str, program: Program, operands: list[Tensor]) -> Sequence[Tensor]:
    return registered(program, kinds.ljust(len(operands), Kind.TENSOR.value), list(map(dense, operands)))


def _pointwise_autograd(program: str, kinds: str, tensors: list[Tensor]) -> list[Tensor]:
    watched = torch.is_grad_enabled() or private.watched() or foreign(tensors)
    # A compiled graph needs no node, unless it has opened forward mode, which it does behind Python's back.
    if not watched and all(forward_ad.unpack_dual(x, level=0).tangent is None for x in tensors):
        with private.skipping_autograd():
            return _pointwise(program, kinds, tensors)
    dtypes, wanted = (
        tuple(x.dtype for x in tensors),
        tuple(x.requires_grad and torch.is_grad_enabled() for x in tensors),
    )
    signature = tuple(zip(dtypes, _kinds(program, kinds, len(tensors)), strict=True))
    graph = trace(read(program), signature, Setting(torch.get_default_dtype(), any(x.is_cuda for x in tensors)))
    forward = partial(with_torch_calls if foreign(tensors) else private.below_autograd(_pointwise), program, kinds)
    copied = unkept(graph.program, signature, wanted)
    tensors = [x.clone() if index in copied else x for index, x in enumerate(tensors)]
    return list(private.single_level(Registered)(Pass(graph, forward, partial(_derived, kinds)), *tensors))


def _batch_first(program: str, kinds: str, size: int, tensors: list[Tensor], batched: list[bool]) -> list[Tensor]:
    """Run on operands whose batch, where they have one, is axis 0. Every result has one."""
    extents = read(program).extents
    likes = [extent.like for extent in extents]
    rank = max(x.ndim - has for x, has in zip(tensors, batched, strict=True))
    operands, shapes = [], []
    for index, (x, has) in enumerate(zip(tensors, batched, strict=True)):
        shapes.append(x.shape[has:])
        if has or index in likes:  # each sample has its own gradient, even for a shared operand
            x = x if has else x.expand(size, *x.shape)
            x = x.reshape(size, *[1] * (rank - len(shapes[-1])), *shapes[-1])
        operands.append(x)
    whole = broadcast("vmap", shapes)
    owns = [reduced(whole, axes) if like is None else shapes[like] for like, axes in extents]
    return [result.reshape(size, *own) for result, own in zip(_pointwise(program, kinds, operands), owns, strict=True)]


def _pointwise_vmap(info: Any, axes: Any, program: str, kinds: str, tensors: list[Tensor]) -> tuple[Any, Any]:
    moved = [x if axis is None else x.movedim(axis, 0) for x, axis in zip(tensors, axes[2], strict=True)]
    results = _batch_first(program, kinds, info.batch_size, moved, [axis is not None for axis in axes[2]])
    return results, [0] * len(results)


def _pointwise_old_vmap(program: str, kinds: str, tensors: list[Tensor]) -> list[Tensor]:
    return private.old_vmap(tensors, partial(_batch_first, program, kinds))


def _checked(x: Tensor, perm: list[int]) -> tuple[int, ...]:
    x.permute(perm)  # raises unless it is a permutation
    return tuple(axis % x.ndim for axis in perm)


def _permute_autograd(x: Tensor, perm: list[int]) -> Tensor:
    if foreign([x]):
        return permuted_copy(x, tuple(perm))
    return private.single_level(TransposeCopy)(private.below_autograd(_permute), x, perm)


def _diag_autograd(x: Tensor, *args: Any) -> Tensor:
    run = diagonal_with_torch_calls if foreign([x]) else private.below_autograd(_diag)
    return private.single_level(Diag)(run, x, *args)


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
    lambda x, perm: copy_kernel(_stored(x), _checked(x, perm)),
    lambda x, perm: x.new_empty([x.shape[axis] for axis in perm]),
    _permute_autograd,
    lambda _, axes, x, perm: (_permute(x.movedim(axes[0], 0), [0, *(axis + 1 for axis in perm)]), 0),
)
_diag: Any = _register(
    "diag(Tensor input, SymInt offset, SymInt[] shape, Scalar padding) -> Tensor",
    lambda x, *args: diagonal_kernel(_stored(x), *args),
    lambda x, offset, shape, _: x.new_empty([*x.shape[:-1], *shape] if shape else x.diagonal(offset, -2, -1).shape),
    _diag_autograd,
    lambda _, axes, x, *args: (_diag(x.movedim(axes[0], 0), *args), 0),
)
for _key in ("Conjugate", "Negative"):  # the kernels apply these lazy bits as they load
    _library.impl("pointwise", torch.library.fallthrough_kernel, _key)
    _library.impl("permute_copy", torch.library.fallthrough_kernel, _key)
