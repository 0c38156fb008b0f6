"""Record a fused body as it runs on real tensors. An op that fuses returns a stand-in, computed when first needed."""

import copy
import weakref
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NoReturn

import torch
from torch import Tensor

import torch_phi._private as private
from torch_phi._autograd.paths import PLAIN
from torch_phi._fusion.chain import Chain
from torch_phi._fusion.enable import Reroute
from torch_phi._fusion.nodes import Node, Unfusible, under
from torch_phi._fusion.routes import Route, builtin, name_of, overwritten, recorded, respelled, route_of, written
from torch_phi._fusion.schedule import compute, laid_out, outer_to_inner

FEW = 2  # elements

# What a stand-in answers itself.
_METADATA = frozenset(
    [
        "shape",
        "size",
        "dim",
        "ndim",
        "ndimension",
        "numel",
        "nelement",
        "__len__",
        "dtype",
        "device",
        "layout",
        "is_complex",
        "is_floating_point",
        "is_signed",
        "is_cpu",
        "is_cuda",
        "is_mps",
        "is_meta",
        "is_sparse",
        "is_nested",
        "is_quantized",
        "get_device",
        "element_size",
        "itemsize",
        "nbytes",
        "stride",
        "is_contiguous",
        "result_type",
        "__hash__",
    ]
)
_AUTOGRAD = ("autograd_grad", "autograd_backward", "backward", "register_hook", "retain_grad")


def refuse(what: str) -> NoReturn:
    raise NotImplementedError(f"fuse: {what} cannot be part of a fused function; move it outside")


def mapped(function: Callable[[Any], Any], x: Any) -> Any:
    """Apply a function to each leaf of nested tuples, lists and dicts. A container whose leaves all stay, stays."""
    if type(x) is slice:
        return slice(*mapped(function, (x.start, x.stop, x.step)))
    if not isinstance(x, tuple | list | dict):
        return function(x)
    before = list(x.values()) if isinstance(x, dict) else x
    items = [mapped(function, item) for item in before]
    if all(new is old for new, old in zip(items, before, strict=True)):
        return x
    if isinstance(x, dict):
        twin = copy.copy(x)
        for key, item in zip(x, items, strict=True):
            twin[key] = item
        return twin
    return type(x)(*items) if hasattr(x, "_fields") else type(x)(items)


def real(x: Any) -> Any:
    return x.tape.value_of(x) if type(x) is StandIn else x


class StandIn(Tensor):
    """A tensor with a shape, a dtype and a device, but no memory yet."""

    tape: "Tape"
    node: Node
    value: Tensor | None = None
    root: Node  # the value that it is a view of, or its own
    path: tuple[Callable[[Tensor], Tensor], ...]  # the views that lead from there
    family: object  # the same for a value and its views

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*mapped(real, args), **mapped(real, kwargs or {}))

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        refuse(f"{func}, called by TorchScript, an extension or a custom autograd.Function on a fused value,")


