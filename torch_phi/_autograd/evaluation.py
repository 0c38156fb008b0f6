"""Run a program. A call goes down once: choice of path, Function, plan, kernel."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, is_grad_enabled
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

import torch_phi._private as private
from csrc_py.backends import torch_calls
from csrc_py.ir.program import Jvp, Program, Step, build, read
from csrc_py.ir.promotion import NUMBER_DTYPES, Kind, inexact
from csrc_py.ir.storage import computed_as
from csrc_py.ops.record import Keeps, Record
from csrc_py.ops.table import SINGLE
from csrc_py.planning.backend import Alarm
from csrc_py.planning.call import CPU, Call, Operand
from csrc_py.planning.graph import name_of, sole_op
from csrc_py.planning.hints import hinted, open_steps
from csrc_py.planning.saving import derivation, saving, unkept, with_copies
from csrc_py.plans import plan
from torch_phi._autograd.containers import dense, lifter
from torch_phi._autograd.paths import PLAIN, Detour, detour, override, plain
from torch_phi._private import profiler

Recorder = Callable[..., tuple[Tensor, ...]]
_NUMBERS = {**NUMBER_DTYPES, torch.SymBool: torch.bool, torch.SymInt: torch.int64, torch.SymFloat: torch.float64}


def evaluate(program: Program, operands: Sequence[Any]) -> Sequence[Tensor]:
    """The program's results, for any tensors and numbers."""
    if not plain(operands):
        return _detour(program, operands)
    if profiler._is_profiler_enabled:
        with private.profiled(name_of(program)):
            return _eager(program, operands)
    return _eager(program, operands)


@private.in_graph
def run(text: str, *operands: Any, dual: bool = False) -> Sequence[Tensor]:
    """`evaluate`, in the form that modes and graphs see. `dual` says that the graph has opened forward mode."""
    if dual:
        with private.dual_level_noted():
            return run(text, *operands)
    return evaluate(read(text), operands)


class _Traits(NamedTuple):
    record: Record | None  # of an op alone
    prepares: bool
    function: Recorder
    keeps_inputs: bool


@lru_cache(maxsize=4096)
def _traits(program: Program) -> _Traits:
    record = None if program.derivations or program.steps[1:] else sole_op(program)
    prepares = not program.derivations and bool(open_steps(program) or (record and (record.check or record.autocast)))
    name = "gradient" if program.derivations else record.name if record else "fused"
    return _Traits(record, prepares, private.recorder(Pointwise, name), not record or record.keeps is Keeps.INPUTS)


def autocasts(record: Record, device: str) -> bool:
    """Whether torch's autocast would now run this op in float32. Other accelerators follow CUDA."""
    listed = record.autocast == ("cpu" if device == "cpu" else "cuda")
    return listed and torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)


def prepared(program: Program, operands: Sequence[Any], autocast: bool = True) -> tuple[Program, Sequence[Any]]:
    """After the op's check of its numbers, autocast, and the hints that its numbers give."""
    if record := _traits(program).record:
        if record.check:
            record.check(*operands)
        if autocast and private.any_autocast():
            halves = (torch.float16, torch.bfloat16)
            operands = [
                x.float() if isinstance(x, Tensor) and x.dtype in halves and autocasts(record, x.device.type) else x
                for x in operands
            ]
    return hinted(program, operands), operands


def _eager(program: Program, operands: Sequence[Any]) -> Sequence[Tensor]:
    record, prepares, function, keeps_inputs = _traits(program)
    if prepares:
        program, operands = prepared(program, operands)
    if is_grad_enabled():
        for x in operands:
            if type(x) in PLAIN and x.requires_grad:
                if keeps_inputs or record is None:
                    return function(plan(program, operands), *operands)
                return _without_inputs(record, function, operands)
    return plan(program, operands)(operands)


def _without_inputs(record: Record, function: Recorder, operands: Sequence[Tensor]) -> Sequence[Tensor]:
    """Record an op whose inputs may be overwritten: keep its result if that is as accurate, or else copies."""
    program, x = SINGLE[record.name], operands[0]
    if record.from_result and computed_as(x.dtype) is x.dtype:
        if not record.normal_result:
            return private.recorder(FromResult, record.name)(plan(program, operands), x, record)
        if x.is_cpu and (watching := plan(_watched(program), operands)).alarms:
            try:
                return private.recorder(FromResult, record.name)(watching, x, record)
            except Alarm:
                pass
    copied = unkept(program, tuple([(x.dtype, x.requires_grad) for x in operands]))
    if any(other.shape != x.shape or other.device != x.device for other in operands):  # the kernel would broadcast
        operands, copied = [x.clone() if index in copied else x for index, x in enumerate(operands)], ()
    return function(plan(with_copies(program, copied), operands), *operands)[:1]


@lru_cache
def _watched(program: Program) -> Program:
    return build(1, (*program.steps, Step("normal", (1,))), (2,), ())


def _detour(program: Program, operands: Sequence[Any]) -> Sequence[Tensor]:
    if is_dynamo_compiling():
        for x in operands:
            if hasattr(x, "tape"):
                return [x.tape.step(program.steps[0].op, *operands)]
        return private.graph_call("run", program.text, *operands)
    way = detour(operands)
    if way is Detour.OVERRIDE:
        return override(run, program.text, *operands)
    if lift := lifter(operands):
        return lift(program, lambda local: evaluate(program, local), operands)
    program, operands = prepared(program, operands)
    devices = [x.device for x in operands if isinstance(x, Tensor)]
    device = next((device for device in devices if device != CPU), CPU)
    kinds = "".join([kind_of(x).value for x in operands])
    tensors = [x if isinstance(x, Tensor) else _boxed(x, device) for x in operands]
    return registered(program, kinds, tensors)


