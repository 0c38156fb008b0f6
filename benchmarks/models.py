"""Time whole training steps of unmodified models under torch_phi and its peers. See docs/performance.md."""

import argparse
import csv
import itertools
import os
import re
import time
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import own_models
import third_party
import torch
from third_party import Model
from timing import device_time, side_by_side

import torch_phi as phi

COLUMNS = ["model", "contender", "eager ms", "ms", "spread", "first step s", "peak MB", "error", "device ms"]


def stepper(loss: Callable, parameters: list[torch.Tensor]) -> Callable[[], list]:
    leaves = [x for x in parameters if x.requires_grad]
    return lambda: [x for x in torch.autograd.grad(loss(), leaves, allow_unused=True) if x is not None]


def peak_bytes(step: Callable, device: str) -> int:
    """The most that torch's allocator holds during a step, beyond what it held before."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        step()
        return torch.cuda.max_memory_allocated() - before
    with torch.profiler.profile(profile_memory=True) as profile:
        step()
    events = sorted(
        (e.start_ns(), e.nbytes()) for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"
    )
    return max(itertools.accumulate(size for _, size in events), default=0)


def difference(gradients: list, expected: list) -> float:
    """As a share of the gradient's norm."""
    ours, theirs = (torch.cat([torch.as_tensor(x).cpu().flatten() for x in xs]) for xs in (gradients, expected))
    return ((ours - theirs).norm() / theirs.norm()).item()


def contenders(device: str, peers: bool) -> dict[str, Callable[[Callable], Callable]]:
    def wrapping_complex(loss: Callable) -> Callable:
        return torch._functorch.config.patch({"enable_complex_wrapper": True})(torch.compile(loss))

    found = {"phi.compile": phi.compile, "phi.enable": lambda loss: phi.enable()(loss), "phi.fuse": phi.fuse}
    if peers:
        found |= {"torch.compile": torch.compile, "torch.compile, complex wrapper": wrapping_complex}
    if device == "cuda":
        for name in ["phi.compile", "torch.compile"][: 1 + peers]:
            found[f"{name}, reduce-overhead"] = lambda loss, f=found[name]: f(loss, mode="reduce-overhead")
    return found


def measure(name: str, build: Callable[[], Model], device: str, peers: bool) -> list[dict]:
    """Each contender takes turns with eager torch alone, because torch.compile keeps one cache for a function."""
    torch.manual_seed(0)
    torch.set_default_device(device if device != "cpu" else None)
    loss, parameters = build()
    eager = stepper(loss, parameters)
    expected = eager()
    rows = [{"model": name, "contender": "torch eager", "peak MB": f"{peak_bytes(eager, device) / 1e6:.1f}"}]
    makers = {key: lambda wrap=wrap: stepper(wrap(loss), parameters) for key, wrap in contenders(device, peers).items()}
    if peers and find_spec("jax") and hasattr(loss, "in_jax"):
        makers["JAX jit"] = loss.in_jax
    for contender, make in makers.items():
        torch.compiler.reset()
        row, started = {"model": name, "contender": contender}, time.perf_counter()
        try:
            step = make()
            row |= {
                "error": f"{difference(step(), expected):.1e}",
                "first step s": f"{time.perf_counter() - started:.1f}",
            }
        except Exception as error:
            if contender.startswith("phi"):
                raise
            print(f"{name}: {contender} fails: {str(error).strip().splitlines()[0][:100]}")
            continue
        step()
        slow = side_by_side({"": eager}, device, 2)[""].median > 1
        theirs, ours = side_by_side({"eager": eager, "other": step}, device, 7 if slow else 15).values()
        row |= {
            "eager ms": f"{theirs.median * 1e3:.4g}",
            "ms": f"{ours.median * 1e3:.4g}",
            "spread": f"{ours.spread:.2f}",
        }
        row["peak MB"] = f"{peak_bytes(step, device) / 1e6:.1f}" if contender != "JAX jit" else ""
        if device == "cuda" and contender in ("phi.enable", "phi.fuse", "phi.compile") and name in own_models.MODELS:
            row["device ms"] = f"{device_time(make) * 1e3:.4g}"  # the packages synchronise, which no graph can hold
        print(
            f"{theirs.median / ours.median:.2f}x",
            *(f"{key}: {value}" for key, value in row.items()),
            sep="  ",
            flush=True,
        )
        rows.append(row)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--match", default="", help="a regular expression on the model's name")
    parser.add_argument("--no-peers", action="store_true", help="leave out torch.compile and JAX, which take minutes")
    parser.add_argument("--save", type=Path, help="write the figures to this CSV file")
    args, rows = parser.parse_args(), []
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    if hasattr(os, "sched_setaffinity") and args.device == "cpu":  # JAX has no setting for one thread
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    if not find_spec("auraloss"):
        print("The third-party packages are not installed: see benchmarks/third_party.py")
    for name, build in ((third_party.MODELS if find_spec("auraloss") else {}) | own_models.MODELS).items():
        if re.search(args.match, name):
            rows += measure(name, build, args.device, not args.no_peers)
            if args.save:
                with args.save.open("w", newline="") as file:
                    writer = csv.DictWriter(file, COLUMNS, lineterminator="\n")
                    writer.writeheader()
                    writer.writerows(rows)


if __name__ == "__main__":
    main()
