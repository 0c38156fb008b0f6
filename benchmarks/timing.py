"""Time several calls side by side."""

import time
from collections.abc import Callable

import torch


def _seconds(call: Callable, repeats: int, device: str) -> float:
    if device == "cuda":
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(repeats):
            call()
        stop.record()
        stop.synchronize()
        return start.elapsed_time(stop) / 1e3 / repeats
    started = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - started) / repeats


def side_by_side(calls: dict[str, Callable], device: str = "cpu", rounds: int = 5) -> dict[str, float]:
    """Each call's time in seconds, from its best turn. A turn is a warm-up, then the mean over 20 ms or one call."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            once = _seconds(call, 1, device)
            if once < 0.1:
                repeats = max(1, int(0.02 / once))
                once = _seconds(call, max(1, int(0.02 / _seconds(call, repeats // 2 + 1, device))), device)
            samples[name].append(once)
    return {name: min(times) for name, times in samples.items()}
