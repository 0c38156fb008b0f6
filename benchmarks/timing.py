"""Time several calls side by side."""

import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import torch


class Timing(NamedTuple):
    median: float  # seconds
    spread: float  # the range between the quartiles, as a share of the median


def _wall(call: Callable, repeats: int, device: str) -> float:
    """A loop of calls with one synchronisation at its end."""
    started = time.perf_counter()
    for _ in range(repeats):
        call()
    if device == "cuda":
        torch.cuda.synchronize()
    return (time.perf_counter() - started) / repeats


def side_by_side(calls: dict[str, Callable], device: str = "cpu", rounds: int = 5) -> dict[str, Timing]:
    """The calls take turns. A turn is one call if that takes 0.1 s, or else a warm-up and then the mean over 20 ms."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            once = _wall(call, 1, device)
            if once < 0.1:
                warm = _wall(call, int(0.01 / once), device) if once < 0.01 else once
                once = _wall(call, max(1, int(0.02 / warm)), device)
            samples[name].append(once)
    quartiles = {name: statistics.quantiles(times, n=4, method="inclusive") for name, times in samples.items()}
    return {name: Timing(median, (high - low) / median) for name, (low, median, high) in quartiles.items()}


def device_time(make: Callable[[], Callable]) -> float:
    """The seconds that the GPU alone takes for a call: its replay as a CUDA graph.

    The call is made on the stream that captures it, since autograd runs a leaf's node where that was created.
    """
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        call = make()
        for _ in range(3):
            call()
    with torch.cuda.graph(graph, stream=stream):
        call()
    return side_by_side({"": graph.replay}, "cuda")[""].median
