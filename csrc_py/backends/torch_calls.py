"""The back end for every other device, for tensor subclasses and for ONNX: one torch call per primitive.

Whatever depends on Python numbers alone is computed in Python, so no CPU tensor meets a device's.
"""

import operator
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from csrc_py.backends.torch_bodies import NATIVE, PORTABLE
from csrc_py.ir import expr as ops
from csrc_py.ir.expr import Expr, Op, join, node, walk
from csrc_py.ir.lowering import lower
from csrc_py.ir.primitives import floor, root, truncated_quotient
from csrc_py.planning import layout
from csrc_py.planning.backend import Plan
from csrc_py.planning.call import CPU, Call, Operand, Output
from csrc_py.planning.graph import Graph
from csrc_py.planning.layout import Shape

Value = Tensor | np.generic

# These take a Python number for either argument, and round as they would with a tensor.
_OPERATORS: dict[Op, Callable[..., Any]] = {
    ops.add: operator.add,
    ops.sub: operator.sub,
    ops.mul: operator.mul,
    ops.neg: operator.neg,
    ops.fabs: operator.abs,
    ops.lt: operator.lt,
    ops.le: operator.le,
    ops.eq: operator.eq,
    ops.bit_and: operator.and_,
    ops.bit_or: operator.or_,
    ops.bit_xor: operator.xor,
}
# The names of the others in torch. Division is one: by a number, a GPU multiplies with its reciprocal.
_FUNCTIONS = {ops.div: "divide", floor: "floor", root: "sqrt"}
_WITH_NUMBER = ("pow", "clamp_min", "nan_to_num")  # these take a Python number second
_NUMPY_NAMES = {"pow": "power", "atan2": "arctan2"}


def _number(value: object, dtype: torch.dtype) -> np.generic:
    return np.array([value]).astype(str(dtype).removeprefix("torch."))[0]


def _on_numbers(expr: Expr, args: list[Any]) -> np.generic:
    if expr.op is ops.CONSTANT or expr.op is ops.CONVERT:
        return _number(args[0] if args else expr.attr, expr.dtype)
    if expr.op in _OPERATORS:
        return _OPERATORS[expr.op](*args)
    if expr.op is truncated_quotient:
        return (args[0] - np.fmod(*args)) // args[1]
    name = _FUNCTIONS.get(expr.op, expr.attr)
    return getattr(np, _NUMPY_NAMES.get(name, name))(*args)


def _tensor(value: Value, dtype: torch.dtype, device: torch.device) -> Tensor:
    # Times 1, as the JIT tracer takes no bool here.
    return value if isinstance(value, Tensor) else torch.full((), value.item() * 1, dtype=dtype, device=device)


def _primitive(expr: Expr, args: list[Any], device: torch.device) -> Value:
    known = [isinstance(arg, np.generic) for arg in args]
    if expr.op is ops.where and known[0]:
        return args[1] if args[0] else args[2]
    if all(known) and expr.dtype != torch.bfloat16:  # which NumPy lacks
        return _on_numbers(expr, args)
    if expr.op is ops.CONVERT:
        return _tensor(args[0], expr.args[0].dtype, device).to(expr.dtype)
    if expr.op is ops.bit_xor and expr.args[1].known is True:
        return ~args[0]
    if expr.op in _OPERATORS and not (expr.dtype == torch.bool == expr.args[0].dtype and any(known)):
        return _OPERATORS[expr.op](*(arg.item() if flag else arg for arg, flag in zip(args, known, strict=True)))
    if expr.op is ops.where and any(known):
        mask, number, other = (args[0], args[1], args[2]) if known[1] else (~args[0], args[2], args[1])
        return _tensor(other, expr.dtype, device).masked_fill(mask, number.item())
    if expr.attr in _WITH_NUMBER and known == [False, True] and abs(args[1]) != 0.5:  # for which pow calls sqrt
        return getattr(torch, expr.attr)(args[0], args[1].item())
    tensors = [_tensor(arg, like.dtype, device) for arg, like in zip(args, expr.args, strict=True)]
    if expr.op is truncated_quotient:
        return torch.div(*tensors, rounding_mode="trunc")
    function: Any = torch.where if expr.op is ops.where else _OPERATORS.get(expr.op)
    return (function or getattr(torch, _FUNCTIONS.get(expr.op, expr.attr)))(*tensors)


