"""`enable()`: run unmodified torch code on torch_phi."""

import threading
from contextlib import ExitStack
from functools import wraps
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from torch_phi import _private, _routes
from torch_phi._arguments import is_tensor_like

_BY_NAME = _routes.BY_NAME | {"max": _routes.BY_NAME["maximum"], "min": _routes.BY_NAME["minimum"]}
_ROUTES = {f"{owner}.{name}": (name, route) for name, route in _BY_NAME.items() for owner in ("torch", "Tensor")}
# On real tensors torch's own kernels are right, and their backward need not recompute the result.
_COMPLEX_ONLY = ("exp", "log", "sqrt", "conj_physical")


def _improves(name: str, operands: tuple[Any, ...]) -> bool:
    tensors = [x for x in operands if isinstance(x, Tensor)]
    if any(is_tensor_like(x) and not isinstance(x, Tensor) for x in operands):
        return False
    if name in ("max", "min") and not len(tensors) == len(operands) == 2:  # a reduction
        return False
    return any(x.is_complex() or (x.is_floating_point() and name not in _COMPLEX_ONLY) for x in tensors)


class Reroute(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        found = _ROUTES.get(_routes.name_of(func))
        if found is not None and _improves(found[0], (*args, *kwargs.values()) if kwargs else args):
            return found[1](*args, **_routes.respelled(kwargs))
        return func(*args, **kwargs) if kwargs else func(*args)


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
                for owner, name, replacement in _private.checkpoint_entries():
                    self.undo.callback(setattr, owner, name, vars(owner)[name])
                    setattr(owner, name, replacement(self._wrap))
            self.blocks += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.blocks -= 1
            if self.blocks == 0:
                self.undo.close()

    @staticmethod
    def _wrap(function: Any) -> Any:
        return enable()(function) if _private.in_mode(Reroute) else function


_checkpoints = _Checkpoints()


class enable:
    """A context manager and decorator inside which torch's own pointwise ops run on torch_phi.

    It covers functions, methods and operators on floating and complex tensors, in the calling thread.
    """

    def __init__(self) -> None:
        self._modes: list[Reroute | None] = []

    def __enter__(self) -> None:
        compiling = torch.compiler.is_dynamo_compiling()
        mode = Reroute() if compiling or not _private.in_mode(Reroute) else None
        self._modes.append(mode)
        if mode is not None:
            if not compiling:
                _checkpoints.__enter__()
            mode.__enter__()

    def __exit__(self, *error: Any) -> None:
        mode = self._modes.pop()
        if mode is not None:
            mode.__exit__(*error)
            if not torch.compiler.is_dynamo_compiling():
                _checkpoints.__exit__()

    def __call__(self, function: _private.F) -> _private.F:
        @wraps(function)
        def enabled(*args: Any, **kwargs: Any) -> Any:
            with enable():
                return function(*args, **kwargs)

        return enabled  # type: ignore[return-value]
