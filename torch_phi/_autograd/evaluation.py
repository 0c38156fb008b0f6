"""Run a program. A call goes down once: choice of path, Function, plan, kernel."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import compress
from typing import Any

import torch
from torch import Tensor, get_default_dtype, get_num_threads, is_grad_enabled
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

import torch_phi._private as private
from csrc_py.backends import torch_calls
from csrc_py.ir.program import Jvp, Marks, Program, Step, build, read
from csrc_py.ir.promotion import NUMBER_DTYPES, Kind, inexact
from csrc_py.ir.storage import computed_as
from csrc_py.ops.record import ROUNDINGS, Record
from csrc_py.ops.table import SINGLE
from csrc_py.planning.backend import Alarm, Plan
from csrc_py.planning.call import CPU, Call, Operand
from csrc_py.planning.graph import Graph, name_of, sole_op
from csrc_py.planning.hints import hinted
from csrc_py.planning.saving import derivation, saving, unkept, with_copies
from csrc_py.plans import plan
from torch_phi._autograd.containers import dense, lifter
from torch_phi._autograd.paths import PLAIN, Detour, detour, override, plain
from torch_phi._private import intercepted, profiler, torch_function_modes

Bound = Callable[..., Sequence[Tensor]]
NUMBERS = {**NUMBER_DTYPES, torch.SymBool: torch.bool, torch.SymInt: torch.int64, torch.SymFloat: torch.float64}


def evaluate(program: Program, operands: Sequence[Any]) -> Sequence[Tensor]:
    """The program's results, for any tensors and numbers."""
    if is_dynamo_compiling() or torch_function_modes() or intercepted():
        return _detour(program, operands)
    first = operands[0]
    shape = first.shape if type(first) in PLAIN and not first.is_nested else None
    known = _bound_calls(program, shape, is_grad_enabled(), get_num_threads(), get_default_dtype())
    for fits, call in known:  # noqa: B007
        if fits(*operands):
            break
    else:
        if not plain(operands):
            return _detour(program, operands)
        final, given = prepared(program, operands)
        if given is not operands:
            return evaluate(program, given)
        call = _bind(final, operands)
        known[:] = [(_guard(program, final, operands), call), *known[:3]]
    if profiler._is_profiler_enabled:
        with private.profiled(name_of(program)):
            return call(*operands)
    return call(*operands)


@lru_cache(maxsize=2048)
def _bound_calls(program: Program, *setting: object) -> list[tuple[Callable[..., bool], Bound]]:
    """The latest calls of a program in one setting, each with the guard that says which operands it serves."""
    return []


def _guard(program: Program, final: Program, operands: Sequence[Any]) -> Callable[..., bool]:
    types, flags = [type(x) for x in operands], [isinstance(x, Tensor) for x in operands]
    alike = private.tensor_guard(list(compress(operands, flags)))
    record = _alone(program)
    if all(flags) and not (record and record.autocast and any(x.dtype in ROUNDINGS for x in operands)):
        return alike

    def fits(*given: Any) -> bool:
        """A number's value, or autocast, may call for another program."""
        if [*map(type, given)] != types or not alike(*compress(given, flags)):
            return False
        chosen, operands = prepared(program, given)
        return chosen is final and operands is given

    return fits


@private.in_graph
def run(text: str, *operands: Any, dual: bool = False) -> Sequence[Tensor]:
    """`evaluate`, in the form that modes and graphs see. `dual` says that the graph has opened forward mode."""
    if dual:
        with private.dual_level_noted():
            return run(text, *operands)
    return evaluate(read(text), operands)


@lru_cache(maxsize=4096)
def _alone(program: Program) -> Record | None:
    """The op, if the program is that op and nothing more."""
    return None if program.derivations or program.steps[1:] else sole_op(program)


def autocasts(record: Record, device: str) -> bool:
    """Whether torch's autocast would now run this op in float32. Other accelerators follow CUDA."""
    listed = record.autocast == ("cpu" if device == "cpu" else "cuda")
    return listed and torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)


