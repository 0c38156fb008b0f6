"""Measure what is not throughput: the import, the first call, and the memory that a chain holds for backward."""

import argparse
import csv
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from peers import OURS, TORCH

import torch_phi as phi

START = """
import time, torch
started = time.perf_counter()
import torch_phi as phi
imported = time.perf_counter()
phi.abs(torch.ones(300_000, dtype=torch.complex64, requires_grad=True)).sum().backward()
print(imported - started, time.perf_counter() - imported)
"""


def held(function: Callable, parameter: float) -> float:
    """The bytes saved for backward, per element."""
    z, storages = torch.randn(100_000, dtype=torch.complex64, requires_grad=True), {}

    def pack(x: torch.Tensor) -> torch.Tensor:
        storages[x.untyped_storage().data_ptr()] = x.untyped_storage().nbytes()
        return x

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda x: x):
        function(z, parameter)
    return sum(storages.values()) / z.numel()


def figures() -> Iterator[tuple[str, str]]:
    runs = [subprocess.check_output([sys.executable, "-c", START]).split() for _ in range(5)]
    for name, times in zip(
        ("Import, after torch's", "First forward + backward of `abs`"), zip(*runs, strict=True), strict=True
    ):
        yield name, f"{statistics.median(map(float, times)):.2f} s"
    for name, ours in {"polar_chain": OURS["polar_chain"], "compress": phi.compress, "modrelu": phi.modrelu}.items():
        yield (
            f"Bytes an element held for backward by `{name}`",
            f"{held(ours, 0.3):.0f} (torch: {held(TORCH[name], 0.3):.0f})",
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--save", type=Path, help="write the figures to this CSV file")
    args, rows = parser.parse_args(), [("measure", "figure"), *figures()]
    print("\n".join(f"{name}: {figure}" for name, figure in rows[1:]))
    if args.save:
        with args.save.open("w", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows(rows)
