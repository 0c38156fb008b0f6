"""Two chains that change a modulus and keep the phase. Their derivatives come from their links."""

from csrc_py.formulas.order import relu
from csrc_py.formulas.polar import sgn
from csrc_py.formulas.power import power
from csrc_py.formulas.primitives import where
from csrc_py.graph import Expr


def compress(z: Expr, p: Expr) -> Expr:
    return sgn(z) * power(where(z == 0, 1, abs(z)), p)


def modrelu(z: Expr, bias: Expr) -> Expr:
    return relu(abs(z) + bias) * sgn(z)
