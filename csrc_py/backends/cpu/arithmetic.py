"""The primitives as LLVM vector instructions. No fast-math flag is set, so every lane rounds the same way."""

from collections.abc import Callable, Iterable

import torch
from llvmlite import ir

from csrc_py.backends.cpu.builder import Builder, Value, scalar_type
from csrc_py.ir.branches import arms
from csrc_py.ir.expr import BRANCH, Expr, walk

# primitive: the builder's method for (floats, signed integers, unsigned integers)
_INSTRUCTIONS = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "", ""),
    "truncated_quotient": ("", "sdiv", "udiv"),
    "bit_and": ("", "and_", "and_"),
    "bit_or": ("", "or_", "or_"),
    "bit_xor": ("", "xor", "xor"),
    "shift_left": ("", "shl", "shl"),
    "shift_right": ("", "lshr", "lshr"),
    "where": ("select", "select", "select"),
}
_COMPARERS = ("fcmp_ordered", "icmp_signed", "icmp_unsigned")
_COMPARISONS = {"lt": "<", "le": "<=", "eq": "=="}
_INTRINSICS = {"fabs": "fabs", "root": "sqrt", "floor": "floor", "fma": "fma", "copysign": "copysign"}


def _column(dtype: torch.dtype) -> int:
    return 0 if dtype.is_floating_point else 1 if dtype.is_signed else 2


class Arithmetic:
    """Emits a lowered graph. The caller puts its leaves in `values`. `flag` gets the mask of each alarm."""

    def __init__(self, b: Builder, lanes: int, flag: Callable[[Value], None]) -> None:
        self.b, self.lanes, self.flag = b, lanes, flag
        self.values: dict[Expr, Value] = {}
        self.tests: dict[Expr, Value] = {}

    def hoist(self, nodes: list[Expr]) -> None:
        """Emit, ahead of the loops, all that depends on Python numbers alone."""
        self.emit(expr for expr in nodes if expr.uniform)
        conditions = [expr.args[0] for expr in nodes if expr.op is BRANCH and expr.args[0].uniform]
        self.tests = {condition: self.b.any(self.values[condition]) for condition in conditions}

    def emit(self, roots: Iterable[Expr]) -> None:
        for expr in walk(roots, self.values, lazy=True):
            self.values[expr] = self._branch(expr) if expr.op is BRANCH else self._primitive(expr)

    def _branch(self, fork: Expr) -> list[Value]:
        b, (condition, special, usual) = self.b, arms(fork)
        mask, outside = self.values[condition], self.values
        results = [b.variable(outside[expr]) for expr in usual]
        with b.if_then(self.tests.get(condition) or b.any(mask), likely=None if condition.uniform else False):
            self.values = dict(outside)
            self.emit(special)
            for result, expr in zip(results, special, strict=True):
                value = self.values[expr]
                b.store(value if condition.uniform else b.select(mask, value, b.load(result)), result)
            self.values = outside
        return [b.load(result) for result in results]

    def _primitive(self, expr: Expr) -> Value:
        b, name, args = self.b, expr.op.name, [self.values[arg] for arg in expr.args]
        kind = ir.VectorType(scalar_type(expr.dtype), self.lanes)
        if name in _INSTRUCTIONS:
            return getattr(b, _INSTRUCTIONS[name][_column(expr.dtype)])(*args)
        if name in _COMPARISONS:
            return getattr(b, _COMPARERS[_column(expr.args[0].dtype)])(_COMPARISONS[name], *args)
        if name in _INTRINSICS:
            return b.intrinsic(_INTRINSICS[name], kind, args)
        match name:
            case "constant":
                return b.splat(kind.element(expr.attr), self.lanes)
            case "result":
                return args[0][expr.attr]
            case "neg":
                return b.fneg(*args) if expr.dtype.is_floating_point else b.sub(kind(None), *args)
            case "library":
                return b.frem(*args) if expr.attr == "fmod" else b.intrinsic(expr.attr, kind, args)
            case "bitcast":
                return b.bitcast(*args, kind)
            case "convert":
                return getattr(b, _conversion(expr.args[0].dtype, expr.dtype))(*args, kind)
            case "alarm":
                self.flag(args[1])
                return args[0]
        raise NotImplementedError(f"no CPU instruction for {name}")


def _conversion(source: torch.dtype, target: torch.dtype) -> str:
    """The builder's method for a cast. Each passes a value through if the LLVM types are equal."""
    narrower = target.itemsize < source.itemsize
    if source.is_floating_point:
        return ("fptrunc" if narrower else "fpext", "fptosi", "fptoui")[_column(target)]
    if target.is_floating_point:
        return "sitofp" if source.is_signed else "uitofp"
    return "trunc" if narrower else "sext" if source.is_signed else "zext"
