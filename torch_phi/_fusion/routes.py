"""Which of torch's functions, methods and operators each pointwise op of torch_phi stands in for."""

from collections.abc import Callable
from functools import cache
from inspect import getattr_static, isroutine
from typing import Any

import torch
from torch import Tensor

from torch_phi import _private
from torch_phi._api import pointwise as ops

Function = Callable[..., Any]


def reflected(function: Function) -> Function:
    return lambda self, other: function(other, self)


_NAMES = "conj_physical complex abs angle sgn polar hypot atan2 maximum minimum floor_divide remainder pow exp log sqrt"

# An attribute of `torch`, of `Tensor` or of both: the function that takes the same arguments.
BY_NAME: dict[str, Function] = {name: getattr(ops, name) for name in _NAMES.split()} | {
    "absolute": ops.abs,
    "arctan2": ops.atan2,
    "__abs__": ops.abs,
    "__floordiv__": ops.floor_divide,
    "__mod__": ops.remainder,
    "__pow__": ops.pow,
    "__rfloordiv__": reflected(ops.floor_divide),
    "__rmod__": reflected(ops.remainder),
    "__rpow__": reflected(ops.pow),
}


@cache
def _names() -> dict[Function, str]:
    owners = {"functional": torch.nn.functional, "Tensor": Tensor, "torch": torch}
    members = [(owner, name, getattr_static(x, name)) for owner, x in owners.items() for name in dir(x)]
    return {
        f: f"{owner}.{name}" for owner, name, f in members if isroutine(f) and (owner != "functional" or name == "relu")
    }


@_private.constant_when_compiled
def name_of(function: Function) -> str:
    """A function of torch's by its name, such as "torch.abs" or "Tensor.abs"; any other is ""."""
    return _names().get(function, "")


_SPELLINGS = {"self": "input", "x": "input", "a": "input", "x1": "input", "x2": "other"}


def respelled(kwargs: dict[str, Any] | None) -> dict[str, Any]:
    """Keywords with the other spellings that torch accepts replaced by the documented ones."""
    if not kwargs:
        return {}
    return {_SPELLINGS.get(key, key): value for key, value in kwargs.items() if key != "out" or value is not None}
