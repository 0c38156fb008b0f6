"""Run a program. A call goes down once: choice of path, Function, plan, kernel."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import compress
from typing import Any

import torch
from torch import Tensor, get_default_dtype, get_num_threads, is_grad_enabled
from torch.compiler import is_dynamo_compiling

import torch_phi._private as private
from csrc_py.backends import torch_calls
from csrc_py.ir.program import Marks, Program, Step, build, read
from csrc_py.ir.promotion import NUMBER_DTYPES, Kind, family, inexact
from csrc_py.ir.storage import computed_as
from csrc_py.ops.record import ROUNDINGS, Record
from csrc_py.ops.table import SINGLE
from csrc_py.planning.backend import Alarm
from csrc_py.planning.call import CPU, Call, Operand
from csrc_py.planning.graph import name_of, sole_op
from csrc_py.planning.hints import hinted
from csrc_py.planning.memory import LARGE
from csrc_py.planning.saving import unkept, with_copies
from csrc_py.plans import plan
from torch_phi._autograd.containers import lifter
from torch_phi._autograd.paths import PLAIN, Detour, detour, override, plain
from torch_phi._autograd.recording import FromResult, Planned, Pointwise
from torch_phi._private import profiler, watched

Bound = Callable[..., Sequence[Tensor]]
NUMBERS = {**NUMBER_DTYPES, torch.SymBool: torch.bool, torch.SymInt: torch.int64, torch.SymFloat: torch.float64}
_IN_TORCH = (
    torch.bool,
    torch.uint8,
    torch.int8,
    torch.int16,
    torch.int32,
    torch.int64,
    torch.float32,
    torch.float64,
    torch.complex64,
    torch.complex128,
)


def evaluate(program: Program, operands: Sequence[Any]) -> Sequence[Tensor]:
    """The program's results, for any tensors and numbers."""
    if watched():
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
        if native := _torchs_own(program, operands):
            # torch would crash on a tensor whose storage has been freed. The detour raises.
            return lambda *given: (native(*given),) if all(map(Tensor.data_ptr, given)) else _detour(program, given)
        compute = plan(program, operands).run
        return lambda *operands: compute(operands)
    frozen = [isinstance(x, Tensor) and x.is_inference() for x in operands]
    if any(frozen) and not torch.is_inference_mode_enabled():  # autograd saves none, and torch's ops may not need to
        return lambda *given: evaluate(
            program, [x.clone() if flag else x for x, flag in zip(given, frozen, strict=True)]
        )
    record, x = _alone(program), operands[0]
    if record is None:
        return _recording(program, "gradient" if program.derivations else "fused", wanted, operands)
    if not record.from_result or computed_as(x.dtype) != x.dtype:
        return _keeping_copies(program, record, wanted, operands)
    apply, backward = private.recorder(FromResult, record.name), partial(evaluate, SINGLE[record.from_result])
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


def _torchs_own(program: Program, operands: Sequence[Any]) -> Callable[..., Tensor] | None:
    """torch's function, where ours could gain only by huge pages and so would lose by the cost of the call."""
    record, x = _alone(program), operands[0]
    if (
        record
        and record.torchs
        and all(
            isinstance(y, Tensor) and (y.dtype, y.shape, y.device) == (x.dtype, x.shape, x.device) for y in operands
        )
    ):
        cheap = x.dtype in _IN_TORCH and family(x.dtype) in record.torchs and all(y.is_contiguous() for y in operands)
        if (
            cheap
            and x.numel()
            and not (x.is_cpu and x.nbytes >= LARGE)
            and not any(y.is_conj() or y.is_neg() for y in operands)
        ):
            return getattr(torch, record.name)
    return None


def _recording(program: Program, name: str, wanted: Marks, operands: Sequence[Any]) -> Bound:
    return partial(private.recorder(Pointwise, name), Planned(plan(program, operands), wanted, operands, evaluate))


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
    if type(number) in (torch.SymInt, torch.SymFloat):  # the product keeps it an input of the compiled graph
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
