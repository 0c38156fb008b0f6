"""Errors against mpmath, over the whole exponent range. The tests and the table in the docs share this."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import mpmath as mp
import numpy as np
import torch

mp.mp.prec = 160


@dataclass(frozen=True)
class Exact:
    name: str
    complex: bool
    limit: float  # of the value: in ULP if it is real, and in eps of its modulus if complex
    value: Callable
    # (g, *operands) -> each gradient, or a tuple of the terms whose sum it is
    gradients: Callable
    arity: int = 1
    # How far the limit is stretched for these operands. Errors are divided by it.
    slack: Callable = lambda *_: 1


def _pow_gradients(g, x, y):
    return g * mp.conj(y * x**y / x), g * mp.conj(x**y * mp.log(x)) if isinstance(x, mp.mpc) or x > 0 else mp.nan


def _polar_gradients(g, r, t):
    return (g.real * mp.cos(t), g.imag * mp.sin(t)), (r * g.imag * mp.cos(t), -r * g.real * mp.sin(t))


def _angle_gradient(g, z):
    return g * 1j * z / abs(z) ** 2


def _sgn_gradients(g, z):
    return [(g / abs(z), -z * (mp.conj(z) * g).real / abs(z) ** 3)]


def _atan2_gradients(g, y, x):
    return g * x / (x * x + y * y), -g * y / (x * x + y * y)


EXACT = [
    Exact("abs", True, 2, abs, lambda g, z: [g * z / abs(z)]),
    Exact("angle", True, 3, mp.arg, lambda g, z: [_angle_gradient(g, z)]),
    Exact("sgn", True, 4, lambda z: z / abs(z), _sgn_gradients),
    Exact("polar", False, 4, lambda r, t: r * mp.expj(t), _polar_gradients, 2),
    Exact("hypot", False, 2, mp.hypot, lambda g, x, y: [g * x / mp.hypot(x, y), g * y / mp.hypot(x, y)], 2),
    Exact("atan2", False, 3, mp.atan2, _atan2_gradients, 2),
    Exact("pow", False, 2, lambda x, y: x**y, _pow_gradients, 2),
    Exact("pow", True, 4, lambda x, y: x**y, _pow_gradients, 2, lambda x, y: 1 + abs(y * mp.log(x))),
    *(
        Exact(name, is_complex, 4 if is_complex else 2, value, lambda g, x, slope=slope: [g * mp.conj(slope(x))])
        for name, value, slope in [
            ("exp", mp.exp, mp.exp),
            ("log", mp.log, lambda x: 1 / x),
            ("sqrt", mp.sqrt, lambda x: 0.5 / mp.sqrt(x)),
        ]
        for is_complex in (False, True)
    ),
]


def _sigmoid(x):
    return 1 / (1 + mp.exp(-x))


def _gate(x):
    return _sigmoid(mp.sqrt(8 / mp.pi) * (x + mp.mpf("0.044715") * x**3))


def _cancelling(gate):
    """Below zero, torch's 1 + erf and 1 + tanh cancel, which multiplies its error by this much. Ours stays small."""
    return lambda x: min(max(0.5 / gate(x), 1), 1000)


def _gelu_tanh_slope(x):
    return _gate(x), x * _gate(x) * _gate(-x) * mp.sqrt(8 / mp.pi) * (1 + 3 * mp.mpf("0.044715") * x * x)


def _chain_op(name, value, slope, is_complex=False, **options):
    def gradients(g, x):
        terms = slope(x)
        return [tuple(g * mp.conj(term) for term in terms) if isinstance(terms, tuple) else g * mp.conj(terms)]

    return Exact(name, is_complex, 4 if is_complex else 3, value, gradients, **options)


