"""Decide Python numbers in Python: a step whose number allows a shorter formula gets that as its attributes."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from csrc_py.ir.program import Attributes, Program, build
from csrc_py.ir.promotion import NUMBER_DTYPES
from csrc_py.ops.table import RECORDS


@lru_cache(maxsize=4096)
def open_steps(program: Program) -> tuple[tuple[int, int, Callable[[complex], Attributes]], ...]:
    """For each step that could still take a hint: its place, the operand that decides, and its record's `hint`."""
    return tuple(
        (place, step.args[-1], record.hint)
        for place, step in enumerate(program.steps)
        if (record := RECORDS.get(step.op)) and record.hint and not step.attributes and step.args[-1] < program.inputs
    )


def hinted(program: Program, operands: Sequence[Any]) -> Program:
    for place, index, hint in open_steps(program):
        if type(number := operands[index]) in NUMBER_DTYPES and (attributes := hint(number)):
            program = _with_attributes(program, place, attributes)
    return program


@lru_cache(maxsize=4096)
def _with_attributes(program: Program, place: int, attributes: Attributes) -> Program:
    steps = list(program.steps)
    steps[place] = steps[place]._replace(attributes=attributes)
    return build(program.inputs, tuple(steps), program.returns, program.derivations)
