"""`enable()`: run unmodified torch code on torch_phi, one op at a time."""

import inspect
import operator
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cache, wraps
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx
from torch.compiler import is_dynamo_compiling
from torch.overrides import TorchFunctionMode

import torch_phi._private as private
from csrc_py.ops.record import Record
from csrc_py.ops.record import Reroute as When
from csrc_py.ops.table import SINGLE
from csrc_py.planning.layout import same
from torch_phi._api.arguments import operand
from torch_phi._api.out import write_pointwise
from torch_phi._autograd.evaluation import NUMBERS, evaluate
from torch_phi._autograd.paths import PLAIN, override
from torch_phi._fusion.chain import Chain, recordable
from torch_phi._fusion.nodes import Node, Unfusible
from torch_phi._fusion.reductions import LOSSES, NORMS
from torch_phi._fusion.routes import Route, bindings, builtin, functions, name_of, recorded, respelled, route_of
from torch_phi._fusion.schedule import compute
from torch_phi._fusion.wrapping import wrapped_module
from torch_phi._private import F

LARGE_PRODUCT = 1 << 14  # the elements from which our complex product's backward beats torch's on the CPU
_INHERITED = vars(Tensor)["__torch_function__"].__func__


def _overrides(x: Any) -> bool:
    """Whether an operand has its own idea of torch's functions. A jagged tensor's is only to unwrap itself."""
    if type(x) is Tensor or type(x) in NUMBERS:
        return False
    if not isinstance(x, Tensor):
        return True
    own = getattr(type(x).__torch_function__, "__func__", None)
    return own is not None and own is not _INHERITED and not x.is_nested


def _needs_gradient(tensors: Sequence[Tensor]) -> bool:
    return (torch.is_grad_enabled() and any(x.requires_grad for x in tensors)) or private.transforming()


def _is_square(factors: Sequence[Tensor]) -> bool:
    """Whether two factors may be one, as in `x * x`, `z.real * z.real` or `z * z.conj()`."""
    if len(factors) != 2 or factors[0] is factors[1]:
        return len(factors) == 2
    return (
        all(map(recordable, factors)) and same(factors[0].shape, factors[1].shape) and private.shares_memory(*factors)
    )


def _improves(record: Record, operands: Sequence[Any]) -> bool:
    when, tensors = record.reroute, [x for x in operands if isinstance(x, Tensor)]
    if when is When.NEVER or any(map(_overrides, operands)):
        return False
    is_complex = any(x.is_complex() for x in tensors) or complex in map(type, operands)
    if not (is_complex or (when is not When.COMPLEX and any(x.is_floating_point() for x in tensors))):
        return False
    if not all(map(recordable, tensors)):  # of the containers, only take what our public functions are known to
        sparse = any(x.layout is not torch.strided and not x.is_nested for x in tensors)
        if (sparse and not record.sparse) or (when is not When.ALWAYS and any(x.is_nested or sparse for x in tensors)):
            return False
    if when is When.PRODUCT:
        large = is_complex and any(x.is_cpu and x.numel() >= LARGE_PRODUCT for x in tensors)
        return _needs_gradient(tensors) and (large or _is_square(tensors))
    return is_complex or when is When.ALWAYS or _needs_gradient(tensors)


def _reduces_better(route: Route, values: Sequence[Any]) -> bool:
    """torch's norms overflow, and its mean squared error turns the infinite slope of a root into NaN."""
    tensors = [x for x in values if isinstance(x, Tensor)]
    return any(x.is_complex() for x in tensors) or (route.name != "l1_loss" and _needs_gradient(tensors))


