"""pow and its two partial derivatives, for integer, real and complex operands."""

from collections.abc import Callable, Sequence

import torch

from csrc_py.ir.branches import branch, branches, refine
from csrc_py.ir.expr import Expr, constant, fma, holomorphic, op, scale, where
from csrc_py.ir.floats import INF, NAN, exact_product, format_of, isinf, ldexp, moderate, split
from csrc_py.ir.primitives import floor, isnan, signbit
from csrc_py.ops.arithmetic import divide, shrink
from csrc_py.ops.elementary import assemble, exp_parts, log, log_parts, sqrt


def _root(x: Expr) -> Expr:
    """x ** 0.5, which unlike sqrt is +0 at -0 and +inf at -inf."""
    return sqrt(x) if x.is_complex else where(x == -INF, INF, abs(sqrt(x)))


# Python exponents that need no logarithm: x -> (the power, its slope).
_SHORTCUTS: dict[float, Callable[[Expr], tuple[Expr, Expr]]] = {
    2: lambda x: (x * x, x + x),
    0.5: lambda x: (_root(x), divide(0.5, _root(x))),
    -1: lambda x: (divide(1, x), -divide(divide(1, x), x)),
    3: lambda x: (x * x * x, 3 * x * x),
    1: lambda x: (x, constant(1, x.dtype)),
    -0.5: lambda x: (divide(1, _root(x)), divide(-0.5 * divide(1, _root(x)), x)),
    -2: lambda x: (divide(divide(1, x), x), divide(-2 * divide(divide(1, x), x), x)),
}


def _signed(size: Expr, x: Expr, y: Expr) -> Expr:
    """Give |x| ** y the sign of x ** y."""
    whole = floor(y) == y
    odd = whole & (floor(y * 0.5) != y * 0.5)
    return where((x < 0) & (x > -INF) & ~whole, NAN, where(signbit(x) & odd, -size, size))


def _at_pole(x: Expr, y: Expr) -> Expr:
    """x ** y for an x that is zero or infinite."""
    vanishes = where(x == 0, y.real > 0, y.real < 0)
    size = where(vanishes, 0, constant(complex(INF, NAN) if x.is_complex else INF, x.dtype))
    size = where(y == 0, 1, where(isnan(y), y, size))
    return size if x.is_complex else _signed(size, x, y)


def _parts(x: Expr, y: Expr) -> list[Expr]:
    """[m, k] with x ** y = m 2^k."""
    if x.is_complex:
        m, k = exp_parts(y * log(x))
        edge = (x == 0) | (x == 1) | (y == 0)
        return branches(edge, [where(x == 1, x, _at_pole(x, y)), constant(0, k.dtype)], [m, k])
    high, low = log_parts(abs(x))
    product, error = exact_product(y, high)
    m, k = exp_parts(product, fma(y, low, error))
    one = (y == 0) | (x == 1) | ((x == -1) & ~isnan(y))
    return branches(~(x > 0) | isnan(m), [_signed(where(one, 1, m), x, y), where(one, 0, k)], [m, k])


def _either(condition: Expr, first: Sequence[Expr], second: Sequence[Expr]) -> list[Expr]:
    """Compute only one side of a uniform condition."""
    return branches(condition, first, branches(~condition, second, [constant(0, x.dtype) for x in second]))


def _power_and_slope(x: Expr, y: Expr) -> list[Expr]:
    """x ** y and y x ** (y - 1). The slope is good only if it is `moderate`, or zero at x = 0."""
    power = assemble(*_parts(x, y))
    ratio = divide(power, x)  # y - 1 may round, so it cannot be the exponent
    general = [power, where(moderate(power) & moderate(ratio), y * ratio, NAN)]
    if not y.uniform:
        return general
    results, matched = [x, x], constant(False, torch.bool)
    for exponent, shortcut in reversed(_SHORTCUTS.items()):
        results, matched = _either(y == exponent, shortcut(x), results), matched | (y == exponent)
    return _either(matched, results, general)


def _squarings(result: Expr, x: Expr, y: Expr, bits: int, left: int) -> Expr:
    """result x ** y for y >= 0: `bits` steps of square and multiply, then more only if y has bits left."""
    for _ in range(min(bits, left)):
        result, x, y = where((y & 1) == 0, result, result * x), x * x, y >> 1
    return result if bits >= left else branch(y > 0, _squarings(result, x, y, 3 * bits, left - bits), result)


def _integer_power(x: Expr, y: Expr) -> Expr:
    if x.dtype == torch.bool:
        return x | ~y
    one = constant(1, x.dtype)
    inverse = where(abs(x) == 1, where((y & 1) == 0, one, x), 0)
    return where(y < 0, inverse, _squarings(one, x, where(y < 0, 0, y), 2, 8 * x.dtype.itemsize))


@op(holomorphic(lambda g, x, y: [base_grad(g, x, y), exponent_grad(g, x, y)]))
def power(x: Expr, y: Expr) -> Expr:
    return _power_and_slope(x, y)[0] if x.dtype.to_real().is_floating_point else _integer_power(x, y)


def _mixed_grad(c: Expr, x: Expr, y: Expr) -> Expr:
    """c times the derivative of x ** y by both x and y."""
    return scale(c, scale(power(x, y - 1), 1 + scale(y, log(x))))


def _base_rule(g: Expr, c: Expr, x: Expr, y: Expr) -> list[Expr]:
    both = scale(g, c)
    rounds = (abs(y.real) > format_of(y).whole) & (x != 0)  # where y - 1 may have the parity of y
    curvature = refine(rounds, shrink(base_grad(scale(both, y - 1), x, y), x), base_grad(scale(both, y), x, y - 1))
    return [base_grad(g, x, y), curvature, _mixed_grad(both, x, y)]


@op(holomorphic(_base_rule))
def base_grad(c: Expr, x: Expr, y: Expr) -> Expr:
    """c y x ** (y - 1), with no factor leaving the range before the product does."""
    slope = _power_and_slope(x, y)[1]
    (mc, ec), (mx, ex), (my, ey), (m, k) = split(c), split(x), split(y), _parts(x, y)
    special = ldexp(mc * my * divide(m, mx), ec + ey + k - ex)
    special = where((x == 0) | isinf(x), scale(c, scale(y, _at_pole(x, y - 1))), special)
    level = (y == 0) | (c == 0) | (isinf(y) & (k < 0))
    return branch(
        ~(moderate(slope) | ((slope == 0) & (x == 0))), where(level, 0, where(y == 1, c, special)), scale(c, slope)
    )


def _exponent_rule(g: Expr, c: Expr, x: Expr, y: Expr) -> list[Expr]:
    return [exponent_grad(g, x, y), _mixed_grad(scale(g, c), x, y), exponent_grad(scale(scale(g, c), log(x)), x, y)]


@op(holomorphic(_exponent_rule))
def exponent_grad(c: Expr, x: Expr, y: Expr) -> Expr:
    """c x ** y log x, likewise."""
    logarithm = log(x) if x.is_complex else where(x < 0, NAN, log_parts(abs(x))[0])
    (mc, ec), (m, k) = split(c), _parts(x, y)
    value = assemble(m, k)
    level = (c == 0) | (x == 1) | ((x == 0) & (y.real >= 0)) | ((x == INF) & (y.real < 0))
    special = where(level, 0, ldexp(mc * m * logarithm, ec + k))
    return branch(~(moderate(value) & moderate(value * logarithm)), special, scale(c, value * logarithm))
