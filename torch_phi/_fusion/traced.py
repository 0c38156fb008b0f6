"""What a fused function's body may do with its tensors. Anything else raises an error that names it."""

from collections.abc import Callable
from typing import Any, NoReturn

from csrc_py.ir.program import read
from torch_phi._api.arguments import is_tensor_like
from torch_phi._autograd.evaluation import run
from torch_phi._fusion import routes as _routes
from torch_phi._fusion.routes import Function, reflected
from torch_phi._fusion.tape import Symbol, refuse


def _step(name: str, *operands: Any) -> Any:
    for x in operands:
        if isinstance(x, Symbol):
            break
    return x.tape.step(name, *operands)


def _unary(name: str) -> Function:
    return lambda input: _step(name, input)


def _binary(name: str) -> Function:
    return lambda input, other: _step(name, input, other)


def _logical(name: str) -> Function:
    return lambda input, other: _step(f"bitwise_{name}", input != 0, other != 0)


def _scaled(name: str) -> Function:
    return lambda input, other, *, alpha=None: _step(name, input, other if alpha is None else other * alpha)


def _div(input: Any, other: Any, *, rounding_mode: str | None = None) -> Any:
    if rounding_mode not in (None, "floor"):
        refuse(f"div with rounding_mode={rounding_mode!r}")
    return _step("floor_divide" if rounding_mode else "div", input, other)


def _clamp(input: Any, min: Any = None, max: Any = None) -> Any:
    if min is None and max is None:
        raise RuntimeError("clamp: at least one of 'min' and 'max' must be given")
    tape = next(x for x in (input, min, max) if isinstance(x, Symbol)).tape
    input = input if min is None else tape.step("clamp_min", input, min)
    return input if max is None else tape.step("clamp_max", input, max)


def _relu(input: Any, inplace: bool = False) -> Any:
    return refuse("relu with inplace=True") if inplace else _step("relu", input)


def _extreme(name: str, input: Any, other: Any) -> Any:
    return _step(f"{name}imum", input, other) if is_tensor_like(other) else refuse(f"the reduction {name}")


def _where(condition: Any, input: Any = None, other: Any = None) -> Any:
    return refuse("where with one argument") if other is None else _step("where", condition, input, other)


_ARITHMETIC = {"add": _scaled("add"), "sub": _scaled("sub"), "mul": _binary("mul"), "truediv": _div}
_LOGIC = {name: _binary(f"bitwise_{name}") for name in ("and", "or", "xor")}
_COMPARISONS = {name: _binary(name) for name in ("lt", "le", "gt", "ge", "eq", "ne")}
_METHODS: dict[str, Function] = {
    **_routes.BY_NAME,
    **_COMPARISONS,
    **{f"__{name}__": route for name, route in (_ARITHMETIC | _LOGIC | _COMPARISONS).items()},
    **{f"__r{name}__": reflected(route) for name, route in (_ARITHMETIC | _LOGIC).items()},
    **{f"bitwise_{name}": route for name, route in _LOGIC.items()},
    **{f"logical_{name}": _logical(name) for name in _LOGIC},
    **dict(zip(["less", "less_equal", "greater", "greater_equal"], _COMPARISONS.values(), strict=False)),
    **{name: _unary(name) for name in ("cos", "sin", "square", "detach", "float", "double", "ones_like", "zeros_like")},
    "logical_not": lambda input: _step("eq", input, False),
    "not_equal": _COMPARISONS["ne"],
    "add": _ARITHMETIC["add"],
    **dict.fromkeys(["sub", "subtract"], _ARITHMETIC["sub"]),
    **dict.fromkeys(["mul", "multiply"], _ARITHMETIC["mul"]),
    **dict.fromkeys(["div", "divide", "true_divide"], _div),
    **dict.fromkeys(["neg", "negative", "__neg__"], _unary("neg")),
    **dict.fromkeys(["bitwise_not", "__invert__"], _unary("bitwise_not")),
    **dict.fromkeys(["clamp", "clip"], _clamp),
    "clamp_min": lambda input, min: _clamp(input, min=min),
    "clamp_max": lambda input, max: _clamp(input, max=max),
    "max": lambda input, other=None, **_: _extreme("max", input, other),
    "min": lambda input, other=None, **_: _extreme("min", input, other),
    "conj": _unary("conj_physical"),
    "relu": _relu,
    "reciprocal": lambda input: _step("div", 1, input),
    "where": lambda self, condition, other: _where(condition, self, other),
    "__pos__": lambda input: input,
}
_FUNCTIONS = {"torch.real": _unary("real"), "torch.imag": _unary("imag"), "torch.where": _where}
_REFUSED = {
    "__bool__": "a Python branch on a tensor's value (use torch.where)",
    "__getitem__": "indexing",
    "__setitem__": "indexing",
    "__iter__": "iteration",
    "__len__": "len()",
    "__float__": "float()",
    "__int__": "int()",
    "__index__": "using a tensor as an int",
    "__complex__": "complex()",
    "__array__": "conversion to NumPy",
    "__matmul__": "matmul (@)",
    "__rmatmul__": "matmul (@)",
    **{
        f"__i{name}__": f"in-place {name} (write y = y + x, not y += x)"
        for name in (*_ARITHMETIC, *_LOGIC, "pow", "mod", "floordiv")
    },
}


class Traced(Symbol):
    """The argument that a fused function's body receives in place of a tensor."""

    __array_ufunc__ = None  # so that a NumPy scalar on the left defers to our reflected operators

    @property
    def real(self) -> Any:
        return self.tape.step("real", self)

    @property
    def imag(self) -> Any:
        return self.tape.step("imag", self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        refuse(f"Tensor.{name}")

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is run:
            return [_step(read(args[0]).steps[0].op, *args[1:])]
        name = _routes.name_of(func)
        route = _FUNCTIONS.get(name) or _METHODS.get(name.partition(".")[2])
        if route is None:
            refuse(getattr(func, "__name__", repr(func)))
        if kwargs and kwargs.get("out") is not None:
            refuse(f"{func.__name__} with out=")
        return route(*args, **_routes.respelled(kwargs))


def _refusing(what: str) -> Callable[..., NoReturn]:
    return lambda *_, **__: refuse(what)


for _name, _method in (_METHODS | {name: _refusing(what) for name, what in _REFUSED.items()}).items():
    setattr(Traced, _name, _method)
