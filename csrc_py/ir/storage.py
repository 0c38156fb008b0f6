"""How each dtype lies in memory, and the wider dtype in which it is computed."""

import torch

from csrc_py.ir.expr import Expr, op, where
from csrc_py.ir.primitives import bitcast, isnan

# Kernels do not load these. Torch calls convert them.
FLOAT8 = {torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2, torch.float8_e5m2fnuz}
DTYPES = {
    *(torch.bool, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.uint8, torch.uint16, torch.uint32, torch.uint64),
    *(*FLOAT8, torch.float16, torch.bfloat16, torch.float32, torch.float64),
    *(torch.complex32, torch.complex64, torch.complex128),
}

_COMPUTED = dict.fromkeys([*FLOAT8, torch.float16, torch.bfloat16], torch.float32) | {torch.complex32: torch.complex64}
_STORED = {torch.bool: torch.uint8, torch.bfloat16: torch.uint16}


def computed_as(dtype: torch.dtype) -> torch.dtype:
    return _COMPUTED.get(dtype, dtype)


def stored_as(dtype: torch.dtype) -> torch.dtype:
    """The dtype in which a kernel loads and stores each part of an element."""
    return _STORED.get(dtype, dtype.to_real())


def decode(stored: Expr, dtype: torch.dtype) -> Expr:
    """One loaded part of an element of `dtype`, ready to compute with."""
    if dtype == torch.bfloat16:
        return bitcast(stored.to(torch.int32) << 16, torch.float32)
    return stored.to(computed_as(dtype).to_real())


def encode(part: Expr, dtype: torch.dtype) -> Expr:
    """The inverse of `decode`, rounding to nearest even."""
    if dtype != torch.bfloat16:
        return part.to(stored_as(dtype))
    bits = bitcast(part, torch.int32)
    return where(isnan(part), 0x7FC0, (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).to(torch.uint16)


@op(lambda g, x: [g])
def round_to_bfloat16(x: Expr) -> Expr:
    return decode(encode(x, torch.bfloat16), torch.bfloat16)


@op(lambda g, x: [g])
def round_to_float16(x: Expr) -> Expr:
    return x.to(torch.float16).to(x.dtype)
