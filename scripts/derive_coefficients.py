"""Write csrc_py/ops/coefficients.py: the shortest Chebyshev fit of each series that meets its bound.

Run `python scripts/derive_coefficients.py` from the repository root.
"""

import itertools
from collections.abc import Callable
from pathlib import Path

import mpmath as mp
import numpy as np

mp.mp.dps = 60


def in_square(f: Callable) -> Callable:
    return lambda q: f(mp.sqrt(q))


def normal_tail(t: mp.mpf) -> mp.mpf:
    q = t + mp.mpf(1) / 2
    x = 4 * q / (1 - q)
    return (mp.ncdf(-x) * mp.exp(x * x / 2) / (1 - q) - mp.mpf(1) / 2) / q if q > 1e-25 else 0.5 - 4 * mp.npdf(0)


# name: (what is fitted, the function, its interval, the allowed absolute error in eps for each format)
SERIES = {
    "EXP": ("(exp r - 1 - r) / r^2, in r", lambda r: mp.hyp1f1(1, 3, r) / 2, (-0.35, 0.35), (0.8, 0.3)),
    "EXPM1": ("the same, on a wider interval", lambda r: mp.hyp1f1(1, 3, r) / 2, (-1, 1), (0.1, 0.1)),
    "TANH": ("(tanh x - x) / x^3, in x^2", in_square(lambda x: (mp.tanh(x) - x) / x**3), (0, 0.391), (0.4, 0.4)),
    "NORMAL_TAIL": (
        "(r / (1 - q) - 1 / 2) / q, in q - 1 / 2, for q = x / (x + 4), r = Phi(-x) exp(x^2 / 2)",
        normal_tail,
        (-0.5, 0.45),
        (0.15, 0.15),
    ),
    "LOG": (
        "(2 atanh s - 2 s - 2 s^3 / 3) / s^5, in s^2",
        in_square(lambda s: (2 * mp.atanh(s) - 2 * s - 2 * s**3 / 3) / s**5),
        (0, 0.0295),
        (2.0, 0.2),
    ),
    "ATAN": ("(atan t - t) / t^3, in t^2", in_square(lambda t: (mp.atan(t) - t) / t**3), (0, 1), (0.2, 0.2)),
    "SIN": ("(sin r - r) / r^3, in r^2", in_square(lambda r: (mp.sin(r) - r) / r**3), (0, 0.65), (0.2, 0.2)),
    "COS": (
        "(cos r - 1 + r^2 / 2) / r^4, in r^2",
        in_square(lambda r: (mp.cos(r) - 1 + r**2 / 2) / r**4),
        (0, 0.65),
        (0.2, 0.2),
    ),
}
FORMATS = (np.float32, np.float64)


def fit(f: Callable, interval: tuple[float, float], bound: float) -> list:
    fits = (mp.chebyfit(f, interval, terms, error=True) for terms in itertools.count(2))
    return next(coefficients for coefficients, error in fits if error < bound)


def pieces(value: mp.mpf, kind: type, count: int) -> list:
    """`count` floats whose sum is the value to `count` times the precision."""
    head = float(kind(value))
    return [head, *pieces(value - head, kind, count - 1)] if count else []


def short_log_2(kind: type) -> list:
    """log 2 as a head, short enough that its product with any exponent is exact, and a positive rest."""
    bits = np.finfo(kind).nmant - np.finfo(kind).nexp - 1
    head = mp.floor(mp.log(2) * 2**bits) / 2**bits
    return [head, mp.log(2) - head]


def table(name: str, comment: str, rows: list[list]) -> list[str]:
    lines = ["", f"# {comment}", f"{name} = {{"]
    for kind, row in zip(FORMATS, rows, strict=True):
        lines += [f"    torch.{kind.__name__}: (", *(f"        {float(kind(c))!r}," for c in row), "    ),"]
    return [*lines, "}"]


def source() -> str:
    lines = ['"""Written by scripts/derive_coefficients.py. Polynomials start at the highest power."""']
    lines += ["", "import torch"]
    for name, (comment, f, interval, bounds) in SERIES.items():
        limits = [bound * float(np.finfo(kind).eps) for kind, bound in zip(FORMATS, bounds, strict=True)]
        lines += table(name, comment, [fit(f, interval, limit) for limit in limits])
    lines += table("LOG_2", "log 2, as a short head and the rest", [short_log_2(kind) for kind in FORMATS])
    lines += table("HALF_PI", "pi / 2, as a sum", [pieces(mp.pi / 2, kind, 3) for kind in FORMATS])
    for base in (2, 10):
        lines += table(
            f"LOG{base}_E", f"1 / log {base}, as a sum", [pieces(1 / mp.log(base), kind, 2) for kind in FORMATS]
        )
    lines += table("TWO_THIRDS", "2 / 3, as a sum", [pieces(mp.mpf(2) / 3, kind, 2) for kind in FORMATS])
    return "\n".join([*lines, ""])


if __name__ == "__main__":
    Path("csrc_py/ops/coefficients.py").write_text(source())
