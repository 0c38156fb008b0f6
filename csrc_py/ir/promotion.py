"""torch's type promotion, on dtypes alone."""

from collections.abc import Iterable
from enum import Enum
from functools import reduce

import torch


class Kind(Enum):
    """The kinds of operand, from most say in promotion to least. Exported models store the letters."""

    TENSOR = "t"  # with dimensions
    SCALAR = "s"  # a 0-d tensor
    NUMBER = "n"  # a Python number


NUMBER_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}


def family(dtype: torch.dtype) -> str:
    """b, i, f or c: bool, integer, floating or complex."""
    return "c" if dtype.is_complex else "f" if dtype.is_floating_point else "b" if dtype == torch.bool else "i"


def inexact(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex


def fits_in(dtype: torch.dtype, other: torch.dtype) -> bool:
    """`torch.can_cast`: whether the other is of the same family or a higher one."""
    return "bifc".index(family(dtype)) <= "bifc".index(family(other))


def complex_of(dtype: torch.dtype) -> torch.dtype:
    return torch.complex64 if dtype == torch.bfloat16 or dtype.itemsize == 1 else dtype.to_complex()


def _combine(stronger: torch.dtype, weaker: torch.dtype) -> torch.dtype:
    """A weaker kind of operand counts only if its dtype is of a higher family."""
    if fits_in(weaker, stronger):
        return stronger
    return complex_of(stronger) if stronger.is_floating_point else weaker


def promote(operands: Iterable[tuple[torch.dtype, Kind]], default: torch.dtype) -> torch.dtype:
    """`torch.result_type` for any number of (dtype, kind) pairs."""
    groups: dict[Kind, list[torch.dtype]] = {kind: [] for kind in Kind}
    for dtype, kind in operands:
        if kind is Kind.NUMBER:
            dtype = {"f": default, "c": complex_of(default)}.get(family(dtype), dtype)
        groups[kind].append(dtype)
    return reduce(_combine, [reduce(torch.promote_types, group) for group in groups.values() if group])