def prepared(program: Program, operands: Sequence[Any], autocast: bool = True) -> tuple[Program, Sequence[Any]]:
    """After the op's check of its numbers, autocast, and the hints that its numbers give."""
    if record := _alone(program):
        if record.check:
            record.check(*operands)
        if autocast and private.any_autocast():
            halves = [
                isinstance(x, Tensor) and x.dtype in ROUNDINGS and autocasts(record, x.device.type) for x in operands
            ]
            if any(halves):
                operands = [x.float() if half else x for x, half in zip(operands, halves, strict=True)]
    return hinted(program, operands), operands


def _bind(program: Program, operands: Sequence[Any]) -> Bound:
    """Decide all that can be decided ahead, for plain operands that look like these."""
    wanted = tuple(isinstance(x, Tensor) and x.requires_grad and is_grad_enabled() for x in operands)
    if not any(wanted):
        compute = plan(program, operands).run
        return lambda *operands: compute(operands)
    record, x = _alone(program), operands[0]
    if record is None:
        return _recording(program, "gradient" if program.derivations else "fused", wanted, operands)
    if not record.from_result or computed_as(x.dtype) != x.dtype:
        return _keeping_copies(program, record, wanted, operands)
    apply, backward = private.recorder(FromResult, record.name), SINGLE[record.from_result]
    if not record.normal_result:
        return partial(apply, plan(program, operands), backward)
    if not (x.is_cpu and (watching := plan(_watched(program), operands)).alarms):
        return _keeping_copies(program, record, wanted, operands)

    def call(x: Tensor) -> Sequence[Tensor]:
        try:
            return apply(watching, backward, x)
        except Alarm:
            return _keeping_copies(program, record, wanted, (x,))(x)

    return call


def _recording(program: Program, name: str, wanted: Marks, operands: Sequence[Any]) -> Bound:
    return partial(private.recorder(Pointwise, name), _Pass(plan(program, operands), wanted, operands))


def _keeping_copies(program: Program, record: Record, wanted: Marks, operands: Sequence[Any]) -> Bound:
    """Where torch's op lets users overwrite an input that our backward reads, the Function keeps a copy of it."""
    signature = tuple((NUMBER_DTYPES.get(type(x)) or x.dtype, kind_of(x)) for x in operands)
    if not (copied := unkept(program, signature, wanted)):
        return _recording(program, record.name, wanted, operands)
    if len({(x.shape, x.device) for x in operands if isinstance(x, Tensor)}) == 1:
        both = _recording(with_copies(program, copied), record.name, wanted, operands)
        return lambda *operands: both(*operands)[:1]

    def call(*operands: Tensor) -> Sequence[Tensor]:  # the kernel would write its copies broadcast
        copies = [x.clone() if index in copied else x for index, x in enumerate(operands)]
        return _recording(program, record.name, wanted, copies)(*copies)

    return call


@lru_cache
def _watched(program: Program) -> Program:
    return build(1, (*program.steps, Step("normal", (1,))), (2,), ())


def _detour(program: Program, operands: Sequence[Any]) -> Sequence[Tensor]:
    if is_dynamo_compiling():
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
    dtype = NUMBERS[type(number)]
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


class _Pass:
    """What the Function needs to know of a call, for any operands that look like the given ones."""

    def __init__(self, planned: Plan, wanted: Marks, operands: Sequence[Any]) -> None:
        self.forward, self.graph, self.wanted, self.same_shapes = (
            planned.run,
            planned.graph,
            wanted,
            planned.same_shapes,
        )
        self.saved, others, self.constants = saving(planned.graph, wanted, False)
        self.blanks = _blanks(operands, others)
        self.numbers = [index for index, blank in self.blanks if blank is None]


def _blanks(operands: Sequence[Any], indices: Sequence[int]) -> list[tuple[int, Callable[[], Tensor] | None]]:
    """For each operand that is not saved: None for a number, or else what makes a tensor of its shape."""

    def blank(x: Tensor) -> Callable[[], Tensor]:
        return partial(torch.empty_strided, x.shape, [0] * x.ndim, dtype=x.dtype, device=x.device)

    return [(index, blank(operands[index]) if isinstance(operands[index], Tensor) else None) for index in indices]


