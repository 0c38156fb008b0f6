"""The activations of neural networks, beside those that only clip."""

import math

from csrc_py.ir.expr import Expr, fma, op, scale, where
from csrc_py.ir.floats import INF, exact_product, two_to
from csrc_py.ir.primitives import clip, isnan, polynomial
from csrc_py.ops import coefficients
from csrc_py.ops.arithmetic import divide, times_parts
from csrc_py.ops.elementary import assemble, exp, exp_parts
from csrc_py.ops.exponentials import expm1, log1p
from csrc_py.ops.record import Binder, Record, Reroute, spelled
from csrc_py.ops.trigonometry import sigmoid, sigmoid_grad, tanh

_PEAK = 1 / math.sqrt(2 * math.pi)  # of the normal density


def _gaussian(x: Expr) -> tuple[Expr, Expr, Expr]:
    """(m, k, r) with exp(-x² / 2) = m 2^k, and Φ(-|x|) that times r."""
    size = abs(x)
    size = where(size > 64, 64, size)
    product, error = exact_product(size, -0.5 * size)
    rest = 4 / (size + 4)
    share = 0.25 * size * rest
    ratio = rest * fma(share, polynomial(share - 0.5, coefficients.NORMAL_TAIL[x.dtype]), 0.5)
    return *exp_parts(product, error), ratio


def _normal_density(x: Expr) -> Expr:
    return _PEAK * exp(-0.5 * x * x)


def _floored(m: Expr, k: Expr) -> Expr:
    """m 2^k for k <= 0, or something too small to matter beside 1."""
    return m * two_to(where(k < -100, -100, k))


def _mirrored(c: Expr, x: Expr, m: Expr, k: Expr) -> Expr:
    """The gradient for a slope that is m 2^k below zero, and 1 less that above."""
    return times_parts(c, where(x < 0, m, 1 - _floored(m, k)), where(x < 0, k, 0))


def _gated(x: Expr, m: Expr, k: Expr) -> Expr:
    """x times a gate that is m 2^k below zero, and 1 less that above."""
    below = assemble(where(x == -INF, -0.0, x * m), where(x < 0, k, 0))
    return where(x < 0, below, x * (1 - _floored(m, k)))


@op(lambda g, c, x: [gelu_grad(g, x), scale(scale(g, c), scale(_normal_density(x), 2 - x * x))])
def gelu_grad(c: Expr, x: Expr) -> Expr:
    m, k, ratio = _gaussian(x)
    return _mirrored(c, x, m * fma(clip(abs(x), 64), -_PEAK, ratio), k)


@op(lambda g, x: [gelu_grad(g, x)])
def gelu(x: Expr) -> Expr:
    m, k, ratio = _gaussian(x)
    return _gated(x, m * ratio, k)


def _logistic_parts(x: Expr) -> tuple[Expr, Expr, Expr]:
    """(m, k, e) with exp(-|x|) = m 2^k = e."""
    m, k = exp_parts(-abs(x))
    return m, k, _floored(m, k)


def _cubic(x: Expr) -> tuple[Expr, Expr, Expr]:
    """u and its first two derivatives, where the tanh form of gelu is x sigmoid(u)."""
    linear, cubic = 4 * _PEAK, 4 * _PEAK * 0.044715
    return x * (linear + cubic * (x * x)), linear + 3 * cubic * (x * x), 6 * cubic * x


def _gelu_tanh_rule(g: Expr, c: Expr, x: Expr) -> list[Expr]:
    u, slope, bend = _cubic(x)
    return [
        gelu_tanh_grad(g, x),
        sigmoid_grad(scale(scale(g, c), 2 * slope + x * (bend - slope * slope * tanh(0.5 * u))), u),
    ]


@op(_gelu_tanh_rule)
def gelu_tanh_grad(c: Expr, x: Expr) -> Expr:
    size = clip(abs(x), 64)
    u, slope, _ = _cubic(size)
    m, k, e = _logistic_parts(u)
    return _mirrored(c, x, m * (fma(-size, slope, 1) + e) / fma(e, 2 + e, 1), k)


