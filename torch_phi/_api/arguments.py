"""Check and normalise what users pass: tensors, numbers, axes and padding values."""

import math
import numbers
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from csrc_py.ir.promotion import inexact

Number = bool | int | float | complex
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def is_tensor_like(x: object) -> bool:
    """Whether x is a tensor or stands for one, as an fx proxy does."""
    return not isinstance(x, np.ndarray) and hasattr(type(x), "__torch_function__")


def tensor(name: str, argument: str, x: Any) -> Tensor:
    if not (type(x) is Tensor or isinstance(x, Tensor) or is_tensor_like(x)):
        raise TypeError(f"{name}(): argument '{argument}' must be a Tensor, not {type(x).__name__}")
    return x


def operand(name: str, argument: str, x: Any, beside: Any = None) -> Any:
    """A tensor as it is, or any kind of number as the built-in one that it equals."""
    if type(x) is Tensor or type(x) is float or isinstance(x, (Tensor, bool, *SYMBOLIC)) or is_tensor_like(x):
        return x
    if isinstance(x, np.ndarray) and torch.compiler.is_dynamo_compiling():  # its form of a NumPy scalar
        return torch.as_tensor(x)
    if isinstance(x, int | np.integer):
        x = int(x)
        if -(2**63) <= x < 2**63:
            return x
        if not 0 < x < 2**64:
            raise OverflowError(f"{name}(): argument '{argument}' does not fit in 64 bits")
        return x - 2**64 if isinstance(beside, Tensor) and not inexact(beside.dtype) else float(x)
    if isinstance(x, np.bool_):
        return bool(x)
    if isinstance(x, numbers.Complex):
        return float(x) if isinstance(x, numbers.Real) else complex(x)
    raise TypeError(f"{name}(): argument '{argument}' must be a Tensor or a number, not {type(x).__name__}")


def integer(name: str, argument: str, x: Any) -> int:
    if type(x) is int or isinstance(x, torch.SymInt):
        return x  # type: ignore[return-value]
    try:
        if not isinstance(x, bool):
            return operator.index(x)
    except TypeError:
        pass
    raise TypeError(f"{name}(): argument '{argument}' must be an int, not {type(x).__name__}")


def axis(name: str, argument: str, x: Any, rank: int) -> int:
    index, rank = integer(name, argument, x), max(rank, 1)
    if not -rank <= index < rank:
        raise IndexError(
            f"{name}: Dimension out of range (expected to be in range of [{-rank}, {rank - 1}], but got {index})"
        )
    return index % rank


def permutation(name: str, argument: str, axes: Any, rank: int) -> tuple[int, ...]:
    if type(axes) in (tuple, list) and {*map(type, axes)} == {int} and sorted(axes) == [*range(rank)]:
        return tuple(axes)
    if not isinstance(axes, Iterable) or isinstance(axes, str | set | dict) or getattr(axes, "ndim", 1) != 1:
        raise TypeError(f"{name}(): argument '{argument}' must be a sequence of ints, not {type(axes).__name__}")
    axes = list(axes)
    if len(axes) != rank:
        raise RuntimeError(f"{name}: '{argument}' must have one axis for each of {rank} dimensions, got {len(axes)}")
    perm = tuple([axis(name, argument, x, rank) for x in axes])
    if len(set(perm)) != rank:
        raise RuntimeError(f"{name}: duplicate dims are not allowed, got {list(perm)}")
    return perm


def padding(name: str, value: Any, dtype: torch.dtype) -> Number:
    """A fill value that `dtype` holds: exactly if it is bool or integer, and without overflow otherwise."""
    if isinstance(value, Tensor):
        if value.numel() != 1 or value.requires_grad:
            raise TypeError(f"{name}(): argument 'padding_value' must be one number, with no gradient")
        value = value.item()
    value = int(value) if type(value) is int or isinstance(value, np.integer) else operand(name, "padding_value", value)
    if isinstance(value, complex) and not dtype.is_complex and value.imag == 0:
        value = value.real
    if inexact(dtype):
        parts = (value.real, value.imag) if isinstance(value, complex) else (value,)
        info = torch.finfo(dtype)
        fits = all(not info.max < abs(part) / (1 + info.eps / 4) < math.inf for part in parts)  # as they round
        if fits and (dtype.is_complex or len(parts) == 1):
            held = [max(-info.max, min(float(part), info.max)) if abs(part) < math.inf else part for part in parts]
            return complex(*held) if len(held) == 2 else held[0]
    else:
        low, high = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
        if not isinstance(value, complex) and low <= value <= high and value == int(value):
            return int(value)
    raise RuntimeError(f"{name}: padding_value {value!r} cannot be held in {dtype}")
