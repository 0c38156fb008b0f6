"""Which nodes of a Dynamo graph share memory, write to it, or change how later ops run. The graph is not functional."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, fx

import torch_phi._private as private
from torch_phi._autograd.evaluation import NUMBERS
from torch_phi._fusion.chain import recordable
from torch_phi._fusion.enable import call_of
from torch_phi._fusion.routes import route_of, written


def example(x: Any) -> Any:
    """The fake tensor or the number that Dynamo traced with."""
    return x.meta.get("example_value") if isinstance(x, fx.Node) else x


def _tensors(value: Any) -> list[Tensor]:
    if isinstance(value, list | tuple):
        return [x for item in value for x in _tensors(item)]
    return [value] if isinstance(value, Tensor) else []


class Memory:
    def __init__(self, graph: fx.Graph) -> None:
        self.nodes = list(graph.nodes)
        self.place = {node: place for place, node in enumerate(self.nodes)}
        self.storages = {
            node: {private.storage_key(x) for x in _tensors(example(node)) if recordable(x)} for node in self.nodes
        }
        self.sharers: dict[int, list[fx.Node]] = defaultdict(list)
        for node, keys in self.storages.items():
            for key in keys:
                self.sharers[key].append(node)
        self.writes = {node: keys for node in self.nodes if (keys := self._written_by(node))}
        self.escaping = {key for x in self.nodes[-1].all_input_nodes for key in self.storages[x]}

    def _written_by(self, node: fx.Node) -> set[int]:
        if not node.op.startswith("call"):
            return set()
        name, args = call_of(node)
        if name:
            targets = [x for x in written(route_of(name), args, node.kwargs) if isinstance(x, fx.Node)]
        else:  # a custom op or a subgraph may write to any argument that the trace saw written
            targets = [
                x
                for x in node.all_input_nodes
                if any(t.is_inference() or private.version(t) for t in _tensors(example(x)))
            ]
        return {key for x in targets for key in self.storages[x]}

    def is_view(self, node: fx.Node) -> bool:
        sources = (x for x in node.all_input_nodes if self.storages[node] & self.storages[x])
        # An item of a tuple of new tensors is not a view.
        return node not in self.writes and any(isinstance(example(x), Tensor) or self.is_view(x) for x in sources)

    def family(self, node: fx.Node) -> list[fx.Node]:
        """The nodes that share its memory, from the one that made it."""
        return [x for key in self.storages[node] for x in self.sharers[key]]

    def is_private(self, node: fx.Node) -> bool:
        """Whether the graph made this tensor and takes no view of it."""
        first, *others = self.family(node) or [node]
        return (
            first.op.startswith("call") and isinstance(example(first), Tensor) and all(x in self.writes for x in others)
        )

    def is_barrier(self, node: fx.Node) -> bool:
        """Whether it is there for its effect, as a change of grad mode or of autocast is. No op moves across one."""
        value = example(node)
        pure = _tensors(value) or type(value) in NUMBERS or isinstance(value, torch.Size | tuple)
        return node.op.startswith("call") and not pure and node not in self.writes
