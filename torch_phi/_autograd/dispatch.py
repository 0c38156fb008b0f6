"""Run a pointwise program: straight on a kernel for plain eager tensors, or else as a registered op."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

import torch_phi
from csrc_py.backends.torch_calls import evaluate as torch_calls
from csrc_py.ir.promotion import NUMBER, NUMBER_DTYPES, TENSOR
from csrc_py.planning.call import CPU, Call, Operand
from csrc_py.planning.graph import jvp, unsaved, vjp
from csrc_py.plans import kinds_of, plan
from torch_phi import _private
from torch_phi._autograd import containers as _containers
from torch_phi._autograd.function import RECORDERS, Function
from torch_phi._fusion.tape import Symbol
from torch_phi._private import intercepted, profiling, torch_function_modes

_PLAIN = (Tensor, torch.nn.Parameter)
_NUMBERS = {**NUMBER_DTYPES, torch.SymBool: torch.bool, torch.SymInt: torch.int64, torch.SymFloat: torch.float64}


def plain(operands: Sequence[Any]) -> bool:
    """Whether a kernel may read these operands through their addresses, with nothing else watching."""
    if is_dynamo_compiling() or intercepted():
        return False
    try:
        for x in operands:
            if type(x) in _PLAIN:
                if x.is_nested or not (x.data_ptr() or x.untyped_storage().nbytes() == 0 == x.numel()):
                    return False
            elif type(x) not in NUMBER_DTYPES:
                return False
    except RuntimeError:  # no storage: sparse, or left over from a transform
        return False
    return True


def evaluate(name: str, program: str, operands: Sequence[Any]) -> Sequence[Tensor]:
    """The program's results. In eager mode the Function of the op `name` gives their grad_fn."""
    if not plain(operands):
        return _general(name, program, operands)
    if torch_function_modes():
        with _private.without_torch_function():
            return evaluate(name, program, operands)
    planned = plan(program, operands)
    if profiling():
        with _private.profiled(f"torch_phi::{planned.call.name}"):
            return RECORDERS[name](planned, *operands)
    if is_grad_enabled():
        for x in operands:
            if type(x) in _PLAIN and x.requires_grad:
                return RECORDERS[name](planned, *operands)
    return planned(operands)


def _general(name: str, program: str, operands: Sequence[Any]) -> Sequence[Any]:
    for x in operands:
        if isinstance(x, Symbol):
            return [x.tape.step(name, *operands)]
        if not isinstance(x, Tensor) and hasattr(type(x), "__torch_function__"):
            return [x.__torch_function__(getattr(torch_phi, name), (type(x),), tuple(operands), {})]
    lift = _containers.lifter(operands)
    if lift is not None:
        return lift(name, lambda local: evaluate(name, program, local), operands)
    return registered(program, kinds_of(operands), [x if isinstance(x, Tensor) else _boxed(x) for x in operands])


def _boxed(number: Any) -> Tensor:
    """A number as a 0-d tensor. The product keeps it a runtime input of a compiled graph."""
    dtype = next(dtype for kind, dtype in _NUMBERS.items() if isinstance(number, kind))
    if dtype in (torch.bool, torch.complex128):
        return torch.full((), number, dtype=dtype, device=CPU)
    return torch.ones((), dtype=dtype, device=CPU) * number


def foreign(tensors: Sequence[Tensor]) -> bool:
    """Whether these tensors go to something that knows only torch's own ops."""
    return not is_dynamo_compiling() and (_private.exporting_to_onnx() or any(map(_private.wraps_tensors, tensors)))


def bypasses_autograd(tensors: Sequence[Tensor]) -> bool:
    """Whether foreign tensors would not reach a registered op's autograd kernel, which otherwise serves them."""
    return foreign(tensors) and (torch.is_inference_mode_enabled() or _private.exporting_to_onnx())


def registered(program: str, kinds: str, tensors: list[Tensor]) -> Sequence[Tensor]:
    if bypasses_autograd(tensors):
        return with_torch_calls(program, kinds, tensors)
    return torch.ops.torch_phi.pointwise(program, kinds, tensors)


