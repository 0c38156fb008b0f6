"""Two chains that change a modulus and keep the phase. Their derivatives come from their links."""

from csrc_py.ir.expr import Expr
from csrc_py.ir.primitives import where
from csrc_py.ops.order import relu
from csrc_py.ops.polar import sgn
from csrc_py.ops.power import power


def compress(z: Expr, p: Expr) -> Expr:
    return sgn(z) * power(where(z == 0, 1, abs(z)), p)


def modrelu(z: Expr, bias: Expr) -> Expr:
    return relu(abs(z) + bias) * sgn(z)
