"""Rewrite a Dynamo graph: each region becomes kernels, placed just before the first node that needs them."""

import operator
from collections import defaultdict
from typing import Any, NamedTuple

from torch import fx

import torch_phi._private as private
from csrc_py.planning import layout
from torch_phi._autograd.evaluation import run
from torch_phi._compile.memory import example
from torch_phi._compile.regions import Regions, improves
from torch_phi._fusion.enable import call_enabled, call_of, reroute_node
from torch_phi._fusion.nodes import Node, under
from torch_phi._fusion.routes import functions, route_of
from torch_phi._fusion.schedule import Fate, Kernel, Scheduler, laid_out, outer_to_inner

# The ops whose subgraphs run as ordinary code.
_NESTING = ("tag_activation_checkpoint", "autograd_function_apply", "cond", "while_loop", "wrap", "invoke_subgraph")


class Fused(NamedTuple):
    """One kernel, for `explain`."""

    kernel: Kernel
    nodes: list[fx.Node]  # of the traced graph, which it replaces
    consumer: fx.Node  # the first to need it
    last: bool  # whether that node takes its result, and not that of a later kernel


class Outcome(NamedTuple):
    fused: list[Fused]
    left: dict[fx.Node, str]


class _Rewrite:
    def __init__(self, graph: fx.Graph) -> None:
        self.graph, self.regions = graph, Regions(graph)
        self.memory = self.regions.memory
        self.values: dict[Node, Any] = {}  # in the new graph
        self.current: dict[fx.Node, fx.Node] = {}
        self.owners: dict[Node, set[int]] = {}
        self.outcome = Outcome([], self.regions.left)

    def _stays_a_view(self, node: fx.Node) -> bool:
        """Whether a view that torch's ops need is taken by torch, rather than computed into memory of its own."""
        memory = self.memory
        if not memory.is_view(node):
            return False
        family = memory.family(node)
        if any(memory.storages[x] & memory.escaping or x in memory.writes for x in family):
            return True
        peeks = any("stride" in call_of(user)[0] or "storage" in call_of(user)[0] for x in family for user in x.users)
        return peeks or not (family[0] in self.regions.fused or self.regions.gains_as_a_copy(node))

    def _needs(self) -> tuple[dict[fx.Node, dict[fx.Node, Node]], dict[Node, Fate]]:
        """For each node that stays, the values that it needs computed; and the fate of each such value."""
        needs: dict[fx.Node, dict[fx.Node, Node]] = {}
        fates: dict[fx.Node, Fate] = defaultdict(frozenset)
        wanted: dict[Node, Fate] = defaultdict(frozenset)
        kept: set[fx.Node] = set()
        for node in reversed(self.memory.nodes):
            for x in node.all_input_nodes:
                if getattr(example(x), "requires_grad", True):
                    fates[x] |= frozenset([x]) if node.op == "output" else fates[node]
            if node in self.regions.fused and node not in kept:
                continue
            needs[node] = {}
            for x, value in self.regions.uses[node].items():
                if isinstance(value, tuple) or (x in self.regions.fused and self._stays_a_view(x)):
                    kept.add(x)
                else:
                    needs[node][x] = value = (
                        self._of_the_same_shape(value)
                        if route_of(call_of(node)[0]).name in ("size", "shape", "numel")
                        else value
                    )
                    # What leaves the graph, or gets a hook, is seen from outside: it has a fate of its own.
                    wanted[value] |= fates[node] or fates[x] if node.users else frozenset([x])
        return needs, dict(reversed(wanted.items()))

    @staticmethod
    def _of_the_same_shape(value: Node) -> Node:
        return next(
            (x for x in under([value]) if x.op is None and x.device and layout.same(x.shape, value.shape)), value
        )

    def apply(self) -> Outcome:
        (needs, wanted), ready = self._needs(), defaultdict(list)
        for node, (source, place) in self.regions.sources.items():
            ready[place + 1].append((node, source))
        scheduler = Scheduler(wanted, self.regions.sources)
        scheduler.done.clear()
        for place, node in enumerate(self.memory.nodes):
            for leaf, source in ready[place]:
                self.values[leaf] = self.current.get(source, source) if isinstance(source, fx.Node) else source
                scheduler.done.add(leaf)
            if node in needs:
                with self.graph.inserting_before(node):
                    for x, value in needs[node].items():
                        instructions = list(scheduler.need(value))
                        kernels = [each for each in instructions if isinstance(each, Kernel)]
                        for instruction in instructions:
                            self._emit(instruction, node, last=any(instruction is each for each in kernels[-1:]))
                        self.current[x] = self._handed_over(x, value)
                node.args, node.kwargs = fx.node.map_arg((node.args, node.kwargs), lambda x: self.current.get(x, x))
        for node in reversed(self.memory.nodes):
            if node not in needs:
                self.graph.erase_node(node)
        return self.outcome

    def _emit(self, instruction: Kernel | Node, consumer: fx.Node, last: bool) -> None:
        graph, values = self.graph, self.values
        if isinstance(instruction, Node):
            args = (*[values[x] for x in instruction.args], *instruction.attributes)
            values[instruction] = graph.call_function(instruction.op, args)  # type: ignore[arg-type]
            return
        program, operands, detached, results, steps = instruction
        args = tuple(graph.call_method("detach", (values[x],)) if x in detached else values[x] for x in operands)
        call = graph.call_function(run, (program.text, *args))
        values.update({x: graph.call_function(operator.getitem, (call, k)) for k, x in enumerate(results)})
        self.outcome.fused.append(
            Fused(instruction, list(dict.fromkeys(self.regions.origins[x] for x in steps)), consumer, last)
        )

    def _handed_over(self, x: fx.Node, value: Node) -> fx.Node:
        """The value with the layout that torch gave x, and with memory of its own if that can be seen from outside."""
        result, traced, own = self.values[value], example(x), self.memory.storages[x]
        if value.op is None:
            return result
        if self.owners.setdefault(value, own) != own and (own | self.owners[value]) & self.memory.escaping:
            result = self.graph.call_method("clone", (result,))
        order = outer_to_inner(traced.shape, traced.stride())
        layouts = [(y.shape, y.strides) for y in under([value]) if y.op is None and y.device] + [
            (traced.shape, traced.stride())
        ]
        if any(outer_to_inner(*each) != tuple(range(len(each[0]))) for each in layouts):
            result = self.graph.call_function(laid_out, (result, order))
        return result


