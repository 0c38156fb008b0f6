"""Wrap a module so that it stays one."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from torch import nn

M = TypeVar("M", bound=nn.Module)
Wrap = Callable[[Any], Any]  # from a function to a function. It pickles, and equal ones hash alike.


def _blank(base: Any, wrap: Wrap, own_forward: bool) -> Any:
    return object.__new__(_subclass(base, wrap, own_forward))


@cache
def _subclass(base: type[M], wrap: Wrap, own_forward: bool) -> type[M]:
    def parallel_apply(self: Any, replicas: list[nn.Module], *args: Any) -> Any:
        return base.parallel_apply(self, [wrapped_module(replica, wrap) for replica in replicas], *args)  # type: ignore[attr-defined]

    members: dict[str, Any] = {
        "__module__": base.__module__,
        "__reduce_ex__": lambda self, protocol: (_blank, (base, wrap, own_forward), self.__getstate__()),
        "forward": property(lambda self: wrap(vars(self)["forward"])) if own_forward else wrap(base.forward),
    }
    if issubclass(base, nn.DataParallel):  # whose replicas run in threads of their own
        members["parallel_apply"] = parallel_apply
    if becomes := getattr(base, "cls_to_become", None):  # a lazy module changes its class in its first call
        members["cls_to_become"] = _subclass(becomes, wrap, own_forward)
    return type(base)(base.__name__, (base,), members)  # type: ignore[misc]


def wrapped_module(module: M, wrap: Wrap) -> M:
    """A second face of the module, whose `forward` is wrapped.

    The two share all their attributes, so also their parameters, hooks, mode and `state_dict` keys.
    """
    twin = _blank(type(module), wrap, "forward" in vars(module))
    object.__setattr__(twin, "__dict__", module.__dict__)
    return twin
