"""Two chains that change a modulus and keep the phase. Their derivatives come from their links."""

from csrc_py.ir.expr import Expr, where
from csrc_py.ir.program import Attributes
from csrc_py.ops.fixed_powers import POWER_HINTS, power_hint
from csrc_py.ops.order import relu
from csrc_py.ops.polar import absolute, sgn
from csrc_py.ops.power import hinted_power
from csrc_py.ops.record import Record


def compress(z: Expr, p: Expr, hint: Attributes) -> Expr:
    value = sgn(z) * hinted_power(where(z == 0, 1, absolute(z)), p, hint)
    return value if hint not in ((), (1,)) else where((z == 0) & (p == 1), z, value)


def modrelu(z: Expr, bias: Expr) -> Expr:
    return where((z == 0) & (bias == 0), z, relu(absolute(z) + bias) * sgn(z))


RECORDS = [
    Record(
        "compress",
        compress,
        arity=2,
        floats=True,
        mixed=True,
        real_parameter=True,
        hint=power_hint,
        hints=POWER_HINTS,
        cost=8,
    ),
    Record("modrelu", modrelu, arity=2, floats=True, mixed=True, real_parameter=True, cost=3),
]
