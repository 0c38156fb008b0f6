"""The Functions that move elements or view them. All are linear, so each one's gradient is another."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

import torch_phi
from csrc_py import copies
from torch_phi import _private
from torch_phi._autograd import containers as _containers
from torch_phi._autograd.dispatch import bypasses_autograd, foreign, plain
from torch_phi._autograd.function import Function

Run = Callable[..., Tensor]


def view(function: type[Function], native: Run, x: Tensor, *args: Any) -> Tensor:
    """torch's view. Past the plain eager case torch also differentiates it, which it does exactly."""
    if plain((x,)) and x.requires_grad and torch.is_grad_enabled() and not x.is_inference():
        return _private.allow_writes(function.record(x, *args), x)
    return native(x, *args)


def inverse(perm: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


def _torch_only(x: Tensor) -> bool:
    return _containers.lifter([x]) is not None or foreign([x]) or x.is_quantized


def _eager(function: type[Function], kernel: Run, x: Tensor, *args: Any) -> Tensor:
    if _private.profiling():
        with _private.profiled(f"torch_phi::{function.op}"):
            return function.record(kernel, x, *args)
    return function.record(kernel, x, *args) if x.requires_grad else kernel(x, *args)


def permuted_copy(x: Tensor, perm: tuple[int, ...]) -> Tensor:
    if plain((x,)) and not x.is_quantized:
        return _eager(TransposeCopy, copies.permuted_copy, x, perm)
    if _torch_only(x):
        return x.permute(perm).clone(memory_format=torch.contiguous_format)
    return torch.ops.torch_phi.permute_copy(x, perm)


def diagonal_kernel(x: Tensor, offset: int, shape: Sequence[int], padding: complex) -> Tensor:
    """Embed the last axis in a matrix of `shape`; with no shape, copy the diagonal of the last two."""
    if shape:
        return copies.embed_diagonal(x, shape, offset, padding)
    return copies.permuted_copy(x.diagonal(offset, -2, -1), tuple(range(x.ndim - 1)))


def diagonal_with_torch_calls(x: Tensor, offset: int, shape: Sequence[int], padding: complex) -> Tensor:
    if not shape:
        return x.diagonal(offset, -2, -1).clone(memory_format=torch.contiguous_format)
    rows, columns = (x.new_ones(size, dtype=torch.int64).cumsum(0) for size in shape)  # of the same class as x
    above = max(-offset, 0)
    by_row = torch.nn.functional.pad(x, (above, shape[0] - x.shape[-1] - above))[..., None]
    return torch.where(columns - rows[:, None] == offset, by_row, x.new_full((), padding))


def diagonal(x: Tensor, offset: int, shape: Sequence[int], padding: complex) -> Tensor:
    if plain((x,)):
        return _eager(Diag, diagonal_kernel, x, offset, shape, padding)
    if bypasses_autograd([x]):
        return diagonal_with_torch_calls(x, offset, shape, padding)
    return torch.ops.torch_phi.diag(x, offset, shape, padding)


class Real(Function):
    """The real part, as a view. Its gradient is g + 0i."""

    op = "real"

    @staticmethod
    def forward(ctx: Any, z: Tensor) -> Tensor:
        ctx.conj = z.is_conj()
        return z.real

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        result = torch_phi.real_to_complex(_containers.dense(grad))
        # As in torch, the bit cancels the input's, so that a leaf's gradient has none. Optimisers need that.
        return result.conj() if ctx.conj else result


class Imag(Function):
    """The imaginary part, as a view. Its gradient is 0 + gi."""

    op = "imag"

    @staticmethod
    def forward(ctx: Any, z: Tensor) -> Tensor:
        ctx.conj = z.is_conj()
        return z.imag

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        grad = _containers.dense(grad)
        return torch_phi.imag_to_complex(-grad).conj() if ctx.conj else torch_phi.imag_to_complex(grad)


class Conj(Function):
    """The lazy conjugate, which is its own gradient."""

    op = "conj"

    @staticmethod
    def forward(ctx: Any, z: Tensor) -> Tensor:
        return z.conj()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad.conj()


class Transpose(Function):
    """A permuted view. Its gradient is a view with the inverse permutation."""

    op = "transpose"

    @staticmethod
    def forward(ctx: Any, x: Tensor, perm: tuple[int, ...]) -> Tensor:
        ctx.perm = perm
        return x.permute(perm)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return grad.permute(inverse(ctx.perm)), None


class TransposeCopy(Function):
    """A permuted, contiguous copy. Its gradient is a copy with the inverse permutation."""

    op = "transpose_copy"

    @staticmethod
    def forward(ctx: Any, run: Run, x: Tensor, perm: Sequence[int]) -> Tensor:
        ctx.perm = tuple(perm)
        return run(x, perm)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, None]:
        return None, permuted_copy(_containers.dense(grad), inverse(ctx.perm)), None

    @staticmethod
    def jvp(ctx: Any, _: None, tangent: Tensor, *__: None) -> Tensor:
        with _private.forward_mode():
            return permuted_copy(tangent, ctx.perm)


class Diag(Function):
    """A vector to a diagonal matrix, or a matrix to its diagonal. Each is the other's gradient."""

    op = "diag"

    @staticmethod
    def forward(ctx: Any, run: Run, x: Tensor, offset: int, shape: Sequence[int], padding: complex) -> Tensor:
        ctx.offset, ctx.shape, ctx.source = offset, shape, () if shape else x.shape[-2:]
        return run(x, offset, shape, padding)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return None, diagonal(_containers.dense(grad), ctx.offset, ctx.source, 0), None, None, None

    @staticmethod
    def jvp(ctx: Any, _: None, tangent: Tensor, *__: None) -> Tensor:
        with _private.forward_mode():
            return diagonal(tangent, ctx.offset, ctx.shape, 0)
