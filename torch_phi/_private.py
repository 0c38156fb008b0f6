"""Every use of a private part of torch. tests/test_private.py checks most alone; feature tests cover the rest.

Only what every call needs is bound on import, so that a rename in torch breaks no more than one feature.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active, _is_tracing, _len_torch_dispatch_stack
from torch.autograd import forward_ad
from torch.autograd import profiler as profiler

F = TypeVar("F", bound=Callable[..., Any])

any_autocast = torch._C._is_any_autocast_enabled
torch_function_modes = torch._C._is_torch_function_mode_enabled


def intercepted() -> bool:
    """Whether something must see each op: torch.func, a dispatch mode, the JIT tracer or forward mode."""
    return (
        _are_functorch_transforms_active()
        or _len_torch_dispatch_stack() > 0
        or forward_ad._current_level >= 0
        or _is_tracing()
    )


def tensor_guard(tensors: list[Tensor]) -> Callable[..., bool]:
    """A test, in C++, of whether other tensors have the classes, dtypes, devices, layouts and flags of these."""
    sizes, strides = [list(x.shape) for x in tensors], [list(x.stride()) for x in tensors]
    guards: Any = torch._C._dynamo.guards
    return guards.TensorGuards(*tensors, dynamic_dims_sizes=sizes, dynamic_dims_strides=strides).check


def profiled(name: str) -> AbstractContextManager[object]:
    return torch._C._profiler._RecordFunctionFast(f"torch_phi::{name}")


def skipping_autograd() -> AbstractContextManager[object]:
    return torch._C._AutoDispatchBelowAutograd()


def without_torch_function() -> AbstractContextManager[object]:
    return torch._C.DisableTorchFunction()


def forward_mode() -> AbstractContextManager[object]:
    """Turn forward mode back on inside `jvp`. Without it, an outer jvp silently sees zero."""
    return forward_ad._set_fwd_grad_enabled(True)


def exporting_to_onnx() -> bool:
    return "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()


def traces(x: Tensor) -> bool:
    """Whether x is one of the tensors that torch traces with."""
    subclasses = torch._subclasses
    return isinstance(x, subclasses.fake_tensor.FakeTensor | subclasses.functional_tensor.FunctionalTensor)


def wraps_tensors(x: object) -> bool:
    """Whether x is of a subclass that implements torch's ops itself, and so cannot know ours."""
    return isinstance(x, Tensor) and type(x).__torch_dispatch__ is not Tensor.__torch_dispatch__ and not traces(x)


@cache
def recorder(function: type[torch.autograd.Function], op: str) -> Callable[..., Any]:
    """`apply` of a subclass that is named after the op, without the Python wrappers on either pass."""
    named: Any = type(function)(op.title().replace("_", ""), (function,), {})  # type: ignore[call-overload]
    named._backward_cls.apply = named.backward
    return super(torch.autograd.Function, named).apply  # type: ignore[misc]


