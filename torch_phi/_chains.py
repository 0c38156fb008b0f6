"""Two ready-made fused chains, finite at 0 with no epsilon."""

import torch
from torch import Tensor

from torch_phi._arguments import operand, tensor
from torch_phi._fuse import fuse


@fuse
def _compress(z: Tensor, p: Tensor | float) -> Tensor:
    size = z.abs()
    return z.sgn() * torch.where(size == 0, 1, size) ** p


@fuse
def _modrelu(z: Tensor, bias: Tensor | float) -> Tensor:
    return (z.abs() + bias).relu() * z.sgn()


def compress(z: Tensor, p: Tensor | float) -> Tensor:
    """z |z| ** (p - 1): the modulus raised to the power p, with the phase kept. It is 0 at 0 for every p."""
    return _compress(tensor("compress", "z", z), operand("compress", "p", p))


def modrelu(z: Tensor, bias: Tensor | float) -> Tensor:
    """relu(|z| + bias) sgn(z). With a negative bias this is soft-thresholding."""
    return _modrelu(tensor("modrelu", "z", z), operand("modrelu", "bias", bias))
