"""The Functions of programs. A gradient is a program too, so they have every order."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch.autograd import forward_ad

import torch_phi._private as private
from csrc_py.ir.program import Jvp, Marks, Program
from csrc_py.ir.promotion import inexact
from csrc_py.planning.backend import Plan
from csrc_py.planning.graph import Graph
from csrc_py.planning.saving import derivation, saving
from torch_phi._autograd.containers import dense

Evaluate = Callable[[Program, list[Any]], Sequence[Tensor]]


class Pass:
    """What a Function knows of its call: how to run it and its derivatives, and what it saves."""

    def __init__(self, graph: Graph, forward: Callable[..., Any], derive: Evaluate) -> None:
        self.graph, self.forward, self.derive, self.same_shapes = graph, forward, derive, False

    def prepare(self, wanted: Marks, operands: Sequence[Any], boxed: bool) -> None:
        self.wanted, (self.saved, others, self.constants) = wanted, saving(self.graph, wanted, boxed)
        # For each operand that is not saved: what makes a tensor of its shape, or None for a number.
        self.blanks = [(k, _blank(operands[k]) if isinstance(operands[k], Tensor) else None) for k in others]
        self.numbers = [index for index, blank in self.blanks if blank is None]
        if len(self.graph.results) == 1:
            self.usual = derivation(self.graph, wanted, (True,))
        self.saves_all = self.saved == tuple(range(len(operands)))


class Planned(Pass):
    """A pass that serves every call on plain operands that look like the given ones."""

    def __init__(self, planned: Plan, wanted: Marks, operands: Sequence[Any], derive: Evaluate) -> None:
        super().__init__(planned.graph, planned.run, derive)
        self.same_shapes = planned.same_shapes
        self.prepare(wanted, operands, False)


def _blank(x: Tensor) -> Callable[[], Tensor]:
    return partial(torch.empty_strided, x.shape, [0] * x.ndim, dtype=x.dtype, device=x.device)


def _backward(ctx: Any, *grads: Any) -> tuple[Tensor | None, ...]:
    bound: Pass = ctx.bound
    if len(grads) == 1 and grads[0] is not None:
        wanted, program, views = bound.usual
    else:
        wanted, program, views = derivation(bound.graph, bound.wanted, tuple([x is not None for x in grads]))
        grads = tuple([x for x in grads if x is not None])
    if program is None:
        return (None,) * (1 + len(wanted))
    if views and bound.same_shapes and not is_grad_enabled():
        results: Sequence[Tensor] = [view(dense(grads[0])) for view in views]
    else:
        operands = [*ctx.saved_tensors, *grads] if bound.saved else [*grads]  # nothing saved: a second backward works
        for index, blank in bound.blanks:
            operands.insert(index, ctx.numbers[index] if blank is None else blank())
        results = bound.derive(program, operands)
    if len(results) == len(wanted):
        return None, *results
    remaining = iter(results)
    return None, *[next(remaining) if flag else None for flag in wanted]


class Pointwise(torch.autograd.Function):
    """The forward/grad pair of any program, on plain tensors."""

    @staticmethod
    def forward(ctx: Any, bound: Planned, *operands: Any) -> tuple[Tensor, ...]:
        results = bound.forward(operands)
        ctx.bound = bound
        ctx.set_materialize_grads(False)
        if bound.saves_all:
            ctx.save_for_backward(*operands)
        else:
            ctx.save_for_backward(*map((operands + results).__getitem__, bound.saved))
        if bound.numbers:
            ctx.numbers = {index: operands[index] for index in bound.numbers}
        if bound.constants:
            ctx.mark_non_differentiable(*map(results.__getitem__, bound.constants))
        return results

    backward = staticmethod(_backward)


class Registered(torch.autograd.Function):
    """`Pointwise` at one level of the dispatcher. It calls the registered op again, for the next level."""

    @staticmethod
    def forward(ctx: Any, level: Pass, *operands: Tensor) -> tuple[Tensor, ...]:
        results = level.forward(list(operands))
        level.prepare(ctx.needs_input_grad[1:], operands, True)
        ctx.bound = level
        ctx.set_materialize_grads(False)
        ctx.save_for_forward(*operands)
        ctx.save_for_backward(*[operands[index] for index in level.saved])
        return tuple(results)

    backward = staticmethod(_backward)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        with private.forward_mode():
            operands = [forward_ad.unpack_dual(x, level=0).primal for x in ctx.saved_tensors]
            operands += [tangent for tangent in tangents if tangent is not None]
            program = ctx.bound.graph.program.derived(Jvp(tuple(tangent is not None for tangent in tangents)))
            results = ctx.bound.derive(program, operands)
        return tuple(x if inexact(x.dtype) else None for x in results)


class FromResult(torch.autograd.Function):
    """The pair of an op whose record names a gradient from its result."""

    @staticmethod
    def forward(ctx: Any, planned: Plan, backward: Callable[..., Any], x: Tensor) -> tuple[Tensor]:
        (result,) = planned.run((x,))
        ctx.gradient = backward
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(result)
        return (result,)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[None, None, Tensor | None]:
        return None, None, None if grad is None else ctx.gradient((*ctx.saved_tensors, dense(grad)))[0]