class Tape(Reroute):
    """The mode in which a body runs. What does not fuse runs at once, as under `enable()`."""

    def __init__(self) -> None:
        super().__init__()
        self.chain, self.setting = Chain(torch.is_grad_enabled()), private.autograd_setting()
        self.inputs: dict[int, Node] = {}  # by the id of the tensor, which the chain keeps alive
        self.pending: list[weakref.ref[StandIn]] = []
        self.handed: list[weakref.ref[StandIn]] = []  # those with a value
        self.views: dict[int, tuple[weakref.ref[Tensor], Node]] = {}  # real views, which a kernel reads through
        self.versions: dict[Node, int] = {}
        self.given: set[Node] = set()  # the nodes whose tensor some stand-in has
        self.launched: list[Any] = []  # the autograd nodes of the kernels that have run
        self.absorbed: set[Node] = set()  # the values inside them that need a gradient

    @property
    def recording(self) -> bool:
        """Not inside no_grad, a custom Function, a checkpoint or a transform that the body has entered."""
        return private.autograd_setting() == self.setting

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        route, kwargs = route_of(name_of(func)), kwargs or {}
        if route.name == "requires_grad" and not route.in_place and self._owns(args[0]) and not private.transforming():
            return args[0].node.grad
        if route.name in _METADATA and not route.in_place:
            with private.without_torch_function():
                return func(*[x if type(x) is not StandIn or x.value is None else x.value for x in args], **kwargs)
        if (route.binders or route.compose) and not _trifling(args) and self.recording:
            try:
                return self._record(func, route, args, respelled(kwargs) if kwargs else kwargs, kwargs)
            except Unfusible:
                pass
        if route.name in _AUTOGRAD:
            self._before_autograd(route, (args, kwargs))
        for target in written(route, args, kwargs):
            if isinstance(target, Tensor):
                self._before_write(target, route)
        args = [self._blank(x) if _needs_no_values(route.name, k) else x for k, x in enumerate(args)]
        result = super().__torch_function__(func, types, mapped(real, args), mapped(real, kwargs))
        self._forget()
        return result

    def _record(self, func: Any, route: Route, args: Sequence[Any], kwargs: dict[str, Any], original: Any) -> Any:
        first: Any = args[0] if args else kwargs.get("input")
        own = self._owns(first)
        in_place = route.in_place or kwargs.get("inplace")
        if in_place:
            if not own:
                raise Unfusible
            kwargs = {key: x for key, x in kwargs.items() if key != "inplace"}
        nodes = [mapped(self._node, x) if type(x) in (tuple, list) else self._node(x) for x in args]
        result = recorded(self.chain, route, nodes, {key: mapped(self._node, x) for key, x in kwargs.items()})
        if in_place:
            if route.view or not isinstance(result, Node) or self._relatives(first):
                raise Unfusible
            first.root = first.node = overwritten(self.chain, first.node, result)
            first.path = ()
            return first
        if nodes and result is nodes[0] and not route.name.startswith("view_as"):
            return first
        if route.view and not own:
            views = func(*mapped(real, args), **mapped(real, original))
            for view, node in zip(*((views, result) if type(result) is tuple else ([views], [result])), strict=True):
                if type(view) in PLAIN or private.traces(view):
                    self.views[id(view)] = weakref.ref(view), node
            return views
        results = [self._stand_in(x) for x in (result if type(result) is tuple else [result])]
        for index, x in enumerate(results if route.view else ()):
            step = partial(_view, func, args[1:], {key: x for key, x in original.items() if x is not first}, index)
            x.root, x.path, x.family = first.root, (*first.path, step), first.family
        return tuple(results) if type(result) is tuple else results[0]

    def _owns(self, x: object) -> bool:
        return type(x) is StandIn and x.value is None and x.tape is self

    def _stand_in(self, node: Any) -> StandIn:
        x = private.hollow(StandIn, node.shape, node.strides, node.dtype, node.device)
        x.tape, x.node, x.root, x.path, x.family = self, node, node, (), object()
        self.pending.append(weakref.ref(x))
        return x

    def _node(self, x: Any) -> Any:
        if not isinstance(x, Tensor):
            return builtin(x)
        if type(x) is StandIn:
            if self._owns(x):
                return x.node
            x = real(x)
        if (view := self.views.get(id(x))) and view[0]() is x:
            return view[1]
        if (node := self.inputs.get(id(x))) is None:
            node = self.inputs[id(x)] = self.chain.tensor(x)
            if not x.is_inference():
                self.versions[node] = private.version(x)
        return node

    def _blank(self, x: Any) -> Any:
        if type(x) is not StandIn or x.value is not None:
            return x
        return torch.empty_strided(x.node.shape, x.node.strides, dtype=x.node.dtype, device=x.node.device)

    def _waiting(self) -> list[StandIn]:
        return [x for ref in self.pending if (x := ref()) is not None and x.value is None]

    def _relatives(self, x: StandIn) -> list[StandIn]:
        return [other for other in self._waiting() if other.family is x.family and other is not x]

    def value_of(self, x: StandIn) -> Tensor:
        if x.value is None or x.node.grad:
            inside = private.autograd_setting()[1:] != self.setting[1:]
            if inside and x.node.grad and (x.value is None or private.in_custom_function(self.setting)):
                refuse(
                    "a custom autograd.Function, saved-tensor hooks or a transform on a value that the body computed"
                )
        if x.value is None:
            with torch.set_grad_enabled(self.chain.grad_enabled):
                self._compute([x, *self._relatives(x)])
        assert x.value is not None
        return x.value

    def _compute(self, stand_ins: Sequence[StandIn], last: bool = False) -> None:
        values = self.chain.values
        if any(node in values and version != private.version(values[node]) for node, version in self.versions.items()):
            refuse("a write that it cannot see, to a tensor that the chain has already used,")
        families: dict[object, list[StandIn]] = {}
        for x in stand_ins:
            families.setdefault(x.family, []).append(x)
        # A view with nothing left to share memory with is computed by itself.
        targets = [members[0].root if members[1:] else members[0].node for members in families.values()]
        kernels = compute(tuple(targets), values)
        for node, members in zip(targets, families.values(), strict=True):
            value = values[node].clone() if node in self.given or node.op is None else values[node]
            with private.without_torch_function():
                strides = next((x.stride() for x in members if not (x.path and members[1:])), node.strides)
            if len(strides) > 1 and not (type(value) in PLAIN and value.stride() == strides):
                value = laid_out(value, outer_to_inner(node.shape, strides))
            self.given.add(node)
            for x in members:
                x.value = reduce(lambda base, view: view(base), x.path if members[1:] else (), value)
                self.handed.append(weakref.ref(x))
        for kernel in () if last else kernels:
            self.launched += {values[node].grad_fn for node in kernel.results} - {None}
            self.absorbed.update(node for node in kernel.steps if node.grad and node not in kernel.results)

    def _before_autograd(self, route: Route, arguments: Any) -> None:
        """A call that differentiates by a value, or hooks it, needs that value to be a link of autograd's graph."""
        found: list[StandIn] = []
        mapped(lambda x: found.append(x) if self._owns(x) else None, arguments)
        if any(x.node in self.absorbed for x in found):
            refuse(f"{route.name} on a value from the middle of a kernel that has already run")
        self._compute(list({id(y): y for x in found for y in (x, *self._relatives(x))}.values()))

    def _before_write(self, target: Tensor, route: Route) -> None:
        """Whatever has read the memory, or is yet to, gets a copy of it."""
        target = real(target)
        values = self.chain.values
        self._forget()
        with torch.set_grad_enabled(self.chain.grad_enabled):
            for node, x in values.items():
                if node.device and private.shares_memory(x[0] if type(x) is tuple else x, target):
                    values[node] = mapped(torch.clone, x)
                    self.inputs.pop(id(x), None)
                    self.versions.pop(node, None)
        self.views = {key: view for key, view in self.views.items() if not private.shares_memory(view[0](), target)}
        for launched in self.launched:
            if not private.copy_saved(launched, target):
                refuse(f"in-place {route.name} on a tensor that an earlier kernel keeps for backward")

    def _forget(self) -> None:
        """Let go of the tensors that nothing waits on, so that a long body holds no more memory than in torch."""
        if self.chain.values:
            waiting, values = self._waiting(), self.chain.values
            self.pending = [weakref.ref(x) for x in waiting]
            self.handed = [ref for ref in self.handed if ref() is not None]
            self.views = {key: view for key, view in self.views.items() if view[0]() is not None}
            live = set(under([x.node for x in waiting] + [node for _, node in self.views.values()]))
            for node in [node for node in values if node not in live]:
                del values[node]
                self.versions.pop(node, None)
            self.inputs = {key: node for key, node in self.inputs.items() if node in live}

    def before_checkpoint(self) -> None:
        with private.without_torch_function():
            self._compute(self._waiting())

    def compute_rest(self) -> None:
        """After the body has ended, the stand-ins that are still alive are its results."""
        if waiting := self._waiting():
            self._compute(waiting, last=True)
        self.chain.values.clear()

    def release(self) -> None:
        """Turn each stand-in that the body has left in an object of its own into the tensor that it stands for."""
        left = [x for ref in self.handed if (x := ref()) is not None]
        self.handed, self.pending, self.launched = [], [], []
        for x in left:
            private.become(x, x.value)


def _trifling(args: Sequence[Any]) -> bool:
    """Whether a call only works on a few constants, as checks of arguments do. Recording it would cost more."""
    for x in args:
        if type(x) not in (int, float) and (type(x) is not Tensor or x.numel() > FEW or x.requires_grad):
            return False
    return bool(args) and not private.transforming()


def _view(func: Any, args: Sequence[Any], kwargs: dict[str, Any], index: int, base: Tensor) -> Tensor:
    result = func(base, *args, **kwargs)
    return result[index] if isinstance(result, tuple) else result


def _needs_no_values(name: str, place: int) -> bool:
    """Whether a function reads only the shape, dtype and device of the argument at this place."""
    if place == 0:
        return name.startswith("new_") or name.endswith("_like")
    return place == 1 and (name == "to" or name.endswith("_as"))
