"""The base of torch_phi's autograd Functions."""

from collections.abc import Callable
from typing import Any, ClassVar

import torch

import torch_phi
from torch_phi import _private

RECORDERS: dict[str, Callable[..., Any]] = {}  # each op's `Function.record`


class _Meta(torch.autograd.function.FunctionMeta):
    """With its own metaclass, a Function is a plain class to torch.compile, which then follows our `apply`."""


class Function(torch.autograd.Function, metaclass=_Meta):
    """A forward/grad pair.

    `apply` is the public function named by `op`: it checks the arguments, picks a path, and in eager mode
    comes back through `record`, which runs `forward` and puts this class's node in the graph.
    """

    op: ClassVar[str]
    record: ClassVar[Callable[..., Any]]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.record = RECORDERS[cls.op] = _private.recorder(cls)

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        return getattr(torch_phi, cls.op)(*args, **kwargs)
