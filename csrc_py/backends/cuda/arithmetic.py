"""The primitives as lines of Triton source."""

import struct
from collections.abc import Iterable

import torch

from csrc_py.ir import primitives
from csrc_py.ir.branches import arms
from csrc_py.ir.expr import BRANCH, Body, Expr, Op, neg, walk, where
from csrc_py.ir.floats import format_of
from csrc_py.ir.primitives import ALARM, bitcast, signbit
from csrc_py.ops import division


def _flip_sign(x: Expr) -> Expr | None:
    """Triton's minus is 0 - x, which loses the sign of zero."""
    if not x.dtype.is_floating_point:
        return None
    return bitcast(bitcast(x, format_of(x).integer) ^ torch.iinfo(format_of(x).integer).min, x.dtype)


BODIES: dict[Op, Body] = {
    neg: _flip_sign,
    primitives.copysign: lambda x, y: where(signbit(y), -abs(x), abs(x)),
    ALARM: lambda x, condition: x,
    # Many GPUs are slow in float64, through which the CPU divides integers.
    division.floor_divide: lambda x, y: None if x.dtype.is_floating_point else division.integer_quotient(x, y),
}

_TEMPLATES = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "div": "{} / {}",
    "neg": "-{}",
    "lt": "{} < {}",
    "le": "{} <= {}",
    "eq": "{} == {}",
    "bit_and": "{} & {}",
    "bit_or": "{} | {}",
    "bit_xor": "{} ^ {}",
    "shift_left": "{} << {}",
    "shift_right": "{} >> {}",
    "truncated_quotient": "{} // {}",
    "where": "tl.where({}, {}, {})",
    "fma": "tl.fma({}, {}, {})",
    "fabs": "tl.abs({})",
    "floor": "tl.floor({})",
    "root": "tl.sqrt({})",
    "convert": "{}.to({dtype})",
    "bitcast": "{}.to({dtype}, bitcast=True)",
    "result": "{}_{attr}",
}
_ROUNDED = {"div": "tl.div_rn({}, {})", "root": "tl.sqrt_rn({})"}  # the plain float32 forms are approximate


def type_name(dtype: torch.dtype) -> str:
    return "tl.int1" if dtype == torch.bool else str(dtype).replace("torch", "tl")


def from_bits(bits: str, dtype: torch.dtype) -> str:
    return f"tl.cast({bits}, tl.int{8 * dtype.itemsize}).to({type_name(dtype)}, bitcast=True)"


def _constant(value: float, dtype: torch.dtype) -> str:
    if not dtype.is_floating_point:
        return f"tl.full((), {int(value)}, {type_name(dtype)})"
    packed = struct.pack("<f" if dtype == torch.float32 else "<d", value)
    bits = f"tl.full((), {int.from_bytes(packed, 'little', signed=True)}, tl.int{8 * dtype.itemsize})"
    return f"{bits}.to({type_name(dtype)}, bitcast=True)"


def spread(name: str) -> str:
    return f"tl.broadcast_to({name}, (Y, X))"


def anywhere(mask: str) -> str:
    return f"tl.max(tl.max({mask}.to(tl.int32), 1), 0) > 0"


class Arithmetic:
    """Writes a lowered graph. Uniform values are scalars, and all others are (Y, X) tiles.

    Without `special`, it leaves out the special arms, and lists the `conditions` under which they were needed.
    """

    def __init__(self, names: dict[Expr, str], special: bool) -> None:
        self.names, self.special, self.count = names, special, 0
        self.conditions: list[str] = []

    def emit(self, roots: Iterable[Expr]) -> list[str]:
        lines = []
        for expr in walk(roots, self.names, lazy=True):
            self.count += 1
            name = self.names[expr] = f"{'uv'[self.special]}{self.count}"
            lines += self._branch(expr, name) if expr.op is BRANCH else [f"{name} = {self._primitive(expr)}"]
        return lines

    def _primitive(self, expr: Expr) -> str:
        name, args = expr.op.name, [self.names[arg] for arg in expr.args]
        if name == "constant":
            return _constant(expr.attr, expr.dtype)
        if name == "library":
            return f"libdevice.{expr.attr}({', '.join(args)})"
        template = _ROUNDED[name] if name in _ROUNDED and expr.dtype == torch.float32 else _TEMPLATES[name]
        return template.format(*args, dtype=type_name(expr.dtype), attr=expr.attr)

    def _branch(self, fork: Expr, name: str) -> list[str]:
        condition, special, usual = arms(fork)
        mask, outside = self.names[condition], self.names
        widen = str if fork.uniform else spread
        lines = [f"{name}_{k} = {widen(outside[expr])}" for k, expr in enumerate(usual)]
        if not self.special:
            self.conditions.append(mask)
            return lines
        self.names = dict(outside)
        inside = self.emit(special)
        inside += [f"{name}_{k} = tl.where({mask}, {self.names[expr]}, {name}_{k})" for k, expr in enumerate(special)]
        self.names = outside
        test = mask if condition.uniform else anywhere(mask)
        return [*lines, f"if {test}:", *indent(inside)]


def indent(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]