@op(lambda g, x: [gelu_tanh_grad(g, x)])
def gelu_tanh(x: Expr) -> Expr:
    m, k, e = _logistic_parts(_cubic(clip(abs(x), 64))[0])
    return _gated(x, m / (1 + e), k)


def _silu_rule(g: Expr, c: Expr, x: Expr) -> list[Expr]:
    return [silu_grad(g, x), sigmoid_grad(scale(scale(g, c), 2 - x * tanh(0.5 * x)), x)]


@op(_silu_rule)
def silu_grad(c: Expr, x: Expr) -> Expr:
    m, k, e = _logistic_parts(x)
    return _mirrored(c, x, m * ((1 - clip(abs(x), 1e5)) + e) / fma(e, 2 + e, 1), k)


@op(lambda g, x: [silu_grad(g, x)])
def real_silu(x: Expr) -> Expr:
    m, k, e = _logistic_parts(x)
    return _gated(x, m / (1 + e), k)


@op(lambda g, c, x: [times_sigmoid(g, x), sigmoid_grad(scale(g, c), x)])
def times_sigmoid(c: Expr, x: Expr) -> Expr:
    m, k, e = _logistic_parts(x)
    return _mirrored(c, x, m / (1 + e), k)


@op(lambda g, x: [times_sigmoid(g, x)])
def soft_ramp(x: Expr) -> Expr:
    """log(1 + exp x)."""
    return where(x < 0, 0, x) + log1p(exp(-abs(x)))


def _softplus(x: Expr, beta: Expr, threshold: Expr) -> Expr:
    return where(x * beta > threshold, x, divide(soft_ramp(x * beta), beta))


def _leaky(x: Expr, slope: Expr) -> Expr:
    return where(x > 0, x, x * slope)


def _shrunk(x: Expr, gap: Expr) -> Expr:
    return where(x > gap, x - gap, where(x < -gap, x + gap, where(isnan(x), x, 0)))


def _gelu_of(form: str) -> Binder:
    return lambda input, *, approximate="none": (input,) if approximate == form else None


RECORDS = [
    Record("gelu", gelu, spelled("gelu", _gelu_of("none")), families="f", cost=5),
    Record("gelu_tanh", gelu_tanh, spelled("gelu", _gelu_of("tanh")), families="f", cost=4),
    Record(
        "silu",
        lambda x: x * sigmoid(x) if x.is_complex else real_silu(x),
        spelled("silu"),
        families="fc",
        reroute=Reroute.COMPLEX,
        cost=3,
    ),
    Record(
        "softplus",
        _softplus,
        spelled("softplus", lambda input, beta=1.0, threshold=20.0: (input, beta, threshold)),
        3,
        families="f",
        parameters=2,
        autocast="cuda",
        cost=6,
    ),
    Record("logsigmoid", lambda x: -soft_ramp(-x), spelled("log_sigmoid"), families="f", cost=6),
    Record(
        "elu",
        lambda x, alpha: where(x > 0, x, alpha * expm1(x)),
        spelled("elu", lambda input, alpha=1.0: (input, alpha)),
        2,
        families="f",
        parameters=1,
        cost=3,
    ),
    Record(
        "leaky_relu",
        _leaky,
        spelled("leaky_relu", lambda input, negative_slope=0.01: (input, negative_slope)),
        2,
        families="f",
        parameters=1,
    ),
    Record(
        "celu",
        lambda x, alpha: where(x > 0, x, alpha * expm1(divide(x, alpha))),
        spelled("celu", lambda input, alpha=1.0: (input, alpha) if alpha else None),
        2,
        families="f",
        parameters=1,
        cost=3,
    ),
    Record("prelu", _leaky, arity=2, families="f", same_dtype=True),
    Record(
        "softshrink",
        _shrunk,
        spelled("softshrink", lambda input, lambd=0.5: (input, lambd) if lambd >= 0 else None),
        2,
        families="f",
        parameters=1,
    ),
]
