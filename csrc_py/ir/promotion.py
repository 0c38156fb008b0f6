"""torch's type promotion, on dtypes alone."""

from collections.abc import Iterable
from functools import reduce

import torch

# The kinds of operand, from the one with most say in promotion to the one with least.
TENSOR, SCALAR, NUMBER = "t", "s", "n"  # a tensor with dimensions, a 0-d tensor, a Python number
KINDS = TENSOR + SCALAR + NUMBER

NUMBER_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}


def family(dtype: torch.dtype) -> str:
    """b, i, f or c: bool, integer, floating or complex."""
    return "c" if dtype.is_complex else "f" if dtype.is_floating_point else "b" if dtype == torch.bool else "i"


def complex_of(dtype: torch.dtype) -> torch.dtype:
    return torch.complex64 if dtype == torch.bfloat16 or dtype.itemsize == 1 else dtype.to_complex()


def _combine(stronger: torch.dtype, weaker: torch.dtype) -> torch.dtype:
    """A weaker kind of operand counts only if its dtype is of a higher family."""
    if "bifc".index(family(weaker)) <= "bifc".index(family(stronger)):
        return stronger
    return complex_of(stronger) if stronger.is_floating_point else weaker


def promote(operands: Iterable[tuple[torch.dtype, str]], default: torch.dtype) -> torch.dtype:
    """`torch.result_type` for any number of (dtype, kind) pairs."""
    groups: dict[str, list[torch.dtype]] = {kind: [] for kind in KINDS}
    for dtype, kind in operands:
        if kind == NUMBER:
            dtype = {"f": default, "c": complex_of(default)}.get(family(dtype), dtype)
        groups[kind].append(dtype)
    return reduce(_combine, [reduce(torch.promote_types, group) for group in groups.values() if group])
