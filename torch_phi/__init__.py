"""PaddlePaddle's PHI kernels as fast, drop-in PyTorch autograd ops."""

import sys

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

# A pickled model names our functions by their modules. From 0.2 on that is this one, wherever they are defined.
for _public in (globals()[name] for name in __all__ if name not in ("functions", "grad")):
    _public.__module__ = __name__
# These are the names in what 0.1 stored.
for _stored, _module in {
    "_pointwise": "",
    "_layout": "",
    "_movement": ".functions",
    "_fuse": "._fusion.fuse",
    "_enable": "._fusion.enable",
}.items():
    sys.modules[f"{__name__}.{_stored}"] = sys.modules[__name__ + _module]
