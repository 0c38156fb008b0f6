"""`enable()`: run unmodified torch code on torch_phi."""

import inspect
import threading
from contextlib import ExitStack
from functools import wraps
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from torch_phi import _private
from torch_phi._api.arguments import is_tensor_like
from torch_phi._fusion import routes as _routes

_BY_NAME = _routes.BY_NAME | {"max": _routes.BY_NAME["maximum"], "min": _routes.BY_NAME["minimum"]}
_ROUTES = {f"{owner}.{name}": (name, route) for name, route in _BY_NAME.items() for owner in ("torch", "Tensor")}
# On real tensors torch's own kernels are right, and their backward need not recompute the result.
_COMPLEX_ONLY = ("exp", "log", "sqrt", "conj_physical")
_INHERITED = vars(Tensor)["__torch_function__"].__func__


def _overrides(x: Any) -> bool:
    """Whether an operand has its own idea of torch's functions. A jagged tensor's is only to unwrap itself."""
    if type(x) is Tensor or not is_tensor_like(x):
        return False
    if not isinstance(x, Tensor):
        return True
    own = getattr(type(x).__torch_function__, "__func__", None)
    return own is not None and own is not _INHERITED and not x.is_nested


def _improves(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    operands = [*args, *(x for key, x in kwargs.items() if key not in ("out", "dim"))] if kwargs else args
    tensors = [x for x in operands if isinstance(x, Tensor)]
    if any(map(_overrides, operands)) or (name in ("max", "min") and not len(tensors) == len(operands) == 2):
        return False
    return any(x.is_complex() or (x.is_floating_point() and name not in _COMPLEX_ONLY) for x in tensors)


class Reroute(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        found = _ROUTES.get(_routes.name_of(func))
        if found is not None and _improves(found[0], args, kwargs):
            return found[1](*args, **_routes.respelled(kwargs))
        if _private.is_higher_order(func):  # such as torch.cond, or a checkpoint being compiled
            args = [_rerouted(x) if callable(x) else x for x in args]
        return func(*args, **kwargs) if kwargs else func(*args)


def _rerouted(function: Any) -> Any:
    """The function, run inside `enable()`."""

    def inside(*args: Any, **kwargs: Any) -> Any:
        def call() -> Any:
            with enable():
                return function(*args, **kwargs)

        return _private.despite_side_effects(call)

    return inside


class _Checkpoints:
    """Makes a checkpoint that starts inside `enable()` recompute inside it too, wherever backward runs.

    Otherwise the second pass would run torch's ops, which save other tensors and have other gradients.
    torch offers no hook for this, so two of its methods are wrapped while any thread is in a block.
    """

    def __init__(self) -> None:
        self.lock, self.blocks, self.undo = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self.lock:
            if self.blocks == 0:
                for owner, name, replacement in _private.checkpoint_patches(self._wrap):
                    self.undo.callback(setattr, owner, name, vars(owner)[name])
                    setattr(owner, name, replacement)
            self.blocks += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.blocks -= 1
            if self.blocks == 0:
                self.undo.close()

    @staticmethod
    def _wrap(function: Any) -> Any:
        return _rerouted(function) if _private.in_mode(Reroute) else function


_checkpoints = _Checkpoints()


class enable:
    """A context manager and decorator inside which torch's own pointwise ops run on torch_phi.

    It covers functions, methods and operators on floating and complex tensors, in the calling thread.
    """

    def __init__(self) -> None:
        self._mode = Reroute()

    def __enter__(self) -> None:
        if not torch.compiler.is_dynamo_compiling():
            _checkpoints.__enter__()
        self._mode.__enter__()

    def __exit__(self, *error: Any) -> None:
        self._mode.__exit__(*error)
        if not torch.compiler.is_dynamo_compiling():
            _checkpoints.__exit__()

    def __call__(self, function: _private.F) -> _private.F:
        if inspect.isclass(function) or inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("enable(): cannot decorate a class or an async function; use it on a method or in a `with`")
        if inspect.isgeneratorfunction(function):
            return _private.decorated(lambda: self, function)
        return wraps(function, updated=())(_rerouted(function))  # type: ignore[return-value]