def symbolic_call(program: str, kinds: str, tensors: Sequence[Tensor]) -> Call:
    """The call for tensors whose sizes may be symbols."""
    from torch.fx.experimental.symbolic_shapes import guard_or_false  # brings in sympy, which is slow

    operands = [
        Operand(x.dtype) if kind == NUMBER else Operand(x.dtype, x.shape, x.stride(), x.device)
        for kind, x in zip(kinds, tensors, strict=True)
    ]
    holds = bool if _private.jit_tracing() else guard_or_false  # the tracer's sizes are tensors
    return Call(program, operands, kinds, torch.get_default_dtype(), holds=holds)


def with_torch_calls(program: str, kinds: str, tensors: Sequence[Tensor]) -> list[Tensor]:
    with _private.without_torch_function():
        return [result.clone() for result in torch_calls(symbolic_call(program, kinds, tensors), tensors)]


class Pointwise(Function):
    """The forward/grad pair of any program. Its gradients are programs too, so it has every order.

    `forward` takes a `Plan`, or the registered op's stand-in for one, and then the operands. It saves
    only the operands that backward will read.
    """

    op = "gradient"

    @staticmethod
    def forward(ctx: Any, planned: Any, *operands: Any) -> tuple[Tensor, ...]:
        results = planned(operands)
        ctx.set_materialize_grads(False)
        if planned.kinds:
            ctx.save_for_forward(*operands)
        saved, others = list(operands), []
        for index in unsaved(planned.graph, ctx.needs_input_grad[1:]):
            x = operands[index]
            if type(x) in NUMBER_DTYPES:
                saved[index] = None
                others.append((index, x))
            elif not planned.kinds or planned.kinds[index] != NUMBER:
                saved[index] = None
                others.append((index, (x.shape, x.dtype, x.device)))
        if len(results) > 1 and not planned.kinds:  # under a transform, a result may carry a tangent instead
            pairs = zip(results, planned.graph.program.sources, strict=True)
            ctx.mark_non_differentiable(*(x for x, used in pairs if not any(ctx.needs_input_grad[1 + i] for i in used)))
        ctx.state = planned, others
        ctx.save_for_backward(*saved)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        (planned, others), wanted = ctx.state, ctx.needs_input_grad[1:]
        operands, given = [*ctx.saved_tensors], []
        for index, other in others:
            operands[index] = _stand_in(*other) if type(other) is tuple else other
        for grad in grads:
            given.append(grad is not None)
            if grad is not None:
                operands.append(grad)
        if False in given:  # an operand that only unused results depend on gets no gradient, rather than zeros
            reached = set().union(*compress(planned.graph.program.sources, given))
            wanted = tuple(flag and index in reached for index, flag in enumerate(wanted))
            if True not in wanted:
                return (None,) * (1 + len(wanted))
        results = _derive(planned, vjp(planned.graph.program.text, wanted, tuple(given)), operands)
        if len(results) == len(wanted):
            return None, *results
        remaining = iter(results)
        return None, *[next(remaining) if flag else None for flag in wanted]

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        with _private.forward_mode():
            operands = [forward_ad.unpack_dual(x, level=0).primal for x in ctx.saved_tensors]
            operands += [tangent for tangent in tangents if tangent is not None]
            planned = ctx.state[0]
            program = jvp(planned.graph.program.text, (tangent is not None for tangent in tangents))
            results = _derive(planned, program, operands)
        return tuple(x if x.is_floating_point() or x.is_complex() else None for x in results)


def _stand_in(shape: torch.Size, dtype: torch.dtype, device: torch.device) -> Tensor:
    """An operand of which only the shape matters."""
    return torch.empty_strided(shape, [0] * len(shape), dtype=dtype, device=device)


def _derive(planned: Any, program: str, operands: list[Any]) -> Sequence[Tensor]:
    if not planned.kinds:
        return evaluate("gradient", program, operands)
    return registered(program, planned.kinds.ljust(len(operands), TENSOR), list(map(_containers.dense, operands)))
