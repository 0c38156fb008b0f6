"""Expression graphs over one element of each operand, and the ops behind their Python operators."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn
from weakref import WeakValueDictionary

import torch

Rule = Callable[..., Sequence["Expr | None"]]
Body = Callable[..., "Expr | None"]

_NODES: WeakValueDictionary[tuple[object, ...], Expr] = WeakValueDictionary()


class Expr:
    """A node of a graph. `node` interns them, so a repeated subexpression is computed once.

    `/` and `abs()` are the bare instructions, for the bodies of ops: they take no complex divisor or argument,
    and have no derivative. `divide` and `absolute` are the mathematical functions.
    """

    __slots__ = ("__weakref__", "args", "attr", "dtype", "op", "uniform")

    def __init__(self, op: Op, args: tuple[Expr, ...], dtype: torch.dtype, attr: Any) -> None:
        self.op, self.args, self.dtype, self.attr = op, args, dtype, attr
        # Whether the value comes from Python numbers alone, and so is the same for every element.
        self.uniform: bool = op is not ELEMENT and all(arg.uniform for arg in args)

    def __add__(self, other: Expr | complex) -> Expr:
        return add(self, other)

    def __radd__(self, other: complex) -> Expr:
        return add(other, self)

    def __sub__(self, other: Expr | complex) -> Expr:
        return sub(self, other)

    def __rsub__(self, other: complex) -> Expr:
        return sub(other, self)

    def __mul__(self, other: Expr | complex) -> Expr:
        return mul(self, other)

    def __rmul__(self, other: complex) -> Expr:
        return mul(other, self)

    def __truediv__(self, other: Expr | float) -> Expr:
        return div(self, other)

    def __rtruediv__(self, other: float) -> Expr:
        return div(other, self)

    def __lt__(self, other: Expr | float) -> Expr:
        return lt(self, other)

    def __gt__(self, other: Expr | float) -> Expr:
        return lt(other, self)

    def __le__(self, other: Expr | float) -> Expr:
        return le(self, other)

    def __ge__(self, other: Expr | float) -> Expr:
        return le(other, self)

    def __eq__(self, other: Expr | complex) -> Expr:  # type: ignore[override]
        return eq(self, other)

    def __ne__(self, other: Expr | complex) -> Expr:  # type: ignore[override]
        return ~eq(self, other)

    def __and__(self, other: Expr | int) -> Expr:
        return bit_and(self, other)

    def __or__(self, other: Expr | int) -> Expr:
        return bit_or(self, other)

    def __xor__(self, other: Expr | int) -> Expr:
        return bit_xor(self, other)

    def __lshift__(self, other: int) -> Expr:
        return shift_left(self, other)

    def __rshift__(self, other: int) -> Expr:
        return shift_right(self, other)

    def __neg__(self) -> Expr:
        return self.args[0] if self.op is neg else neg(self)

    def __invert__(self) -> Expr:
        return self ^ True

    def __abs__(self) -> Expr:
        return fabs(self)

    def __bool__(self) -> NoReturn:
        raise TypeError("a formula cannot branch on a value: use where() or branch()")

    __hash__ = object.__hash__

    @property
    def is_complex(self) -> bool:
        return self.dtype.is_complex

    @property
    def real(self) -> Expr:
        if not self.is_complex:
            return self
        return self.args[0] if self.op is pair else real(self)

    @property
    def imag(self) -> Expr:
        return self.args[1] if self.op is pair else imag(self)

    @property
    def parts(self) -> tuple[Expr, ...]:
        """The real numbers that make up the value: one or two."""
        return (self.real, self.imag) if self.is_complex else (self,)

    @property
    def known(self) -> float | None:
        """The value of a real constant."""
        if self.op is neg and self.args[0].op is CONSTANT:
            return -self.args[0].attr
        return self.attr if self.op is CONSTANT else None

    def conj(self) -> Expr:
        return pair(self.real, -self.imag) if self.is_complex else self

    def to(self, dtype: torch.dtype) -> Expr:
        """Convert as `Tensor.to` does, so complex to real drops the imaginary part."""
        if dtype == self.dtype:
            return self
        if dtype.is_complex:
            part = dtype.to_real()
            return pair(self.real.to(part), self.imag.to(part) if self.is_complex else 0)
        if dtype == torch.bool:
            return self != 0
        return self.real.to(dtype) if self.is_complex else node(CONVERT, (self,), dtype)


def _widest(*dtypes: torch.dtype) -> torch.dtype:
    return next((dtype for dtype in dtypes if dtype.is_complex), dtypes[-1])


def real_valued(*dtypes: torch.dtype) -> torch.dtype:
    return dtypes[-1].to_real()


def complex_valued(*dtypes: torch.dtype) -> torch.dtype:
    return dtypes[-1].to_complex()


def boolean(*dtypes: torch.dtype) -> torch.dtype:
    return torch.bool


@dataclass(eq=False)
class Op:
    """A mathematical function.

    `body` computes it from simpler ops. Where there is none, or it returns None, the op is a primitive
    that each back end supplies. `rule(g, *args)` gives each argument's gradient, or None for zero; an op
    with no rule may appear only inside bodies. `result` gives the result's dtype from those of the arguments.
    """

    name: str
    body: Body | None = None
    rule: Rule | None = None
    result: Callable[..., torch.dtype] = _widest

    def __call__(self, *args: Expr | complex) -> Expr:
        like = [arg.dtype for arg in args if isinstance(arg, Expr)][-1].to_real()
        exprs = tuple([arg if isinstance(arg, Expr) else constant(arg, like) for arg in args])
        return node(self, exprs, self.result(*[expr.dtype for expr in exprs]))


def op(rule: Rule | None = None, result: Callable[..., torch.dtype] = _widest) -> Callable[[Body], Op]:
    """Make an `Op` whose body is the decorated function."""
    return lambda body: Op(body.__name__, body, rule, result)


def flat(g: Expr, *args: Expr) -> list[None]:
    """The rule of an op whose slopes are all zero."""
    return [None] * len(args)


def holomorphic(rule: Rule) -> Rule:
    """Turn a rule written as for real numbers, g f'(x), into torch's complex convention, g conj(f'(x))."""
    return lambda g, *args: [None if grad is None else grad.conj() for grad in rule(g.conj(), *args)]


def node(op: Op, args: tuple[Expr, ...], dtype: torch.dtype, attr: object = None) -> Expr:
    key = (op, dtype, repr(attr), *map(id, args))  # repr tells -0.0 from 0.0 and makes NaN equal itself
    found = _NODES.get(key)
    return _NODES.setdefault(key, Expr(op, args, dtype, attr)) if found is None else found


def constant(value: complex, dtype: torch.dtype) -> Expr:
    if dtype.is_complex or isinstance(value, builtins.complex):
        part = dtype.to_real()
        return pair(constant(value.real, part), constant(value.imag, part))
    kind = float if dtype.is_floating_point else bool if dtype == torch.bool else int
    return node(CONSTANT, (), dtype, kind(value))


def join(parts: Sequence[Expr]) -> Expr:
    """The inverse of `Expr.parts`."""
    return pair(*parts) if len(parts) == 2 else parts[0]


def walk(roots: Iterable[Expr], known: Container[Expr] = (), lazy: bool = False) -> list[Expr]:
    """The nodes under `roots` that are not `known`, arguments first. `lazy` leaves out special arms."""
    order: dict[Expr, None] = {}
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        expr, expanded = stack.pop()
        if expanded:
            order[expr] = None
        elif expr not in order and expr not in known:
            args = expr.args[: 1 + expr.attr] if lazy and expr.op is BRANCH else expr.args
            stack += [(expr, True), *[(arg, False) for arg in reversed(args)]]
    return list(order)


ELEMENT, UNIFORM = Op("element"), Op("uniform")  # leaves: a tensor's element, and a Python number
CONSTANT, BRANCH, RESULT = Op("constant", rule=flat), Op("branch"), Op("result")
CONVERT = Op("convert", rule=lambda g, x: [g])
lt, le = Op("lt", result=boolean), Op("le", result=boolean)
bit_and, bit_or, bit_xor = Op("bit_and"), Op("bit_or"), Op("bit_xor")
shift_left, shift_right = Op("shift_left"), Op("shift_right")  # the right shift is of non-negative values
fma = Op("fma")  # a b + c. Torch calls round the product too: `residual` is for where that matters.
pair = Op("pair", rule=lambda g, x, y: g.parts, result=complex_valued)


@op(lambda g, z: [pair(g, 0)], real_valued)
def real(z: Expr) -> Expr:
    return z.real


@op(lambda g, z: [pair(0, g)], real_valued)
def imag(z: Expr) -> Expr:
    return z.imag


def _promoted(a: Expr, b: Expr) -> list[tuple[Expr, Expr]]:
    dtype = a.dtype if a.is_complex else b.dtype
    return list(zip(a.to(dtype).parts, b.to(dtype).parts, strict=True))


@op(lambda g, a, b: [g, g])
def add(a: Expr, b: Expr) -> Expr | None:
    if a.dtype == torch.bool:
        return a | b
    return join([x + y for x, y in _promoted(a, b)]) if a.is_complex or b.is_complex else None


@op(lambda g, a, b: [g, -g])
def sub(a: Expr, b: Expr) -> Expr | None:
    return join([x - y for x, y in _promoted(a, b)]) if a.is_complex or b.is_complex else None


@op(lambda g, a, b: [g, g])
def total(a: Expr, b: Expr) -> Expr:
    """a + b where the sign of a zero does not matter, so that a constant zero costs nothing."""
    if a.is_complex or b.is_complex:
        return join([total(x, y) for x, y in _promoted(a, b)])
    return a if b.known == 0 else b if a.known == 0 else a - b.args[0] if b.op is neg else a + b


@op(lambda g, x: [-g])
def neg(x: Expr) -> Expr | None:
    return pair(-x.real, -x.imag) if x.is_complex else None


_product_rule = holomorphic(lambda g, a, b: [scale(g, b), scale(g, a)])


@op(_product_rule)
def mul(a: Expr, b: Expr) -> Expr | None:
    if a.is_complex and b.is_complex:
        # No fma in the imaginary part, so that z conj(z) is exactly real.
        return pair(fma(a.real, b.real, -(a.imag * b.imag)), a.real * b.imag + a.imag * b.real)
    if a.is_complex or b.is_complex:
        return join([x * y for x in a.parts for y in b.parts])
    return a & b if a.dtype == torch.bool else None


@op(_product_rule)
def scale(g: Expr, slope: Expr) -> Expr:
    """The product in the chain rule: an exact zero wins over infinity and NaN, part by part."""
    if g.is_complex and slope.is_complex:
        (a, b), (c, d) = g.parts, slope.parts
        return pair(total(scale(a, c), scale(-b, d)), total(scale(a, d), scale(b, c)))
    if g.is_complex or slope.is_complex:
        return join([scale(x, y) for x in g.parts for y in slope.parts])
    for fixed, other in ((g, slope), (slope, g)):
        if fixed.op is neg:
            return -scale(fixed.args[0], other)
        if fixed.known is not None and math.isfinite(fixed.known):
            return fixed if fixed.known == 0 else other if fixed.known == 1 else g * slope
    return unless_zero((g == 0) | (slope == 0), g * slope)


@op()
def unless_zero(condition: Expr, value: Expr) -> Expr:
    """0 where a zero wins. There the value is a zero already, or else NaN."""
    return where(condition, 0, value)


@op()
def div(a: Expr, b: Expr) -> Expr | None:
    assert not b.is_complex, "use divide()"
    return pair(a.real / b, a.imag / b) if a.is_complex else None


@op()
def fabs(x: Expr) -> Expr | None:
    assert not x.is_complex, "use absolute()"
    return None if x.dtype.is_floating_point else where(x < 0, -x, x) if x.dtype.is_signed else x


@op(result=boolean)
def eq(a: Expr, b: Expr) -> Expr | None:
    if not (a.is_complex or b.is_complex):
        return None
    (ar, br), (ai, bi) = _promoted(a, b)
    return (ar == br) & (ai == bi)


@op(lambda g, condition, a, b: [None, where(condition, g, 0), where(condition, 0, g)])
def where(condition: Expr, a: Expr, b: Expr) -> Expr | None:
    """Choose between two values, of which one may be a Python number."""
    if not (a.is_complex or b.is_complex):
        return a if a is b else None
    return join([where(condition, x, y) for x, y in _promoted(a, b)])
