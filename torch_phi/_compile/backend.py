"""The back end "phi" of torch.compile, and `compile`, which also covers the code that Dynamo cannot trace."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, overload

import torch
from torch import Tensor, fx
from torch.utils.checkpoint import checkpoint

import torch_phi._private as private
from torch_phi._compile.rewrite import rewrite
from torch_phi._fusion.enable import Reroute, enable
from torch_phi._fusion.wrapping import wrapped_module
from torch_phi._private import F


def _checkpointed(body: fx.GraphModule, *args: Any, **kwargs: Any) -> Any:
    """The traced form of a checkpoint counts on a compiler to replay random numbers, so run the eager one."""
    kwargs.update(private.checkpoint_options(body), use_reentrant=False)
    return checkpoint(body, *args, **kwargs)


def as_eager(module: fx.GraphModule) -> Callable[..., Any]:
    for each in module.modules():
        if isinstance(each, fx.GraphModule):
            for node in each.graph.nodes:
                if private.is_higher_order(node.target) and node.target.name() == "tag_activation_checkpoint":
                    node.target = _checkpointed
            each.recompile()
    return module.forward


def outside_enable(graph: Callable[..., Any]) -> Callable[..., Any]:
    """The graph holds what `enable()` would do, so its calls need not pay for the mode."""

    def call(*args: Any) -> Any:
        return private.without_mode(Reroute, graph, *args)

    return call


def phi(
    module: fx.GraphModule, inputs: Sequence[Any], mode: str | None = None, options: dict[str, Any] | None = None
) -> Callable[..., Any]:
    """Fuse the graph's regions. The rest runs as eager torch, as CUDA graphs, or through Inductor, by `mode`."""
    if mode is not None:
        private.check_mode(mode)
    rewrite(module)
    if mode == "reduce-overhead" and any(isinstance(x, Tensor) and x.is_cuda for x in inputs):
        return outside_enable(private.with_cuda_graphs(module, inputs))
    if options or mode not in (None, "reduce-overhead"):
        return outside_enable(private.with_inductor(module, inputs, mode, options))
    return outside_enable(as_eager(module))


@dataclass(frozen=True)
class Compiler:
    """Wraps a function. Equal options compare equal, so that modules of one class share their compiled code."""

    options: dict[str, Any] = field(compare=False)
    key: str

    def __call__(self, function: Any) -> Any:
        return enable()(torch.compile(function, **self.options))


def wrap(model: F, options: dict[str, Any]) -> F:
    if not callable(model):
        raise TypeError(f"compile(): argument 'model' must be callable, not {type(model).__name__}")
    compiler = Compiler(options, repr(options))
    return wrapped_module(model, compiler) if isinstance(model, torch.nn.Module) else compiler(model)


@overload
def compile(model: F, **options: Any) -> F: ...
@overload
def compile(model: None = None, **options: Any) -> Callable[[F], F]: ...
def compile(model: Any = None, **options: Any) -> Any:
    """`torch.compile` with torch_phi's back end. It takes the same options, but for `backend`.

    A module stays one, with the same parameters and `state_dict` keys. Code that cannot be traced runs as under
    `enable()`.
    """
    if options.pop("backend", "phi") != "phi":
        raise TypeError("compile(): the back end is torch_phi's; pass a `mode` or `options` to go on to Inductor")
    return partial(compile, **options) if model is None else wrap(model, options | {"backend": phi})
