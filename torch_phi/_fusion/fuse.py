"""`fuse`, which turns a function of pointwise ops into programs."""

import sys
from collections import OrderedDict
from collections.abc import Callable
from functools import lru_cache, partial, reduce, update_wrapper
from typing import Any

from torch import Tensor
from torch.compiler import is_dynamo_compiling

from csrc_py.planning.layout import broadcast
from torch_phi import _private
from torch_phi._autograd.evaluation import run
from torch_phi._fusion import tape as _tape
from torch_phi._fusion.enable import Reroute
from torch_phi._fusion.traced import Traced

_write = lru_cache(maxsize=1024)(_tape.write)


def _map(function: Callable[[Any], Any], x: Any) -> Any:
    """Apply a function to each leaf of nested tuples, lists and dicts."""
    if isinstance(x, tuple | list):
        items = [_map(function, item) for item in x]
        return type(x)(*items) if hasattr(x, "_fields") else type(x)(items)
    if type(x) in (dict, OrderedDict):
        return type(x)([(key, _map(function, item)) for key, item in x.items()])
    return function(x)


class _Recording(Reroute):
    """Active while a body runs. Ops on captured tensors alone run at once, and it sends them to torch_phi."""


def _recording(*arguments: Any) -> bool:
    if not is_dynamo_compiling():
        return _private.in_mode(_Recording)
    leaves: list[Any] = []
    _map(leaves.append, arguments)
    return any(isinstance(x, Traced) for x in leaves)


def _run(tape: _tape.Tape, results: list[int]) -> dict[int, Tensor]:
    """Evaluate the results, with one kernel for those that have one shape and share a tensor."""
    write, steps = _tape.write if is_dynamo_compiling() else _write, tuple(tape.steps)
    groups: list[tuple[list[int], list[int], list[int]]] = []  # a shape, the tensors used, and the results
    for result in results:
        used = [i for i in write(steps, (result,))[1] if isinstance(tape.inputs[i], Tensor)] if results[1:] else []
        shape = broadcast("fuse", [tape.inputs[index].shape for index in used])
        for other, tensors, members in groups:
            if other == shape and any(index in tensors for index in used):
                tensors.extend(used)
                members.append(result)
                break
        else:
            groups.append((shape, used, [result]))
    values: dict[int, Tensor] = {}
    for _, _, members in groups:
        program, inputs = write(steps, tuple(members))
        values.update(zip(members, run(program, *[tape.inputs[index] for index in inputs]), strict=True))
    return values


def _call(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    if _recording(args, kwargs):
        return function(*args, **kwargs)  # called from another fused body, whose chain it joins
    tape, results = _tape.Tape(Traced), []
    args, kwargs = _map(lambda x: Traced(tape, tape.reference(x)) if isinstance(x, Tensor) else x, (args, kwargs))

    def note(x: Any) -> None:
        if isinstance(x, Traced):
            results.append(tape.reference(x))
        elif not (x is None or isinstance(x, (Tensor, str, int, float, complex))):
            raise TypeError(f"fuse: return tensors, or tuples, lists or dicts of them, not {type(x).__name__}")

    try:
        with _Recording():
            returned = function(*args, **kwargs)
        _map(note, returned)
    finally:
        tape.open = False
    tape.check_unchanged()
    values = _run(tape, [index for index in dict.fromkeys(results) if index < 0])
    values.update(enumerate(tape.inputs))
    return _map(lambda x: values[x.index] if isinstance(x, Traced) else x, returned)


class FusedFunction:
    """What `fuse` returns. Unlike a closure it pickles, and a deep copy of a model copies a fused method with it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        if not is_dynamo_compiling():
            update_wrapper(self, function, updated=())

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return _private.despite_side_effects(lambda: _call(self.function, args, kwargs))

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else partial(self, instance)

    def __reduce__(self) -> Any:
        name = getattr(self, "__qualname__", "")
        found = reduce(
            lambda owner, part: getattr(owner, part, None), name.split("."), sys.modules.get(self.__module__)
        )
        return name if found is self else (FusedFunction, (self.function,))


def fuse(function: _private.F) -> _private.F:
    """Run a chain of pointwise ops as one forward kernel and one backward kernel.

    The body runs on every call, on stand-ins that record it. Each tensor and number that it uses, whether
    passed in or captured, is an input of the kernel, and only those tensors are saved for backward.
    """
    if not callable(function):
        raise TypeError(f"fuse(): argument 'function' must be callable, not {type(function).__name__}")
    return FusedFunction(function)  # type: ignore[return-value]
