"""Triton's interpreter, corrected where it differs from a GPU in what the kernels rely on."""

import ctypes
import ctypes.util

import numpy as np
import stand_in
import triton.language as tl
from triton.language.extra import libdevice
from triton.runtime import interpreter

from csrc_py.backends import cuda
from csrc_py.backends.cuda import compiler, driver

_libm = ctypes.CDLL(ctypes.util.find_library("m"))
_FMA = {
    np.dtype(dtype): np.frompyfunc(ctypes.CFUNCTYPE(kind, kind, kind, kind)((name, _libm)), 3, 1)
    for dtype, kind, name in ((np.float32, ctypes.c_float, "fmaf"), (np.float64, ctypes.c_double, "fma"))
}


def _fused_multiply_add(_, x, y, z):
    """The interpreter rounds the product. Lanes that repeat the one before, as masked ones do, are done once."""
    rows = np.stack([a.ravel() for a in np.broadcast_arrays(x.data, y.data, z.data)])
    bits = rows.view(f"i{rows.itemsize}")
    new = np.concatenate([[True], (bits[:, 1:] != bits[:, :-1]).any(0)])
    results = _FMA[rows.dtype](*rows[:, new]).astype(rows.dtype)[new.cumsum() - 1]
    return interpreter.TensorHandle(results.reshape(np.broadcast(x.data, y.data, z.data).shape), z.dtype.scalar)


def _binary_op(_, lhs, rhs, op):
    """The interpreter gives a comparison the type of its operands, and then broadcasts it as that."""
    result = op(lhs.data, rhs.data)
    return interpreter.TensorHandle(result, tl.int1 if result.dtype == bool else lhs.dtype.scalar)


def _on_numpy(function):
    """The interpreter has no libdevice."""
    return lambda *args: tl.tensor(
        interpreter.TensorHandle(function(*(arg.handle.data for arg in args)), args[0].dtype.scalar), args[0].type
    )


def _interpreted(source, capability):
    """In place of machine code, a "cubin" that the stand-in driver hands back to the interpreter."""
    function, kinds = (
        compiler.as_function(source.text),
        [tl.pointer_type(tl.int8) if a else tl.int64 for a in source.parameters.values()],
    )

    def run(programs, words):
        handles = [
            interpreter.TensorHandle(np.array([w], np.uint64 if k.is_ptr() else np.int64), k)
            for w, k in zip(words, kinds, strict=False)
        ]
        function[(programs,)](*map(tl.tensor, handles, kinds))

    cubin = _DRIVER.register(f"source {len(_DRIVER.kernels)}".encode(), [*source.parameters.values(), 0, 0], run)
    return driver.Binary("pointwise", cubin, len(kinds) + 2, 128, 0)


_DRIVER = stand_in.Driver()


def back_end(monkeypatch):
    monkeypatch.setattr(interpreter.InterpreterBuilder, "create_fma", _fused_multiply_add)
    monkeypatch.setattr(interpreter.InterpreterBuilder, "binary_op", _binary_op)
    for name in ("fmod", "sin", "cos"):
        monkeypatch.setattr(libdevice, name, _on_numpy(getattr(np, name)))
    monkeypatch.setattr(compiler, "_binary", _interpreted)
    monkeypatch.setattr(driver, "runtime", _DRIVER.runtime)
    driver._load.cache_clear()
    return cuda
