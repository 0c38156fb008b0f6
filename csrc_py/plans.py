"""Choose the back end for a call, and remember the outcome for operands that look the same."""

from collections.abc import Sequence
from functools import lru_cache
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, get_default_dtype, get_num_threads

from csrc_py.backends import torch_calls
from csrc_py.ir.promotion import NUMBER, NUMBER_DTYPES, SCALAR, TENSOR
from csrc_py.ir.storage import FLOAT8
from csrc_py.planning.call import Call, Operand, Plan
from csrc_py.planning.layout import Shape


def describe(x: Any) -> tuple[Any, ...]:
    """The fields of `Operand`, as a plain tuple, which is quicker to make."""
    if isinstance(x, Tensor):
        return x.dtype, x.shape, x.stride(), x.device, x.is_conj(), x.is_neg()
    return (NUMBER_DTYPES[type(x)],)


def kinds_of(operands: Sequence[Any]) -> str:
    return "".join([(TENSOR if x.ndim else SCALAR) if isinstance(x, Tensor) else NUMBER for x in operands])


def plan(program: str, operands: Sequence[Any], kinds: str | None = None, strides: Shape | None = None) -> Plan:
    """The plan for plain tensors and Python numbers. `kinds` overrides the operands' say in promotion."""
    key = [program, kinds, strides, get_default_dtype(), get_num_threads()]
    for x in operands:
        key.append(describe(x))
    return _plan(*key)


@lru_cache(maxsize=2048)
def _plan(
    program: str, kinds: str | None, strides: Shape | None, default: torch.dtype, threads: int, *fields: Any
) -> Plan:
    operands = [Operand(*each) for each in fields]
    kinds = kinds or "".join(NUMBER if o.device is None else TENSOR if o.shape else SCALAR for o in operands)
    return plan_call(Call(program, operands, kinds, default, strides), threads)


def plan_call(call: Call, threads: int) -> Plan:
    backend = backend_for(call.device)
    if backend is None or call.numel == 0 or any(operand.dtype in FLOAT8 for operand in call.operands):
        return torch_calls.TorchPlan(call)
    return backend.PointwisePlan(call, threads)


@lru_cache
def backend_for(device: torch.device) -> Any:
    """The package that compiles kernels for a device, imported on first use, or None."""
    if device.type == "cpu":
        from csrc_py.backends import cpu

        return cpu if cpu.SUPPORTED else None
    if device.type == "cuda" and torch.version.hip is None and find_spec("triton"):
        from csrc_py.backends import cuda

        return cuda if cuda.usable() else None
    return None
