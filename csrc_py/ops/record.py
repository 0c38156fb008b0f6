"""The record that declares an op. Public functions, Functions, `enable`, `fuse` and `compile` all read it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

import torch

from csrc_py.ir import storage
from csrc_py.ir.expr import Expr
from csrc_py.ir.program import Attributes
from csrc_py.ir.promotion import Kind, complex_of, family, fits_in, promote

ROUNDINGS = {torch.float16: storage.round_to_float16, torch.bfloat16: storage.round_to_bfloat16}

# Takes the arguments of a torch call and gives the op's operands, or None if that call is another op.
Binder = Callable[..., tuple[Any, ...] | None]


def unary(input: object) -> tuple[object]:
    return (input,)


def binary(input: object, other: object) -> tuple[object, object]:
    return input, other


def swapped(input: object, other: object) -> tuple[object, object]:
    return other, input


def spelled(names: str, bind: Binder = unary) -> dict[str, Binder]:
    """Names in `torch`, `Tensor` or `torch.nn.functional`. In-place forms and Python's operators follow from them."""
    return dict.fromkeys(names.split(), bind)


class Reroute(Enum):
    """When `enable()` takes an op from torch."""

    NEVER = auto()
    COMPLEX = auto()  # on complex tensors
    GRADIENT = auto()  # on those, and on real ones that need a gradient
    PRODUCT = auto()  # if a gradient is needed: of a square, however small, and of large complex factors
    ALWAYS = auto()  # on all floating and complex tensors


class Keeps(Enum):
    """What torch's own op keeps for backward. Users may overwrite all else, so ours must not rely on it."""

    INPUTS = auto()
    WANTED = auto()  # the inputs that need a gradient
    RESULT = auto()


class Setting(NamedTuple):
    """What decides an op's dtype besides its operands."""

    default: torch.dtype
    cuda: bool = False


class Value(NamedTuple):
    """A tensor or number in a program. `expr` has the dtype in which `dtype` is computed."""

    expr: Expr
    dtype: torch.dtype
    kind: Kind


@dataclass(frozen=True, eq=False)
class Record:
    name: str  # in stored programs, so it never changes
    formula: Callable[..., Expr]
    spellings: Mapping[str, Binder] = field(default_factory=dict)
    arity: int = 1
    _: KW_ONLY

    # Dtypes and promotion
    families: str = "bifc"  # which promoted dtypes it takes: bool, integer, floating, complex
    cuda_families: str = ""  # more of them, which torch takes on CUDA alone
    floats: bool = False  # bool and integers become the default float
    mixed: bool = False  # a real operand stays real beside a complex one
    rounds: bool = False  # operands are rounded to a 16-bit result dtype first, as the op has jumps
    to: torch.dtype | None = None  # the operand is converted to this dtype
    widens: bool = False  # a 16-bit float becomes float32
    same_dtype: bool = False  # the first two operands must have one dtype
    real_parameter: bool = False  # the last operand cannot be complex
    conditions: int = 0  # leading bool operands, which stay out of promotion
    parameters: int = 0  # trailing operands that stay out of promotion, and cannot be of a higher family
    autocast: str = ""  # the device type, "cpu" or "cuda", whose autocast runs it in float32

    # Numbers
    check: Callable[..., None] | None = None  # raises for operands whose values torch refuses
    # Attributes that say enough about the last operand, a Python number, for a shorter formula. `formula` then
    # gets them as `hint`. `hints` lists all that there are.
    hint: Callable[[complex], Attributes] | None = None
    hints: tuple[Attributes, ...] = ()

    # Results
    view: bool = False  # torch returns a view
    contiguous: Callable[..., bool] | None = None  # for which values torch's result is so, whatever their layout
    exact_out: str = ""  # the families of first operand for which `out=` must have the result's very dtype
    sparse: bool = False  # it keeps zeros, so it runs on a sparse tensor's values

    # Gradients
    differentiable: bool = True  # if not, its operands get None, not zeros
    lazy_zeros: bool = False  # a gradient that is always zero takes no memory, as in torch
    keeps: Keeps = Keeps.INPUTS
    from_result: str = ""  # the op that gives the gradient from (result, upstream gradient)
    normal_result: bool = False  # that op is accurate only if every result is a normal number

    torchs: str = ""  # the families in which torch's own kernel gives the same bits at the speed of memory
    reroute: Reroute = Reroute.NEVER
    cost: int = 1  # roughly, in tens of instructions

    def apply(self, operands: Sequence[Value], attributes: Attributes, setting: Setting) -> Value:
        """Check and promote the operands, and build the formula."""
        name, stop = self.name, len(operands) - self.parameters
        conditions, values = operands[: self.conditions], operands[self.conditions : stop]
        if any(condition.dtype != torch.bool for condition in conditions):
            raise RuntimeError(f"{name}: the condition must be a bool tensor, got {conditions[0].dtype}")
        if self.same_dtype and values[0].dtype != values[1].dtype:
            raise NotImplementedError(f"{name}: expected one dtype, got {values[0].dtype} and {values[1].dtype}")
        if self.real_parameter and operands[-1].dtype.is_complex:
            raise RuntimeError(f"{name}: the last argument must be real, got {operands[-1].dtype}")
        common = self.to or promote(((value.dtype, value.kind) for value in values), setting.default)
        if self.floats and family(common) in "bi":
            common = setting.default
        if self.widens and common in ROUNDINGS:
            common = torch.float32
        if family(common) not in self.families + self.cuda_families * setting.cuda:
            raise NotImplementedError(f"{name}: not implemented for {common}")
        for value in operands[stop:]:
            if not fits_in(value.dtype, common):
                raise RuntimeError(f"{name}: an argument of {value.dtype} cannot be converted to {common}")
        args = [value.expr for value in conditions] + [self._cast(v, common) for v in operands[self.conditions :]]
        expr = self.formula(*args, hint=attributes) if self.hint else self.formula(*args)
        dtype = torch.bool if expr.dtype == torch.bool else complex_of(common) if expr.is_complex else common.to_real()
        return Value(expr, dtype, Kind.TENSOR if any(v.kind is Kind.TENSOR for v in operands) else Kind.SCALAR)

    def _cast(self, value: Value, common: torch.dtype) -> Expr:
        dtype = storage.computed_as(common)
        expr = value.expr.to(dtype.to_real() if self.mixed and not value.expr.is_complex else dtype)
        return ROUNDINGS[common](expr) if self.rounds and common in ROUNDINGS and value.dtype != common else expr
