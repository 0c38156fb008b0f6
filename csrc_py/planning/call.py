"""What one call of a program computes: its graph, its device, and the shape and layout of each result."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import torch

from csrc_py.ir.program import Program
from csrc_py.ir.promotion import Kind
from csrc_py.ops.record import Setting
from csrc_py.planning import layout, memory
from csrc_py.planning.graph import name_of, trace
from csrc_py.planning.layout import Shape

CPU = torch.device("cpu")


class Operand(NamedTuple):
    """All that a plan knows of a tensor. A Python number has no device."""

    dtype: torch.dtype
    shape: Shape = ()
    strides: Shape = ()
    device: torch.device | None = None
    conj: bool = False
    neg: bool = False

    @property
    def kind(self) -> Kind:
        return Kind.NUMBER if self.device is None else Kind.TENSOR if self.shape else Kind.SCALAR


class Output(NamedTuple):
    dtype: torch.dtype
    shape: Shape
    strides: Shape
    summed: bool  # along the axes of the call that it lacks


def common_device(name: str, operands: Sequence[Operand]) -> torch.device:
    """The one device of the operands. A 0-d CPU tensor goes with any."""
    devices = {o.device for o in operands if o.device is not None and (o.shape or o.device != CPU)}
    if len(devices) > 1:
        listed = " and ".join(sorted(map(str, devices)))
        raise RuntimeError(f"{name}: expected all tensors to be on the same device, got {listed}")
    return devices.pop() if devices else CPU


class Call:
    def __init__(
        self,
        program: Program,
        operands: Sequence[Operand],
        kinds: Sequence[Kind] | None,
        default: torch.dtype,
        strides: Shape | None = None,
    ) -> None:
        """Check the operands. `kinds` overrides their say in promotion, and `strides` fixes the results' layout."""
        self.operands, self.name = operands, name_of(program)
        self.device = common_device(self.name, operands)
        signature = tuple(zip([o.dtype for o in operands], kinds or [o.kind for o in operands], strict=True))
        self.graph = trace(program, signature, Setting(default, self.device.type == "cuda"))
        tensors = [(o.shape, o.strides) for o in operands if o.device is not None]
        self.shape = shape = layout.broadcast(self.name, [shape for shape, _ in tensors])
        if strides is None:
            strides = layout.dense(shape) if self.graph.contiguous else layout.result_strides(shape, tensors)
        self.strides, self.outputs = strides, []
        for result, (like, axes) in zip(self.graph.results, program.extents, strict=True):
            if axes and min(axes) < -len(shape):
                raise IndexError(f"{self.name}: cannot sum along axis {min(axes)} of the shape {tuple(shape)}")
            own = layout.reduced(shape, axes) if like is None else operands[like].shape
            summed = not layout.same([1] * (len(shape) - len(own)) + list(own), shape)
            steps = layout.dense(own) if summed else strides[len(shape) - len(own) :]
            self.outputs.append(Output(result.dtype, tuple(own), tuple(steps), summed))

    @property
    def numel(self) -> int:
        return prod(self.shape)

    def in_loop_order(self, output: Output) -> list[int]:
        """Gapless strides for a summed result, with its axes in the order in which a kernel visits them."""
        missing = len(self.shape) - len(output.shape)
        return layout.dense(
            output.shape, [axis - missing for axis in layout.by_stride(self.strides) if axis >= missing]
        )

    def loops(self, tensors: Sequence[Operand | Output]) -> list[layout.Dim]:
        """The merged loops that visit these tensors in the order of the results' memory."""
        spread = [layout.expanded(tensor.shape, tensor.strides, self.shape) for tensor in tensors]
        return layout.loops(self.shape, layout.by_stride(self.strides), spread)

    def allocate(self, output: Output) -> torch.Tensor:
        return memory.allocate(self.name, output.shape, output.strides, output.dtype, self.device)
