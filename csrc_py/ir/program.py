"""Programs: a chain of ops and the derivatives taken of it, with the text that names each.

    2; abs 0; pow 2 1; sum[-1] 3; return 4; vjp 10 1

reads: two operands, numbered 0 and 1; value 2 is abs of value 0; value 3 is pow of values 2 and 1; value 4 is
its sum along the last axis; return value 4. Each clause after `return` differentiates all that comes before it,
and appends operands:

    vjp WANTED GIVEN   takes the gradient of each result marked 1 in GIVEN, and returns the gradient of
                       each operand marked 1 in WANTED, summed to that operand's shape
    jvp GIVEN          takes the tangent of each operand marked 1 in GIVEN, and returns every result's tangent

Exported models store this text, so every line that is valid today must keep its meaning.
"""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

MAX_STEPS, MAX_ORDER = 1024, 12
SUM = (
    "sum"  # the one step that is not pointwise. Its attributes are axes, counted from the end, and only results use it.
)

Marks = tuple[bool, ...]
Attributes = tuple[float, ...]


class Step(NamedTuple):
    op: str
    args: tuple[int, ...]
    attributes: Attributes = ()


class Vjp(NamedTuple):
    wanted: Marks
    given: Marks


class Jvp(NamedTuple):
    given: Marks


class Extent(NamedTuple):
    """The shape of a result: that of the operand `like`, or else the broadcast shape summed along `axes`."""

    like: int | None = None
    axes: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class Program:
    """Made by `build`, which returns one object for one program, so caches compare it by identity."""

    inputs: int
    steps: tuple[Step, ...]
    returns: tuple[int, ...]
    derivations: tuple[Vjp | Jvp, ...]
    arity: int  # the inputs, and the operands that derivations append
    extents: tuple[Extent, ...]
    text: str

    def derived(self, derivation: Vjp | Jvp) -> "Program":
        return build(self.inputs, self.steps, self.returns, (*self.derivations, derivation))


@lru_cache(maxsize=4096)
def build(
    inputs: int, steps: tuple[Step, ...], returns: tuple[int, ...], derivations: tuple[Vjp | Jvp, ...], /
) -> Program:
    if len(steps) > MAX_STEPS or inputs > 3 * MAX_STEPS or len(derivations) > MAX_ORDER:
        raise ValueError(f"torch_phi: a program has at most {MAX_STEPS} steps and {MAX_ORDER} derivatives")
    text = _write(inputs, steps, returns, derivations)
    sums = {index: step.attributes for index, step in enumerate(steps, inputs) if step.op == SUM}
    for index, step in enumerate(steps, inputs):
        axes = sums.get(index, ())
        if any(arg >= index or arg in sums for arg in step.args) or any(type(a) is not int or a >= 0 for a in axes):
            raise ValueError(f"torch_phi: bad step {step.op!r} in the program {text!r}")
    extents, arity = [Extent(axes=tuple(map(int, sums.get(index, ())))) for index in returns], inputs
    valid = max(returns) < inputs + len(steps)
    for derivation in derivations:
        if isinstance(derivation, Vjp):
            valid &= (len(derivation.wanted), len(derivation.given)) == (arity, len(extents)) and any(derivation.wanted)
            extents = [Extent(like=index) for index, wanted in enumerate(derivation.wanted) if wanted]
        else:
            valid &= len(derivation.given) == arity
        arity += sum(derivation.given)
    if not valid:
        raise ValueError(f"torch_phi: the program {text!r} names a value that it lacks")
    return Program(inputs, steps, returns, derivations, arity, tuple(extents), text)


def _write(inputs: int, steps: tuple[Step, ...], returns: tuple[int, ...], derivations: tuple[Vjp | Jvp, ...]) -> str:
    clauses: list[tuple[object, ...]] = [(inputs,)]
    clauses += [(op + (f"[{','.join(map(str, values))}]" if values else ""), *args) for op, args, values in steps]
    clauses += [("return", *returns)]
    for derivation in derivations:
        words = ("".join("01"[flag] for flag in marks) for marks in derivation)
        clauses += [("vjp" if isinstance(derivation, Vjp) else "jvp", *words)]
    return "; ".join(" ".join(map(str, clause)) for clause in clauses)


_INDICES, _VALUE = r"(?: \d{1,6})+", r"-?\d{1,6}(?:\.\d{1,17})?"
_STEP = re.compile(rf"(\w+)(?:\[({_VALUE}(?:,{_VALUE})*)\])?({_INDICES})", re.ASCII)
_PROGRAM = re.compile(rf"(\d{{1,6}})((?:; [^;]+)*?); return({_INDICES})((?:; vjp [01]+ [01]+|; jvp [01]+)*)", re.ASCII)


@lru_cache(maxsize=4096)
def read(text: str) -> Program:
    whole = _PROGRAM.fullmatch(text)
    found = [_STEP.fullmatch(clause) for clause in whole[2].split("; ")[1:]] if whole else []
    if not whole or not all(found):
        raise ValueError(f"torch_phi: not a program: {text[:200]!r}")
    steps, derivations = [], []
    for op, values, args in (match.groups("") for match in found if match):
        attributes = tuple(float(value) if "." in value else int(value) for value in values.split(",") if value)
        steps.append(Step(op, tuple(map(int, args.split())), attributes))
    for kind, *words in map(str.split, whole[4].split("; ")[1:]):
        marks = (tuple(mark == "1" for mark in word) for word in words)
        derivations.append(Vjp(*marks) if kind == "vjp" else Jvp(*marks))
    return build(int(whole[1]), tuple(steps), tuple(map(int, whole[3].split())), tuple(derivations))
