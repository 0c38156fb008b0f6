"""Expression graphs over one element of each operand: building, differentiating and lowering them."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn
from weakref import WeakValueDictionary

import torch

Rule = Callable[..., Sequence["Expr | None"]]
Body = Callable[..., "Expr | None"]

OPS: dict[str, Op] = {}
_NODES: WeakValueDictionary[tuple[Any, ...], Expr] = WeakValueDictionary()


def _operator(name: str, reflected: bool = False) -> Callable[[Expr, Any], Expr]:
    return lambda a, b: OPS[name](b, a) if reflected else OPS[name](a, b)


class Expr:
    """A node of a graph. `node` interns them, so a repeated subexpression is computed once."""

    __slots__ = ("__weakref__", "args", "attr", "dtype", "op", "uniform")

    def __init__(self, op: Op, args: tuple[Expr, ...], dtype: torch.dtype, attr: Any) -> None:
        self.op, self.args, self.dtype, self.attr = op, args, dtype, attr
        # Whether the value comes from Python numbers alone, and so is the same for every element.
        self.uniform: bool = op is not ELEMENT and all(arg.uniform for arg in args)

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", reflected=True)
    __le__, __ge__ = _operator("le"), _operator("le", reflected=True)
    __and__, __or__, __xor__ = _operator("bit_and"), _operator("bit_or"), _operator("bit_xor")
    __lshift__, __rshift__ = _operator("shift_left"), _operator("shift_right")
    __hash__ = object.__hash__

    def __eq__(self, other: Any) -> Expr:  # type: ignore[override]
        return OPS["eq"](self, other)

    def __ne__(self, other: Any) -> Expr:  # type: ignore[override]
        return ~(self == other)

    def __neg__(self) -> Expr:
        return self.args[0] if self.op.name == "neg" else OPS["neg"](self)

    def __invert__(self) -> Expr:
        return self ^ True

    def __abs__(self) -> Expr:
        return OPS["absolute"](self)

    def __bool__(self) -> NoReturn:
        raise TypeError("a formula cannot branch on a value: use where() or branch()")

    @property
    def is_complex(self) -> bool:
        return self.dtype.is_complex

    @property
    def real(self) -> Expr:
        if not self.is_complex:
            return self
        return self.args[0] if self.op.name == "pair" else OPS["real"](self)

    @property
    def imag(self) -> Expr:
        return self.args[1] if self.op.name == "pair" else OPS["imag"](self)

    @property
    def parts(self) -> tuple[Expr, ...]:
        """The real numbers that make up the value: one or two."""
        return (self.real, self.imag) if self.is_complex else (self,)

    def conj(self) -> Expr:
        return OPS["pair"](self.real, -self.imag) if self.is_complex else self

    def to(self, dtype: torch.dtype) -> Expr:
        """Convert as `Tensor.to` does, so complex to real drops the imaginary part."""
        if dtype == self.dtype:
            return self
        if dtype.is_complex:
            part = dtype.to_real()
            return OPS["pair"](self.real.to(part), self.imag.to(part) if self.is_complex else 0)
        if dtype == torch.bool:
            return self != 0
        return self.real.to(dtype) if self.is_complex else node(CONVERT, (self,), dtype)


def _widest(*dtypes: torch.dtype) -> torch.dtype:
    return next((dtype for dtype in dtypes if dtype.is_complex), dtypes[-1])


@dataclass(eq=False)
class Op:
    """A mathematical function.

    `body` computes it from simpler ops. Where there is none, or it returns None, the op is a primitive
    that each back end supplies. `rule(g, *args)` gives each argument's gradient, or None for zero.
    `result` gives the result's dtype from those of the arguments.
    """

    name: str
    body: Body | None = None
    rule: Rule | None = None
    result: Callable[..., torch.dtype] = _widest

    def __post_init__(self) -> None:
        OPS[self.name] = self

    def __call__(self, *args: Expr | complex) -> Expr:
        like = [arg.dtype for arg in args if isinstance(arg, Expr)][-1].to_real()
        exprs = tuple(arg if isinstance(arg, Expr) else constant(arg, like) for arg in args)
        return node(self, exprs, self.result(*(expr.dtype for expr in exprs)))


def op(rule: Rule | None = None, result: Callable[..., torch.dtype] = _widest) -> Callable[[Body], Op]:
    """Make an `Op` whose body is the decorated function."""
    return lambda body: Op(body.__name__, body, rule, result)


def holomorphic(rule: Rule) -> Rule:
    """Turn a rule written as for real numbers, g f'(x), into torch's complex convention, g conj(f'(x))."""
    return lambda g, *args: [None if grad is None else grad.conj() for grad in rule(g.conj(), *args)]


ELEMENT, NUMBER, CONSTANT = Op("element"), Op("number"), Op("constant")
CONVERT = Op("convert", rule=lambda g, x: [g if g.dtype.is_floating_point else None])
BRANCH, RESULT = Op("branch"), Op("result")


def node(op: Op, args: tuple[Expr, ...], dtype: torch.dtype, attr: Any = None) -> Expr:
    key = (op, dtype, repr(attr), *map(id, args))  # repr tells -0.0 from 0.0 and makes NaN equal itself
    return _NODES.setdefault(key, Expr(op, args, dtype, attr))


def constant(value: complex, dtype: torch.dtype) -> Expr:
    if dtype.is_complex or isinstance(value, builtins.complex):
        part = dtype.to_real()
        return OPS["pair"](constant(value.real, part), constant(value.imag, part))
    kind = float if dtype.is_floating_point else bool if dtype == torch.bool else int
    return node(CONSTANT, (), dtype, kind(value))


def join(parts: Sequence[Expr]) -> Expr:
    """The inverse of `Expr.parts`."""
    return OPS["pair"](*parts) if len(parts) == 2 else parts[0]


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
            stack += [(expr, True), *((arg, False) for arg in reversed(args))]
    return list(order)


def pull_back(seeds: Sequence[tuple[Expr, Expr]], inputs: Sequence[Expr]) -> list[Expr]:
    """Reverse-mode differentiation: the gradients of `inputs`, from (output, its gradient) pairs."""
    grads: dict[Expr, Expr] = {}

    def accumulate(expr: Expr, grad: Expr | None) -> None:
        if grad is not None:
            grad = grad.to(expr.dtype)
            grads[expr] = grads[expr] + grad if expr in grads else grad

    for output, seed in seeds:
        accumulate(output, seed)
    for expr in reversed(walk((output for output, _ in seeds), known=set(inputs))):
        if expr in grads and expr.op.rule and expr.dtype != torch.bool:
            for arg, grad in zip(expr.args, expr.op.rule(grads[expr], *expr.args), strict=True):
                accumulate(arg, grad)
    return [grads.get(expr, constant(0, expr.dtype)) for expr in inputs]


def lower(
    roots: Sequence[Expr], inputs: Mapping[Expr, Expr], bodies: Mapping[Op, Body], fork: bool = True
) -> list[Expr]:
    """Expand ops into real primitives.

    `inputs` replaces leaves. A back end's `bodies` come before the ops' own, unless they return None.
    Without `fork`, branches become selects.
    """
    done: dict[Expr, Expr] = {}

    def expand(root: Expr) -> Expr:
        for expr in walk([root], done):
            if expr not in done:
                args = tuple(done[arg] for arg in expr.args)
                tries = (body(*args) for body in (bodies.get(expr.op), expr.op.body) if body)
                simpler = next((found for found in tries if found is not None), None)
                if expr.op is RESULT and not fork:
                    condition, special, usual = arms(args[0])
                    simpler = OPS["select"](condition, special[expr.attr], usual[expr.attr])
                result = node(expr.op, args, expr.dtype, expr.attr) if simpler is None else expand(simpler)
                done[expr] = done[result] = result
        return done[root]

    done.update({leaf: expand(value) for leaf, value in inputs.items()})
    return [expand(root) for root in roots]
