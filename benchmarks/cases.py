"""What the sweep times. A case is an op, a dtype, a layout, a size, an interface and a pass."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

BINARY = ("complex", "polar", "hypot", "atan2", "maximum", "minimum", "floor_divide", "remainder", "pow", "modrelu")
CHAINS = ("compress", "polar_chain", "modrelu")
# Functions for `fuse`, with the dtype and number of their operands. One in float32 takes (..., 2) pairs.
BODIES = {
    "pair_magnitude": ("float32", 1),
    "pair_product": ("float32", 2),
    "coil_rss": ("complex64", 1),
    "log_magnitude_l1": ("complex64", 2),
    "split_gelu": ("complex64", 1),
    "tanh_mask": ("complex64", 2),
}
# The ops and dtypes of the headline figure.
ARITHMETIC = [(op, "complex64") for op in ("abs", "angle", "sgn", "pow", "exp", "log", "sqrt")] + [
    (op, "float32") for op in ("polar", "hypot", "atan2", "maximum", "minimum", "remainder", "pow")
]
CHEAP = [(op, "float32") for op in ("abs", "angle", "sgn", "exp", "log", "sqrt", "complex", "floor_divide")] + [
    (op, "complex64") for op in ("real", "imag", "conj", "conj_physical")
]
LAYOUTS = ("stft", "cropped", "stride 2", "conj bit", "channels_last", "mixed", "per-channel", "0-d", "short rows")
SMALL, LARGE = 270_001, 16_790_003  # about 2^18 and 2^24
PERMUTATIONS = {
    "rank 2": (1, 0),
    "rank 3": (2, 0, 1),
    "rank 3, rows kept": (1, 0, 2),
    "rank 4": (3, 1, 0, 2),
    "rank 5": (4, 2, 0, 3, 1),
    "rank 6": (5, 4, 3, 2, 1, 0),
    "NCHW to NHWC": (0, 2, 3, 1),
    "NHWC to NCHW": (0, 3, 1, 2),
}


@dataclass(frozen=True)
class Case:
    group: str
    op: str
    dtype: str
    size: int
    layout: str = "contiguous"
    interface: str = "function"  # or out=, grad, enable, compile, phi.compile, kept
    backward: bool = True
    threads: int = 0  # 0 for all

    def operands(self, device: str) -> list:
        torch.manual_seed(0)
        dtype, size, layout = getattr(torch, self.dtype), self.size, self.layout

        def draw(*shape: int, dtype: torch.dtype = dtype) -> Tensor:
            if dtype.is_complex:
                return torch.randn(shape, dtype=torch.complex128, device=device).to(dtype)
            if dtype.is_floating_point:
                return torch.rand(shape, device=device).mul(3).add(0.25).to(dtype)
            return torch.randint(1, 20 if self.op == "pow" else 120, shape, device=device).to(dtype)

        if self.op == "permute_copy":
            perm, side = PERMUTATIONS[layout], round(math.sqrt(size / 12))
            shape = [round(size ** (1 / len(perm))) + axis % 3 - 1 for axis in range(len(perm))]
            return [draw(*{"NCHW": (4, 3, side, side), "NHWC": (4, side, side, 3)}.get(layout[:4], shape)), perm]
        if self.op in BODIES:
            return [
                draw(8, *[math.isqrt(size // 8)] * 2, *[2] * (not dtype.is_complex)) for _ in range(BODIES[self.op][1])
            ]
        if self.op == "diag":
            return [draw(*[math.isqrt(size)] * (1 if layout == "vector" else 2))]
        frames, side = max(1, size // (4 * 257)), max(1, math.isqrt(size // (4 * 24)))
        make = {
            "stft": lambda: draw(4, frames, 257).mT,
            "mixed": lambda: draw(4, frames, 257).mT,
            "cropped": lambda: draw(4, 24, side + 5, side + 5)[..., 2:-3, 2:-3],
            "stride 2": lambda: draw(2 * size)[::2],
            "conj bit": lambda: draw(size).conj(),
            "channels_last": lambda: draw(4, side, side, 24).permute(0, 3, 1, 2),
            "per-channel": lambda: draw(4, 24, side, side),
            "short rows": lambda: draw(size // 3, 3),
        }.get(layout, lambda: draw(size))
        x, part = make(), dtype.to_real() if self.op in CHAINS else dtype
        if self.op not in BINARY and not (self.op in CHAINS and layout == "per-channel"):
            return [x, 0.3] if self.op in CHAINS else [x]
        if layout.startswith("number"):
            return [x, (float if dtype.to_real().is_floating_point else int)(layout.split()[1])]
        shape = {"mixed": x.shape, "per-channel": (24, 1, 1), "0-d": (), "short rows": (3,)}.get(layout)
        if self.op in CHAINS:
            return [x, draw(*shape or (), dtype=part) * (-0.3 if self.op == "modrelu" else 0.3)]
        return [x, make() if shape is None else draw(*shape)]


def _suits(op: str, dtype: str, layout: str) -> bool:
    if layout == "conj bit":
        return "complex" in dtype
    return op in BINARY or layout not in ("mixed", "per-channel", "0-d", "short rows")


def sweep(quick: bool, device: str) -> Iterator[Case]:
    product = itertools.product
    small, large = (SMALL, 67_200_011) if device == "cuda" else (SMALL, LARGE)
    sizes = [large if device == "cuda" else small] if quick else [small, large]
    between = [2_100_007, 8_400_011] * (device == "cuda")
    for (op, dtype), size in product(ARITHMETIC, [small, *between, large]):
        yield Case("headline", op, dtype, size)
    for op, (dtype, _) in BODIES.items():
        yield Case("bodies", op, dtype, 8 * 257**2)
    for op, dtype in ARITHMETIC:
        yield Case("tiny", op, dtype, 16)
    yield from (Case("kept", "abs", "float32", size, interface="kept", backward=False) for size in (4_200_007, large))
    for op, layout, size in product(CHAINS, ("contiguous", "stft", "per-channel"), sizes):
        yield Case("fuse", op, "complex64", size, layout)
    for (op, dtype), size in product(CHEAP, sizes):
        yield Case("cheap", op, dtype, size, backward=op != "floor_divide")
    for (op, dtype), size in product(ARITHMETIC + CHEAP[:7], sizes):
        yield Case("forward", op, dtype, size, backward=False)
    for layout, dtype, size in product(("vector", "matrix"), ("float32", "complex64"), [large]):
        yield Case("diag", "diag", dtype, size, layout)
    for layout, dtype, size in product(PERMUTATIONS, ("uint8", "float16", "float32", "complex64", "complex128"), sizes):
        yield Case("permute", "permute_copy", dtype, size, layout, backward=False)
    for (op, dtype), size in product(ARITHMETIC + CHEAP[:6], sizes):
        for other in ["complex128"] if "complex" in dtype else ["float64", "float16", "bfloat16"]:
            if op != "polar" or other == "float64":
                yield Case("dtypes", op, other, size)
    integer_ops = ("abs", "maximum", "floor_divide", "remainder", "pow")
    for op, dtype, size in product(integer_ops, ("uint8", "int8", "int16", "int32", "int64"), sizes):
        yield Case("integers", op, dtype, size, backward=False)
    yield from (Case("integers", "maximum", "bool", size, backward=False) for size in sizes)
    for size in sizes:
        for dtype, y in product(("float32", "complex64"), (2, 0.5, -1, 3, 4, 0.3)):
            yield Case("numbers", "pow", dtype, size, f"number {y}")
        yield Case("numbers", "remainder", "float32", size, "number 0.7")
        yield Case("numbers", "floor_divide", "int64", size, "number 7", backward=False)
    samples = [("abs", "complex64"), ("angle", "complex64"), ("maximum", "float32"), ("polar", "float32")]
    for (op, dtype), layout, size in product(samples, LAYOUTS, sizes):
        if _suits(op, dtype, layout):
            yield Case("layouts", op, dtype, size, layout)
    for (op, dtype), size in product(samples, sizes):
        yield from (Case("interfaces", op, dtype, size, interface=way) for way in ("enable", "compile", "phi.compile"))
        yield Case("interfaces", op, dtype, size, interface="out=", backward=False)
        if op in ("abs", "angle"):
            yield Case("interfaces", op, dtype, size, interface="grad", backward=False)
        if device == "cpu":
            yield Case("one thread", op, dtype, size, threads=1)
    ladder = [1003, 33_001, 2_100_007] + [6_720_001, 67_200_011] * (not quick)
    for (op, dtype), size, backward in product([*samples, ("exp", "float32")], ladder, (True, False)):
        yield Case("sizes", op, dtype, size, backward=backward)
