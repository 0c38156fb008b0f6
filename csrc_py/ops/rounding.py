"""Ops that round, take a sign or pick out infinities and NaN."""

from collections.abc import Callable
from typing import Any

import torch

from csrc_py.ir.expr import Expr, Op, flat, join, where
from csrc_py.ir.floats import INF, format_of, isfinite, isinf
from csrc_py.ir.primitives import copysign, floor, isnan
from csrc_py.ops.polar import sgn
from csrc_py.ops.record import Record, spelled


def _on_floats(name: str, body: Callable[[Expr], Expr]) -> Op:
    return Op(name, lambda x: body(x) if x.dtype.is_floating_point else x, flat)


def _round(x: Expr) -> Expr:
    """Halves go to the even side, as the adder sends them."""
    whole = format_of(x).whole
    return where(abs(x) < whole, copysign((abs(x) + whole) - whole, x), x)


def _finite(x: Expr, nan: Expr, high: Expr, low: Expr) -> Expr:
    def replaced(part: Expr) -> Expr:
        return where(isnan(part), nan, where(part == INF, high, where(part == -INF, low, part)))

    return join([replaced(part) for part in x.parts])


def _replacements(
    input: Any, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> tuple[Any, ...]:
    largest = torch.finfo(input.dtype).max
    return input, nan or 0.0, largest if posinf is None else posinf, -largest if neginf is None else neginf


def _test(name: str, formula: Callable[[Expr], Expr]) -> Record:
    return Record(name, formula, spelled(name), floats=True)


RECORDS = [
    Record("sign", lambda x: where(isnan(x), 0, sgn(x)), spelled("sign"), families="bif"),
    Record("round", _on_floats("round", _round), spelled("round"), families="if"),
    Record("floor", _on_floats("round_down", floor), spelled("floor"), families="if"),
    Record("ceil", _on_floats("ceil", lambda x: -floor(-x)), spelled("ceil"), families="if"),
    Record("trunc", _on_floats("trunc", lambda x: copysign(floor(abs(x)), x)), spelled("trunc fix"), families="if"),
    Record("nan_to_num", _finite, spelled("nan_to_num", _replacements), 4, families="fc", mixed=True, parameters=3),
    Record(
        "masked_fill",
        lambda mask, x, value: where(mask, value, x),
        spelled("masked_fill", lambda input, mask, value: (mask, input, value)),
        3,
        conditions=1,
        parameters=1,
        rounds=True,
        contiguous=lambda *_: True,
    ),
    _test("isnan", isnan),
    _test("isinf", isinf),
    _test("isfinite", isfinite),
]