def _reduced(route: Route, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Tensor | None:
    chain = Chain(torch.is_grad_enabled())
    if route.name == "l1_loss" and args[0].shape == args[1].shape:  # torch's keeps neither, only their difference
        args = [difference := args[0] - args[1], difference.new_zeros(()).expand(difference.shape), *args[2:]]

    def node(x: Any) -> Any:
        return chain.tensor(x) if isinstance(x, Tensor) else x

    try:
        result = recorded(chain, route, [*map(node, args)], {key: node(x) for key, x in kwargs.items()})
    except Unfusible:
        return None
    assert isinstance(result, Node)
    compute((result,), chain.values)
    return chain.values[result]


@private.constant_when_compiled
def reroutable(name: str) -> bool:
    return _candidate(name) is not None


@cache
def _candidate(name: str) -> tuple[Route, set[When]] | None:
    """The route of a name that we may take, and the rules of its records."""
    route = route_of(name)
    rules = {When.GRADIENT} if route.name in NORMS | LOSSES else {record.reroute for record, _ in route.binders}
    return (route, rules - {When.NEVER}) if rules - {When.NEVER} and not route.in_place else None


def _ordinary(rules: set[When], args: Sequence[Any]) -> bool:
    """A quick test for the real products, quotients and activations of which other models are full."""
    for x in args:
        if type(x) not in (float, int) and (type(x) not in PLAIN or x.is_complex()):
            return False
    if When.PRODUCT in rules:
        return len(args) == 2 and not (
            type(args[0]) in PLAIN and type(args[1]) in PLAIN and private.shares_memory(*args)
        )
    return rules == {When.COMPLEX}


def improvement(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Callable[[], Tensor | None] | None:
    """How we would make a call that we improve on. The outcome is None if its arguments prove unfit."""
    found = _candidate(name)
    if found is None or (not kwargs and _ordinary(found[1], args)):
        return None
    route = found[0]
    args, kwargs = [*map(builtin, args)], respelled(kwargs) if kwargs else {}
    if not route.binders:
        return (lambda: _reduced(route, args, kwargs)) if _reduces_better(route, [*args, *kwargs.values()]) else None
    out = kwargs.pop("out", None)
    record, operands = next(bindings(route, args, kwargs), (None, ()))
    if record is None or not _improves(record, operands):
        return None
    beside = next(x for x in operands if isinstance(x, Tensor))
    checked = [operand(record.name, "other", x, beside) for x in operands]
    if out is None:
        return lambda: evaluate(SINGLE[record.name], checked)[0]
    return lambda: write_pointwise(record.name, checked, out)


def _call(name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    better = improvement(name, args, kwargs)
    result = better() if better else None
    return function(*args, **kwargs) if result is None else result


@private.in_graph
def call_enabled(name: str, /, *args: Any, dual: bool = False, **kwargs: Any) -> Any:
    """One call of torch's as under `enable()`, in the form that graphs hold. `dual` is as for `run`."""
    if dual:
        with private.dual_level_noted():
            return call_enabled(name, *args, **kwargs)
    if any(isinstance(x, fx.Proxy) for x in args):
        return override(call_enabled, name, *args, **kwargs)
    return _call(name, functions()[name], args, kwargs)


def call_of(node: fx.Node) -> tuple[str, tuple[Any, ...]]:
    """The name of what a node of a graph calls, and its arguments."""
    if node.target is call_enabled:
        return str(node.args[0]), node.args[1:]
    if node.op == "call_method":
        return f"Tensor.{node.target}", node.args
    if node.target is getattr:
        return f"Tensor.{node.args[1]}", node.args[:1]
    return name_of(node.target) if node.op == "call_function" else "", node.args  # type: ignore[arg-type]


def reroute_node(node: fx.Node) -> None:
    name, args = call_of(node)
    if name in functions() and reroutable(name):
        node.op, node.target, node.args = "call_function", call_enabled, (name, *args)


def symbolically(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any] | None:
    """Under `torch.fx.symbolic_trace`, the function's result, with its calls recorded as enabled ones."""
    for x in (*args, *kwargs.values()):
        if isinstance(x, fx.Proxy):
            nodes = x.tracer.graph.nodes
            count, result = len(nodes), function(*args, **kwargs)
            for node in list(nodes)[count:]:
                reroute_node(node)
            return (result,)
    return None


@private.constant_when_compiled
def _operator_of(name: str) -> str:
    """While a mode is active, torch.compile takes an operator on a NumPy value for the method of a tensor."""
    method = name.removeprefix("Tensor.").strip("_")
    symbol = {"div": "truediv", "remainder": "mod", "positive": "pos"}.get(method, method)
    return f"__{symbol}__" if name.startswith("Tensor.") and hasattr(operator, f"__{symbol}__") else ""


class Reroute(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = name_of(func), kwargs or {}
        if (
            is_dynamo_compiling()
            and name
            and args
            and isinstance(args[0], np.ndarray)
            and (symbol := _operator_of(name))
        ):
            return getattr(operator, symbol)(*args)
        if reroutable(name):
            if not is_dynamo_compiling():
                return _call(name, func, args, kwargs)
            if all(
                isinstance(x, (Tensor, int, float, complex, str, tuple, list)) and not _traced_override(x) for x in args
            ):
                return private.graph_call("call_enabled", name, *args, **kwargs)
        elif not name and private.is_higher_order(func):  # such as torch.cond, or a checkpoint being compiled
            args = [rerouted(x) if callable(x) else x for x in args]
        return func(*args, **kwargs)

    def before_checkpoint(self) -> None:
        """Called as a checkpoint starts inside the mode."""


def _traced_override(x: object) -> bool:
    return isinstance(x, Tensor) and _overrides(x)


def rerouted(function: Any) -> Any:
    """The function, run inside `enable()`."""

    def inside(*args: Any, **kwargs: Any) -> Any:
        def call() -> Any:
            with enable():
                return function(*args, **kwargs)

        if not is_dynamo_compiling() and (traced := symbolically(function, args, kwargs)):
            return traced[0]
        return private.despite_side_effects(call)

    return inside


def _decorate(function: F) -> F:
    return wraps(function, updated=())(rerouted(function))  # type: ignore[return-value]


class _Checkpoints:
    """Makes a checkpoint that starts inside `enable()` recompute inside it too, wherever backward runs.

    Otherwise the second pass would run torch's ops, which save other tensors and have other gradients.
    torch offers no hook for this, so two of its methods are wrapped while any thread is in a block.
    """

    def __init__(self) -> None:
        self.lock, self.blocks = threading.Lock(), 0
        self.methods: list[tuple[type, str, Any, Any]] = []  # each with the original and its replacement

    def __enter__(self) -> None:
        with self.lock:
            if not self.methods:
                self.methods = [
                    (owner, name, vars(owner)[name], new) for owner, name, new in private.checkpoint_patches(self._wrap)
                ]
                private.hide_from_dynamo(Reroute.__torch_function__)
            self.blocks += 1
            for owner, name, _, replacement in self.methods * (self.blocks == 1):
                setattr(owner, name, replacement)

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.blocks -= 1
            for owner, name, original, _ in self.methods * (self.blocks == 0):
                setattr(owner, name, original)

    @staticmethod
    def _wrap(function: Any) -> Any:
        modes = private.modes_of(Reroute)
        for mode in modes:
            mode.before_checkpoint()
        return rerouted(function) if modes else function


checkpoints = _Checkpoints()


class enable:
    """A context manager, and a wrapper of functions and modules, inside which torch's own ops run on torch_phi.

    It covers functions, methods and operators on floating and complex tensors, in the calling thread.
    """

    def __init__(self) -> None:
        self._mode, self._used = Reroute(), is_dynamo_compiling()

    def __enter__(self) -> None:
        if not is_dynamo_compiling():
            self._used = True
            checkpoints.__enter__()
        self._mode.__enter__()

    def __exit__(self, *error: Any) -> None:
        self._mode.__exit__(*error)
        if not is_dynamo_compiling():
            checkpoints.__exit__()

    def __call__(self, function: F) -> F:
        self._used = True
        if isinstance(function, torch.nn.Module):
            return wrapped_module(function, _decorate)
        if inspect.isclass(function) or inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("enable(): cannot decorate a class or an async function; use it on a method or in a `with`")
        if inspect.isgeneratorfunction(function):
            return private.decorated(lambda: self, function)
        return _decorate(function)

    def __del__(self) -> None:
        if not getattr(self, "_used", True):
            message = "phi.enable() does nothing by itself: write `with phi.enable():`, or wrap a function or a module"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
