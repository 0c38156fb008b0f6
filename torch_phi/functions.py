"""One `torch.autograd.Function` for each forward/grad pair. `Abs.apply(z)` is `torch_phi.abs(z)`."""

from typing import Any

import torch
from torch import Tensor

from torch_phi._autograd.dispatch import Pointwise
from torch_phi._autograd.movement import Conj, Diag, Imag, Real, Transpose, TransposeCopy

__all__ = [
    "Abs",
    "Angle",
    "Atan2",
    "Complex",
    "Compress",
    "Conj",
    "ConjPhysical",
    "Diag",
    "Exp",
    "FloorDivide",
    "Hypot",
    "Imag",
    "ImagToComplex",
    "Log",
    "Maximum",
    "Minimum",
    "Modrelu",
    "Polar",
    "Pow",
    "Real",
    "RealToComplex",
    "Remainder",
    "Sgn",
    "Sqrt",
    "Transpose",
    "TransposeCopy",
]


class Complex(Pointwise):
    """real + i imag. The gradients are the two parts of g."""

    op = "complex"

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        if grad is None or any(operand.shape != grad.shape for operand in ctx.state[0].call.operands):
            return Pointwise.backward(ctx, grad)
        return None, grad.real, grad.imag  # with nothing to sum, views will do, as in torch


class RealToComplex(Pointwise):
    """x + 0i. The gradient is Re g."""

    op = "real_to_complex"


class ImagToComplex(Pointwise):
    """0 + xi. The gradient is Im g."""

    op = "imag_to_complex"


class ConjPhysical(Pointwise):
    """The conjugate in new memory. The gradient is conj g."""

    op = "conj_physical"


class Abs(Pointwise):
    """|z|. The gradient is g sgn z, and 0 at the origin."""

    op = "abs"


class Angle(Pointwise):
    """The phase. The gradient is g i / conj z, and 0 at the origin."""

    op = "angle"


class Sgn(Pointwise):
    """u = z / |z|. The gradient is i u Im(g / z), and 0 at the origin."""

    op = "sgn"

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        if grad is None or grad.is_complex() or torch.is_grad_enabled():
            return Pointwise.backward(ctx, grad)
        # As in torch, the zeros of a real input take no memory.
        return None, torch.zeros((), dtype=grad.dtype, device=grad.device).expand(grad.shape)


class Polar(Pointwise):
    """r exp(iθ). With t = g exp(-iθ), the gradients are Re t and r Im t."""

    op = "polar"


class Hypot(Pointwise):
    """`Abs` of x + iy."""

    op = "hypot"


class Atan2(Pointwise):
    """`Angle` of x + iy."""

    op = "atan2"


class Maximum(Pointwise):
    """The gradient goes to the larger operand, and half to each at a tie."""

    op = "maximum"


class Minimum(Pointwise):
    """The gradient goes to the smaller operand, and half to each at a tie."""

    op = "minimum"


class FloorDivide(Pointwise):
    """floor(x / y). Both gradients are 0."""

    op = "floor_divide"


class Remainder(Pointwise):
    """x - y q. The gradients are g and -g conj q."""

    op = "remainder"


class Pow(Pointwise):
    """x ** y. The gradients are g conj(y x ** (y - 1)) and g conj(x ** y log x)."""

    op = "pow"


class Exp(Pointwise):
    """The gradient is g conj(exp x)."""

    op = "exp"


class Log(Pointwise):
    """The gradient is g / conj x."""

    op = "log"


class Sqrt(Pointwise):
    """The gradient is g / conj(2 sqrt x)."""

    op = "sqrt"


class Compress(Pointwise):
    """sgn(z) |z| ** p, as one kernel each way."""

    op = "compress"


class Modrelu(Pointwise):
    """relu(|z| + bias) sgn(z), as one kernel each way."""

    op = "modrelu"
