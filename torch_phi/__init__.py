"""PaddlePaddle's PHI kernels as fast, drop-in PyTorch autograd ops."""

import torch_phi._autograd.library  # noqa: F401  (registers the ops)
from torch_phi import functions, grad
from torch_phi._api.movement import conj, diag, imag, permute, permute_copy, real, transpose, transpose_copy
from torch_phi._api.pointwise import (
    abs,
    angle,
    atan2,
    complex,
    compress,
    conj_physical,
    elementwise_pow,
    exp,
    floor_divide,
    hypot,
    imag_to_complex,
    log,
    maximum,
    minimum,
    modrelu,
    polar,
    pow,
    real_to_complex,
    remainder,
    sgn,
    sqrt,
)
from torch_phi._compile.backend import compile
from torch_phi._compile.explain import explain
from torch_phi._fusion.enable import enable
from torch_phi._fusion.fuse import fuse

__all__ = [
    "abs",
    "angle",
    "atan2",
    "compile",
    "complex",
    "compress",
    "conj",
    "conj_physical",
    "diag",
    "elementwise_pow",
    "enable",
    "exp",
    "explain",
    "floor_divide",
    "functions",
    "fuse",
    "grad",
    "hypot",
    "imag",
    "imag_to_complex",
    "log",
    "maximum",
    "minimum",
    "modrelu",
    "permute",
    "permute_copy",
    "polar",
    "pow",
    "real",
    "real_to_complex",
    "remainder",
    "sgn",
    "sqrt",
    "transpose",
    "transpose_copy",
]
