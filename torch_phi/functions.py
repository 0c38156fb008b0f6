"""One `torch.autograd.Function` for each forward/grad pair. `Abs.apply(z)` is `torch_phi.abs(z)`.

They are ordinary Functions to subclass: `forward` saves its tensor arguments, and `backward` returns one gradient
for each argument.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from torch import Tensor
from torch.autograd import Function
from torch.compiler import is_dynamo_compiling

import torch_phi._api.movement as movement
import torch_phi._api.pointwise as pointwise
from csrc_py.ir.program import Marks, Vjp
from csrc_py.ops.table import SINGLE
from torch_phi._api.arguments import operand
from torch_phi._autograd.evaluation import run
from torch_phi._autograd.movement import inverse
from torch_phi._private import constant_when_compiled, graph_call
from torch_phi.grad import diag_grad, imag_grad, real_grad, transpose_grad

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

C = TypeVar("C", bound=type[Function])


@constant_when_compiled
def _gradient_program(name: str, *wanted: bool) -> str:
    return SINGLE[name].derived(Vjp(wanted, (True,))).text


def _pointwise_gradients(name: str, wanted: Marks, grad: Tensor, args: Sequence[Any]) -> list[Tensor | None]:
    call = partial(graph_call, "run") if is_dynamo_compiling() else run
    results = iter(call(_gradient_program(name, *wanted), *[operand(name, "other", x) for x in args], grad))
    return [next(results) if flag else None for flag in wanted]


def _pair(function: Callable[..., Tensor], gradient: Callable[..., Tensor] | None = None) -> Callable[[C], C]:
    """Give a class its methods. `gradient(grad, *args)` is for the first argument of an op that is not pointwise."""

    def complete(cls: Any) -> Any:
        def forward(ctx: Any, *args: Any) -> Tensor:
            ctx.others = [(index, x) for index, x in enumerate(args) if not isinstance(x, Tensor)]
            ctx.save_for_backward(*[x for x in args if isinstance(x, Tensor)])
            return function(*args)

        def backward(ctx: Any, grad: Tensor) -> Any:
            args = list(ctx.saved_tensors)
            for index, x in ctx.others:
                args.insert(index, x)
            if gradient is None:
                grads = _pointwise_gradients(function.__name__, ctx.needs_input_grad, grad, args)
            else:
                grads = [gradient(grad, *args), *[None] * (len(args) - 1)]
            return tuple(grads) if len(grads) > 1 else grads[0]

        def apply(owner: Any, *args: Any, **kwargs: Any) -> Any:
            """The function itself is quicker, and works under every transform. A subclass runs its own methods."""
            return function(*args, **kwargs) if owner is cls else super(cls, owner).apply(*args, **kwargs)

        cls.forward, cls.backward, cls.apply = staticmethod(forward), staticmethod(backward), classmethod(apply)
        return cls

    return complete


def _permutation(x: Tensor, dim0: Any, dim1: Any = None) -> tuple[int, ...]:
    return movement.swap_or_permutation("transpose", x, dim0, dim1, None)


@_pair(movement.real, lambda grad, z: real_grad(grad) if z.is_complex() else grad)
class Real(Function):
    """The real part, as a view. The gradient is g + 0i."""


@_pair(movement.imag, lambda grad, z: imag_grad(grad))
class Imag(Function):
    """The imaginary part, as a view. The gradient is 0 + gi."""


@_pair(movement.conj, lambda grad, z: grad.conj())
class Conj(Function):
    """The lazy conjugate, which is its own gradient."""


@_pair(movement.transpose, lambda g, *args: g.permute(inverse(_permutation(*args))))
class Transpose(Function):
    """A permuted view. The gradient is a view with the inverse permutation."""


@_pair(movement.transpose_copy, lambda g, *args: transpose_grad(g, _permutation(*args)))
class TransposeCopy(Function):
    """A permuted, contiguous copy. The gradient is a copy with the inverse permutation."""


@_pair(movement.diag, lambda grad, x, *args: diag_grad(x, grad, *args[:1]))
class Diag(Function):
    """A vector to a diagonal matrix, or a matrix to its diagonal. Each is the other's gradient."""


@_pair(pointwise.complex)
class Complex(Function):
    """real + i imag. The gradients are the two parts of g."""


@_pair(pointwise.real_to_complex)
class RealToComplex(Function):
    """x + 0i. The gradient is Re g."""


@_pair(pointwise.imag_to_complex)
class ImagToComplex(Function):
    """0 + xi. The gradient is Im g."""


@_pair(pointwise.conj_physical)
class ConjPhysical(Function):
    """The conjugate in new memory. The gradient is conj g."""


@_pair(pointwise.abs)
class Abs(Function):
    """|z|. The gradient is g sgn z, and 0 at the origin."""


@_pair(pointwise.angle)
class Angle(Function):
    """The phase. The gradient is g i / conj z, and 0 at the origin."""


@_pair(pointwise.sgn)
class Sgn(Function):
    """u = z / |z|. The gradient is i u Im(g / z), and 0 at the origin."""


@_pair(pointwise.polar)
class Polar(Function):
    """r exp(iθ). With t = g exp(-iθ), the gradients are Re t and r Im t."""


@_pair(pointwise.hypot)
class Hypot(Function):
    """`Abs` of x + iy."""


@_pair(pointwise.atan2)
class Atan2(Function):
    """`Angle` of x + iy."""


@_pair(pointwise.maximum)
class Maximum(Function):
    """The gradient goes to the larger operand, and half to each at a tie."""


@_pair(pointwise.minimum)
class Minimum(Function):
    """The gradient goes to the smaller operand, and half to each at a tie."""


@_pair(pointwise.floor_divide)
class FloorDivide(Function):
    """floor(x / y). Both gradients are 0."""


@_pair(pointwise.remainder)
class Remainder(Function):
    """x - y q. The gradients are g and -g conj q."""


@_pair(pointwise.pow)
class Pow(Function):
    """x ** y. The gradients are g conj(y x ** (y - 1)) and g conj(x ** y log x)."""


@_pair(pointwise.exp)
class Exp(Function):
    """The gradient is g conj(exp x)."""


@_pair(pointwise.log)
class Log(Function):
    """The gradient is g / conj x."""


@_pair(pointwise.sqrt)
class Sqrt(Function):
    """The gradient is g / conj(2 sqrt x)."""


@_pair(pointwise.compress)
class Compress(Function):
    """sgn(z) |z| ** p, as one kernel each way."""


@_pair(pointwise.modrelu)
class Modrelu(Function):
    """relu(|z| + bias) sgn(z), as one kernel each way."""
