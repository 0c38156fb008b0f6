"""The public functions that view or move elements."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from torch_phi._api.arguments import Number, axis, integer, operand, padding, permutation, tensor
from torch_phi._api.out import check_out, write_result
from torch_phi._autograd.movement import diagonal as move_diagonal
from torch_phi._autograd.movement import part, permuted_copy
from torch_phi._autograd.paths import override, plain

Axes = Sequence[int]


def real(input: Tensor) -> Tensor:
    """The real part, as a view. A real tensor is returned as it is."""
    if isinstance(input, Tensor) and not input.is_complex():
        return input
    return part(tensor("real", "input", input), False)


def imag(input: Tensor) -> Tensor:
    """The imaginary part of a complex tensor, as a view."""
    if isinstance(input, Tensor) and not input.is_complex():
        raise RuntimeError(f"imag: not implemented for tensors with non-complex dtypes, got {input.dtype}")
    return part(tensor("imag", "input", input), True)


def conj(input: Tensor) -> Tensor:
    """The complex conjugate, as a lazy view. A real tensor is returned as it is."""
    return torch.conj(tensor("conj", "input", input))


def _defer(function: Callable[..., Tensor], x: Any, *args: Any, **kwargs: Any) -> Tensor:
    """Hand the call to an object that stands for a tensor."""
    return override(function, tensor(function.__name__, "input", x), *args, **kwargs)


def swap_or_permutation(name: str, x: Tensor, dim0: Any, dim1: Any, perm: Axes | None) -> tuple[int, ...]:
    rank = x.ndim
    if dim1 is None and (dim0 is None) != (perm is None) and not isinstance(dim0, int):
        return permutation(name, "perm", perm if dim0 is None else dim0, rank)
    if dim0 is None or dim1 is None or perm is not None:
        raise TypeError(f"{name}(): give either two axes, dim0 and dim1, or one permutation, perm")
    a, b = axis(name, "dim0", dim0, rank), axis(name, "dim1", dim1, rank)
    return tuple([b if index == a else a if index == b else index for index in range(rank)])


def transpose(
    input: Tensor, dim0: int | Axes | None = None, dim1: int | None = None, *, perm: Axes | None = None
) -> Tensor:
    """A view with two axes swapped, `transpose(x, 0, 1)`, or with all of them permuted, `transpose(x, [2, 0, 1])`."""
    if not isinstance(input, Tensor):
        return _defer(transpose, input, dim0, dim1, perm=perm)
    if isinstance(dim0, int) and isinstance(dim1, int) and perm is None and not plain((input,)):
        return torch.transpose(input, dim0, dim1)  # nested tensors have no permute
    order = swap_or_permutation("transpose", input, dim0, dim1, perm)
    return torch.permute(input, order)


def permute(input: Tensor, dims: Axes) -> Tensor:
    """A view whose axis i is axis `dims[i]` of the input."""
    if not plain((tensor("permute", "input", input),)) and isinstance(dims, list | tuple):
        return torch.permute(input, dims)
    return torch.permute(input, permutation("permute", "dims", dims, input.ndim))


def _copy(name: str, x: Tensor, perm: tuple[int, ...], out: Tensor | None) -> Tensor:
    if out is None:
        return permuted_copy(x, perm)
    check_out(name, [x], out)
    return write_result(name, permuted_copy(x, perm), [], out, exact=True)


def transpose_copy(
    input: Tensor,
    dim0: int | Axes | None = None,
    dim1: int | None = None,
    *,
    perm: Axes | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """`transpose`, into new contiguous memory."""
    if not isinstance(input, Tensor):
        return _defer(transpose_copy, input, dim0, dim1, perm=perm, out=out)
    return _copy("transpose_copy", input, swap_or_permutation("transpose_copy", input, dim0, dim1, perm), out)


def permute_copy(input: Tensor, dims: Axes, *, out: Tensor | None = None) -> Tensor:
    """`permute`, into new contiguous memory."""
    if not isinstance(input, Tensor):
        return _defer(permute_copy, input, dims, out=out)
    return _copy("permute_copy", input, permutation("permute_copy", "dims", dims, input.ndim), out)


def diag(
    input: Tensor, diagonal: int = 0, padding_value: Number = 0, *, offset: int | None = None, out: Tensor | None = None
) -> Tensor:
    """Of a matrix, a copy of one diagonal. Of a vector, the square matrix with it on that diagonal.

    The other cells of the square hold `padding_value`. `offset` is Paddle's name for `diagonal`.
    """
    if not isinstance(input, Tensor):
        return _defer(diag, input, diagonal, padding_value, offset=offset, out=out)
    x, k = input, integer("diag", "diagonal", diagonal)
    if offset is not None:
        if k != 0:
            raise TypeError("diag(): give 'diagonal' or 'offset', not both")
        k = integer("diag", "offset", offset)
    if x.ndim > 2:
        raise RuntimeError(f"diag(): Supports 0D, 1D or 2D tensors. Got {x.ndim}D")
    if x.layout != torch.strided or x.is_quantized:
        raise NotImplementedError(f"diag: not implemented for {x.layout} tensors of {x.dtype}")
    if out is not None:
        check_out("diag", [x], out)
    if x.ndim == 2:
        operand("diag", "padding_value", padding_value)
        result = move_diagonal(x, max(-x.shape[0], min(k, x.shape[1])), (), 0)
    else:
        side = x.numel() + (k if k >= 0 else -k)
        if isinstance(side, int) and side * side * x.element_size() >= 2**63:
            raise RuntimeError(f"diag: a {side} x {side} result is too large to allocate")
        fill = padding("diag", padding_value, x.dtype)
        result = move_diagonal(x if x.ndim else x[None], k, (side, side), fill)
    return result if out is None else write_result("diag", result, [], out, exact=x.ndim < 2)
