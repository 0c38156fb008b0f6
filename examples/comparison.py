"""What the plotting examples share: a training loop that reports its time and memory, and the loss plot."""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from tqdm import trange

VARIANTS = ("torch", "torch_phi")
os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # keeps the profiler from printing


def arguments(description: str, plot: str, steps: int) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--plot", default=plot, help="where to save the plot (default: %(default)s)")
    parser.add_argument("--steps", type=int, default=steps, help="of training (default: %(default)s)")
    return parser.parse_args()


def peak_bytes(loss: Callable) -> int:
    """The most tensor memory that one forward and backward pass holds at once."""
    with torch.profiler.profile(profile_memory=True, acc_events=True) as profile:
        loss().backward()
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace.json")
        profile.export_chrome_trace(str(trace))
        events = json.loads(trace.read_text())["traceEvents"]
    return max(event["args"]["Total Allocated"] for event in events if event["name"] == "[memory]")


def minimise(name: str, loss: Callable, parameters: Iterable, rate: float, steps: int) -> list[float]:
    optimizer, losses, started = torch.optim.Adam(parameters, rate), [], time.perf_counter()
    for _ in trange(steps, desc=name, leave=False):
        optimizer.zero_grad()
        (value := loss()).backward()
        optimizer.step()
        losses.append(value.item())
    elapsed, peak = time.perf_counter() - started, peak_bytes(loss) / 2**20
    print(f"{name:9}  time: {elapsed:4.1f} s  peak memory of a step: {peak:3.0f} MiB  final loss: {losses[-1]:.2e}")
    return losses


def plot_losses(axes: Any, results: dict[str, Any]) -> None:
    for (name, (losses, *_)), style in zip(results.items(), ("-", "--"), strict=True):
        axes.semilogy(losses, style, label=name)
    axes.set(title="Loss", xlabel="step")
    axes.legend()
