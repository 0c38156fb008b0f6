"""The expression graph of a program, for operands of known dtypes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import compress

import torch

from csrc_py.ir.differentiation import pull_back, push_forward
from csrc_py.ir.expr import ELEMENT, UNIFORM, node, walk
from csrc_py.ir.program import SUM, Marks, Program, Step, Vjp
from csrc_py.ir.promotion import Kind, inexact
from csrc_py.ir.storage import DTYPES, computed_as
from csrc_py.ops.record import Record, Setting, Value
from csrc_py.ops.table import RECORDS

Signature = tuple[tuple[torch.dtype, Kind], ...]
_AIDES = ("clone", "normal")  # steps that an op's Function adds for the sake of its backward


def sole_op(program: Program) -> Record | None:
    """The op, if the program holds just one."""
    alone = program.steps and all(step.op in _AIDES for step in program.steps[1:])
    alone = alone and program.steps[0].args == tuple(range(program.inputs)) and program.returns[0] == program.inputs
    return RECORDS.get(program.steps[0].op) if alone else None


def name_of(program: Program) -> str:
    """For messages and the profiler."""
    record = sole_op(program)
    suffixes = ("_grad" if isinstance(derivation, Vjp) else "_jvp" for derivation in program.derivations)
    return (record.name if record else "fuse") + "".join(suffixes)


@dataclass(eq=False)
class Graph:
    program: Program
    inputs: Sequence[Value]
    results: Sequence[Value]
    sources: Sequence[frozenset[int]]  # for each result, the operands that its gradient can reach
    setting: Setting

    @cached_property
    def name(self) -> str:
        return name_of(self.program)

    @cached_property
    def reads(self) -> list[int]:
        """The operands whose values matter. The others give only their shapes."""
        used = set(walk(result.expr for result in self.results))
        return [index for index, value in enumerate(self.inputs) if value.expr in used]

    @cached_property
    def contiguous(self) -> bool:
        """Whether torch returns a contiguous result here, whatever the layout of the operands."""
        record = None if self.program.derivations else sole_op(self.program)
        return bool(record and record.contiguous and record.contiguous(*self._args(self.program.steps[0])))

    def _args(self, step: Step) -> list[Value]:
        return [self.inputs[index] for index in step.args]

    def gradient(self, wanted: Marks) -> "Graph":
        """The graph of the wanted gradients, given one for each result that can have one."""
        given = tuple(any(wanted[index] for index in sources) for sources in self.sources)
        signature = [(value.dtype, value.kind) for value in self.inputs]
        signature += [(result.dtype, Kind.TENSOR) for result in compress(self.results, given)]
        return trace(self.program.derived(Vjp(wanted, given)), tuple(signature), self.setting)


def leaf(index: int, dtype: torch.dtype, kind: Kind) -> Value:
    return Value(node(UNIFORM if kind is Kind.NUMBER else ELEMENT, (), computed_as(dtype), index), dtype, kind)


def _record_of(step: Step, program: Program) -> Record:
    record = RECORDS.get(step.op)
    if not record or len(step.args) != record.arity or not (step.op == SUM or step.attributes in ((), *record.hints)):
        raise ValueError(f"torch_phi: bad step {step.op!r} in the program {program.text!r}")
    return record


@lru_cache(maxsize=1024)
def trace(program: Program, signature: Signature, setting: Setting) -> Graph:
    """An op that does not take its operands' dtypes raises here."""
    records = [_record_of(step, program) for step in program.steps]
    if len(signature) != program.arity:
        raise ValueError(f"{name_of(program)}: expected {program.arity} operands, got {len(signature)}")
    for dtype, _ in signature:
        if dtype not in DTYPES:
            raise NotImplementedError(f"{name_of(program)}: not implemented for {dtype}")
    leaves = [leaf(index, *pair) for index, pair in enumerate(signature)]
    count = program.inputs
    values, reach = leaves[:count], [frozenset([index]) for index in range(count)]
    for step, record in zip(program.steps, records, strict=True):
        values.append(record.apply([values[arg] for arg in step.args], step.attributes, setting))
        carries = record.differentiable and inexact(values[-1].dtype)
        reach.append(frozenset().union(*(reach[arg] for arg in step.args if carries)))
    results, sources = [values[index] for index in program.returns], [reach[index] for index in program.returns]
    for derivation in program.derivations:
        given = [value.expr for value in leaves[count : count + sum(derivation.given)]]
        count += len(given)
        if isinstance(derivation, Vjp):
            seeds = zip((result.expr for result in compress(results, derivation.given)), given, strict=True)
            results = list(compress(leaves, derivation.wanted))
            exprs = pull_back(list(seeds), [value.expr for value in results])
        else:
            moving = [value.expr for value in compress(leaves, derivation.given)]
            exprs = push_forward([result.expr for result in results], moving, given)
        results = [result._replace(expr=expr) for expr, result in zip(exprs, results, strict=True)]
        sources = [frozenset(range(count))] * len(results)
    return Graph(program, leaves, results, sources, setting)
