"""Derivatives of expression graphs, which are expression graphs again."""

from collections.abc import Sequence

from csrc_py.ir.expr import ELEMENT, Expr, constant, node, total, walk
from csrc_py.ir.promotion import inexact


def pull_back(seeds: Sequence[tuple[Expr, Expr]], inputs: Sequence[Expr]) -> list[Expr]:
    """Reverse mode: the gradients of `inputs`, from (output, its gradient) pairs.

    An integer input or output takes part, as in PHI's gradient kernels, but no gradient crosses a conversion
    between an integer and a float.
    """
    grads: dict[Expr, Expr] = {}
    order = walk((output for output, _ in seeds), known=set(inputs))
    dependent = set(inputs)
    for expr in order:
        if any(arg in dependent for arg in expr.args):
            dependent.add(expr)

    def accumulate(expr: Expr, grad: Expr) -> None:
        grad = grad.to(expr.dtype)
        grads[expr] = total(grads[expr], grad) if expr in grads else grad

    for output, seed in seeds:
        accumulate(output, seed)
    for expr in reversed(order):
        if expr in grads and expr in dependent:
            assert expr.op.rule, f"{expr.op.name} has no derivative"
            for arg, grad in zip(expr.args, expr.op.rule(grads[expr], *expr.args), strict=True):
                if grad is not None and inexact(arg.dtype) == inexact(expr.dtype):
                    accumulate(arg, grad)
    return [grads.get(expr, constant(0, expr.dtype)) for expr in inputs]


def push_forward(outputs: Sequence[Expr], inputs: Sequence[Expr], tangents: Sequence[Expr]) -> list[Expr]:
    """Forward mode, by transposing reverse mode, which is linear in the gradients that it is given."""
    probes = [node(ELEMENT, (), output.dtype, ("probe", index)) for index, output in enumerate(outputs)]
    seeds = [(output, probe) for output, probe in zip(outputs, probes, strict=True) if inexact(output.dtype)]
    return pull_back(list(zip(pull_back(seeds, inputs), tangents, strict=True)), probes)
