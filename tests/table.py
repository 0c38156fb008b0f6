"""The table of ops that drives the generic tests, and helpers that they share."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import pytest
import torch

import torch_phi as phi

INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
COMPLEX = [torch.complex32, torch.complex64, torch.complex128]
FAMILIES = {"b": [torch.bool], "i": INTEGERS, "f": FLOATS, "c": COMPLEX}
ALL_DTYPES = [dtype for family in FAMILIES.values() for dtype in family]


@dataclass(frozen=True)
class Op:
    name: str
    families: str  # the dtypes that it takes: bool, integer, floating, complex
    arity: int = 1
    positive: bool = False  # a real first operand must be above zero
    pointwise: bool = True
    ours: Callable = None
    torchs: Callable = None  # the same result from torch's ops

    def __post_init__(self):
        object.__setattr__(self, "ours", self.ours or getattr(phi, self.name))
        object.__setattr__(self, "torchs", self.torchs or getattr(torch, self.name))

    def operands(self, dtype, shapes=((3, 4), (3, 4)), device="cpu", grad=False):
        tensors = [sample(shape, dtype, self.positive and k == 0) for k, shape in enumerate(shapes[: self.arity])]
        return [x.to(device).requires_grad_(grad) for x in tensors]


def sample(shape, dtype, positive=False):
    """Values away from zero, where every op is smooth and no divisor vanishes."""
    if dtype == torch.bool:
        return torch.rand(shape) < 0.5
    if dtype.is_complex:
        return torch.complex(sample(shape, torch.float64), sample(shape, torch.float64)).to(dtype)
    sign = 1 if positive or not dtype.is_signed else torch.randint(2, shape) * 2 - 1
    size = torch.rand(shape, dtype=torch.float64) * 2 + 0.3 if dtype.is_floating_point else torch.randint(1, 9, shape)
    return (size * sign).to(dtype)


def _floating(x):
    return x if x.is_floating_point() else x.float()


def _remainder(x, y):
    if not x.is_complex():
        return torch.remainder(x, y)
    q = torch.view_as_real((x / y).detach())
    return x - y * torch.view_as_complex(q.sign() * (q.abs() + 0.5).floor())


def _floor_divide(x, y):
    return torch.div(x, y, rounding_mode="floor")  # unlike floor_divide, it has a gradient


def _padded(x):
    return torch.where(torch.ones(x.shape[-1], device=x.device).diag(-1) > 0, torch.diag(x[0], -1), 1).to(x.dtype)


OPS = [
    Op("real", "bifc", pointwise=False),
    Op("imag", "c", pointwise=False),
    Op("conj", "bifc", pointwise=False),
    Op("conj_physical", "bifc"),
    Op("complex", "f", 2),
    Op("real_to_complex", "bif", torchs=lambda x: torch.complex(_floating(x), torch.zeros_like(_floating(x)))),
    Op("imag_to_complex", "bif", torchs=lambda x: torch.complex(torch.zeros_like(_floating(x)), _floating(x))),
    Op("abs", "ifc"),
    Op("angle", "bifc"),
    Op("sgn", "bifc"),
    Op("polar", "f", 2, positive=True),
    Op("hypot", "f", 2),
    Op("atan2", "bif", 2),
    Op("maximum", "bif", 2),
    Op("minimum", "bif", 2),
    Op("floor_divide", "if", 2, torchs=_floor_divide),
    Op("remainder", "ifc", 2, torchs=_remainder),
    Op("pow", "ifc", 2, positive=True),
    Op("exp", "bifc"),
    Op("log", "bifc", positive=True),
    Op("sqrt", "bifc", positive=True),
    Op("transpose", "bifc", 1, False, False, lambda x: phi.transpose(x, 0, -1), lambda x: x.transpose(0, -1)),
    Op("permute", "bifc", 1, False, False, lambda x: phi.permute(x, (1, 0)), lambda x: x.permute(1, 0)),
    Op("transpose_copy", "bifc", 1, False, False, lambda x: phi.transpose_copy(x, 0, 1), lambda x: x.T.contiguous()),
    Op("permute_copy", "bifc", 1, False, False, lambda x: phi.permute_copy(x, (1, 0)), lambda x: x.T.contiguous()),
    Op("diag", "bifc", 1, False, False, lambda x: phi.diag(x, 1), lambda x: torch.diag(x, 1)),
    Op("diag_embed", "bifc", 1, False, False, lambda x: phi.diag(x[0], -1, 1), _padded),
    Op("compress", "c", 1, False, False, lambda z: phi.compress(z, 0.3), lambda z: z * z.abs() ** -0.7),
    Op(
        "modrelu",
        "c",
        2,
        False,
        False,
        lambda z, b: phi.modrelu(z, b.real),
        lambda z, b: (z.abs() + b.real).relu() * z.sgn(),
    ),
]
POINTWISE = [op for op in OPS if op.pointwise]
BY_NAME = {op.name: op for op in OPS}


def cases(dtypes=ALL_DTYPES, ops=OPS):
    """Parametrize a test by each op and each of `dtypes` that it takes."""
    pairs = [(op, dtype) for op in ops for family in op.families for dtype in FAMILIES[family] if dtype in dtypes]
    return pytest.mark.parametrize("op, dtype", pairs, ids=[f"{op.name}-{str(dtype)[6:]}" for op, dtype in pairs])


DOUBLES = [torch.float64, torch.complex128]
SINGLES = [torch.float32, torch.complex64]


def with_gradients(function, *operands, upstream=None):
    """The result, then the gradient of each tensor operand. The default upstream gradient is fixed but uneven."""
    operands = [x.detach().requires_grad_() if isinstance(x, torch.Tensor) else x for x in operands]
    result = function(*operands)
    if upstream is None:
        ramp = torch.linspace(0.5, 1.5, result.numel(), device=result.device).reshape(result.shape)
        upstream = ramp * (1 - 0.5j) if result.is_complex() else ramp
    upstream = torch.as_tensor(upstream, dtype=result.dtype, device=result.device).expand(result.shape)
    tensors = [x for x in operands if isinstance(x, torch.Tensor)]
    return result.detach(), *torch.autograd.grad(result, tensors, upstream, materialize_grads=True)


_FREE = ("view", "select", "squeeze", "as_strided", "empty", "detach", "alias", "real", "imag", "conj", "slice")
_FREE += (
    "resolve",
    "to",
    "split",
    "chunk",
    "narrow",
    "result_type",
    "reshape",
    "contiguous",
    "type_as",
    "is_",
    "promote",
    "flatten",
)


def _size(shapes):
    return max(map(_size, shapes), default=0) if shapes and isinstance(shapes[0], list) else math.prod(shapes)


def work(function, *args, least=0):
    """The names of the kernels of ours that a call runs, and of the torch ops outside them that do work.

    Those count only with an input of at least `least` elements.
    """
    with torch.profiler.profile(record_shapes=True) as profile:
        function(*args)
    ours, torchs = [], []
    for event in profile.events():
        outer = event
        while outer.cpu_parent and not outer.name.startswith("torch_phi::"):
            outer = outer.cpu_parent
        if event.name.startswith("torch_phi::"):
            ours.append(event.name[11:])
        elif (
            event.name.startswith("aten::")
            and not outer.name.startswith("torch_phi::")
            and _size(event.input_shapes) >= least
        ):
            torchs += [event.name[6:]] * (
                not event.name[6:].lstrip("_").removeprefix("un").startswith((*_FREE, "bind"))
            )
    return ours, torchs


def assert_identical(actual, expected):
    """Equal dtypes, shapes and bits, except that any NaN equals any other."""
    torch.testing.assert_close(*(_parts(x) for x in (actual, expected)), rtol=0, atol=0, equal_nan=True)
    assert actual.dtype == expected.dtype
    if _parts(actual).is_floating_point():
        assert torch.equal(*(_parts(x).nan_to_num(0).signbit() for x in (actual, expected)))


def _parts(x):
    x = x.detach().resolve_conj().resolve_neg().cpu()
    return torch.view_as_real(x) if x.is_complex() else x
