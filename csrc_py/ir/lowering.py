"""Expand a graph's ops into the real primitives that back ends supply."""

from collections.abc import Mapping, Sequence

from csrc_py.ir.branches import arms
from csrc_py.ir.expr import RESULT, Body, Expr, Op, node, walk, where


def lower(
    roots: Sequence[Expr], inputs: Mapping[Expr, Expr], bodies: Mapping[Op, Body], fork: bool = True
) -> list[Expr]:
    """`inputs` replaces leaves. A back end's `bodies` come before the ops' own, unless they return None.

    Without `fork`, branches become selects.
    """
    done: dict[Expr, Expr] = {}

    def simpler(expr: Expr, args: tuple[Expr, ...]) -> Expr | None:
        if expr.op is RESULT and not fork:
            condition, special, usual = arms(args[0])
            return where(condition, special[expr.attr], usual[expr.attr])
        tries = (body(*args) for body in (bodies.get(expr.op), expr.op.body) if body)
        return next((found for found in tries if found is not None), None)

    def expand(root: Expr) -> Expr:
        for expr in walk([root], done):
            if expr not in done:
                args = tuple([done[arg] for arg in expr.args])
                found = simpler(expr, args)
                result = node(expr.op, args, expr.dtype, expr.attr) if found is None else expand(found)
                done[expr] = done[result] = result
        return done[root]

    done.update({leaf: expand(value) for leaf, value in inputs.items()})
    return [expand(root) for root in roots]
