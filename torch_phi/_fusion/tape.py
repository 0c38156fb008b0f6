"""Record the pointwise ops of a fused function's body, and write them as programs."""

from typing import Any, NoReturn

import torch
from torch import Tensor

from csrc_py.ops.table import RECORDS
from torch_phi import _private
from torch_phi._api import arguments as _arguments
from torch_phi._autograd.evaluation import autocasts

Step = tuple[Any, ...]  # an op's name, then its arguments: n >= 0 is input n, and ~n is the result of step n


def refuse(what: str) -> NoReturn:
    raise NotImplementedError(f"fuse: {what} cannot be part of a fused function; move it outside")


class Symbol:
    """Stands for a tensor while a body is recorded."""

    def __init__(self, tape: "Tape", index: int) -> None:
        self.tape, self.index = tape, index


class Tape:
    def __init__(self, symbol: type[Symbol]) -> None:
        self.symbol = symbol
        self.inputs: list[Any] = []
        self.steps: list[Step] = []
        self.versions: list[tuple[Tensor, int | None]] = []
        self.open, self.grad_enabled = True, torch.is_grad_enabled()

    def reference(self, x: Any) -> int:
        """Any tensor or number that a step uses becomes an input, so its value is never part of the program."""
        if isinstance(x, Symbol):
            if x.tape is not self or not self.open:
                raise RuntimeError("fuse: a value from inside one call of a fused function was used outside it")
            return x.index
        if isinstance(x, Tensor):
            for index, known in enumerate(self.inputs):
                if known is x:
                    return index
            self.versions.append((x, _private.version(x)))
        self.inputs.append(x)
        return len(self.inputs) - 1

    def step(self, name: str, *operands: Any) -> Any:
        if torch.is_grad_enabled() != self.grad_enabled:
            refuse("a change of grad mode, as by no_grad() or a custom autograd.Function (use detach()),")
        references = []
        for x in operands:
            if isinstance(x, Tensor) and _private.version(x) is None:
                x = x.clone()  # a later write to a captured tensor could not be noticed
            references.append(self.reference(x if type(x) is self.symbol else _arguments.operand(name, "other", x)))
        if _private.any_autocast() and any(
            isinstance(x, Tensor) and autocasts(RECORDS[name], x.device.type) for x in self.inputs
        ):
            references = [self._append(("autocast", reference)) for reference in references]
        return self.symbol(self, self._append((name, *references)))

    def check_unchanged(self) -> None:
        """The kernel reads its inputs after the body has ended."""
        if any(version is not None and version != _private.version(x) for x, version in self.versions):
            refuse("an in-place write to a tensor that the chain has already used")

    def _append(self, step: Step) -> int:
        self.steps.append(step)
        return -len(self.steps)


def write(steps: tuple[Step, ...], results: tuple[int, ...]) -> tuple[str, tuple[int, ...]]:
    """The program for some results, less the steps that they do not need, and the inputs that it takes."""
    needed = set(results)
    for index in range(-len(steps), 0):
        if index in needed:
            needed.update(steps[~index][1:])
    inputs, kept = sorted(i for i in needed if i >= 0), sorted((i for i in needed if i < 0), reverse=True)
    numbers = {index: str(number) for number, index in enumerate(inputs + kept)}
    clauses = [(steps[~index][0], steps[~index][1:]) for index in kept] + [("return", results)]
    text = "; ".join(" ".join([name, *(numbers[arg] for arg in args)]) for name, args in clauses)
    return f"{len(inputs)}; {text}", tuple(inputs)
