"""Decide which nodes of a Dynamo graph fuse, and record them as `fuse` would."""

import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, fx

from csrc_py.ir.promotion import inexact
from csrc_py.planning.layout import same
from torch_phi._autograd.evaluation import NUMBERS
from torch_phi._compile.memory import Memory, example
from torch_phi._fusion.chain import Chain
from torch_phi._fusion.enable import call_of, improvement
from torch_phi._fusion.nodes import Node, Unfusible, under
from torch_phi._fusion.routes import OURS, builtin, overwritten, recorded, respelled, route_of

LARGE = 4096  # the elements from which a pass over memory costs more than a call

Value = Node | tuple[Node, ...]


def improves(node: fx.Node) -> bool:
    """Whether `enable()` would take the call, in either grad mode."""
    name, args = call_of(node)
    with torch.enable_grad():
        return name == OURS or improvement(name, *fx.node.map_arg((args, dict(node.kwargs)), example)) is not None


def is_large(node: fx.Node) -> bool:
    sizes = [x.numel() for each in (node, *node.all_input_nodes) if isinstance(x := example(each), Tensor)]
    return any(type(size) is not int or size >= LARGE for size in sizes)


class Regions:
    """`fused` has the value of each node that fuses, and `left` the reason of each one that could and does not.

    `uses` has, for every other node, the fused values that it needs; `sources`, what each input of the chain is.
    """

    def __init__(self, graph: fx.Graph) -> None:
        self.memory = Memory(graph)
        self.left: dict[fx.Node, str] = {}
        count = -1
        while count < len(self.left):  # a write that is left to torch can rule out the ops before it
            count = len(self.left)
            self._record_all()
            if count == len(self.left):
                self._leave_the_useless()

    def _record_all(self) -> None:
        memory = self.memory
        self.chain = Chain(grad_enabled=True, autocast=False)  # an op that autocast changes gets the wrong dtype
        self.fused: dict[fx.Node, Value] = {}
        self.uses: dict[fx.Node, dict[fx.Node, Value]] = {}
        self.sources: dict[Node, tuple[Any, int]] = {}  # with the place in the graph after which it may be read
        self.origins: dict[Node, fx.Node] = {}
        self._symbols: dict[int, fx.Node] = {}
        self._inputs: dict[fx.Node, Node] = {}
        self._live: dict[fx.Node, Value] = {}
        self._start = -1
        real_writes = [node for node in memory.writes if node in self.left or not self._has_route(node)]
        self.last_write = {key: memory.place[node] for node in real_writes for key in memory.writes[node]}
        for place, node in enumerate(memory.nodes):
            self.uses[node] = {x: self._live[x] for x in node.all_input_nodes if x in self._live}
            if node not in self.left and self._has_route(node):
                try:
                    self.fused[node] = self._live[node] = self._record(node, place)
                except Unfusible as reason:
                    self.left[node] = str(reason)
            elif memory.is_barrier(node):
                later = (x for x in self._live if any(memory.place[user] > place for user in x.users))
                self.uses[node] |= {x: self._live[x] for x in later}
                self._live, self._inputs, self._start = {}, {}, place

    def _has_route(self, node: fx.Node) -> bool:
        if not node.op.startswith("call") or not self.memory.storages[node]:
            return False
        route = route_of(call_of(node)[0])
        return bool(route.binders or route.compose)

    def _argument(self, x: fx.Node) -> Any:
        if x in self._live:
            return self._live[x]
        value = example(x)
        if type(value) in NUMBERS:
            self._symbols[id(value)] = x
            return value
        if not isinstance(value, Tensor):
            raise Unfusible("it takes something other than tensors and numbers")
        if x not in self._inputs:
            self._inputs[x] = node = self.chain.tensor(value)
            writes = [self.last_write.get(key, -1) for key in self.memory.storages[x]]
            self.sources[node] = x, max(self._start, self.memory.place[x], *writes)
        return self._inputs[x]

    def _record(self, node: fx.Node, place: int) -> Value:
        memory, (name, args), slots = self.memory, call_of(node), self.chain.slots
        touched = (key for x in (node, *node.all_input_nodes) for key in memory.storages[x])
        if any(self.last_write.get(key, -1) > place for key in touched):
            raise Unfusible("a later op writes to one of its tensors")
        if node.target is operator.getitem and type(self._live.get(args[0])) is tuple and type(args[1]) is int:
            return self._live[args[0]][args[1]]  # type: ignore[index]
        kwargs = {key: x for key, x in respelled(node.kwargs).items() if key != "inplace"}
        nodes, keywords = fx.node.map_aggregate(
            (args, kwargs), lambda x: self._argument(x) if isinstance(x, fx.Node) else builtin(x)
        )
        result = recorded(self.chain, route_of(name), nodes, keywords)
        if node in memory.writes:
            if (
                not (isinstance(result, Node) and memory.is_private(node))
                or memory.place[memory.family(node)[0]] < self._start
            ):
                raise Unfusible("it writes to a tensor that something else can see")
            result = overwritten(self.chain, nodes[0], result)
        self._check(result, example(node))
        if node in memory.writes:
            self._live.update(dict.fromkeys([x for x in memory.family(node) if memory.place[x] < place], result))
        for number, value in list(self.chain.values.items())[slots:]:
            if number.device is None:
                source = (
                    self._symbols[id(value)]
                    if isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool)
                    else value
                )
                self.sources[number] = source, max(self._start, memory.place.get(source, -1))
        for each in under(result if isinstance(result, tuple) else [result], self.origins):
            self.origins.setdefault(each, node)
        return result

    @staticmethod
    def _check(result: Value, traced: Any) -> None:
        pairs = zip(result, traced, strict=True) if isinstance(result, tuple) else [(result, traced)]
        if not all(a.dtype == b.dtype and a.device == b.device and same(a.shape, b.shape) for a, b in pairs):
            raise Unfusible("torch gives it another dtype here, as autocast may")

    def groups(self) -> Iterator[list[fx.Node]]:
        """The fused nodes, in connected sets."""
        seen: set[fx.Node] = set()
        for first in self.fused:
            group = [first] * (first not in seen)
            seen.add(first)
            for node in group:
                family = self.memory.family(node) if node in self.memory.writes else []
                fresh = [
                    x
                    for x in dict.fromkeys([*node.all_input_nodes, *node.users, *family])
                    if x in self.fused and x not in seen
                ]
                seen.update(fresh)
                group += fresh
            if group:
                yield group

    def gains_as_a_copy(self, node: fx.Node) -> bool:
        """Whether it is a part of a complex tensor. torch's gradient of one is filled with zeros, copied and added."""
        value = self.fused[node]
        is_part = isinstance(value, Node) and getattr(value.op, "name", "") in ("real", "imag") and value.grad
        return is_part and is_large(node) and not self.memory.storages[node] & self.memory.escaping

    def _leave_the_useless(self) -> None:
        for group in list(self.groups()):
            working = [x for x in group if not self.memory.is_view(x) and not isinstance(self.fused[x], tuple)]
            floats = any(inexact(x.dtype) for node in working if isinstance(x := example(node), Tensor))
            enough = len(working) >= 2 if any(map(is_large, working)) else floats and len(working) >= 4
            if not (enough or any(improves(x) or self.gains_as_a_copy(x) for x in group)):
                self.left.update(dict.fromkeys(group, "too little work lies around it for a kernel to gain"))
