"""A stand-in for the CUDA driver, which checks each launch as the real one would, or more strictly."""

import ctypes
import threading
from contextlib import contextmanager

from csrc_py.backends.cuda.driver import Runtime

INVALID_CONTEXT, STREAMS = 201, 0x7F00_0000_0000  # a stream handle is an address, so it does not fit in an int


class Driver:
    def __init__(self, capability=(9, 0)):
        self.capability, self.kernels, self.launches, self.thread = capability, {}, [], threading.local()

    def register(self, cubin, alignments, run=None):
        """`alignments` has an entry for each parameter: the bytes that an address must be a multiple of, or 0."""
        self.kernels.setdefault(cubin, (alignments, run))
        return cubin

    def runtime(self):
        return Runtime(
            self, lambda _: self.capability, self.device, lambda index: STREAMS + (index or 0), self.switch_to
        )

    def device(self):
        return getattr(self.thread, "device", None)

    @contextmanager
    def switch_to(self, index):
        before, self.thread.device = self.device(), index
        yield
        self.thread.device = before

    def cuLibraryLoadData(self, module, cubin, *options):
        module._obj.value = 1 + list(self.kernels).index(cubin)
        return 0

    def cuLibraryGetKernel(self, kernel, module, name):
        assert name == b"pointwise"
        kernel._obj.value = module.value
        return 0

    def cuDeviceGet(self, handle, index):
        return 0

    def cuDevicePrimaryCtxRetain(self, context, handle):
        context._obj.value = 1
        return 0

    def cuCtxSetCurrent(self, context):
        self.thread.context = context.value
        return 0

    def cuGetErrorName(self, code, text):
        text._obj.value = b"CUDA_ERROR_OF_THE_STAND_IN"

    def cuLaunchKernel(self, kernel, programs, y, z, threads, block_y, block_z, shared, stream, table, extra):
        if not getattr(self.thread, "context", None):
            return INVALID_CONTEXT
        assert (y, z, threads, block_y, block_z, extra) == (1, 1, 128, 1, 1, None)
        assert 0 < programs < 2**31 and shared <= 48 << 10
        assert stream.value == STREAMS + (self.device() or 0)
        alignments, run = list(self.kernels.values())[kernel.value - 1]
        words = [ctypes.c_int64.from_address(address).value for address in table[: len(alignments)]]
        assert all(word and word % known == 0 for word, known in zip(words, alignments, strict=True) if known)
        self.launches.append((kernel.value, words))
        if run:
            run(programs, words)
        return 0