def _inline_fused_bodies(module: fx.GraphModule) -> None:
    """A fused function is traced into a graph of its own. Here its ops join their neighbours'."""
    for node in list(module.graph.nodes):
        if private.is_traced_under(node.target):
            _, attribute, *args = node.args
            body = getattr(module, attribute.target)
            _inline_fused_bodies(body)
            if body.graph.find_nodes(op="get_attr"):  # it has subgraphs of its own, so it stays and fuses as it runs
                continue
            with module.graph.inserting_before(node):
                results = module.graph.graph_copy(
                    body.graph, dict(zip(body.graph.find_nodes(op="placeholder"), args, strict=True))
                )
            for user in list(node.users):
                user.replace_all_uses_with(results[user.args[1]])  # type: ignore[index]
                module.graph.erase_node(user)
            module.graph.erase_node(node)
            module.graph.erase_node(attribute)


def _route_singly(node: fx.Node) -> None:
    """A call that did not fuse goes to torch_phi if `enable()` would send it there, and else straight to torch."""
    name, args = call_of(node)
    if not name:
        return
    if private.any_transformed(map(example, node.all_input_nodes)) or "dual" in node.kwargs or improves(node):
        reroute_node(node)
    elif node.target is call_enabled:
        owner, _, method = name.partition(".")
        node.op, node.target = ("call_method", method) if owner == "Tensor" else ("call_function", functions()[name])
        node.args = args


def rewrite(module: fx.GraphModule) -> list[Outcome]:
    """Change the graph and its subgraphs in place."""
    _inline_fused_bodies(module)
    nodes, outcomes = list(module.graph.nodes), []
    for node in nodes:
        if node.op == "call_function" and private.is_higher_order(node.target) and node.target.name() in _NESTING:
            for x in node.all_input_nodes:
                if x.op == "get_attr" and isinstance(body := getattr(module, x.target), fx.GraphModule):
                    outcomes += rewrite(body)
    for node in nodes:
        _route_singly(node)
    if private.opens_forward_mode(nodes):
        for node in nodes:
            if node.target is call_enabled:
                node.update_kwarg("dual", True)
    elif not private.any_transformed(map(example, nodes)):
        outcomes.insert(0, _Rewrite(module.graph).apply())
    module.recompile()
    return outcomes