def kind_of(x: object) -> Kind:
    return (Kind.TENSOR if x.ndim else Kind.SCALAR) if isinstance(x, Tensor) else Kind.NUMBER


def _boxed(number: Any, device: torch.device) -> Tensor:
    """A number as a 0-d tensor beside the others, since a CUDA graph can hold no CPU tensor."""
    dtype = _NUMBERS[type(number)]
    if device.type == "mps" and inexact(dtype):  # which has no doubles
        dtype = torch.complex64 if dtype.is_complex else torch.float32
    if isinstance(number, torch.SymInt | torch.SymFloat):  # the product keeps it an input of the compiled graph
        return torch.ones((), dtype=dtype, device=device) * number
    return torch.full((), number, dtype=dtype, device=device)


def registered(program: Program, kinds: str, tensors: list[Tensor]) -> Sequence[Tensor]:
    if detour(tensors) is Detour.TORCH_CALLS:
        return with_torch_calls(program.text, kinds, tensors)
    return torch.ops.torch_phi.pointwise(program.text, kinds, tensors)


def symbolic_call(text: str, kinds: str, tensors: Sequence[Tensor]) -> Call:
    """The call for tensors whose sizes may be symbols."""
    operands = [Operand(x.dtype, x.shape, x.stride(), x.device) for x in tensors]
    return Call(read(text), operands, tuple(map(Kind, kinds)), torch.get_default_dtype())


def with_torch_calls(text: str, kinds: str, tensors: Sequence[Tensor]) -> list[Tensor]:
    with private.without_torch_function():
        return [result.clone() for result in torch_calls.portable(symbolic_call(text, kinds, tensors), tensors)]


class Pointwise(torch.autograd.Function):
    """The forward/grad pair of any program. Its gradients are programs too, so it has every order.

    `forward` takes a `Plan` and then the operands. It saves only what backward will read.
    """

    @staticmethod
    def forward(ctx: Any, planned: Any, *operands: Any) -> tuple[Tensor, ...]:
        results = planned(operands)
        saved, others, constants = saving(planned.graph, ctx.needs_input_grad, False)
        if constants:
            ctx.mark_non_differentiable(*[results[index] for index in constants])
        _remember(ctx, planned, (*operands, *results), saved, others)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        return _backward(ctx, grads, evaluate)


class Registered(torch.autograd.Function):
    """`Pointwise` at one level of the dispatcher. In place of a plan it takes the call of the next level."""

    @staticmethod
    def forward(ctx: Any, planned: Any, *operands: Tensor) -> tuple[Tensor, ...]:
        results = planned(operands)
        saved, others, _ = saving(planned.graph, ctx.needs_input_grad, True)
        ctx.save_for_forward(*operands)
        _remember(ctx, planned, operands, saved, others)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        return _backward(ctx, grads, ctx.state[0].derive)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        with private.forward_mode():
            operands = [forward_ad.unpack_dual(x, level=0).primal for x in ctx.saved_tensors]
            operands += [tangent for tangent in tangents if tangent is not None]
            planned = ctx.state[0]
            program = planned.graph.program.derived(Jvp(tuple(tangent is not None for tangent in tangents)))
            results = planned.derive(program, operands)
        return tuple(x if inexact(x.dtype) else None for x in results)


class FromResult(torch.autograd.Function):
    """The pair of an op whose record names a gradient from its result."""

    @staticmethod
    def forward(ctx: Any, planned: Any, x: Tensor, record: Record) -> tuple[Tensor]:
        (result,) = planned((x,))
        ctx.program = SINGLE[record.from_result]
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(result)
        return (result,)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[None, Tensor | None, None]:  # type: ignore[override]
        return None, None if grad is None else evaluate(ctx.program, (*ctx.saved_tensors, dense(grad)))[0], None


def _remember(ctx: Any, planned: Any, values: Sequence[Any], saved: Sequence[int], others: Sequence[int]) -> None:
    ctx.set_materialize_grads(False)
    kept, notes = [], []
    for index in saved:
        kept.append(values[index])
    for index in others:
        x = values[index]
        notes.append((index, x if type(x) in NUMBER_DTYPES else (x.shape, x.dtype, x.device)))
    ctx.state = planned, notes, bool(kept)
    ctx.save_for_backward(*kept)


def _backward(
    ctx: Any, grads: Sequence[Tensor | None], derive: Callable[[Program, list[Any]], Sequence[Tensor]]
) -> tuple[Tensor | None, ...]:
    planned, notes, saves = ctx.state
    given, upstream = [], []
    for grad in grads:
        given.append(grad is not None)
        if grad is not None:
            upstream.append(grad)
    wanted, program, views = derivation(planned.graph, ctx.needs_input_grad, tuple(given))
    if program is None:
        return (None,) * (1 + len(wanted))
    if views and not is_grad_enabled() and planned.same_shapes:
        results: Sequence[Tensor] = [view(dense(upstream[0])) for view in views]
    else:
        operands = [*ctx.saved_tensors] if saves else []  # with nothing saved, a second backward works, as in torch
        for index, note in notes:
            operands.insert(index, _stand_in(*note) if type(note) is tuple else note)
        results = derive(program, operands + upstream)
    if len(results) == len(wanted):
        return None, *results
    remaining = iter(results)
    return None, *[next(remaining) if flag else None for flag in wanted]


def _stand_in(shape: torch.Size, dtype: torch.dtype, device: torch.device) -> Tensor:
    """An operand of which only the shape matters."""
    return torch.empty_strided(shape, [0] * len(shape), dtype=dtype, device=device)