# The ops that have no public name. A slope may be a tuple of the terms whose sum it is.
CHAIN_OPS = [
    *(
        _chain_op(*row, is_complex)
        for row in [
            ("expm1", mp.expm1, mp.exp),
            ("log1p", mp.log1p, lambda x: 1 / (1 + x)),
            ("log2", lambda x: mp.log(x, 2), lambda x: 1 / (x * mp.log(2))),
            ("log10", mp.log10, lambda x: 1 / (x * mp.log(10))),
            ("rsqrt", lambda x: 1 / mp.sqrt(x), lambda x: -0.5 / (x * mp.sqrt(x))),
            ("sin", mp.sin, mp.cos),
            ("cos", mp.cos, lambda x: -mp.sin(x)),
            ("tan", mp.tan, lambda x: mp.cos(x) ** -2),
            ("sinh", mp.sinh, mp.cosh),
            ("cosh", mp.cosh, mp.sinh),
            ("tanh", mp.tanh, lambda x: mp.cosh(x) ** -2),
            ("sigmoid", _sigmoid, lambda x: _sigmoid(x) * _sigmoid(-x)),
            ("asin", mp.workprec(2400)(mp.asin), lambda x: 1 / mp.sqrt((1 - x) * (1 + x))),
            ("acos", mp.acos, lambda x: -1 / mp.sqrt((1 - x) * (1 + x))),
            ("atan", mp.workprec(2400)(mp.atan), lambda x: 1 / (1 + x * x)),
        ]
        for is_complex in (False, True)
    ),
    _chain_op("silu", lambda x: x * _sigmoid(x), lambda x: (_sigmoid(x), x * _sigmoid(x) * _sigmoid(-x))),
    _chain_op("gelu", lambda x: x * mp.ncdf(x), lambda x: (mp.ncdf(x), x * mp.npdf(x)), slack=_cancelling(mp.ncdf)),
    _chain_op("gelu_tanh", lambda x: x * _gate(x), _gelu_tanh_slope, slack=_cancelling(_gate)),
    _chain_op("softplus", lambda x: x if x > 20 else mp.log1p(mp.exp(x)), lambda x: 1 if x > 20 else _sigmoid(x)),
    _chain_op("logsigmoid", lambda x: -mp.log1p(mp.exp(-x)), lambda x: _sigmoid(-x)),
    _chain_op("elu", lambda x: x if x > 0 else mp.expm1(x), lambda x: 1 if x > 0 else mp.exp(x)),
]
GRADIENT_LIMIT = 4


