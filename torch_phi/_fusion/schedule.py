"""Cut recorded nodes into kernels, and the torch calls between them."""

from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from torch import Tensor

from csrc_py.ir.program import Program, Step, build
from csrc_py.ops.record import Record
from csrc_py.planning import layout
from torch_phi._autograd.evaluation import evaluate
from torch_phi._autograd.movement import inverse, permuted_copy
from torch_phi._fusion.nodes import Node, under

MAX_STEPS, MAX_TENSORS = 128, 24  # of one kernel. A longer chain is split.
CHEAP = 1  # the most that a value may cost and still be computed again at each element that it is broadcast to
DEAR = 24  # the cost above which a value that a later kernel needs too is stored, not computed again

Fate = frozenset[object]  # the final results whose backward pass reaches a value


class Kernel(NamedTuple):
    program: Program
    operands: tuple[Node, ...]
    detached: frozenset[Node]  # operands that no gradient reaches, and whose graph backward must not enter
    results: tuple[Node, ...]
    steps: tuple[Node, ...]


def _record(node: Node) -> Record:
    assert isinstance(node.op, Record)
    return node.op


class Scheduler:
    """Give it every value that will be asked for, and then `need` them in turn. `done` holds the nodes at hand."""

    def __init__(self, wanted: Mapping[Node, Fate], done: Iterable[Node]) -> None:
        self.done, self.fates = set(done), dict(wanted)
        order = [node for node in under(wanted, self.done) if node not in self.done]
        self.users: dict[Node, list[Node]] = {}
        self.stored = dict.fromkeys(wanted)  # the nodes that get memory, as an ordered set
        self.costs: dict[Node, int] = {}
        for node in order:
            if node.is_step and not node.is_sum:
                self.costs[node] = _record(node).cost + sum(self.costs.get(arg, 0) for arg in set(node.args))
            for arg in node.args:
                self.users.setdefault(arg, []).append(node)
                smaller = node.is_step and not layout.same(arg.shape, node.domain) and self.costs.get(arg, 0) > CHEAP
                if arg not in self.costs or not node.is_step or smaller:
                    self.stored[arg] = None
        for node in reversed(order):
            for arg in node.args:
                if node.grad and arg.grad:
                    self.fates[arg] = self.fates.get(arg, frozenset()) | self.fates.get(node, frozenset())

    def need(self, target: Node) -> Iterator[Kernel | Node]:
        """The kernels and calls that are still to run for it, in order."""
        for node in under([target], self.done):
            while node in self.stored and node not in self.done:
                if node.is_step:
                    yield self._kernel(self._group(node))
                else:
                    self.done.add(node)
                    yield node

    def _span(self, roots: Sequence[Node]) -> tuple[list[Node], list[Node]]:
        """The steps and the operands of a kernel for these results."""
        nodes = under(roots, self.done, lambda node: node in roots or node not in self.stored)
        steps = [node for node in nodes if node not in self.done and (node in roots or node not in self.stored)]
        inside = set(steps)
        return steps, [node for node in nodes if node not in inside]

    def _fits(self, steps: Sequence[Node], operands: Sequence[Node]) -> bool:
        return len(steps) <= MAX_STEPS and sum(node.device is not None for node in operands) <= MAX_TENSORS

    def _group(self, first: Node) -> list[Node]:
        """The results of the next kernel on the way to `first`."""
        steps, operands = self._span([first])
        if not self._fits(steps, operands):
            return self._opening(first, steps)
        group = [first]
        for other in self.stored:
            if other.is_step and other not in self.done and other not in group and self._joins(other, group):
                group.append(other)
        steps = self._span(group)[0]
        inside = set(steps)
        for node in steps:
            later = any(user not in inside and user not in self.done for user in self.users.get(node, ()))
            if later and node not in group and self.costs.get(node, 0) > DEAR and layout.same(node.shape, first.domain):
                group.append(node)
        return group

    def _opening(self, last: Node, steps: list[Node]) -> list[Node]:
        """Of a chain that is too long, the results of its first stretch."""
        count = min(MAX_STEPS, len(steps) - 1)
        while True:
            head = set(steps[:count])
            crossing = [node for node in steps[:count] if any(user not in head for user in self.users[node])]
            group = [node for node in crossing if layout.same(node.shape, crossing[-1].shape)]
            if count == 1 or (self._fits(*self._span(group)) and len(group) <= MAX_TENSORS):
                return group
            count = count * 3 // 4

    def _joins(self, other: Node, group: list[Node]) -> bool:
        """Whether a value is ready, runs over the same shape, shares work or data, and may share an autograd node."""
        if (
            other.device != group[0].device
            or len(group) >= MAX_TENSORS
            or not layout.same(other.domain, group[0].domain)
        ):
            return False
        steps, operands = self._span([*group, other])
        if not self._fits(steps, operands) or any(node not in self.done for node in operands):
            return False
        if any(arg.is_sum and arg in group for node in steps for arg in node.args):
            return False
        own = under([other], self.done)
        shared = {node for node in own if node.device and layout.same(node.shape, other.domain)}
        shared &= set(under(group, self.done))
        return bool(shared) and all(self._one_backward(other, member) for member in group)

    def _one_backward(self, a: Node, b: Node) -> bool:
        """Whether one autograd node for both ties together no backward passes that torch's nodes would keep apart."""
        if not (a.grad and b.grad) or self.fates.get(a) == self.fates.get(b):
            return True
        first, second = (set(under([x], self.done, lambda node: node.grad)) for x in (a, b))
        if a in second or b in first:  # whoever gets the one may ask for the other's gradient with respect to it
            return False
        sources = [{node for node in nodes if node in self.done and node.grad} for nodes in (first, second)]
        working = (node.grad and node not in self.done and _record(node).cost for node in first & second)
        return sources[0] == sources[1] and any(working)

    def _kernel(self, results: list[Node]) -> Kernel:
        steps, operands = self._span(results)
        numbers = {node: index for index, node in enumerate([*operands, *steps])}
        text = tuple(
            Step(_record(node).name, tuple(numbers[arg] for arg in node.args), node.attributes) for node in steps
        )
        program = build(len(operands), text, tuple(numbers[node] for node in results), ())
        reached = set(under([node for node in results if node.grad], self.done, lambda node: node.grad))
        self.done.update(results)
        detached = frozenset(node for node in operands if node.grad and node not in reached)
        return Kernel(program, tuple(operands), detached, tuple(results), tuple(steps))


