"""PaddlePaddle's PHI kernels as fast, drop-in PyTorch autograd ops."""

from torch_phi import _library as _library
from torch_phi import functions, grad
from torch_phi._chains import compress, modrelu
from torch_phi._enable import enable
from torch_phi._fuse import fuse
from torch_phi._layout import conj, diag, imag, permute, permute_copy, real, transpose, transpose_copy
from torch_phi._pointwise import (
    abs,
    angle,
    atan2,
    complex,
    conj_physical,
    elementwise_pow,
    exp,
    floor_divide,
    hypot,
    imag_to_complex,
    log,
    maximum,
    minimum,
    polar,
    pow,
    real_to_complex,
    remainder,
    sgn,
    sqrt,
)

__all__ = [
    "abs",
    "angle",
    "atan2",
    "complex",
    "compress",
    "conj",
    "conj_physical",
    "diag",
    "elementwise_pow",
    "enable",
    "exp",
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
