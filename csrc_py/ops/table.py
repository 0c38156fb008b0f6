"""Every op's record by name, and the programs of single ops."""

from csrc_py.ir.program import Program, Step, build
from csrc_py.ops import (
    activations,
    arcs,
    arithmetic,
    chains,
    conversions,
    division,
    elementary,
    exponentials,
    norms,
    order,
    polar,
    power,
    rounding,
    trigonometry,
)
from csrc_py.ops.record import Record

_FAMILIES = (
    activations,
    arcs,
    arithmetic,
    chains,
    conversions,
    division,
    elementary,
    exponentials,
    norms,
    order,
    polar,
    power,
    rounding,
    trigonometry,
)

RECORDS: dict[str, Record] = {record.name: record for family in _FAMILIES for record in family.RECORDS}
SINGLE: dict[str, Program] = {
    name: build(record.arity, (Step(name, tuple(range(record.arity))),), (record.arity,), ())
    for name, record in RECORDS.items()
}
