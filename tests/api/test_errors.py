"""Bad input raises what torch would, naming the op and the cause. `out=` follows torch's rules."""

import math

import numpy as np
import pytest
import torch
from table import INTEGERS, POINTWISE, SINGLES, assert_identical, cases
from torch.testing import assert_close

import torch_phi as phi

x, z, n = torch.ones(2, 3), torch.ones(2, 3, dtype=torch.complex64), torch.ones(3, dtype=torch.int32)
huge = torch.ones(()).expand(2**31, 2**29)

BAD = [
    (lambda: phi.abs([1.0]), TypeError, "abs.*'input'.*list"),
    (lambda: phi.abs(x.numpy()), TypeError, "abs.*ndarray"),
    (lambda: phi.real(1j), TypeError, "real.*complex"),
    (lambda: phi.maximum(x, 2), TypeError, "maximum.*'other'.*int"),
    (lambda: phi.pow(2, 3), TypeError, "pow.*two numbers"),
    (lambda: phi.pow(x, "2"), TypeError, "pow.*'exponent'.*str"),
    (lambda: phi.remainder(x, None), TypeError, "remainder.*NoneType"),
    (lambda: phi.remainder(x, 2**64), OverflowError, "remainder.*64 bits"),
    (lambda: phi.compress(z, [1]), TypeError, "compress.*'p'"),
    (lambda: phi.modrelu(z, 1j), RuntimeError, "modrelu.*must be real"),
    (lambda: phi.abs(x.bool()), NotImplementedError, "abs.*bool"),
    (lambda: phi.imag(x), RuntimeError, "imag.*float32"),
    (lambda: phi.maximum(z, z), RuntimeError, "maximum.*complex64"),
    (lambda: phi.floor_divide(z, z), NotImplementedError, "floor_divide.*complex64"),
    (lambda: phi.complex(n, n), RuntimeError, "complex.*int32"),
    (lambda: phi.polar(x, x.double()), RuntimeError, "polar.*float32 and torch.float64"),
    (lambda: phi.real_to_complex(z), RuntimeError, "real_to_complex.*complex64"),
    (lambda: phi.hypot(x, x.T), RuntimeError, r"hypot.*\(2, 3\) and \(3, 2\)"),
    (lambda: phi.hypot(x, x.to("meta")), RuntimeError, "hypot.*cpu and meta"),
    (lambda: phi.pow(n, -1), RuntimeError, "pow.*negative integer powers"),
    (lambda: phi.pow(n.byte(), 300), RuntimeError, "pow.*overflow"),
    (lambda: phi.transpose(x, [0, 0]), RuntimeError, "transpose.*duplicate"),
    (lambda: phi.transpose(x, [0]), RuntimeError, "transpose.*2 dimensions, got 1"),
    (lambda: phi.transpose(x[0, 0], [0]), RuntimeError, "transpose.*0 dimensions, got 1"),
    (lambda: phi.transpose(x, 0, 2), IndexError, r"transpose.*\[-2, 1\], but got 2"),
    (lambda: phi.transpose(x, 0), TypeError, "transpose.*dim1"),
    (lambda: phi.transpose(x, torch.tensor(0)), TypeError, "transpose.*sequence"),
    (lambda: phi.diag(x, 0, "a"), TypeError, "diag.*str"),
    (lambda: phi.diag(n.long(), 0, np.uint64(2**64 - 1)), RuntimeError, "diag.*padding_value"),
    (lambda: phi.diag(x[0], out=x.double()), RuntimeError, "diag.*float64"),
    (lambda: phi.pow(2, x.to_sparse()), NotImplementedError, "pow.*sparse"),
    (lambda: phi.transpose(x), TypeError, "transpose.*either"),
    (lambda: phi.permute(x, [0, 1.0]), TypeError, "permute.*float"),
    (lambda: phi.permute_copy(x, [0, -3]), IndexError, "permute_copy.*-3"),
    (lambda: phi.diag(x[None]), RuntimeError, "diag.*3D"),
    (lambda: phi.diag(x, 0.5), TypeError, "diag.*float"),
    (lambda: phi.diag(x, 1, offset=1), TypeError, "diag.*not both"),
    (lambda: phi.diag(n, 2**40), RuntimeError, "diag.*too large"),
    (lambda: phi.diag(n, 2**28), RuntimeError, "diag.*allocate"),
    (lambda: phi.abs(huge), RuntimeError, "abs.*allocate"),
    (lambda: phi.permute_copy(huge, (1, 0)), RuntimeError, "permute_copy.*allocate"),
    *((lambda p=p: phi.diag(n, 0, p), RuntimeError, "diag.*padding_value") for p in (-2.7, math.nan, 2**31, 1j)),
    *((lambda p=p: phi.diag(x[0], 0, p), RuntimeError, "diag.*padding_value") for p in (1e300, 1j)),
    (lambda: phi.grad.abs_grad(z, z), RuntimeError, "abs_grad.*dtype"),
    (lambda: phi.grad.angle_grad(z, x[0]), RuntimeError, "angle_grad.*shape"),
    (lambda: phi.grad.diag_grad(n, x), RuntimeError, "diag_grad.*shape"),
    (lambda: phi.abs(x, out=[]), TypeError, "abs.*'out'"),
    (lambda: phi.abs(x, out=x.double()), RuntimeError, "abs.*float64"),
    (lambda: phi.exp(x, out=x.int()), RuntimeError, "exp.*can't be cast"),
    (lambda: phi.exp(x, out=x.to("meta")), RuntimeError, "exp.*meta"),
    (lambda: phi.exp(x, out=x.clone().requires_grad_()), RuntimeError, "exp.*automatic differentiation"),
    (lambda: phi.exp(x, out=torch.ones(3).expand(2, 3)), RuntimeError, "exp.*single memory location"),
    (lambda: phi.exp(x.view(-1)[1:], out=x.view(-1)[:-1]), RuntimeError, "exp.*single memory location"),
    (lambda: phi.pow(x, x[0], out=x), RuntimeError, "pow.*single memory location"),
    (lambda: phi.pow(n, x.int(), out=n), RuntimeError, "pow.*is an input"),
    (lambda: phi.remainder(n, n - torch.eye(3, dtype=n.dtype)[2], out=n), RuntimeError, "remainder.*ZeroDivision"),
    (lambda: torch.ops.torch_phi.pointwise("1; abs 5; return 1", "t", [x]), ValueError, "bad step"),
    (lambda: torch.ops.torch_phi.pointwise("1; abs 0; return 2", "t", [x]), ValueError, "lacks"),
    (lambda: torch.ops.torch_phi.pointwise("import os", "t", [x]), ValueError, "not a program"),
]


