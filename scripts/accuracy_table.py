"""Measure the worst errors of torch_phi and torch against mpmath, and write them into docs/accuracy.md."""

import math
import sys
from pathlib import Path

import numpy as np
import pages
import torch

import torch_phi as phi

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from exact import EXACT, errors

SAMPLES = 20_000


def worst(column: list[float]) -> str:
    broken = sum(map(math.isinf, column))
    largest = max(error for error in column if math.isfinite(error))
    return (f"{largest:.2f}" if largest < 1000 else f"{largest:.0e}") + f"; {broken} not finite" * bool(broken)


def rows():
    for case in EXACT:
        for dtype in (np.float32, np.float64):
            ours, theirs = (
                list(zip(*errors(case, getattr(m, case.name), dtype, SAMPLES), strict=True)) for m in (phi, torch)
            )
            name = np.result_type(dtype, 1j).name if case.complex else dtype.__name__
            yield f"`{case.name}`", name, worst(ours[0]), worst(theirs[0]), worst(ours[1]), worst(theirs[1])


if __name__ == "__main__":
    header = ["Op", "Input", "Value", "torch's value", "Gradient", "torch's gradient"]
    pages.fill("accuracy.md", "errors", pages.table(header, rows()))
