"""The choice of path for a call: straight to a kernel for plain eager tensors, or else one of four detours."""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.overrides import handle_torch_function

import torch_phi._private as private
from csrc_py.ir.promotion import NUMBER_DTYPES
from torch_phi._autograd.containers import lifter
from torch_phi._private import torch_function_modes, watched

PLAIN = (Tensor, torch.nn.Parameter)
T = TypeVar("T")


def plain(operands: Sequence[Any]) -> bool:
    """Whether a kernel may read these operands through their addresses, with nothing else watching."""
    if watched():
        return False
    try:
        for x in operands:
            if type(x) in PLAIN:
                if x.is_nested or not (x.data_ptr() or x.untyped_storage().nbytes() == 0 == x.numel()):
                    return False
            elif type(x) not in NUMBER_DTYPES:
                return False
    except RuntimeError:  # no storage: sparse, or left over from a transform
        return False
    return True


class Detour(Enum):
    OVERRIDE = auto()  # a torch function mode, or an object that stands for a tensor, has the first word
    CONTAINER = auto()  # the op runs on the dense tensors inside
    TORCH_CALLS = auto()  # foreign tensors that would not reach a registered op's autograd kernel
    REGISTERED = auto()  # transforms, tracers and subclasses see a registered op


def detour(operands: Sequence[Any]) -> Detour:
    """For operands that are not `plain`."""
    if not is_dynamo_compiling() and (torch_function_modes() or _proxies(operands)):
        return Detour.OVERRIDE
    if lifter(operands):
        return Detour.CONTAINER
    if foreign(operands) and (torch.is_inference_mode_enabled() or private.exporting_to_onnx()):
        return Detour.TORCH_CALLS
    return Detour.REGISTERED


def foreign(operands: Sequence[Any]) -> bool:
    """Whether these operands go to something that knows only torch's own ops."""
    return not is_dynamo_compiling() and (private.exporting_to_onnx() or any(map(private.wraps_tensors, operands)))


def _proxies(operands: Sequence[Any]) -> list[Any]:
    return [x for x in operands if not isinstance(x, Tensor) and hasattr(type(x), "__torch_function__")]


def override(function: Callable[..., T], *args: Any, **kwargs: Any) -> T:
    """Offer a call to the innermost mode, or to a proxy among the arguments."""
    return handle_torch_function(function, _proxies(args), *args, **kwargs)
