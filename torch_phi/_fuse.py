"""`fuse`, which turns a function of pointwise ops into programs."""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any, ParamSpec, TypeVar

from torch import Tensor
from torch.compiler import is_dynamo_compiling

from csrc_py.layout import broadcast
from torch_phi import _private, _tape
from torch_phi._dispatch import Pointwise, evaluate
from torch_phi._enable import Reroute
from torch_phi._traced import Traced

P = ParamSpec("P")
R = TypeVar("R")

_write = lru_cache(maxsize=1024)(_tape.write)


class Fused(Pointwise):
    """A fused chain: one kernel forward, and one backward."""

    op = "fuse"


def _map(function: Callable[[Any], Any], x: Any) -> Any:
    """Apply a function to each leaf of nested tuples, lists and dicts."""
    if isinstance(x, tuple | list):
        items = [_map(function, item) for item in x]
        return type(x)(*items) if hasattr(x, "_fields") else type(x)(items)
    if isinstance(x, dict):
        return {key: _map(function, item) for key, item in x.items()}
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
    """Evaluate the results, with one kernel for all that have the same shape."""
    write, steps = _tape.write if is_dynamo_compiling() else _write, tuple(tape.steps)
    groups: list[tuple[list[int], list[int]]] = []
    for result in results:
        used = [tape.inputs[index] for index in write(steps, (result,))[1]] if len(results) > 1 else []
        shape = broadcast("fuse", [x.shape for x in used if isinstance(x, Tensor)])
        if all(shape != other for other, _ in groups):
            groups.append((shape, []))
        next(members for other, members in groups if other == shape).append(result)
    values: dict[int, Tensor] = {}
    for _, members in groups:
        program, inputs = write(steps, tuple(members))
        values.update(zip(members, evaluate("fuse", program, [tape.inputs[index] for index in inputs]), strict=True))
    return values


def fuse(function: Callable[P, R]) -> Callable[P, R]:
    """Run a chain of pointwise ops as one forward kernel and one backward kernel.

    The body runs on every call, on stand-ins that record it. Each tensor and number that it uses, whether
    passed in or captured, is an input of the kernel, and only those tensors are saved for backward.
    """

    @wraps(function)
    def fused(*args: P.args, **kwargs: P.kwargs) -> R:
        if _recording(args, kwargs):
            return function(*args, **kwargs)  # called from another fused body, whose chain it joins
        tape = _tape.Tape(Traced)
        inner_args, inner_kwargs = _map(
            lambda x: Traced(tape, tape.reference(x)) if isinstance(x, Tensor) else x, (args, kwargs)
        )
        try:
            with _Recording():
                returned = function(*inner_args, **inner_kwargs)
            results: list[int] = []
            _map(lambda x: results.append(tape.reference(x)) if isinstance(x, Traced) else None, returned)
        finally:
            tape.open = False
        values = _run(tape, [index for index in dict.fromkeys(results) if index < 0])
        values.update(enumerate(tape.inputs))
        return _map(lambda x: values[x.index] if isinstance(x, Traced) else x, returned)

    return fused
