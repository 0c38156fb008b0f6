"""Programs: a chain of pointwise ops, or a derivative of one, named by a line of text.

    2; abs 0; pow 2 1; return 3; vjp 10 1

reads: two operands, numbered 0 and 1; value 2 is abs of value 0; value 3 is pow of values 2 and 1; return
value 3. Each clause after `return` differentiates all that comes before it, and appends operands:

    vjp WANTED GIVEN   takes the gradient of each result marked 1 in GIVEN, and returns the gradient of
                       each operand marked 1 in WANTED, summed to that operand's shape
    jvp GIVEN          takes the tangent of each operand marked 1 in GIVEN, and returns every result's tangent

Exported models store this text, so every line that is valid today must keep its meaning.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import compress
from typing import NamedTuple

import torch

from csrc_py.ir import promotion
from csrc_py.ir.differentiation import pull_back, push_forward
from csrc_py.ir.expr import ELEMENT, UNIFORM, Expr, node, walk
from csrc_py.ir.storage import DTYPES, computed_as
from csrc_py.ops.table import POINTWISE, Value

Signature = tuple[tuple[torch.dtype, str], ...]  # the dtype and kind of each operand

_GRAMMAR = re.compile(r"(\d+)((?:; \w+(?: \d+)+)*?); return((?: \d+)+)((?:; vjp [01]+ [01]+|; jvp [01]+)*)")


def _marks(flags: Iterable[bool]) -> str:
    return "".join("01"[flag] for flag in flags)


class Program:
    """The parsed and checked text."""

    def __init__(self, text: str) -> None:
        match = _GRAMMAR.fullmatch(text)
        if not match:
            raise ValueError(f"torch_phi: not a program: {text!r}")
        self.text, self.inputs = text, int(match[1])
        steps, clauses = ([clause.split() for clause in match[i].split("; ")[1:]] for i in (2, 4))
        self.steps = [(name, [int(word) for word in words]) for name, *words in steps]
        self.returns = [int(word) for word in match[3].split()]
        self.derivations = [[[mark == "1" for mark in word] for word in words] for _, *words in clauses]
        for count, (name, args) in enumerate(self.steps, self.inputs):
            if name not in POINTWISE or len(args) != POINTWISE[name].arity or max(args) >= count:
                raise ValueError(f"torch_phi: bad step {name!r} in the program {text!r}")
        self.name = (self.steps[0][0] if len(self.steps) == 1 else "fuse") + "".join(
            "_grad" if kind == "vjp" else "_jvp" for kind, *_ in clauses
        )
        # For each result, the operand to whose shape it is summed, or None for the broadcast shape.
        self.likes: list[int | None] = [None] * len(self.returns)
        self.arity = self.inputs
        valid = max(self.returns) < self.inputs + len(self.steps)
        for marks in self.derivations:
            valid &= len(marks[0]) == self.arity and (len(marks) == 1 or len(marks[1]) == len(self.likes))
            self.arity += sum(marks[-1])
            if len(marks) == 2:
                self.likes = [index for index, wanted in enumerate(marks[0]) if wanted]
        if not valid:
            raise ValueError(f"torch_phi: the program {text!r} names a value that it lacks")

    @cached_property
    def sources(self) -> list[set[int]]:
        """For each result, the operands that it may depend on."""
        if self.derivations:
            return [set(range(self.arity))] * len(self.likes)
        values = [{index} for index in range(self.inputs)]
        for _, args in self.steps:
            values.append(set().union(*(values[arg] for arg in args)))
        return [values[index] for index in self.returns]


# The program of each op alone.
SINGLE = {
    name: f"{op.arity}; {name} {' '.join(map(str, range(op.arity)))}; return {op.arity}"
    for name, op in POINTWISE.items()
}


@lru_cache(maxsize=4096)
def vjp(program: str, wanted: tuple[bool, ...], given: tuple[bool, ...] = (True,)) -> str:
    return f"{program}; vjp {_marks(wanted)} {_marks(given)}"


def jvp(program: str, given: Iterable[bool]) -> str:
    return f"{program}; jvp {_marks(given)}"


class Result(NamedTuple):
    expr: Expr
    dtype: torch.dtype


@dataclass(eq=False)
class Graph:
    """A program for operands of known dtypes."""

    program: Program
    inputs: Sequence[Value]
    results: Sequence[Result]
    default: torch.dtype

    @cached_property
    def reads(self) -> list[int]:
        """The operands whose values matter. The others give only their shapes."""
        used = set(walk(result.expr for result in self.results))
        return [index for index, value in enumerate(self.inputs) if value.expr in used]

    @cached_property
    def contiguous(self) -> bool:
        """Whether torch returns a contiguous result here, whatever the layout of the operands."""
        first = self.inputs[0]
        return {"angle": first.dtype.is_complex, "pow": first.kind == promotion.NUMBER}.get(self.program.name, False)


def _leaf(index: int, dtype: torch.dtype, kind: str) -> Value:
    leaf = UNIFORM if kind == promotion.NUMBER else ELEMENT
    return Value(node(leaf, (), computed_as(dtype), index), dtype, kind)


@lru_cache(maxsize=1024)
def trace(text: str, signature: Signature, default: torch.dtype) -> Graph:
    """Build the graph. An op that does not take its operands' dtypes raises here."""
    program = Program(text)
    if len(signature) != program.arity:
        raise TypeError(f"{program.name}: expected {program.arity} operands, got {len(signature)}")
    for dtype, _ in signature:
        if dtype not in DTYPES:
            raise NotImplementedError(f"{program.name}: not implemented for {dtype}")
    leaves = [_leaf(index, *pair) for index, pair in enumerate(signature)]
    count = program.inputs
    values = leaves[:count]
    for name, args in program.steps:
        values.append(POINTWISE[name](name, [values[arg] for arg in args], default))
    results = [Result(*values[index][:2]) for index in program.returns]
    for marks in program.derivations:
        chosen = list(compress(leaves, marks[0]))
        given = [leaf.expr for leaf in leaves[count : count + sum(marks[-1])]]
        count += len(given)
        if len(marks) == 1:
            pushed = push_forward([result.expr for result in results], [leaf.expr for leaf in chosen], given)
            results = [result._replace(expr=expr) for expr, result in zip(pushed, results, strict=True)]
        else:
            seeds = zip((result.expr for result in compress(results, marks[1])), given, strict=True)
            grads = pull_back(list(seeds), [leaf.expr for leaf in chosen])
            results = [Result(grad, leaf.dtype) for grad, leaf in zip(grads, chosen, strict=True)]
    return Graph(program, leaves, results, default)


@lru_cache(maxsize=1024)
def unsaved(forward: Graph, wanted: tuple[bool, ...]) -> tuple[int, ...]:
    """The operands that are numbers, or whose values the gradients marked in `wanted` do not depend on."""
    given = tuple(promotion.family(result.dtype) in "fc" for result in forward.results)
    signature = [(value.dtype, value.kind) for value in forward.inputs]
    signature += [(result.dtype, promotion.TENSOR) for result in compress(forward.results, given)]
    reads = trace(vjp(forward.program.text, wanted, given), tuple(signature), forward.default).reads
    return tuple(i for i, value in enumerate(forward.inputs) if i not in reads or value.kind == promotion.NUMBER)
