"""The CPU back end: vector loops, compiled by LLVM and run on torch's thread pool."""

from csrc_py.backends.cpu.jit import SUPPORTED
from csrc_py.backends.cpu.pointwise import plan_pointwise
from csrc_py.backends.cpu.transpose import plan_copy

__all__ = ["SUPPORTED", "plan_copy", "plan_pointwise"]
