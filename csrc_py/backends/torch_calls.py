"""The back end for every other device, for tensor subclasses and for ONNX: one torch call per primitive.

It keeps to ops that all of them have, so it has no bit casts and no fused multiply-add.
"""

import operator
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor

from csrc_py.ir import expr as core
from csrc_py.ir import floats, primitives, storage
from csrc_py.ir.expr import Body, Expr, Op, constant, fma, join, node, walk, where
from csrc_py.ir.floats import INF, format_of, isinf, ldexp, split, two_to
from csrc_py.ir.lowering import lower
from csrc_py.ir.primitives import ALARM, clip, floor, library, signbit
from csrc_py.ops import division, elementary, polar, power
from csrc_py.planning.call import CPU, Call, Plan
from csrc_py.planning.graph import Graph


def _exponent(x: Expr) -> Expr:
    guess = clip(floor(library("log2", x)), format_of(x).bias - 1)
    return where(x < two_to(guess), guess - 1, where(x >= 2 * two_to(guess), guess + 1, guess))


def _residual(a: Expr, b: Expr, c: Expr) -> Expr:
    """Dekker's product: the halves of two floats multiply exactly."""
    splitter = 2.0 ** (format_of(a).fraction_bits // 2 + 1) + 1
    ah, bh = (x * splitter - (x * splitter - x) for x in (a, b))
    al, bl = a - ah, b - bh
    return (a * b - c) + ((((ah * bh - a * b) + ah * bl) + al * bh) + al * bl)


def _fmod(x: Expr, y: Expr) -> Expr:
    """torch.fmod gives NaN where x / y overflows, so first reduce by multiples of y that are nearer to x."""
    span = format_of(x).bias - 8
    (m, e), limit = split(y), constant(format_of(x).bias, x.dtype)
    for stage in (2, 1):
        x = library("fmod", x, ldexp(m, where(e + stage * span > limit, limit, e + stage * span)))
    return library("fmod", x, y)


def _floor_divide(x: Expr, y: Expr) -> Expr:
    if not x.dtype.is_floating_point:
        return division.integer_quotient(x, y)
    # A whole quotient was rounded up if the remainder is most of the divisor.
    q = x / y
    r = division.library_remainder(x, y)
    high = (floor(q) == q) & (abs(q) < 2 * format_of(x).whole) & ((abs(r) > abs(y - r)) | (abs(r) == INF))
    return where(isinf(x) & (y != 0), floats.NAN, where(high, q - 1, floor(q)))


def _if_floating(body: Body) -> Body:
    return lambda *args: body(*args) if args[0].dtype.is_floating_point else None


BODIES: dict[Op, Body] = {
    fma: lambda a, b, c: a * b + c,
    primitives.residual: _residual,
    primitives.signbit: lambda x: (x < 0) | (1 / x < 0),
    primitives.copysign: lambda x, y: where(signbit(y), -abs(x), abs(x)),
    where: lambda c, a, b: (c & a) | (~c & b) if a.dtype == torch.bool else None,
    primitives.nonzero: lambda y: y,
    ALARM: lambda x, condition: x,
    primitives.fmod: _fmod,
    floats.exponent: _exponent,
    floats.mantissa: lambda x: x / two_to(floats.exponent(x)),
    floats.two_to: lambda k: library("pow", constant(2, k.dtype), k),
    storage.round_to_bfloat16: lambda x: x.to(torch.bfloat16).to(x.dtype),
    polar.cis: polar.library_cis,
    elementary.exp: _if_floating(partial(library, "exp")),
    elementary.log: _if_floating(partial(library, "log")),
    power.power: lambda x, y: None if x.is_complex or x.dtype == torch.bool else library("pow", x, y),
    division.floor_divide: _floor_divide,
    division.remainder: _if_floating(division.library_remainder),
}

_CALLS: dict[str, Callable[..., Tensor]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "lt": operator.lt,
    "le": operator.le,
    "eq": operator.eq,
    "bit_and": operator.and_,
    "bit_or": operator.or_,
    "bit_xor": operator.xor,
    "where": torch.where,
    "fabs": torch.abs,
    "floor": torch.floor,
    "root": torch.sqrt,
    "truncated_quotient": partial(torch.div, rounding_mode="trunc"),
}


@lru_cache(maxsize=256)
def _steps(graph: Graph) -> tuple[list[tuple[Expr, list[Expr]]], list[tuple[Expr, ...]]]:
    """Each primitive with the values that die at it, and the parts of each result."""
    leaves = {
        value.expr: join([node(value.expr.op, (), part.dtype, (index, k)) for k, part in enumerate(value.expr.parts)])
        for index, value in enumerate(graph.inputs)
    }
    results = [expr.parts for expr in lower([result.expr for result in graph.results], leaves, BODIES, fork=False)]
    roots = [part for parts in results for part in parts]
    order = walk(roots)
    last_use = {arg: expr for expr in order for arg in expr.args if arg not in set(roots)}
    return [(expr, [arg for arg in set(expr.args) if last_use.get(arg) is expr]) for expr in order], results


def _part(operand: Any, index: int, dtype: torch.dtype) -> Tensor:
    if not isinstance(operand, Tensor):
        return torch.full((), (operand.real, operand.imag)[index], dtype=dtype, device=CPU)
    if operand.is_complex():
        operand = torch.view_as_real(operand.resolve_conj())[..., index]
    return operand.to(dtype)


def evaluate(call: Call, operands: Sequence[Any]) -> list[Tensor]:
    """The results, with the right shapes and dtypes but in any layout, and possibly views of operands."""
    steps, results = _steps(call.graph)
    values: dict[Expr, Tensor] = {}
    for expr, dying in steps:
        args = [values[arg] for arg in expr.args]
        if expr.op is core.CONSTANT:  # times 1, as the JIT tracer takes no bool here
            values[expr] = torch.full((), expr.attr * 1, dtype=expr.dtype, device=CPU)
        elif expr.op is core.CONVERT:
            values[expr] = args[0].to(expr.dtype)
        elif expr.op is primitives.LIBRARY:
            values[expr] = getattr(torch, expr.attr)(*args)
        elif expr.args:
            values[expr] = _CALLS[expr.op.name](*args)
        else:
            values[expr] = _part(operands[expr.attr[0]], expr.attr[1], expr.dtype)
        for arg in dying:
            del values[arg]
    tensors = []
    for output, parts in zip(call.outputs, results, strict=True):
        full = [values[part].to(call.device).expand(call.shape) for part in parts]
        own = [part.sum_to_size(output.shape) if output.summed else part.reshape(output.shape) for part in full]
        tensors.append((torch.complex(*own) if len(own) == 2 else own[0]).to(output.dtype))
    return tensors


class TorchPlan(Plan):
    def __call__(self, operands: Sequence[Any], out: Tensor | None = None) -> list[Tensor]:
        call = self.call
        results = [call.allocate(output) for output in call.outputs] if out is None else [out]
        if call.numel == 0 or call.device.type == "meta":
            return [result.zero_() for result in results]
        return [result.copy_(value) for result, value in zip(results, evaluate(call, operands), strict=True)]
