"""Time torch_phi beside torch eager, its other peers and a plain copy. See docs/performance.md for the method."""

import argparse
import csv
import dataclasses
import multiprocessing
import os
import re
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import numpy as np
import peers
import torch
from cases import SMALL, Case, sweep
from timing import device_time, side_by_side

HUGE_PAGES = "torch eager, huge pages"
COLUMNS = [
    "torch_phi",
    "torch eager",
    HUGE_PAGES,
    *peers.PEERS,
    "copy",
    "spread",
    "torch_phi, device",
    "torch eager, device",
]
WITH_PEERS = (
    "headline",
    "fuse",
    "bodies",
    "forward",
)  # the others compare with torch eager alone, which takes far less time


def mismatch(results: list, expected: list) -> bool:
    """Whether more than a few elements differ: at a tie or a jump, two frameworks may each be right."""
    for actual, wanted in zip(results, expected, strict=True):
        actual = actual if torch.is_tensor(actual) else torch.from_numpy(np.array(actual))
        tolerance = 0.05 if wanted.dtype.to_real().itemsize == 2 else 2e-3
        actual, wanted = (x.detach().flatten()[:100_000].to("cpu", torch.complex128) for x in (actual, wanted))
        if torch.isclose(actual, wanted, tolerance, tolerance).float().mean() < 0.99:
            return True
    return False


def _peers_for(case: Case, device: str) -> list[str]:
    if case.group not in WITH_PEERS and case.interface != "compile":
        return []
    names = ["torch.compile"]
    if "complex" in case.dtype or case.op == "polar":
        names += ["torch.compile, complex wrapper"]
    names += ["JAX jit"] * (case.group in WITH_PEERS and bool(find_spec("jax")))
    if device == "cpu" and case.group in WITH_PEERS and case.group != "bodies":
        names += ["Paddle"] * bool(find_spec("paddle"))
        names += ["NumPy"] * (not case.backward)
    return names


def eager_alone(case: Case) -> float:
    """Runs in a process that was started with torch's huge-page switch on."""
    return side_by_side({"": peers.torch_eager(case, case.operands("cpu"))}, rounds=3)[""].median


def measure(case: Case, device: str, names: list[str], pool: ProcessPoolExecutor | None) -> dict[str, float]:
    operands = case.operands(device)
    calls = {"torch_phi": peers.torch_phi(case, operands), "torch eager": peers.torch_eager(case, operands)}
    expected, times = calls["torch eager"](), {}
    assert not mismatch(calls["torch_phi"](), expected), f"torch_phi and torch differ in {case}"
    if case.group in ("headline", "permute", "fuse", "sizes"):
        calls["copy"] = peers.plain_copy(case, operands)
    timings = side_by_side(calls, device)
    times |= {name: timing.median for name, timing in timings.items()} | {"spread": timings["torch_phi"].spread}
    if device == "cuda" and case.interface == "function":
        for name, make in (("torch_phi", peers.torch_phi), ("torch eager", peers.torch_eager)):
            times[f"{name}, device"] = device_time(partial(make, case, operands))
    for name in names:  # one at a time, as torch.compile keeps one cache
        try:
            call = peers.PEERS[name](case, operands)
            if mismatch(call(), expected):
                raise ValueError("its results differ from torch's")
        except Exception as error:
            print(f"  no figure for {name}: {type(error).__name__}: {str(error).strip().splitlines()[0][:80]}")
        else:
            times[name] = side_by_side({name: call}, device, rounds=3)[name].median
    if pool is not None and case.group in WITH_PEERS:
        times[HUGE_PAGES] = pool.submit(eager_alone, case).result()
    return times


def describe(case: Case, times: dict[str, float]) -> str:
    ours = times["torch_phi"]
    label = f"{case.op} {case.dtype} {case.layout} {case.interface} {'fwd+bwd' if case.backward else 'fwd'}"
    line = f"{case.group:10} {label:62} {case.size:9} {ours * 1e3:9.4f} ms {times['torch eager'] / ours:6.2f}x eager"
    rivals = {name: time for name, time in times.items() if name in ("torch eager", HUGE_PAGES, *peers.PEERS)}
    if "torch_phi, device" in times:
        line += f", {times['torch eager, device'] / times['torch_phi, device']:.2f}x by device time"
    if "copy" in times:
        line += f", {ours / times['copy']:.2f}x the copy's time"
    if len(rivals) > 1:
        best = min(rivals, key=rivals.get)
        line += f", {rivals[best] / ours:.2f}x {best}"
    return line


def save(path: Path, rows: list[dict]) -> None:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, [field.name for field in dataclasses.fields(Case)] + COLUMNS, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument(
        "--quick", action="store_true", help="one size for most groups, and peers for one size of the headline only"
    )
    parser.add_argument("--no-peers", action="store_true", help="compare with torch eager alone")
    parser.add_argument("--match", default="", help="a regular expression on 'group op dtype size layout interface'")
    parser.add_argument("--save", type=Path, help="write the times, in microseconds, to this CSV file")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    pool = None
    if args.device == "cpu" and not args.no_peers:
        with mock.patch.dict(os.environ, THP_MEM_ALLOC_ENABLE="1"):
            pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            pool.submit(int).result()  # starts the process
    rows, threads = [], torch.get_num_threads()
    for case in sweep(args.quick, args.device):
        if re.search(args.match, " ".join(map(str, dataclasses.astuple(case)))):
            torch.set_num_threads(case.threads or threads)
            alone = args.no_peers or (
                args.quick and (case.group != "headline" or (case.size == SMALL) != (args.device == "cpu"))
            )
            times = measure(case, args.device, [] if alone else _peers_for(case, args.device), None if alone else pool)
            print(describe(case, times), flush=True)
            rows.append(
                dataclasses.asdict(case)
                | {name: f"{x if name == 'spread' else x * 1e6:.4g}" for name, x in times.items()}
            )
            if args.save:  # after every case, so that a run cut short keeps its figures
                save(args.save, rows)


if __name__ == "__main__":
    main()
