"""The one table from torch's calls to ops, made from the op records. `enable`, `fuse` and `compile` all use it."""

import math
import operator
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cache
from inspect import getattr_static, isroutine
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

import torch_phi._private as private
from csrc_py.ir.program import read
from csrc_py.ir.promotion import family, fits_in
from csrc_py.ops.conversions import CASTS
from csrc_py.ops.record import Binder, Record
from csrc_py.ops.table import RECORDS
from csrc_py.planning.layout import same
from torch_phi._autograd.evaluation import run
from torch_phi._fusion.chain import Chain
from torch_phi._fusion.indexing import JOINS, VIEWS
from torch_phi._fusion.nodes import Node, Unfusible
from torch_phi._fusion.reductions import REDUCTIONS

Function = Callable[..., Any]
OURS = "torch_phi.run"  # the call that every phi op makes


@cache
def functions() -> dict[str, Function]:
    """torch's functions, methods and attribute getters, and Python's operators, by names such as "Tensor.abs"."""
    owners = {
        "functional.": torch.nn.functional,
        "Tensor.": Tensor,
        "torch.": torch,
        "torch.linalg_": torch.linalg,
        "torch.special_": torch.special,
    }
    found: dict[str, Function] = {
        "torch.autograd_grad": torch.autograd.grad,
        "torch.autograd_backward": torch.autograd.backward,
    }
    found |= {OURS: run, "operator.__abs__": operator.abs}
    for prefix, owner in {"operator.": operator, **owners}.items():
        for name in dir(owner):
            member = getattr_static(owner, name)
            if isroutine(member) and (prefix != "operator." or name.startswith("__")):
                found[prefix + name] = member
            elif owner is Tensor and hasattr(member, "__set__") and hasattr(member, "__get__"):
                found[prefix + name] = member.__get__
    return found


@cache
def _names() -> dict[Function, str]:
    return {abs: "operator.__abs__"} | {function: name for name, function in functions().items()}


@private.constant_when_compiled
def name_of(function: Function) -> str:
    """The key in `functions`, or "" for any other function."""
    return _names().get(function, "") if isinstance(function, Hashable) else ""


class Route(NamedTuple):
    """All that a name may mean. The first binder that takes the arguments decides, and then `compose`."""

    name: str  # without its owner or its in-place mark
    binders: tuple[tuple[Record, Binder], ...]
    compose: Function | None  # takes a chain and the arguments
    in_place: bool
    view: bool


_OPERATORS = [
    "add",
    "sub",
    "mul",
    "truediv",
    "div",
    "floordiv",
    "mod",
    "pow",
    "and",
    "or",
    "xor",
    "lshift",
    "rshift",
    "matmul",
    "neg",
    "abs",
    "lt",
    "le",
    "gt",
    "ge",
    "eq",
    "ne",
]
_ALIASES = {"logsigmoid": "log_sigmoid", "__inv__": "__invert__"}


def _inlined(chain: Chain, text: str, *operands: Any) -> tuple[Node, ...]:
    program = read(text)
    if program.derivations or len(program.steps) != 1:
        raise Unfusible("it is a kernel of its own")
    (step,) = program.steps
    if check := RECORDS[step.op].check:
        check(*operands)
    return (chain.step(step.op, *[operands[index] for index in step.args]),)


@cache
def route_of(qualified: str) -> Route:
    owner, _, name = qualified.partition(".")
    in_place = (name.endswith("_") and not name.endswith("__")) or name in ("__setitem__", "__delitem__")
    if name.startswith("__i") and name[3:-2] in _OPERATORS:
        name, in_place = f"__{name[3:]}", True
    name = name[:-1] if in_place and not name.endswith("__") else _ALIASES.get(name, name)
    for key in (f"{owner}.{name}", name, name.strip("_") if name.strip("_") in _OPERATORS else name):
        binders = tuple((record, record.spellings[key]) for record in RECORDS.values() if key in record.spellings)
        compose = _inlined if qualified == OURS else VIEWS.get(key) or JOINS.get(key) or REDUCTIONS.get(key)
        if binders or compose:
            view = any(record.view for record, _ in binders) or (key in VIEWS and not binders)
            return Route(name, binders, compose, in_place, view)
    return Route(name, (), None, in_place, False)


