"""`fuse`, which runs a function's chains of ops as single kernels."""

import sys
from collections.abc import Callable
from functools import partial, reduce, update_wrapper, wraps
from types import MethodType
from typing import Any

from torch import nn
from torch.compiler import is_dynamo_compiling

import torch_phi._private as private
from torch_phi._fusion.enable import checkpoints, rerouted, symbolically
from torch_phi._fusion.tape import Tape, mapped, real
from torch_phi._fusion.wrapping import wrapped_module
from torch_phi._private import F


def _taped(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if traced := symbolically(function, args, kwargs):
        return traced[0]
    if private.jit_tracing():  # whose sizes are tensors
        return rerouted(function)(*args, **kwargs)
    if any(tape.recording for tape in private.modes_of(Tape)[-1:]):
        return function(*args, **kwargs)  # called from another fused body, whose chain it joins
    with checkpoints, Tape() as tape:
        returned = function(*args, **kwargs)
    tape.compute_rest()
    returned = mapped(real, returned)
    tape.release()
    return returned


def taped(function: Callable[..., Any]) -> Callable[..., Any]:
    return partial(_taped, function)


def _call(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    if is_dynamo_compiling():
        return private.traced_under(taped, rerouted, function, args, kwargs)
    return private.hide_from_dynamo(_taped)(function, *args, **kwargs)


def _as_function(function: F) -> F:
    return wraps(function)(lambda *args, **kwargs: _call(function, args, kwargs))  # type: ignore[return-value]


class FusedFunction:
    """What `fuse` returns. Unlike a closure it pickles, and a deep copy of a model copies a fused method with it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        if not is_dynamo_compiling():
            update_wrapper(self, function, updated=())
            self.__globals__ = getattr(function, "__globals__", {})  # torch.fx reads it

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return _call(self.function, args, kwargs)

    def __set_name__(self, owner: type, name: str) -> None:
        """A method becomes a true function, as torch.export expects."""
        setattr(owner, name, _as_function(self.function))

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        name = getattr(self, "__qualname__", "")
        found = reduce(
            lambda owner, part: getattr(owner, part, None), name.split("."), sys.modules.get(self.__module__)
        )
        return name if found is self else (fuse, (self.function,))


def fuse(function: F) -> F:
    """Run each chain of pointwise ops in a function or a module, up to a sum, as one forward and one backward kernel.

    The body runs on every call, on its own arguments. Ops that fuse are recorded, and computed when something else
    needs their values or the body ends. Only a kernel's inputs are saved for backward.
    """
    if isinstance(function, nn.Module):
        return wrapped_module(function, _as_function)
    if not callable(function):
        raise TypeError(f"fuse(): argument 'function' must be callable, not {type(function).__name__}")
    return FusedFunction(function)  # type: ignore[return-value]
