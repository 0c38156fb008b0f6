"""Rare paths, which a kernel skips for a vector that does not need them."""

from collections.abc import Sequence

import torch

from csrc_py.ir.expr import BRANCH, RESULT, Expr, join, node, op


def branches(condition: Expr, special: Sequence[Expr], usual: Sequence[Expr]) -> list[Expr]:
    """`where(condition, special, usual)` for several values, for use in an op's body.

    A kernel skips `special` for a vector in which the condition holds nowhere. Each lane still gets the
    value that it would get alone.
    """
    flat = [part for value in usual for part in value.parts]
    others = [part for value, like in zip(special, usual, strict=True) for part in value.to(like.dtype).parts]
    fork = node(BRANCH, (condition, *flat, *others), torch.bool, len(flat))
    results = (node(RESULT, (fork,), part.dtype, index) for index, part in enumerate(flat))
    return [join([next(results) for _ in value.parts]) for value in usual]


def branch(condition: Expr, special: Expr, usual: Expr) -> Expr:
    return branches(condition, [special], [usual])[0]


def arms(fork: Expr) -> tuple[Expr, tuple[Expr, ...], tuple[Expr, ...]]:
    """The condition, special values and usual values of a BRANCH node."""
    return fork.args[0], fork.args[1 + fork.attr :], fork.args[1 : 1 + fork.attr]


@op(lambda g, condition, better, value: [None, None, g])
def refine(condition: Expr, better: Expr, value: Expr) -> Expr:
    """`value`, computed as `better` where the condition holds. Only `value` is differentiated."""
    return branch(condition, better, value)