_KEYWORDS = {
    "self": "input",
    "x": "input",
    "a": "input",
    "A": "input",
    "x1": "input",
    "x2": "other",
    "axis": "dim",
    "keepdims": "keepdim",
    "split_size": "split_size_or_sections",
}
_IDLE = {"out": None, "inplace": False}


def respelled(kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Keywords under their documented names, less those that ask for nothing."""
    return {_KEYWORDS.get(key, key): builtin(x) for key, x in kwargs.items() if key not in _IDLE or x is not _IDLE[key]}


def builtin(x: Any) -> Any:
    """A NumPy number as the Python one that it equals."""
    return x.item() if isinstance(x, np.number | np.bool_) else x


def bindings(route: Route, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Iterator[tuple[Record, tuple[Any, ...]]]:
    for record, bind in route.binders:
        try:
            operands = bind(*args, **kwargs)
        except TypeError:  # another signature
            continue
        if operands is not None:
            yield record, operands


def _fits(number: Any, dtype: torch.dtype) -> bool:
    """Whether a dtype holds a number. If not, torch wraps it, rounds it or raises, each op in its own way."""
    if type(number) not in (int, float) or dtype == torch.bool:
        return True
    if family(dtype) == "i":
        return type(number) is float or torch.iinfo(dtype).min <= number <= torch.iinfo(dtype).max
    largest = torch.finfo(dtype).max
    return abs(number) <= min(largest, 2**63 - 1) if type(number) is int else not largest < abs(number) < math.inf


def _record(chain: Chain, route: Route, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    for record, operands in bindings(route, args, kwargs):
        if record.view and route.compose and (itself := route.compose(chain, *args, **kwargs)):
            return itself
        if record.check:
            record.check(*operands)
        result = chain.step(record.name, *operands)
        numbers = [x for x in operands if type(x) is not Node]
        if numbers:
            tensors = [x.dtype for x in operands if type(x) is Node and x.device]
            dtypes = tensors if result.dtype == torch.bool else [result.dtype]
            if not tensors or not all(_fits(x, dtype) for x in numbers for dtype in dtypes):
                raise Unfusible("a number is outside the range of the dtype")
        return result
    return route.compose and route.compose(chain, *args, **kwargs)


def recorded(chain: Chain, route: Route, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Node | tuple[Node, ...]:
    """The result of a call whose tensors are nodes. A call that would raise is left to torch, whose error it gets."""
    try:
        result = _record(chain, route, args, kwargs)
    except (TypeError, RuntimeError, IndexError, KeyError, AttributeError) as error:
        raise Unfusible(f"its arguments are not of a form that fuses ({error})") from None
    if not result:
        raise Unfusible("its arguments are not of a form that fuses")
    return result


def written(route: Route, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """The arguments that a call of torch's writes to."""
    targets = [kwargs.get("out"), *(args[:1] if route.in_place or kwargs.get("inplace") else ())]
    if route.name in ("batch_norm", "instance_norm", "embedding", "embedding_bag"):  # statistics, and max_norm
        targets += [*args[1:], *kwargs.values()]
    return [
        x for target in targets for x in (target if isinstance(target, list | tuple) else [target]) if x is not None
    ]


def overwritten(chain: Chain, target: Node, result: Node) -> Node:
    """What an in-place op leaves in its target."""
    if not (same(result.shape, target.shape) and fits_in(result.dtype, target.dtype)):
        raise Unfusible("its result does not fit its target")
    if result.dtype != target.dtype and target.dtype not in CASTS:
        raise Unfusible(f"it casts to {target.dtype}")
    return result if result.dtype == target.dtype else chain.step(CASTS[target.dtype], result)
