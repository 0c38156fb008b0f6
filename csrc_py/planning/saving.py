"""What a program's Function keeps for backward, and what backward then runs. Both follow from the graph."""

from collections.abc import Callable
from functools import lru_cache
from itertools import compress
from typing import NamedTuple

import torch
from torch import Tensor

from csrc_py.ir.program import Marks, Program, Step, Vjp, build
from csrc_py.ir.promotion import Kind
from csrc_py.ops.record import Keeps, Setting
from csrc_py.planning.graph import Graph, Signature, sole_op, trace


class Saving(NamedTuple):
    saved: tuple[int, ...]  # places among the operands and then the results, one for each operand that is read
    others: tuple[int, ...]  # the operands that are numbers, or of which only the shape matters
    constants: tuple[int, ...]  # the results that have no gradient


@lru_cache(maxsize=2048)
def saving(graph: Graph, wanted: Marks, boxed: bool) -> Saving:
    """Numbers are `boxed` if they come as tensors."""
    program = graph.program
    reads = graph.gradient(wanted).reads if any(wanted) else []
    numbers = [index for index, value in enumerate(graph.inputs) if value.kind is Kind.NUMBER]
    saved = [index for index in range(program.arity) if (boxed if index in numbers else index in reads)]
    copies = {}
    if sole_op(program) and not program.derivations:  # see `with_copies`
        copies = {step.args[0]: program.arity + k for k, step in enumerate(program.steps) if k and step.op == "clone"}
    return Saving(
        tuple(copies.get(index, index) for index in saved),
        tuple(index for index in range(program.arity) if index not in saved),
        tuple(k for k, sources in enumerate(graph.sources) if not any(wanted[index] for index in sources)),
    )


@lru_cache(maxsize=1024)
def unkept(program: Program, signature: Signature, wanted: Marks) -> tuple[int, ...]:
    """The operands that our backward reads and torch's does not, so that users are free to overwrite them."""
    record = None if program.derivations else sole_op(program)
    if record is None or record.keeps is Keeps.INPUTS or not any(wanted):
        return ()
    graph = trace(program, signature, Setting(torch.float32))
    reads = (
        index
        for index in graph.gradient(wanted).reads
        if index < len(wanted) and signature[index][1] is not Kind.NUMBER
    )
    return tuple(index for index in reads if record.keeps is Keeps.RESULT or not wanted[index])


@lru_cache(maxsize=256)
def with_copies(program: Program, operands: tuple[int, ...]) -> Program:
    """A single op that also returns copies of some operands, for its Function to keep in their place."""
    steps = (*program.steps, *(Step("clone", (index,)) for index in operands))
    return build(program.inputs, steps, tuple(range(program.inputs, program.inputs + len(steps))), ())


class Derivation(NamedTuple):
    wanted: Marks
    program: Program | None  # None if nothing is wanted
    views: tuple[Callable[[Tensor], Tensor], ...]  # each gradient from the upstream one, if none needs a kernel


def _no_memory(grad: Tensor) -> Tensor:
    return grad.new_zeros(()).expand(grad.shape)


@lru_cache(maxsize=2048)
def derivation(graph: Graph, needs: Marks, given: Marks) -> Derivation:
    """An operand that only unused results depend on gets no gradient, rather than zeros."""
    reached = frozenset().union(*compress(graph.sources, given))
    wanted = tuple(flag and index in reached for index, flag in enumerate(needs))
    if not any(wanted):
        return Derivation(wanted, None, ())
    views: list[Callable[[Tensor], Tensor] | None] = [None]
    if given == (True,):
        gradient, record = graph.gradient(wanted), sole_op(graph.program)
        grad, dtype, _ = gradient.inputs[-1]
        known = dict(zip(grad.parts, (torch.real, torch.imag), strict=False))  # the real part of a real tensor is it
        zeros = _no_memory if record and record.lazy_zeros else None
        views = [
            (zeros if result.expr.known == 0 else known.get(result.expr)) if result.dtype == dtype.to_real() else None
            for result in gradient.results
        ]
    program = graph.program.derived(Vjp(wanted, given))
    return Derivation(wanted, program, tuple(filter(None, views)) if all(views) else ())
