"""The recorder that routes build nodes with."""

from typing import Any

import torch
from torch import Tensor

import torch_phi._private as private
from csrc_py.ir.promotion import inexact
from csrc_py.ops.record import ROUNDINGS
from csrc_py.ops.table import RECORDS
from torch_phi._autograd.evaluation import NUMBERS, autocasts
from torch_phi._autograd.paths import PLAIN
from torch_phi._fusion.nodes import Node, Unfusible, input_node, new_input
from torch_phi._fusion.stacks import distributed, parts_of


def recordable(x: Tensor) -> bool:
    """Whether x is an ordinary dense tensor, or stands for one in a trace."""
    return (type(x) in PLAIN or private.traces(x)) and x.layout is torch.strided and not x.is_nested


class Chain:
    """`values` has each input's tensor or number. No value is part of a node, so a new one compiles nothing."""

    def __init__(self, grad_enabled: bool, autocast: bool = True) -> None:
        self.values: dict[Node, Any] = {}
        self.slots, self.default = 0, torch.get_default_dtype()
        self.grad_enabled, self.autocast = grad_enabled, autocast

    def tensor(self, x: Tensor) -> Node:
        if not recordable(x):
            raise Unfusible(f"it takes a {type(x).__name__} of layout {x.layout}")
        grad = self.grad_enabled and (x.requires_grad or (private.transforming() and inexact(x.dtype)))
        make = input_node if type(x) in PLAIN else new_input
        return self._input(make(self.slots, x.dtype, x.shape, x.stride(), x.device, grad), x)

    def number(self, x: Any) -> Node:
        if type(x) not in NUMBERS:
            raise Unfusible(f"it takes a {type(x).__name__}")
        return self._input(input_node(self.slots, NUMBERS[type(x)], (), (), None, False), x)

    def _input(self, node: Node, value: Any) -> Node:
        self.values[node] = value
        self.slots += 1
        return node

    def step(self, name: str, *operands: Any) -> Node:
        args = [x if type(x) is Node else self.number(x) for x in operands]
        if self.autocasting:
            args = [
                distributed("autocast", [x], self.default)
                if x.device and x.dtype in ROUNDINGS and autocasts(RECORDS[name], x.device.type)
                else x
                for x in args
            ]
        return distributed(name, args, self.default)

    def parts(self, x: Node, axis: int) -> tuple[Node, ...]:
        return parts_of(x, axis, self.default)

    @property
    def autocasting(self) -> bool:
        return self.autocast and private.any_autocast()
