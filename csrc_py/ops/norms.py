"""The two ends of a 2-norm that neither overflows nor underflows. A sum lies between them.

Single precision sums its squares in double. Where there is no wider float, the squares go to three sums, of huge,
ordinary and tiny values, each in its own scale (Blue's algorithm).
"""

import operator
from functools import partial, reduce

from csrc_py.ir.expr import Expr, where
from csrc_py.ir.floats import format_of
from csrc_py.ops.arithmetic import square
from csrc_py.ops.elementary import sqrt
from csrc_py.ops.record import Record


def _limits(x: Expr) -> tuple[float, float]:
    """The size from which a value is huge, and the scale that brings huge and tiny ones among the ordinary."""
    bias = format_of(x).bias
    return 2.0 ** int(0.3 * bias), 2.0 ** int(0.7 * bias)


def _squares(band: int, z: Expr) -> Expr:
    """The squares of the parts that are huge (band 1), ordinary (0) or tiny (-1), in that band's scale."""
    limit, factor = _limits(z)
    terms = []
    for part in z.parts:
        huge, tiny = abs(part) > limit, (abs(part) < 1 / limit) & (part != 0)
        terms.append(square(where([~(huge | tiny), huge, tiny][band], part, 0) * factor**-band))
    return reduce(operator.add, terms)


def _root(total: Expr) -> Expr:
    """The origin is a kink, so every derivative is 0 there."""
    return where(total == 0, 0, sqrt(total))


def _banded_root(huge: Expr, ordinary: Expr, tiny: Expr) -> Expr:
    factor = _limits(huge)[1]
    high = _root(huge + ordinary * (1 / factor) * (1 / factor)) * factor
    middle = _root(ordinary + tiny * (1 / factor) * (1 / factor))
    return where(huge > 0, high, where(ordinary == 0, _root(tiny) * (1 / factor), middle))


RECORDS = [
    Record("norm_root", _root, families="f"),
    *(
        Record(f"{name}_squares", partial(_squares, band), families="fc", widens=True)
        for name, band in (("huge", 1), ("ordinary", 0), ("tiny", -1))
    ),
    Record("banded_norm_root", _banded_root, arity=3, families="f"),
]
