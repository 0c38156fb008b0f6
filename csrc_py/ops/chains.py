"""Two chains that change a modulus and keep the phase. Their derivatives come from their links."""

from csrc_py.ir.expr import Expr, where
from csrc_py.ops.order import relu
from csrc_py.ops.polar import absolute, sgn
from csrc_py.ops.power import power


def compress(z: Expr, p: Expr) -> Expr:
    return where((z == 0) & (p == 1), z, sgn(z) * power(where(z == 0, 1, absolute(z)), p))


def modrelu(z: Expr, bias: Expr) -> Expr:
    return where((z == 0) & (bias == 0), z, relu(absolute(z) + bias) * sgn(z))
