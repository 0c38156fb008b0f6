"""The Functions that move elements or view them. All are linear, so each one's gradient is another."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

import torch_phi._private as private
from csrc_py.ops.table import SINGLE
from csrc_py.planning import layout, memory
from csrc_py.plans import copier
from torch_phi._autograd.containers import dense
from torch_phi._autograd.evaluation import evaluate
from torch_phi._autograd.paths import Detour, detour, foreign, override, plain

Run = Callable[..., Tensor]


def part(z: Tensor, imaginary: bool) -> Tensor:
    """torch's view. Our backward takes one pass where torch's takes two, but both are exact."""
    if plain((z,)) and z.requires_grad and torch.is_grad_enabled() and not z.is_inference():
        return private.allow_writes(private.recorder(Part, "imag" if imaginary else "real")(z, imaginary), z)
    return torch.imag(z) if imaginary else torch.real(z)


def inverse(perm: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


def _eager(function: type[torch.autograd.Function], name: str, kernel: Run, x: Tensor, *args: Any) -> Tensor:
    if private.profiler._is_profiler_enabled:
        with private.profiled(name):
            return private.recorder(function, name)(kernel, x, *args)
    return private.recorder(function, name)(kernel, x, *args) if x.requires_grad else kernel(x, *args)


def _copy_with_torch_calls(x: Tensor, perm: tuple[int, ...]) -> Tensor:
    return x.permute(perm).clone(memory_format=torch.contiguous_format)


def copy_kernel(x: Tensor, perm: tuple[int, ...]) -> Tensor:
    copy = copier(x, perm)
    return _copy_with_torch_calls(x, perm) if copy is None else copy(x)


def permuted_copy(x: Tensor, perm: tuple[int, ...]) -> Tensor:
    if plain((x,)):
        return _eager(TransposeCopy, "transpose_copy", copy_kernel, x, perm)
    way = detour((x,))
    if way is Detour.OVERRIDE:
        return override(permuted_copy, x, perm)
    if way is Detour.CONTAINER or foreign([x]) or x.is_quantized:
        return _copy_with_torch_calls(x, perm)
    return torch.ops.torch_phi.permute_copy(x, perm)


def diagonal_kernel(x: Tensor, offset: int, shape: Sequence[int], padding: complex) -> Tensor:
    """Embed the last axis in a matrix of `shape`; with no shape, copy the diagonal of the last two."""
    if not shape:
        return x.diagonal(offset, -2, -1).clone(memory_format=torch.contiguous_format)
    shape = (*x.shape[:-1], *shape)  # torch fills at the speed of memory, so the gain is from huge pages alone
    result = memory.allocate("diag", shape, layout.dense(shape), x.dtype, x.device)
    result.fill_(padding).diagonal(offset, -2, -1).copy_(x)
    return result


def diagonal_with_torch_calls(x: Tensor, offset: int, shape: Sequence[int], padding: complex) -> Tensor:
    if not shape:
        return diagonal_kernel(x, offset, shape, padding)  # which extracts with torch calls too
    rows, columns = (x.new_ones(size, dtype=torch.int64).cumsum(0) for size in shape)  # of the same class as x
    above = max(-offset, 0)
    by_row = torch.nn.functional.pad(x, (above, shape[0] - x.shape[-1] - above))[..., None]
    return torch.where(columns - rows[:, None] == offset, by_row, x.new_full((), padding))


def diagonal(x: Tensor, offset: int, shape: Sequence[int], padding: complex) -> Tensor:
    if plain((x,)):
        if not (shape or x.is_cpu):
            return diagonal_kernel(x, offset, shape, padding)  # torch's own calls, which it differentiates as quickly
        return _eager(Diag, "diag", diagonal_kernel, x, offset, shape, padding)
    way = detour((x,))
    if way is Detour.OVERRIDE:
        return override(diagonal, x, offset, shape, padding)
    return (diagonal_with_torch_calls if way is Detour.TORCH_CALLS else torch.ops.torch_phi.diag)(
        x, offset, shape, padding
    )


class Part(torch.autograd.Function):
    """The real or imaginary part, as a view. Its gradient is g + 0i, or 0 + gi."""

    @staticmethod
    def forward(ctx: Any, z: Tensor, imaginary: bool) -> Tensor:
        ctx.state = imaginary, z.is_conj()
        return z.imag if imaginary else z.real

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        (imaginary, conj), grad = ctx.state, dense(grad)
        program = SINGLE["imag_to_complex" if imaginary else "real_to_complex"]
        (result,) = evaluate(program, (-grad if imaginary and conj else grad,))
        # As in torch, the bit cancels the input's, so that a leaf's gradient has none. Optimisers need that.
        return result.conj() if conj else result, None


class TransposeCopy(torch.autograd.Function):
    """A permuted, contiguous copy. Its gradient is a copy with the inverse permutation."""

    @staticmethod
    def forward(ctx: Any, run: Run, x: Tensor, perm: Sequence[int]) -> Tensor:
        ctx.perm = tuple(perm)
        return run(x, perm)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, None]:
        return None, permuted_copy(dense(grad), inverse(ctx.perm)), None

    @staticmethod
    def jvp(ctx: Any, _: None, tangent: Tensor, *__: None) -> Tensor:
        with private.forward_mode():
            return permuted_copy(tangent, ctx.perm)


class Diag(torch.autograd.Function):
    """A vector to a diagonal matrix, or a matrix to its diagonal. Each is the other's gradient."""

    @staticmethod
    def forward(ctx: Any, run: Run, x: Tensor, offset: int, shape: Sequence[int], padding: complex) -> Tensor:
        ctx.offset, ctx.shape, ctx.source = offset, shape, () if shape else x.shape[-2:]
        return run(x, offset, shape, padding)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return None, diagonal(dense(grad), ctx.offset, ctx.source, 0), None, None, None

    @staticmethod
    def jvp(ctx: Any, _: None, tangent: Tensor, *__: None) -> Tensor:
        with private.forward_mode():
            return diagonal(tangent, ctx.offset, ctx.shape, 0)
