"""What both CUDA kernels need to launch: values as integer arguments, and the tensor's own device."""

import ctypes
import struct
from typing import Any

import torch
import triton.language as tl
from torch import Tensor

# Triton takes no complex tensors, so addresses go as integers. With this annotation it still tracks their alignment.
ADDRESS = tl.pointer_type(tl.int8)


def words(value: Tensor | complex) -> list[int]:
    """The bits of each part of a 0-d CPU tensor or a number. Triton would round a float argument to float32."""
    if isinstance(value, Tensor):
        raw, size = ctypes.string_at(value.data_ptr(), value.itemsize), value.dtype.to_real().itemsize
        return [int.from_bytes(raw[k : k + size], "little", signed=True) for k in range(0, len(raw), size)]
    if isinstance(value, int):
        return [int(value)]
    parts = (value.real, value.imag) if isinstance(value, complex) else (value,)
    return [struct.unpack("q", struct.pack("d", part))[0] for part in parts]


def launch(kernel: Any, device: torch.device, programs: int, *args: int, **options: Any) -> None:
    """Run on the current stream of `device`."""
    with torch.cuda.device(device.index if device.type == "cuda" else -1):
        kernel[(programs,)](*args, **options)
