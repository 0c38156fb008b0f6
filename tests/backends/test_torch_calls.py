"""The back end of other devices makes few calls, and none that mixes a CPU tensor or a divisor from Python in."""

import pytest
import torch
from table import POINTWISE, SINGLES, cases
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from csrc_py.backends.torch_calls import TorchPlan, _evaluate
from csrc_py.ir.program import Vjp, read
from csrc_py.ir.promotion import NUMBER_DTYPES
from csrc_py.ops.table import SINGLE
from csrc_py.planning.call import Call, Operand
from csrc_py.planning.hints import hinted


class Log(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        self.calls += [(func, args, result)] * (func.namespace == "aten")
        return result


def calls(program, dtypes, device="cpu"):
    """The torch calls of forward and backward. A number in `dtypes` stands for itself."""

    def run(program, operands):
        fields = [
            Operand(x.dtype, x.shape, x.stride(), x.device) if torch.is_tensor(x) else Operand(NUMBER_DTYPES[type(x)])
            for x in operands
        ]
        call = Call(program, fields, None, torch.float32)
        return _evaluate(call, operands, True) if device == "meta" else TorchPlan(call).run(operands)

    operands = [torch.ones(5, dtype=x, device=device) if isinstance(x, torch.dtype) else x for x in dtypes]
    program, wanted = hinted(program, operands), tuple(map(torch.is_tensor, operands))
    for _ in range(2):  # the first time also builds the graphs
        with Log() as log:
            run(program.derived(Vjp(wanted, (True,))), [*operands, *run(program, operands)])
    return log.calls


@pytest.mark.parametrize(
    "text, dtypes, most",
    [
        (SINGLE["pow"].text, [torch.float32, 2], 8),
        (SINGLE["abs"].text, [torch.complex64], 40),
        ("2; abs 0; pow 2 1; angle 0; polar 3 4; return 5", [torch.complex64, 0.3], 150),
    ],
)
def test_the_count_of_calls(text, dtypes, most):
    assert len(calls(read(text), dtypes)) <= most


@cases(SINGLES, POINTWISE)
def test_all_is_on_the_device(op, dtype):
    numbers = [[dtype, 41], [41.0, dtype]] * (op.name in ("floor_divide", "remainder", "pow"))
    for dtypes in [[dtype] * op.arity, *numbers]:
        for func, args, result in calls(SINGLE[op.name], dtypes, "meta"):
            assert all(x.is_meta for x in tree_leaves((args, result)) if torch.is_tensor(x)), func
            # A GPU divides by a Python number through its reciprocal, so that 41 / 41 is below 1.
            assert "div" not in str(func) or all(map(torch.is_tensor, args)), func
            assert "reciprocal" not in str(func)
