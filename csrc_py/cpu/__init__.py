"""The CPU back end: vector loops, compiled by LLVM and run on torch's thread pool."""

from csrc_py.cpu.jit import SUPPORTED
from csrc_py.cpu.pointwise import PointwisePlan
from csrc_py.cpu.transpose import plan_copy

__all__ = ["SUPPORTED", "PointwisePlan", "plan_copy"]