def spread(rng, count, dtype, is_complex):
    """Non-zero numbers: ordinary ones, ones near 1, and ones with any exponent, subnormals included."""
    info = np.finfo(dtype)
    exponents = rng.integers(info.minexp - info.nmant, info.maxexp, count)
    edges = rng.choice([info.minexp - 3, info.minexp, info.maxexp - 1, info.minexp // 2, info.maxexp // 2], count)
    exponents = np.choose(
        rng.choice(4, count, p=[0.4, 0.3, 0.15, 0.15]), [exponents, rng.integers(-4, 4, count), edges, 0]
    )

    def floats(exponents):
        exponents = exponents.clip(info.minexp - info.nmant, info.maxexp - 1)
        return np.ldexp(rng.uniform(1, 1.999, count) * rng.choice([-1, 1], count), exponents)

    near_one = rng.random(count) < 0.15
    nudge = floats(rng.integers(-info.nmant, 0, count))
    if not is_complex:
        return torch.from_numpy(np.where(near_one, 1 + nudge, floats(exponents)).astype(dtype))
    gaps = np.where(rng.random(count) < 0.7, rng.integers(-3, 4, count), rng.integers(info.minexp, info.maxexp, count))
    circle = (1 + nudge) * np.exp(1j * floats(rng.integers(-info.nmant, 2, count)))
    parts = np.where(near_one, [circle.real, circle.imag], [floats(exponents), floats(exponents + gaps)])
    return torch.complex(*torch.from_numpy(parts.astype(dtype)))


def _chain_op_inputs(case, x, logarithm, rng):
    if case.name in ("asin", "acos", "log1p") and not case.complex:
        return torch.where((x > -1) & ((x < 1) | (case.name == "log1p")), x, 1 / (x * 1.0001)).clamp(min=-0.9999999)
    if case.name.startswith(("a", "r", "log1", "log2")):
        return torch.where(torch.from_numpy(rng.random(len(x)) < 0.5), x * 1j, x) if case.complex else x
    # These grow or decay exponentially along one axis, so draw from where their results are in range.
    drawn = torch.from_numpy(rng.random(len(x)) < 0.4) | (x.real.abs() > 1e4)
    growing = logarithm / 6 if case.name.startswith("gelu") else logarithm
    if case.name in ("sin", "cos", "tan") and not case.complex:
        return x
    x = torch.where(drawn, (x - x.real + growing).to(x.dtype), x)
    return x * 1j if case.name in ("sin", "cos", "tan") else x


def inputs(case, dtype, count):
    """Operands that reach the whole range of the result, and an upstream gradient."""
    rng, reach = np.random.default_rng(1), math.log(np.finfo(dtype).max)
    operands = [spread(rng, count, dtype, case.complex) for _ in range(case.arity)]
    x, useful = operands[0], torch.from_numpy(rng.random(count) < 0.8)
    logarithm = torch.from_numpy(rng.uniform(-1, 1, count) * reach * rng.choice([0.01, 0.1, 1.05, 2], count))
    if case.name == "exp":
        operands[0] = torch.where(useful | (x.real.abs() > 1e4), (x - x.real + logarithm).to(x.dtype), x)
    if case in CHAIN_OPS:
        operands[0] = _chain_op_inputs(case, x, logarithm, rng)
    if case.name in ("log", "sqrt", "log2", "log10", "rsqrt") and not case.complex:
        operands[0] = x.abs()
    if case.name == "pow":
        wide = x.to(torch.complex128 if case.complex else torch.float64)
        y = logarithm / (
            wide.log() * torch.from_numpy(np.exp(1j * rng.normal(size=count))) if case.complex else wide.abs().log()
        )
        y = torch.where(y.isfinite() & (y.abs() < 1e30), y, 1.5).to(x.dtype)
        y = torch.where(useful | (operands[1].abs() > 1), y, operands[1])
        if not case.complex:  # a negative base needs a whole exponent
            operands[0], y = torch.where(useful, x.abs(), x), torch.where(useful | (x > 0), y, y.round())
        operands[1] = y
    return operands, spread(
        rng, count, dtype, case.name == "polar" or (case.complex and case.name not in ("abs", "angle"))
    )


def _error(actual, exact, info, in_ulp):
    """0 where the exact result is not a normal number, and infinite for a spurious infinity or NaN."""
    terms = exact if isinstance(exact, tuple) else (exact,)
    exact = sum(terms)
    size = max(abs(exact), *map(abs, terms))
    if not (float(info.tiny) <= abs(exact) and size <= float(info.max) * 0.999999):
        return 0.0
    if not mp.isfinite(actual):
        return math.inf
    return float(abs(actual - exact) / (mp.ldexp(1, mp.frexp(size)[1] - 1) if in_ulp else size) / float(info.eps))


def errors(case, function, dtype, count, device="cpu"):
    """For each sample: (error of the value, worst error of its gradients, operands and upstream gradient)."""
    operands, upstream = inputs(case, dtype, count)
    leaves = [x.to(device).requires_grad_() for x in operands]
    result = function(*leaves)
    grads = torch.autograd.grad(result, leaves, upstream.to(device))
    info, rows = np.finfo(dtype), []
    for row in zip(*(x.tolist() for x in (result, upstream, *operands, *grads)), strict=True):
        value, g, *rest = map(mp.mpmathify, row)
        args, slack = rest[: case.arity], float(case.slack(*rest[: case.arity]))
        pairs = zip(rest[case.arity :], case.gradients(g, *args), strict=True)
        worst = max(_error(*pair, info, False) for pair in pairs)
        own = _error(value, case.value(*args), info, not result.is_complex())
        rows.append((own / slack, worst / slack, (row[2 : 2 + case.arity], row[1])))
    return rows