@pytest.mark.parametrize("call, kind, message", BAD, ids=[row[2] for row in BAD])
def test_bad_input(call, kind, message):
    with pytest.raises(kind, match=message):
        call()
    assert all(t.eq(1).all() for t in (x, z, n))
    assert n.shape == (3,)


@pytest.mark.parametrize("function", [phi.floor_divide, phi.remainder])
@pytest.mark.parametrize("dtype", INTEGERS)
def test_an_integer_zero_divisor_raises(function, dtype):
    dividend = torch.ones(70001, dtype=dtype)
    for position in (0, 40000, -1):
        divisor = dividend.clone()
        divisor[position] = 0
        with pytest.raises(RuntimeError, match=f"{function.__name__}: ZeroDivisionError"):
            function(dividend, divisor)
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        function(dividend, 0)
    assert function(dividend[:0], 0).shape == (0,)


@pytest.mark.parametrize("function", [phi.abs, phi.diag, lambda x: phi.permute_copy(x, [0])])
def test_freed_storage_raises(function):
    function(freed := torch.ones(5))
    freed.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="storage"):
        function(freed)


@cases(SINGLES, POINTWISE)
def test_out(op, dtype):
    operands = op.operands(dtype)
    expected = op.ours(*operands)
    for out in (torch.empty_like(expected), expected.new_empty(0), expected.new_empty(4, 3).T, expected.clone().conj()):
        version = out._version
        assert op.ours(*operands, out=out) is out
        assert out._version > version
        assert_identical(out, expected)


def test_out_may_be_an_input_or_lie_among_one():
    a = torch.randn(40, 40)
    expected = phi.exp(a)
    assert_identical(phi.exp(b := a.clone(), out=b), expected)
    assert_identical(phi.exp((b := a.clone())[:, :-1], out=b[:, 1:]), expected[:, :-1])
    assert_identical(phi.permute_copy(b := a.clone(), (1, 0), out=b), a.T)
    c = torch.complex(a, a.T)
    assert_identical(phi.abs(b := c.clone(), out=b.imag), phi.abs(c))
    assert_identical(phi.abs(b := c.clone(), out=b.view(torch.float32).view(-1, 40)[40:]), phi.abs(c))


def test_out_casts_and_resizes():
    assert_close(phi.exp(x, out=torch.empty(2, 3, dtype=torch.complex128)), phi.exp(x).to(torch.complex128))
    with pytest.warns(UserWarning, match="resized"):
        assert phi.diag(x[0], out=torch.empty(1)).tolist() == torch.eye(3).tolist()
