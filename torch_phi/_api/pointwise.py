"""The public pointwise functions. Signatures are torch's."""

from typing import Any

from torch import Tensor

from csrc_py.ops.table import SINGLE
from torch_phi._api.arguments import Number, is_tensor_like, operand, tensor
from torch_phi._api.out import write_pointwise
from torch_phi._autograd.evaluation import evaluate


def _apply(name: str, operands: tuple[Any, ...], out: Tensor | None) -> Tensor:
    return evaluate(SINGLE[name], operands)[0] if out is None else write_pointwise(name, operands, out)


def _with_numbers(name: str, input: Any, other: Any, second: str = "other") -> tuple[Any, Any]:
    """Two operands, of which one may be a number."""
    if type(input) is Tensor and type(other) in (Tensor, float):
        return input, other
    operands = operand(name, "input", input, other), operand(name, second, other, input)
    if name != "floor_divide" and not (is_tensor_like(input) or is_tensor_like(other)):
        raise TypeError(f"{name}(): one argument must be a Tensor, got two numbers")
    return operands


def conj_physical(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The complex conjugate, in new memory. A real tensor is returned as it is."""
    if isinstance(input, Tensor) and out is None and not input.is_complex():
        return input
    return _apply("conj_physical", (tensor("conj_physical", "input", input),), out)


def complex(real: Tensor, imag: Tensor, *, out: Tensor | None = None) -> Tensor:
    """real + i imag, from two floating tensors of one dtype."""
    return _apply("complex", (tensor("complex", "real", real), tensor("complex", "imag", imag)), out)


def real_to_complex(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """input + 0i."""
    return _apply("real_to_complex", (tensor("real_to_complex", "input", input),), out)


def imag_to_complex(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """0 + i input."""
    return _apply("imag_to_complex", (tensor("imag_to_complex", "input", input),), out)


def abs(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The absolute value or modulus. Its gradient at 0 is 0, whatever arrives from upstream."""
    return _apply("abs", (tensor("abs", "input", input),), out)


def angle(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The phase in [-pi, pi]; of a real number, pi below zero and else 0. Its gradient at 0 is 0."""
    return _apply("angle", (tensor("angle", "input", input),), out)


def sgn(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """input / |input|. The value and the gradient at 0 are 0."""
    return _apply("sgn", (tensor("sgn", "input", input),), out)


def polar(abs: Tensor, angle: Tensor, *, out: Tensor | None = None) -> Tensor:
    """abs (cos angle + i sin angle), for any sign of abs."""
    return _apply("polar", (tensor("polar", "abs", abs), tensor("polar", "angle", angle)), out)


def hypot(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """sqrt(input² + other²). Its gradients at (0, 0) are 0."""
    return _apply("hypot", (tensor("hypot", "input", input), tensor("hypot", "other", other)), out)


def atan2(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The phase of other + i input. Its gradients at (0, 0) are 0."""
    return _apply("atan2", (tensor("atan2", "input", input), tensor("atan2", "other", other)), out)


def maximum(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The larger of two values. NaN propagates, and +0 is above -0."""
    return _apply("maximum", (tensor("maximum", "input", input), tensor("maximum", "other", other)), out)


def minimum(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The smaller of two values. NaN propagates, and -0 is below +0."""
    return _apply("minimum", (tensor("minimum", "input", input), tensor("minimum", "other", other)), out)


def floor_divide(input: Tensor | Number, other: Tensor | Number, *, out: Tensor | None = None) -> Tensor:
    """The floor of the exact quotient. Its gradients are 0."""
    return _apply("floor_divide", _with_numbers("floor_divide", input, other), out)


def remainder(input: Tensor | Number, other: Tensor | Number, *, out: Tensor | None = None) -> Tensor:
    """input - other q, with the sign of other.

    For complex operands, q is the quotient with each part rounded to nearest, halves away from zero.
    """
    return _apply("remainder", _with_numbers("remainder", input, other), out)


def pow(input: Tensor | Number, exponent: Tensor | Number, *, out: Tensor | None = None) -> Tensor:
    """input ** exponent. Integer powers are exact, and wrap."""
    return _apply("pow", _with_numbers("pow", input, exponent, "exponent"), out)


elementwise_pow = pow


def exp(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """e ** input."""
    return _apply("exp", (tensor("exp", "input", input),), out)


def log(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The natural logarithm; of a complex number, its principal value."""
    return _apply("log", (tensor("log", "input", input),), out)


def sqrt(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The square root; of a complex number, the one with a real part of at least 0."""
    return _apply("sqrt", (tensor("sqrt", "input", input),), out)


def compress(z: Tensor, p: Tensor | float) -> Tensor:
    """z |z| ** (p - 1): the modulus raised to a real power, with the phase kept. It is 0 at 0 for every p."""
    return _apply("compress", (tensor("compress", "z", z), operand("compress", "p", p)), None)


def modrelu(z: Tensor, bias: Tensor | float) -> Tensor:
    """relu(|z| + bias) sgn(z). With a negative bias this is soft-thresholding."""
    return _apply("modrelu", (tensor("modrelu", "z", z), operand("modrelu", "bias", bias)), None)
