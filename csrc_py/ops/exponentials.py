"""The kin of exp and log: expm1, log1p, log2, log10 and rsqrt, real and complex."""

import torch

from csrc_py.ir.expr import Expr, Op, constant, fma, holomorphic, op, pair, where
from csrc_py.ir.floats import exact_product, isinf
from csrc_py.ir.primitives import polynomial
from csrc_py.ops import coefficients
from csrc_py.ops.arithmetic import divide, norm, shrink
from csrc_py.ops.elementary import exp, log, log_parts, near_one, scaled_log, sqrt, times_exp
from csrc_py.ops.fixed_powers import inverse_root_grad, monomial
from csrc_py.ops.polar import cis
from csrc_py.ops.record import Keeps, Record, Reroute, spelled


@op(holomorphic(lambda g, x: [times_exp(g, x)]))
def expm1(x: Expr) -> Expr:
    if x.is_complex:
        half = cis(0.5 * x.imag).imag
        near = pair(fma(expm1(x.real), cis(x.imag).real, -2 * half * half), exp(x).imag)
        return where(abs(x.real) < 0.7, near, pair(exp(x).real - 1, exp(x).imag))
    near = fma(x * x, polynomial(x, coefficients.EXPM1[x.dtype]), x)
    return where(x == 0, x, where(abs(x) < 1, near, exp(where(x < -40, -40, x)) - 1))


@op(holomorphic(lambda g, x: [shrink(g, 1 + x)]))
def log1p(x: Expr) -> Expr:
    if x.is_complex:
        whole = log(pair(1 + x.real, x.imag))
        near = 0.5 * log1p(fma(x.real, 2 + x.real, x.imag * x.imag))
        return pair(where(norm(x) < 0.5, near, whole.real), whole.imag)
    rounded = 1 + x
    f, e = near_one(rounded)
    lost = where((e == 0) | isinf(e), 0, (x - (rounded - 1)) / rounded)
    return where(x == 0, x, scaled_log(where(e == 0, x, f), e) + lost)


def _logarithm(name: str, factor: dict[torch.dtype, tuple[float, float]]) -> Op:
    """log x times a constant, both in two floats, so that a whole power of the base gives a whole number."""

    def body(x: Expr) -> Expr:
        head, rest = factor[x.dtype.to_real()]
        if x.is_complex:
            return log(x) * head
        high, low = log_parts(x)
        product, error = exact_product(high, constant(head, x.dtype))
        return where(isinf(high), high, product + fma(high, rest, fma(low, head, error)))

    return Op(name, body, holomorphic(lambda g, x: [monomial(g, x, sum(factor[torch.float64]), -1)]))


log2, log10 = _logarithm("log2", coefficients.LOG2_E), _logarithm("log10", coefficients.LOG10_E)


@op(holomorphic(lambda g, x: [inverse_root_grad(g, x)]))
def rsqrt(x: Expr) -> Expr:
    return divide(1, sqrt(x))


RECORDS = [
    Record(
        "expm1",
        expm1,
        spelled("expm1 special_expm1"),
        floats=True,
        autocast="cuda",
        keeps=Keeps.RESULT,
        reroute=Reroute.COMPLEX,
        cost=3,
    ),
    Record(
        "log1p", log1p, spelled("log1p special_log1p"), floats=True, autocast="cuda", reroute=Reroute.GRADIENT, cost=4
    ),
    Record("log2", log2, spelled("log2"), floats=True, autocast="cuda", reroute=Reroute.GRADIENT, cost=5),
    Record("log10", log10, spelled("log10"), floats=True, autocast="cuda", reroute=Reroute.GRADIENT, cost=5),
    Record(
        "rsqrt", rsqrt, spelled("rsqrt"), floats=True, autocast="cuda", keeps=Keeps.RESULT, reroute=Reroute.GRADIENT
    ),
]