class _Steps(NamedTuple):
    order: list[tuple[Expr, list[Expr]]]  # each primitive, with the values that die at it
    results: list[tuple[Expr, ...]]  # the parts of each


@lru_cache(maxsize=256)
def _steps(graph: Graph, native: bool) -> _Steps:
    leaves = {
        value.expr: join([node(value.expr.op, (), part.dtype, (index, k)) for k, part in enumerate(value.expr.parts)])
        for index, value in enumerate(graph.inputs)
    }
    lowered = lower([result.expr for result in graph.results], leaves, NATIVE if native else PORTABLE, fork=False)
    results = [expr.parts for expr in lowered]
    roots = dict.fromkeys(part for parts in results for part in parts)
    order = walk(roots)
    last_use = {arg: expr for expr in order for arg in expr.args if arg not in roots}
    return _Steps([(expr, [arg for arg in set(expr.args) if last_use.get(arg) is expr]) for expr in order], results)


def _parts(operand: Any, dtype: torch.dtype, device: torch.device) -> Sequence[Value]:
    if not isinstance(operand, Tensor):
        return [_number(part, dtype) for part in (operand.real, operand.imag)]
    operand = operand if operand.device == device else operand.to(device)
    parts = torch.view_as_real(operand.resolve_conj()).unbind(-1) if operand.is_complex() else [operand]
    return [part if part.dtype == dtype else part.to(dtype) for part in parts]


@np.errstate(all="ignore")
def _evaluate(call: Call, operands: Sequence[Any], native: bool) -> list[Tensor]:
    """The results, with the right shapes and dtypes but in any layout, and possibly views of operands."""
    steps, device = _steps(call.graph, native), call.device
    values: dict[Expr, Value] = {}
    loaded: dict[int, Sequence[Value]] = {}
    for expr, dying in steps.order:
        if expr.op is ops.ELEMENT or expr.op is ops.UNIFORM:
            index, k = expr.attr
            loaded[index] = loaded.get(index) or _parts(operands[index], expr.dtype, device)
            values[expr] = loaded[index][k]
        else:
            values[expr] = _primitive(expr, [values[arg] for arg in expr.args], device)
        for arg in dying:
            del values[arg]
    tensors = []
    for output, parts in zip(call.outputs, steps.results, strict=True):
        own = [_shaped(_tensor(values[part], part.dtype, device), call.shape, output) for part in parts]
        result = torch.complex(*own) if len(own) == 2 else own[0]
        tensors.append(result if result.dtype == output.dtype else result.to(output.dtype))
    return tensors


def _shaped(part: Tensor, shape: Shape, output: Output) -> Tensor:
    part = part if layout.same(part.shape, shape) else part.expand(shape)
    if output.summed:
        return part.sum_to_size(output.shape)
    return part if len(shape) == len(output.shape) else part.reshape(output.shape)


def portable(call: Call, operands: Sequence[Tensor]) -> list[Tensor]:
    """`_evaluate` with only the ops that every tensor subclass and ONNX have."""
    return _evaluate(call, operands, False)


class TorchPlan(Plan):
    def run(self, operands: Sequence[Any], out: Tensor | None = None) -> tuple[Tensor, ...]:
        call = self.call
        if call.numel == 0 or call.device.type == "meta":
            return tuple((call.allocate(output) if out is None else out).zero_() for output in call.outputs)
        operands = [x.item() if isinstance(x, Tensor) and x.is_cpu and call.device != CPU else x for x in operands]
        results: list[Tensor] = []
        for output, value in zip(call.outputs, _evaluate(call, operands, True), strict=True):
            fresh = value._base is None and not any(value is x for x in (*operands, *results))
            if out is not None or not fresh or value.stride() != output.strides:
                value = (call.allocate(output) if out is None else out).copy_(value)
            results.append(value)
        return tuple(results)


def plan_pointwise(call: Call, threads: int) -> Plan:
    return TorchPlan(call)


def plan_copy(source: Operand, threads: int) -> None:
    """torch's own copy serves."""
