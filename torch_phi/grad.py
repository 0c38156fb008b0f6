"""PHI's gradient kernels, callable alone. They are the code that backward runs, and take integers too."""

from collections.abc import Sequence

import torch
from torch import Tensor

from csrc_py.ir.program import Vjp
from csrc_py.ops.table import SINGLE
from torch_phi._api.arguments import integer, permutation, tensor
from torch_phi._api.pointwise import imag_to_complex, real_to_complex
from torch_phi._autograd.evaluation import evaluate
from torch_phi._autograd.movement import diagonal, inverse, permuted_copy

__all__ = ["abs_double_grad", "abs_grad", "angle_grad", "diag_grad", "imag_grad", "real_grad", "transpose_grad"]

_PARTS = {dtype: dtype.to_real() for dtype in (torch.complex32, torch.complex64, torch.complex128)}
_ABS_GRAD = SINGLE["abs"].derived(Vjp((True,), (True,)))
_ABS_DOUBLE_GRAD = _ABS_GRAD.derived(Vjp((True, True), (True,)))
_ANGLE_GRAD = SINGLE["angle"].derived(Vjp((True,), (True,)))


def _expect(name: str, argument: str, x: Tensor, shape: Sequence[int], dtype: torch.dtype | None = None) -> Tensor:
    if tuple(tensor(name, argument, x).shape) != tuple(shape):
        raise RuntimeError(f"{name}: expected '{argument}' of shape {tuple(shape)}, got {tuple(x.shape)}")
    if dtype is not None and x.dtype != dtype:
        raise RuntimeError(f"{name}: expected '{argument}' of dtype {dtype}, got {x.dtype}")
    return x


def _part(x: Tensor) -> torch.dtype:
    return _PARTS.get(x.dtype, x.dtype)


def real_grad(dout: Tensor) -> Tensor:
    """dout + 0i."""
    return real_to_complex(tensor("real_grad", "dout", dout))


def imag_grad(dout: Tensor) -> Tensor:
    """0 + i dout."""
    return imag_to_complex(tensor("imag_grad", "dout", dout))


def abs_grad(x: Tensor, dout: Tensor) -> Tensor:
    """dout sgn(x), and 0 where x is 0."""
    _expect("abs_grad", "dout", dout, tensor("abs_grad", "x", x).shape, _part(x))
    return evaluate(_ABS_GRAD, (x, dout))[0]


def abs_double_grad(x: Tensor, dout: Tensor, ddx: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients of `abs_grad` for x and for dout, given the gradient `ddx` of its result."""
    _expect("abs_double_grad", "dout", dout, tensor("abs_double_grad", "x", x).shape, _part(x))
    _expect("abs_double_grad", "ddx", ddx, x.shape, x.dtype)
    dx, ddout = evaluate(_ABS_DOUBLE_GRAD, (x, dout, ddx))
    return dx, ddout


def angle_grad(x: Tensor, dout: Tensor) -> Tensor:
    """i dout / conj(x), and 0 where x is 0 or real."""
    part = _part(tensor("angle_grad", "x", x))
    _expect("angle_grad", "dout", dout, x.shape, part if part.is_floating_point else None)
    return evaluate(_ANGLE_GRAD, (x, dout))[0]


def transpose_grad(dout: Tensor, perm: Sequence[int]) -> Tensor:
    """A contiguous copy of dout with the inverse of `perm` applied."""
    rank = tensor("transpose_grad", "dout", dout).ndim
    return permuted_copy(dout, inverse(permutation("transpose_grad", "perm", perm, rank)))


def diag_grad(x: Tensor, dout: Tensor, offset: int = 0) -> Tensor:
    """The gradient of `diag(x, offset)`. Only the shape of x matters."""
    k = integer("diag_grad", "offset", offset)
    if tensor("diag_grad", "x", x).ndim > 2:
        raise RuntimeError(f"diag_grad: 'x' must have at most 2 dimensions, got {x.ndim}")
    if x.ndim == 2:
        k = max(-x.shape[0], min(k, x.shape[1]))
        return diagonal(_expect("diag_grad", "dout", dout, x.diagonal(k).shape), k, x.shape, 0)
    side = x.numel() + abs(k)
    return diagonal(_expect("diag_grad", "dout", dout, (side, side)), k, (), 0).reshape(x.shape)