@cache
def single_level(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """`apply` for an op's autograd kernel, which torch.func calls once for each of its levels."""
    from torch._functorch.utils import enable_single_level_autograd_function

    methods = {name: staticmethod(getattr(function, name)) for name in ("forward", "backward", "jvp")}
    twin: Any = type(function.__name__, (torch.autograd.function._SingleLevelFunction,), methods)

    def record(*args: Any) -> Any:
        with enable_single_level_autograd_function():
            return twin.apply(*args)

    return record


def below_autograd(op: Callable[..., Any]) -> Callable[..., Any]:
    """`op` for a Function's forward to call: past this level of autograd, but seen by outer levels."""
    backward, forward = torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled()

    def redispatch(*args: Any) -> Any:
        with torch.set_grad_enabled(backward), forward_ad._set_fwd_grad_enabled(forward), skipping_autograd():
            return op(*args)

    return redispatch


def allow_writes(view: Tensor, source: Tensor) -> Tensor:
    """Let a view that a Function returned be written in place wherever torch's own view could be."""
    autograd: Any = torch._C._autograd
    meta = autograd._get_creation_meta(source) if source._is_view() else autograd.CreationMeta.DEFAULT
    autograd._set_creation_meta(view, meta)
    return view


def old_vmap(operands: list[Tensor], rule: Callable[[int, list[Tensor], list[bool]], list[Tensor]]) -> list[Tensor]:
    """Apply a batching rule to tensors of the vmap behind `is_grads_batched`, at its innermost level."""
    remove, add = torch._remove_batch_dim, torch._add_batch_dim
    for level in reversed(range(64)):
        opened = [remove(x, level, 0, 0) for x in operands]  # of length 0 where x has no such level
        if size := max(map(len, opened)):
            tensors = [moved if len(moved) else x for moved, x in zip(opened, operands, strict=True)]
            return [add(result, 0, level) for result in rule(size, tensors, [len(x) > 0 for x in opened])]
    raise RuntimeError("torch_phi: batched gradients need a batch of at least one")


def constant_when_compiled(function: F) -> F:
    """`torch.compiler.assume_constant_result`, without importing the compiler."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


_IN_GRAPH: dict[str, Callable[..., Any]] = {}


def in_graph(function: F) -> F:
    """Mark a function that torch.compile is to put in its graph as one node, when `graph_call` names it."""
    _IN_GRAPH[function.__name__] = function
    return function


@constant_when_compiled
def _admit(name: str) -> bool:
    """Done while torch.compile traces, since importing it is slow. Returns whether forward mode is open."""
    torch.compiler.allow_in_graph(_IN_GRAPH[name])
    return forward_ad._current_level >= 0


def graph_call(name: str, *args: Any, **kwargs: Any) -> Any:
    """A compiled graph opens forward mode behind Python's back, so then the function gets `dual=True`."""
    dual = {"dual": True} if _admit(name) else {}
    return _IN_GRAPH[name](*args, **kwargs, **dual)


@contextmanager
def dual_level_noted() -> Iterator[None]:
    before, forward_ad._current_level = forward_ad._current_level, 0
    try:
        yield
    finally:
        forward_ad._current_level = before


def decorated(context: Callable[[], Any], function: F) -> F:
    """As torch.no_grad() decorates, so generators too."""
    return torch.utils._contextlib.context_decorator(context, function)


def is_higher_order(function: object) -> bool:
    return isinstance(function, torch._ops.HigherOrderOperator)


def checkpoint_patches(wrap: Callable[[Any], Any]) -> list[tuple[type, str, Any]]:
    """(class, attribute, replacement) for each kind of checkpoint, to pass the function that it reruns to `wrap`."""
    from torch.utils.checkpoint import CheckpointFunction, _CheckpointFrame

    def wrapping(original: Any) -> Any:
        return lambda first, function, *args, **kwargs: original(first, wrap(function), *args, **kwargs)

    return [
        (_CheckpointFrame, "__init__", wrapping(_CheckpointFrame.__init__)),
        (CheckpointFunction, "forward", staticmethod(wrapping(CheckpointFunction.forward))),
    ]


def in_mode(kind: type) -> bool:
    """Whether a torch function mode of this class is active in this thread."""
    return torch_function_modes() and any(
        isinstance(mode, kind) for mode in torch.overrides._get_current_function_mode_stack()
    )


def despite_side_effects(function: Callable[[], Any]) -> Any:
    """Call a function that enters and leaves a mode, which torch.compile otherwise refuses inside a checkpoint."""
    if torch.compiler.is_dynamo_compiling():
        return torch._dynamo.utils._disable_side_effect_safety_checks_for_current_subtracer(function)
    return function()


def version(x: Tensor) -> int | None:
    """The count of writes to a tensor, or None where it cannot be known."""
    return None if torch.compiler.is_dynamo_compiling() or x.is_inference() else x._version


def cached_lengths(jagged: Any) -> tuple[int | None, int | None]:
    """The least and greatest row length of a jagged tensor, on which the shape of its padded form depends."""
    return jagged._maybe_min_seqlen, jagged._maybe_max_seqlen