class Pointwise(torch.autograd.Function):
    """The forward/grad pair of any program. Its gradients are programs too, so it has every order."""

    @staticmethod
    def forward(ctx: Any, bound: _Pass, *operands: Any) -> tuple[Tensor, ...]:
        results = bound.forward(operands)
        ctx.bound = bound
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*map((operands + results).__getitem__, bound.saved))
        if bound.numbers:
            ctx.numbers = {index: operands[index] for index in bound.numbers}
        if bound.constants:
            ctx.mark_non_differentiable(*map(results.__getitem__, bound.constants))
        return results

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        return _backward(ctx, grads, evaluate)


class Registered(torch.autograd.Function):
    """`Pointwise` at one level of the dispatcher. It calls the registered op again, for the next level."""

    @staticmethod
    def forward(ctx: Any, level: "Level", *operands: Tensor) -> tuple[Tensor, ...]:
        results = level.forward(list(operands))
        level.wanted = ctx.needs_input_grad[1:]
        level.saved, others, _ = saving(level.graph, level.wanted, True)
        ctx.bound, level.blanks = level, _blanks(operands, others)
        ctx.set_materialize_grads(False)
        ctx.save_for_forward(*operands)
        ctx.save_for_backward(*[operands[index] for index in level.saved])
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        return _backward(ctx, grads, ctx.bound.derive)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        with private.forward_mode():
            operands = [forward_ad.unpack_dual(x, level=0).primal for x in ctx.saved_tensors]
            operands += [tangent for tangent in tangents if tangent is not None]
            program = ctx.bound.graph.program.derived(Jvp(tuple(tangent is not None for tangent in tangents)))
            results = ctx.bound.derive(program, operands)
        return tuple(x if inexact(x.dtype) else None for x in results)


class Level(_Pass):
    """One call of `Registered`, whose forward fills in the rest."""

    def __init__(self, graph: Graph, kinds: str, forward: Any) -> None:
        self.graph, self.kinds, self.forward, self.same_shapes = graph, kinds, forward, False

    def derive(self, program: Program, operands: list[Tensor]) -> Sequence[Tensor]:
        return registered(program, self.kinds.ljust(len(operands), Kind.TENSOR.value), list(map(dense, operands)))


class FromResult(torch.autograd.Function):
    """The pair of an op whose record names a gradient from its result."""

    @staticmethod
    def forward(ctx: Any, planned: Plan, backward: Program, x: Tensor) -> tuple[Tensor]:
        (result,) = planned.run((x,))
        ctx.program = backward
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(result)
        return (result,)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[None, None, Tensor | None]:  # type: ignore[override]
        return None, None, None if grad is None else evaluate(ctx.program, (*ctx.saved_tensors, dense(grad)))[0]


def _backward(
    ctx: Any, grads: Sequence[Any], derive: Callable[[Program, list[Any]], Sequence[Tensor]]
) -> tuple[Tensor | None, ...]:
    bound: _Pass = ctx.bound
    given = (grads[0] is not None,)
    if len(grads) > 1:
        given, grads = tuple([grad is not None for grad in grads]), [grad for grad in grads if grad is not None]
    wanted, program, views = derivation(bound.graph, bound.wanted, given)
    if program is None:
        return (None,) * (1 + len(wanted))
    if views and bound.same_shapes and not is_grad_enabled():
        results: Sequence[Tensor] = [view(dense(grads[0])) for view in views]
    else:
        operands = [*ctx.saved_tensors, *grads] if bound.saved else [*grads]  # nothing saved: a second backward works
        for index, blank in bound.blanks:
            operands.insert(index, ctx.numbers[index] if blank is None else blank())
        results = derive(program, operands)
    if len(results) == len(wanted):
        return None, *results
    remaining = iter(results)
    return None, *[next(remaining) if flag else None for flag in wanted]