@lru_cache(maxsize=1024)
def _instructions(targets: tuple[Node, ...], done: frozenset[Node]) -> list[Kernel | Node]:
    scheduler = Scheduler({node: frozenset([node]) for node in targets}, done)
    return [instruction for node in targets for instruction in scheduler.need(node)]


def compute(targets: tuple[Node, ...], values: MutableMapping[Node, Any]) -> list[Kernel]:
    """Add the targets to `values`, which has their inputs. Returns the kernels that ran."""
    instructions = _instructions(targets, frozenset(values))
    for instruction in instructions:
        if isinstance(instruction, Kernel):
            program, operands, detached, nodes, _ = instruction
            results = evaluate(program, [values[x].detach() if x in detached else values[x] for x in operands])
            values.update(zip(nodes, results, strict=True))
        else:
            values[instruction] = instruction.op(*[values[x] for x in instruction.args], *instruction.attributes)  # type: ignore[misc, operator]
    return [instruction for instruction in instructions if isinstance(instruction, Kernel)]


def outer_to_inner(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, ...]:
    return tuple(reversed(layout.inner_to_outer(shape, [strides])))


def laid_out(x: Tensor, order: tuple[int, ...]) -> Tensor:
    """x with its axes in this order in memory, as torch would have it: code that follows may `view` it."""
    if outer_to_inner(x.shape, x.stride()) == order or x.permute(order).is_contiguous():
        return x
    return permuted_copy(x, order).permute(inverse(order))
