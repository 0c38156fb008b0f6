"""Write tests/data/paddle.json: inputs, values and gradients from PaddlePaddle, so that the tests need none.

Run `python scripts/record_paddle.py` from the repository root, with the `peers` extra installed.
"""

import json
from pathlib import Path

import numpy as np
import paddle

REAL, COMPLEX, INTEGER = ["float32", "float64"], ["complex64", "complex128"], ["int32", "int64"]
MATRIX, ROW = (2, 3), (3,)

# op, dtypes, operand shapes, other arguments, the dtypes in which Paddle has a gradient
CASES = [
    ("real", COMPLEX, [MATRIX], [], COMPLEX),
    ("imag", COMPLEX, [MATRIX], [], COMPLEX),
    ("conj", COMPLEX, [MATRIX], [], COMPLEX),
    ("complex", REAL, [MATRIX, ROW], [], REAL),
    ("abs", REAL + COMPLEX + INTEGER, [MATRIX], [], REAL + COMPLEX),
    ("angle", REAL + COMPLEX, [MATRIX], [], REAL + COMPLEX),
    ("sgn", COMPLEX, [MATRIX], [], COMPLEX),
    ("polar", REAL, [MATRIX, MATRIX], [], REAL),
    ("hypot", REAL, [MATRIX, MATRIX], [], REAL),
    ("atan2", REAL, [MATRIX, MATRIX], [], REAL),
    ("transpose", ["float32", "complex64", "int64"], [(2, 1, 3)], [[-1, 0, 1]], ["float32", "complex64"]),
    ("diag", ["float32", "int32"], [ROW], [-1, 6], []),
    ("diag", ["float64"], [(2,)], [1], REAL),
    ("diag", ["float64"], [MATRIX], [1], REAL),
    ("diag", ["float32"], [MATRIX], [4], []),
    ("diag", ["float32"], [()], [], REAL),
    ("maximum", REAL + INTEGER, [MATRIX, ROW], [], REAL),
    ("minimum", REAL + INTEGER, [MATRIX, ROW], [], REAL),
    ("floor_divide", REAL + INTEGER, [MATRIX, ROW], [], []),
    ("remainder", REAL + COMPLEX + INTEGER, [MATRIX, ROW], [], REAL),
    ("pow", REAL + COMPLEX + INTEGER, [MATRIX, ROW], [], REAL + COMPLEX),
    ("pow", REAL, [MATRIX], [2.5], REAL),
    *((name, REAL + COMPLEX, [ROW], [], REAL + COMPLEX) for name in ("exp", "log", "sqrt")),
]
rng = np.random.default_rng(0)


def draw(shape: tuple, dtype: str, positive: bool = False) -> np.ndarray:
    if dtype in COMPLEX:
        return np.asarray(draw(shape, "float64") + 1j * draw(shape, "float64"), dtype)
    size = rng.integers(1, 7, shape) if dtype in INTEGER else rng.integers(9, 99, shape) / 32
    return np.asarray(size * (1 if positive else rng.choice([-1, 1], shape)), dtype)


def encode(array: np.ndarray) -> dict:
    parts = array.ravel().view(array.real.dtype)
    return {"dtype": array.dtype.name, "shape": array.shape, "parts": [json.loads(str(part)) for part in parts]}


def record(name: str, dtype: str, shapes: list, args: list, gradient: bool) -> dict:
    arrays = [draw(shape, dtype, name in ("pow", "log", "sqrt")) for shape in shapes]
    operands = [paddle.to_tensor(array, stop_gradient=not gradient) for array in arrays]
    result = getattr(paddle, name)(*operands, *args)
    case = {"op": name, "operands": [encode(a) for a in arrays], "args": args, "result": encode(result.numpy())}
    if gradient:
        upstream = draw(tuple(result.shape), result.numpy().dtype.name)
        if name == "pow":  # Paddle's gradient is right only if this is real
            upstream = upstream.real.astype(upstream.dtype)
        grads = paddle.grad(result, operands, paddle.to_tensor(upstream))
        case |= {"upstream": encode(upstream), "grads": [encode(grad.numpy()) for grad in grads]}
    return case


if __name__ == "__main__":
    rows = [
        json.dumps(record(name, dtype, shapes, args, dtype in differentiable), separators=(",", ":"))
        for name, dtypes, shapes, args, differentiable in CASES
        for dtype in dtypes
    ]
    body = ",\n".join(rows)
    Path("tests/data/paddle.json").write_text(f'{{"paddle":"{paddle.__version__}","cases":[\n{body}\n]}}\n')
