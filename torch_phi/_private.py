"""Every use of a private part of torch. tests/test_private.py checks most alone; feature tests cover the rest.

Only what every call needs is bound on import, so that a rename in torch breaks no more than one feature.
"""

import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active, _is_tracing, _len_torch_dispatch_stack
from torch.autograd import forward_ad
from torch.autograd import profiler as profiler
from torch.compiler import is_dynamo_compiling

T = TypeVar("T")
S = TypeVar("S", bound=Tensor)
F = TypeVar("F", bound=Callable[..., Any])

any_autocast = torch._C._is_any_autocast_enabled
torch_function_modes = torch._C._is_torch_function_mode_enabled


def watched() -> bool:
    """Whether something must see each op: torch.compile, a mode, torch.func, the JIT tracer or forward mode."""
    return (
        is_dynamo_compiling()
        or torch_function_modes()
        or _are_functorch_transforms_active()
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
    named: Any = type(op.title().replace("_", ""), (function,), {})
    named._backward_cls.apply = named.backward
    return super(torch.autograd.Function, named).apply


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
    """Whether it is an op that takes functions, other than that of `traced_under`."""
    return isinstance(function, torch._ops.HigherOrderOperator) and not is_traced_under(function)


def is_traced_under(function: object) -> bool:
    from torch._higher_order_ops.wrap import dynamo_bypassing_wrapper

    return function is dynamo_bypassing_wrapper


def checkpoint_patches(wrap: Callable[[Any], Any]) -> list[tuple[type, str, Any]]:
    """(class, attribute, replacement) for each kind of checkpoint, to pass the function that it reruns to `wrap`."""
    from torch.utils.checkpoint import CheckpointFunction, _CheckpointFrame

    def wrapping(original: Any) -> Any:
        return lambda first, function, *args, **kwargs: original(first, wrap(function), *args, **kwargs)

    return [
        (_CheckpointFrame, "__init__", wrapping(_CheckpointFrame.__init__)),
        (CheckpointFunction, "forward", staticmethod(wrapping(CheckpointFunction.forward))),
    ]


def modes_of(kind: type[T]) -> list[T]:
    """The torch function modes of a class that are active in this thread, from the outermost."""
    stack = torch.overrides._get_current_function_mode_stack() if torch_function_modes() else []
    return [mode for mode in stack if isinstance(mode, kind)]


@cache
def hide_from_dynamo(function: F) -> F:
    """Where torch.compile has given up on the caller, it leaves alone this function and all that it calls."""
    frames: Any = torch._C._dynamo.eval_frame
    frames.set_code_exec_strategy(
        function.__code__, frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
    )
    return function


def traced_under(wrap: Any, instead: Any, function: Any, args: Any, kwargs: Any) -> Any:
    """While torch.compile traces: trace a function into a graph of its own, which is to run as `wrap(graph)`.

    In forward mode, which that graph could not see, trace `instead(function)`.
    """
    if _admit("run"):
        return instead(function)(*args, **kwargs)
    return torch.ops.higher_order.dynamo_bypassing_wrapper(wrap, lambda: function(*args, **kwargs))


def despite_side_effects(function: Callable[[], Any]) -> Any:
    """Call a function that enters and leaves a mode, which torch.compile otherwise refuses inside a checkpoint."""
    if torch.compiler.is_dynamo_compiling():
        return torch._dynamo.utils._disable_side_effect_safety_checks_for_current_subtracer(function)
    return function()


def version(x: Tensor) -> int:
    """The count of writes to a tensor that was not made in inference mode."""
    return x._version


def autograd_setting() -> tuple[object, ...]:
    """Grad mode, then all else that decides how autograd records an op. A Function's forward turns off forward mode."""
    hooks = torch._C._autograd._top_saved_tensors_default_hooks(True)
    level = torch._C._functorch.maybe_current_level()
    return torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled(), hooks, level, forward_ad._current_level


def in_custom_function(outer: tuple[object, ...]) -> bool:
    """Whether a Function's forward has been entered since that `autograd_setting`."""
    return bool(outer[1]) and not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()


def transforming() -> bool:
    """Whether a tensor may be differentiated whatever its `requires_grad` says."""
    return _are_functorch_transforms_active() or forward_ad._current_level >= 0


def jit_tracing() -> bool:
    return _is_tracing()


def shares_memory(x: Tensor | None, other: Tensor) -> bool:
    """Under a transform, whose tensors hide their memory, any two may."""
    return x is not None and (_are_functorch_transforms_active() or torch._C._is_alias_of(x, other))  # type: ignore[attr-defined]


def copy_saved(node: Any, target: Tensor) -> bool:
    """Have a Function's node keep copies of the saved tensors that share memory with `target`, if it can."""
    try:
        pairs = list(zip(node.saved_tensors, node._raw_saved_tensors, strict=True))
    except RuntimeError:  # its backward has run, or nothing leads to it any more
        return True
    try:
        for saved, raw in pairs:
            if shares_memory(saved, target):
                raw.register_hooks(torch.clone, lambda x: x)
    except RuntimeError:  # it has hooks already
        return False
    return True


def hollow(kind: type[S], shape: Any, strides: Any, dtype: torch.dtype, device: torch.device) -> S:
    """A tensor of a subclass, with no memory."""
    return Tensor._make_wrapper_subclass(kind, shape, strides, dtype=dtype, device=device)


def become(x: Any, value: Any) -> None:
    """Make x the very object of a plain tensor with this value, unless a tracer or autograd holds on to x."""
    with without_torch_function():
        trained = value.is_leaf and value.requires_grad  # a view of it would not get its .grad
        if type(value) is Tensor and not (trained or watched()) and x._use_count() == 1 and not weakref.getweakrefs(x):
            torch.utils.swap_tensors(x, value.view_as(value))


def cached_lengths(jagged: Any) -> tuple[int | None, int | None]:
    """The least and greatest row length of a jagged tensor, on which the shape of its padded form depends."""
    return jagged._maybe_min_seqlen, jagged._maybe_max_seqlen


def without_mode(kind: type, function: Callable[..., T], *args: Any) -> T:
    """Call a function with the innermost torch function modes suspended, as far as they are of this class."""
    if not isinstance(torch.overrides._get_current_function_mode(), kind):
        return function(*args)
    mode = torch.overrides._pop_mode()
    try:
        return without_mode(kind, function, *args)
    finally:
        torch.overrides._push_mode(mode)


def storage_key(x: Tensor) -> int:
    """The same for fake tensors that share memory."""
    return x.untyped_storage()._cdata


def any_transformed(values: Iterable[object]) -> bool:
    """Whether one of these is a tensor inside a torch.func transform."""
    return any(isinstance(x, Tensor) and torch._C._functorch.is_functorch_wrapped_tensor(x) for x in values)


def opens_forward_mode(nodes: Iterable[torch.fx.Node]) -> bool:
    return any(node.target is torch._C._enter_dual_level for node in nodes)


def checkpoint_options(body: torch.fx.GraphModule) -> dict[str, Any]:
    """The `context_fn` of a traced checkpoint, which Dynamo takes out of its arguments."""
    return {"context_fn": body.meta["_checkpoint_context_fn"]} if "_checkpoint_context_fn" in body.meta else {}


def check_mode(mode: str) -> None:
    """Raises for what is not a mode of torch.compile."""
    torch._inductor.list_mode_options(mode)


def with_cuda_graphs(module: torch.fx.GraphModule, inputs: Any) -> Callable[..., Any]:
    """torch's back end "cudagraphs", which captures eager kernels and so does not need Inductor to know them."""
    return torch._dynamo.lookup_backend("cudagraphs")(module, inputs)


def with_inductor(module: torch.fx.GraphModule, inputs: Any, mode: str | None, options: Any) -> Callable[..., Any]:
    return torch._TorchCompileInductorWrapper(mode, options, None)(module, inputs)
