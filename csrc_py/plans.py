"""Choose the back end for a call, and remember the outcome for operands that look the same."""

import warnings
from collections.abc import Sequence
from functools import cache, lru_cache
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, get_default_dtype, get_num_threads

from csrc_py.backends import torch_calls
from csrc_py.ir.program import Program
from csrc_py.ir.promotion import NUMBER_DTYPES, Kind
from csrc_py.ir.storage import DTYPES, FLOAT8
from csrc_py.planning.backend import Backend, Copier, Plan
from csrc_py.planning.call import Call, Operand
from csrc_py.planning.layout import Shape


def plan(
    program: Program, operands: Sequence[Any], kinds: tuple[Kind, ...] | None = None, strides: Shape | None = None
) -> Plan:
    """The plan for plain tensors and Python numbers. `kinds` and `strides` are as for `Call`."""
    key: list[Any] = [program, kinds, strides, get_default_dtype(), get_num_threads()]
    for x in operands:
        if type(x) in NUMBER_DTYPES:
            key.append((NUMBER_DTYPES[type(x)],))
        else:  # the fields of `Operand`, as a plain tuple, which is quicker to make
            key.append((x.dtype, x.shape, x.stride(), x.device, x.is_conj(), x.is_neg()))
    return _plan(*key)


@lru_cache(maxsize=2048)
def _plan(
    program: Program,
    kinds: tuple[Kind, ...] | None,
    strides: Shape | None,
    default: torch.dtype,
    threads: int,
    *fields: Any,
) -> Plan:
    call = Call(program, [Operand(*each) for each in fields], kinds, default, strides)
    loadable = call.numel and not any(operand.dtype in FLOAT8 for operand in call.operands)
    return (backend_for(call.device) if loadable else torch_calls).plan_pointwise(call, threads)


def copier(x: Tensor, perm: tuple[int, ...]) -> Copier | None:
    """A function that gives `x.permute(perm)` in new, contiguous memory, or None where torch's copy is as quick."""
    return _copier(perm, get_num_threads(), x.dtype, x.shape, x.stride(), x.device, x.is_conj(), x.is_neg())


@lru_cache(maxsize=1024)
def _copier(perm: tuple[int, ...], threads: int, *fields: Any) -> Copier | None:
    source = Operand(*fields)
    shape, strides = (tuple(values[axis] for axis in perm) for values in (source.shape, source.strides))
    if 0 in shape or source.dtype not in DTYPES:
        return None
    return backend_for(source.device).plan_copy(source._replace(shape=shape, strides=strides), threads)


@cache
def backend_for(device: torch.device) -> Backend:
    """The compilers are imported on first use."""
    if device.type == "cpu":
        from csrc_py.backends import cpu

        return cpu if cpu.SUPPORTED else torch_calls
    if device.type != "cuda" or torch.version.hip:
        return torch_calls
    reason: str | None = "Triton is not installed"
    if find_spec("triton"):
        from csrc_py.backends import cuda

        if not (reason := cuda.obstacle(device.index)):
            return cuda
    warnings.warn(f"torch_phi: {device} runs on plain torch calls, which is slow, because {reason}", stacklevel=2)
    return torch_calls
