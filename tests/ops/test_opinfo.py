"""PyTorch's own sample, reference and error inputs. Only the documented differences are allowed."""

from functools import partial

import pytest
import torch
from hypothesis import settings
from table import with_gradients
from torch.testing._internal.common_methods_invocations import op_db

import torch_phi as phi

settings.load_profile("seeded")  # the import of op_db has just loaded torch's own

INFOS = [info for info in op_db if info.name in phi.__all__ and not info.variant_test_name]
CASES = [
    (where, info, dtype)
    for where in ["cpu", *["cuda"] * torch.cuda.is_available()]
    for info in INFOS
    for dtype in sorted(info.supported_dtypes(where), key=str)
]


def widened(x):
    """16-bit and 32-bit floats in double precision, where torch's rounding and overflow are out of sight."""
    if isinstance(x, torch.Tensor) and (x.is_complex() or x.is_floating_point()):
        return x.to(torch.complex128 if x.is_complex() else torch.float64)
    return x


def agree(actual, expected):
    if not actual.dtype.to_real().is_floating_point:
        return actual == expected
    info = torch.finfo(actual.dtype)
    actual, expected = widened(actual), widened(expected.to(actual.dtype))
    return torch.isclose(actual, expected, 16 * info.eps, info.tiny, equal_nan=True)


def documented(name, operands, expected):
    """The elements at which docs/differences.md says that torch's value is not ours."""
    x, y = (widened(torch.as_tensor(t)) for t in (operands[0], operands[-1]))
    if name == "angle" and not x.is_complex():
        return (x == 0) & x.signbit()
    if name == "sgn":
        return ~x.isfinite()
    if name == "pow" and expected.is_complex():
        size = (y * x.to(torch.complex128).log()).abs()
        return (x == 0) | (y == 0) | ~(size < 3)  # the error limit grows with this size: see test_accuracy.py
    if name == "pow":
        return (x == -torch.inf) | (x == 0)
    if name == "remainder":
        return ~(x / y).isfinite() & x.isfinite()
    return torch.tensor(False)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("where, info, dtype", CASES, ids=lambda x: getattr(x, "name", str(x)))
def test_reference_inputs(info, dtype, where):
    compared = 0
    for sample in info.reference_inputs(where, dtype):
        operands = (sample.input, *sample.args)
        try:
            expected = info.op(*operands, **sample.kwargs)
        except RuntimeError:
            continue
        actual = getattr(phi, info.name)(*operands, **sample.kwargs)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        good = agree(actual, expected)
        if not good.all():
            good |= agree(actual, info.op(*map(widened, operands), **sample.kwargs))
            good |= documented(info.name, operands, expected)
        assert good.all(), [torch.as_tensor(t).expand(good.shape)[~good][:3] for t in (*operands, actual, expected)]
        compared += 1
    assert compared


DIFFERENTIABLE = [
    (info, dtype)
    for info in INFOS
    for dtype in (torch.float64, torch.complex128)
    if info.supports_autograd and dtype in info.supported_backward_dtypes("cpu")
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("info, dtype", DIFFERENTIABLE, ids=lambda x: getattr(x, "name", str(x)))
def test_gradients_of_sample_inputs(info, dtype, device):
    compared = 0
    for sample in info.sample_inputs(device, dtype, requires_grad=True):
        operands, functions = (sample.input, *sample.args), (getattr(phi, info.name), info.op)
        ours, theirs = (with_gradients(partial(function, **sample.kwargs), *operands) for function in functions)
        torch.testing.assert_close(ours, theirs, equal_nan=True)
        compared += 1
    assert compared


@pytest.mark.parametrize("info", [info for info in INFOS if info.error_inputs_func], ids=lambda info: info.name)
def test_error_inputs(info):
    for case in info.error_inputs("cpu"):
        sample = case.sample_input
        if info.name == "diag" and sample.input.ndim == 0:  # documented: it counts as a vector
            assert phi.diag(sample.input).shape == (1, 1)
            continue
        with pytest.raises(case.error_type):
            getattr(phi, info.name)(sample.input, *sample.args, **sample.kwargs)
