"""`out=`, with torch's rules for casting, resizing and overlap."""

import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from csrc_py.ir.promotion import family, inexact
from csrc_py.ops.table import RECORDS, SINGLE
from csrc_py.planning import memory
from csrc_py.plans import plan
from torch_phi._api.arguments import tensor
from torch_phi._autograd.evaluation import evaluate, prepared
from torch_phi._autograd.paths import plain


def check_out(name: str, operands: Sequence[Any], out: Any) -> None:
    tensor(name, "out", out)
    if torch.is_grad_enabled() and any(isinstance(x, Tensor) and x.requires_grad for x in (*operands, out)):
        raise RuntimeError(
            f"{name}(): functions with out=... arguments don't support automatic differentiation, "
            "but one of the arguments requires grad"
        )


def _extent(x: Tensor) -> tuple[int, int, bool]:
    """The first and last address of a tensor, and whether it has no gaps and no repeats."""
    cells = 1 + sum((size - 1) * step for size, step in zip(x.shape, x.stride(), strict=True))
    return x.data_ptr(), x.data_ptr() + cells * x.itemsize, cells == x.numel() and 0 not in x.stride()


def _tangled(name: str, operands: Sequence[Any], out: Tensor) -> bool:
    """Whether writing `out` could change an element before it is read. Raises where torch does."""
    if any(step == 0 and size > 1 for size, step in zip(out.shape, out.stride(), strict=True)):
        raise RuntimeError(f"{name}: more than one element of out refers to a single memory location")
    tangled, storage = False, out.untyped_storage().data_ptr()
    for x in operands:
        if isinstance(x, Tensor) and x.untyped_storage().data_ptr() == storage and x.numel() and out.numel():
            (start, stop, gapless), (first, last, whole) = _extent(x), _extent(out)
            if (
                start < last
                and first < stop
                and (start, stop, x.shape, x.stride()) != (first, last, out.shape, out.stride())
            ):
                if gapless and whole and x.itemsize == out.itemsize:
                    raise RuntimeError(
                        f"{name}: some elements of an input and of out refer to a single memory location"
                    )
                tangled = True
    return tangled


def _fit(name: str, out: Tensor, like: Any, device: torch.device, strides: Sequence[int], exact: bool) -> None:
    """Check `out` against the dtype of `like`, and give it that shape."""
    if out.dtype != like.dtype and (exact or not torch.can_cast(like.dtype, out.dtype)):
        raise RuntimeError(f"{name}: result type {like.dtype} can't be cast to the desired output type {out.dtype}")
    if out.device != device and like.shape:
        raise RuntimeError(f"{name}: expected out to be on {device}, got {out.device}")
    if out.shape != like.shape:
        if out.numel():
            message = f"{name}: An output with one or more elements was resized from {list(out.shape)}"
            warnings.warn(f"{message} to {list(like.shape)}; resize it to zero elements first", stacklevel=5)
        out.resize_(like.shape).as_strided_(like.shape, strides)


def write_result(name: str, result: Tensor, operands: Sequence[Any], out: Tensor, exact: bool = False) -> Tensor:
    if plain([*operands, out]):
        _tangled(name, operands, out)
    if out.shape != result.shape and any(x is out for x in operands):
        raise RuntimeError(f"{name}: out of shape {list(out.shape)} is an input, so it cannot be resized")
    _fit(name, out, result, result.device, result.stride() if result.layout == torch.strided else (), exact)
    return out.copy_(result)


def write_pointwise(name: str, operands: Sequence[Any], out: Tensor) -> Tensor:
    """Write straight into `out` where that is safe, and through a temporary otherwise."""
    check_out(name, operands, out)
    exact = isinstance(operands[0], Tensor) and family(operands[0].dtype) in RECORDS[name].exact_out
    if plain([*operands, out]) and not (out.is_conj() or out.is_neg()):
        program, operands = prepared(SINGLE[name], operands, autocast=False)
        planned = plan(program, operands)
        wanted, device = planned.call.outputs[0], planned.call.device
        storage = out.untyped_storage().data_ptr()
        shared = any(isinstance(x, Tensor) and x.untyped_storage().data_ptr() == storage for x in operands)
        # An integer zero divisor is found while writing, so then `out` must not hold an input.
        risky = shared and (out.shape != wanted.shape or not inexact(wanted.dtype))
        frozen = out.is_inference() and not torch.is_inference_mode_enabled()
        if (out.dtype, out.device) == (wanted.dtype, device) and not (risky or frozen or _tangled(name, operands, out)):
            if out.shape != wanted.shape:
                _fit(name, out, wanted, device, wanted.strides, exact)
                memory.advise(out)
            if out.stride() != wanted.strides:
                planned = plan(program, operands, strides=out.stride())
            planned.run(operands, out)
            torch.autograd.graph.increment_version(out)
            return out
    return write_result(name, evaluate(SINGLE[name], operands)[0], operands, out, exact)
