"""The CUDA back end: Triton kernels, generated from the same graphs as the CPU's and launched through the driver."""

from csrc_py.backends.cuda.driver import obstacle
from csrc_py.backends.cuda.pointwise import plan_copy, plan_pointwise

__all__ = ["obstacle", "plan_copy", "plan_pointwise"]
