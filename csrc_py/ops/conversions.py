"""Ops that take parts, join them, change the dtype or fill a shape."""

from typing import Any

import torch

from csrc_py.ir.expr import Expr, constant, join, pair
from csrc_py.ir.floats import moderate
from csrc_py.ir.primitives import alarm, detach
from csrc_py.ir.program import SUM
from csrc_py.ops.record import Record, Reroute, spelled

CASTS = {
    torch.bool: "bool",
    torch.float16: "half",
    torch.bfloat16: "bfloat16",
    torch.float32: "float",
    torch.float64: "double",
    torch.complex64: "cfloat",
    torch.complex128: "cdouble",
}


def requested_dtype(input: Any, *args: Any, **kwargs: Any) -> torch.dtype | None:
    """The dtype that a call of `to`, `type` or `type_as` asks for, if it asks for nothing else new."""
    dtype = input.dtype
    for x in (*args, *kwargs.values()):
        device = torch.device(x) if isinstance(x, str) else getattr(x, "device", x)
        if not isinstance(x, torch.dtype) and device != input.device:
            return None
        dtype = x if isinstance(x, torch.dtype) else getattr(x, "dtype", dtype)
    return dtype if args or kwargs else None


def _same(x: Expr) -> Expr:
    return x


def _cast(name: str, dtype: torch.dtype) -> Record:
    """A cast to the dtype that a tensor has is no op at all: torch returns the tensor."""

    def named(input: Any) -> tuple[Any] | None:
        return None if input.dtype == dtype else (input,)

    def to(input: Any, *args: Any, **kwargs: Any) -> tuple[Any] | None:
        return named(input) if requested_dtype(input, *args, **kwargs) == dtype else None

    spellings = spelled(name, named) | spelled("to type type_as", to)
    return Record(name, _same, spellings, to=dtype, rounds=True)


def _filled(input: object, fill_value: complex, *, dtype: None = None) -> tuple[object, complex] | None:
    return (input, fill_value) if dtype is None else None


def _normal(x: Expr) -> Expr:
    return join([alarm(x.real, ~moderate(x), "a result is not a normal number"), *x.parts[1:]])


RECORDS = [
    Record(
        "real",
        lambda z: z.real,
        spelled("real", lambda input: (input,) if input.dtype.is_complex else None),
        view=True,
        cost=0,
    ),
    Record("imag", lambda z: z.imag, spelled("imag"), families="c", view=True, cost=0),
    Record("conj", Expr.conj, spelled("conj"), families="c", view=True, cost=0),
    Record(
        "conj_physical",
        Expr.conj,
        spelled("conj_physical", lambda input: (input,) if input.dtype.is_complex else None),
        exact_out="bifc",
        torchs="c",
        sparse=True,
        reroute=Reroute.COMPLEX,
    ),
    Record(
        "complex",
        pair,
        spelled("complex", lambda real, imag: (real, imag)),
        2,
        families="f",
        same_dtype=True,
        exact_out="f",
        reroute=Reroute.ALWAYS,
    ),
    Record("real_to_complex", lambda x: pair(x, 0), families="f", floats=True),
    Record("imag_to_complex", lambda x: pair(0, x), families="f", floats=True),
    *(_cast(name, dtype) for dtype, name in CASTS.items()),
    Record("autocast", _same, widens=True, cost=0),
    Record("clone", _same, spelled("clone")),
    Record("detach", detach, spelled("detach"), view=True, differentiable=False, cost=0),
    Record("ones_like", lambda x: constant(1, x.dtype), spelled("ones_like"), differentiable=False, cost=0),
    Record("zeros_like", lambda x: constant(0, x.dtype), spelled("zeros_like"), differentiable=False, cost=0),
    Record(
        "full_like",
        lambda x, value: detach(value),
        spelled("full_like", _filled),
        2,
        parameters=1,
        rounds=True,
        differentiable=False,
        cost=0,
    ),
    Record("normal", _normal, families="fc"),
    Record(SUM, _same, families="fc"),
]
