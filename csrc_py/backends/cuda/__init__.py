"""The CUDA back end: Triton kernels, generated from the same graphs as the CPU's."""

from subprocess import SubprocessError

import triton

from csrc_py.backends.cuda.diagonal import embed_diagonal
from csrc_py.backends.cuda.pointwise import PointwisePlan
from csrc_py.planning.layout import Dim

__all__ = ["PointwisePlan", "embed_diagonal", "plan_copy", "usable"]


def usable() -> bool:
    """Triton builds its launcher with a C compiler into a writable cache, and torch_phi requires neither."""
    try:
        return triton.runtime.driver.active.get_current_target().arch >= 80
    except (OSError, RuntimeError, SubprocessError):
        return False


def plan_copy(dims: list[Dim], itemsize: int, threads: int) -> None:
    """No kernel of its own: the pointwise one already moves transposed operands in square tiles."""
