"""Every op's record by name, and the programs of single ops."""

from csrc_py.ir.program import Program, Step, build
from csrc_py.ops import arithmetic, chains, conversions, division, elementary, order, polar, power
from csrc_py.ops.record import Record

_FAMILIES = (arithmetic, chains, conversions, division, elementary, order, polar, power)

RECORDS: dict[str, Record] = {record.name: record for family in _FAMILIES for record in family.RECORDS}
SINGLE: dict[str, Program] = {
    name: build(record.arity, (Step(name, tuple(range(record.arity))),), (record.arity,), ())
    for name, record in RECORDS.items()
}
