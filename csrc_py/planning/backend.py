"""What a back end supplies."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from torch import Tensor

from csrc_py.planning.call import Call, Operand

Copier = Callable[[Tensor], Tensor]


class Alarm(RuntimeError):
    """A kernel met a value that its formula watches for."""


class Run(Protocol):
    def __call__(self, operands: Sequence[Any], out: Tensor | None = None) -> tuple[Tensor, ...]:
        """Compute the results. `out` takes the place of the only one, and has the planned strides."""


class Plan:
    """A back end's way to make one call, for any operands that look like the call's."""

    run: Run
    alarms = False  # whether it raises `Alarm`

    def __init__(self, call: Call) -> None:
        self.call, self.graph = call, call.graph
        forms = {(o.shape, o.device) for o in call.operands if o.device}
        self.same_shapes = len(forms) == 1 and (call.outputs[0].shape, call.device) in forms  # nothing is broadcast


class Backend(Protocol):
    def plan_pointwise(self, call: Call, threads: int) -> Plan:
        """For a call with at least one element."""

    def plan_copy(self, source: Operand, threads: int) -> Copier | None:
        """A copy into new contiguous memory, or None where torch's own is as quick.

        It reads the tensor that it is given at that tensor's address, with the shape and strides of `source`.
        """
