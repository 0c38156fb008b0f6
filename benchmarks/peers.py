"""Each contender as a function from a case to a call that returns the result and then the gradients."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from cases import BODIES, Case

import torch_phi as phi

Call = Callable[[], list]


def chains(xp: Any, sgn: Callable, polar: Callable) -> dict[str, Callable]:
    """The chains as their users write them, in the namespace of any framework."""
    return {
        "compress": lambda z, p: z * xp.abs(z) ** (p - 1),
        "polar_chain": lambda z, p: polar(xp.abs(z) ** p, xp.angle(z)),
        "modrelu": lambda z, b: xp.where(xp.abs(z) + b > 0, xp.abs(z) + b, 0.0) * sgn(z),
    }


def bodies(xp: Any, sgn: Callable, make_complex: Callable, gelu: Callable) -> dict[str, Callable]:
    def product(x: Any, y: Any) -> Any:
        return xp.stack(
            [x[..., 0] * y[..., 0] - x[..., 1] * y[..., 1], x[..., 0] * y[..., 1] + x[..., 1] * y[..., 0]], -1
        )

    return {
        "pair_magnitude": lambda x: xp.sqrt((x**2).sum(-1)),
        "pair_product": product,
        "coil_rss": lambda z: xp.sqrt((xp.abs(z) ** 2).sum(0)),
        "log_magnitude_l1": lambda a, b: xp.abs(xp.log(xp.abs(a) + 1e-7) - xp.log(xp.abs(b) + 1e-7)).mean(),
        "split_gelu": lambda z: make_complex(gelu(z.real), gelu(z.imag)),
        "tanh_mask": lambda m, z: xp.tanh(xp.abs(m)) * sgn(m) * z,
    }


TORCH = bodies(torch, torch.sgn, torch.complex, torch.nn.functional.gelu) | chains(torch, torch.sgn, torch.polar)
TORCH |= {
    "modrelu": lambda z, b: torch.relu(z.abs() + b) * z.sgn(),
    "permute_copy": lambda x, perm: x.permute(perm).contiguous(),
}
OURS = {name: phi.fuse(TORCH[name]) for name in ("polar_chain", *BODIES)}


def _torch_op(case: Case) -> Callable:
    return TORCH.get(case.op) or getattr(torch, case.op)


def upstream(case: Case, operands: list) -> torch.Tensor:
    torch.manual_seed(1)
    return torch.empty_like(result := _torch_op(case)(*operands).resolve_conj()).copy_(torch.rand_like(result.real))


def _on_torch(function: Callable, case: Case, operands: list) -> Call:
    if case.interface == "out=":
        out = function(*operands)
        return lambda: [function(*operands, out=out)]
    if case.interface == "kept":  # as activations are, so that each result takes new memory
        return lambda: [function(*operands) for _ in range(8)][:1]
    if not case.backward:
        return lambda: [function(*operands)]
    grad = upstream(case, operands)
    operands = [x.detach().requires_grad_() if torch.is_tensor(x) else x for x in operands]
    leaves = [x for x in operands if torch.is_tensor(x)]
    return lambda: [result := function(*operands), *torch.autograd.grad(result, leaves, grad)]


def _compiled(function: Callable) -> Callable:
    torch.compiler.reset()
    return torch.compile(lambda *operands: function(*operands), fullgraph=True)


def torch_phi(case: Case, operands: list) -> Call:
    function = OURS.get(case.op) or getattr(phi, case.op)
    if case.interface == "grad":
        kernel, grad = getattr(phi.grad, f"{case.op}_grad"), upstream(case, operands)
        return lambda: [kernel(*operands, grad)]
    if case.interface == "enable":
        function = phi.enable()(_torch_op(case))
    if case.interface == "phi.compile":
        torch.compiler.reset()
        function = phi.compile(lambda *operands: _torch_op(case)(*operands))
    return _on_torch(_compiled(function) if case.interface == "compile" else function, case, operands)


def torch_eager(case: Case, operands: list) -> Call:
    if case.interface == "grad":
        x, grad = operands[0].detach().requires_grad_(), upstream(case, operands)
        result = _torch_op(case)(x)
        return lambda: list(torch.autograd.grad(result, x, grad, retain_graph=True))
    return _on_torch(_torch_op(case), case, operands)


def torch_compile(case: Case, operands: list, wrap_complex: bool = False) -> Call:
    call = _on_torch(_compiled(_torch_op(case)), case, operands)
    with torch._functorch.config.patch({"enable_complex_wrapper": True} if wrap_complex else {}):
        call()
    return call


def _array_op(case: Case, xp: Any, make_complex: Callable, gelu: Any = None) -> Callable:
    def polar(r: Any, theta: Any) -> Any:
        return make_complex(r * xp.cos(theta), r * xp.sin(theta))

    def sgn(x: Any) -> Any:
        return x / xp.abs(x) if xp.iscomplexobj(x) else xp.sign(x)  # JAX's sign has a zero gradient

    others = {"sgn": sgn, "polar": polar, "complex": make_complex, "atan2": xp.arctan2, "pow": xp.power}
    others["permute_copy"] = lambda x, perm: x.transpose(perm).copy()
    return (chains(xp, sgn, polar) | bodies(xp, sgn, make_complex, gelu) | others).get(case.op) or getattr(xp, case.op)


def numpy(case: Case, operands: list) -> Call:
    function = _array_op(case, np, lambda x, y: x + 1j * y)
    arrays = [x.numpy() if torch.is_tensor(x) else x for x in operands]
    return lambda: [function(*arrays)]


def jax_jit(case: Case, operands: list) -> Call:
    import jax

    function = _array_op(case, jax.numpy, jax.lax.complex, partial(jax.nn.gelu, approximate=False))
    arrays = [jax.numpy.array(x.numpy(force=True)) for x in operands if torch.is_tensor(x)]
    constants = operands[len(arrays) :]

    def both(grad: Any, *arrays: Any) -> list:
        result, pull = jax.vjp(lambda *xs: function(*xs, *constants), *arrays)
        return [result, *(x.conj() for x in pull(grad))]  # JAX's gradients are the conjugates of torch's

    if case.backward:
        call = partial(jax.jit(both), jax.numpy.array(upstream(case, operands).numpy(force=True).conj()), *arrays)
    else:
        call = partial(jax.jit(lambda *xs: [function(*xs, *constants)]), *arrays)
    return lambda: jax.block_until_ready(call())


def paddle_eager(case: Case, operands: list) -> Call:
    import paddle

    others = {"permute_copy": lambda x, perm: paddle.transpose(x, perm).contiguous()}
    function = (chains(paddle, paddle.sgn, paddle.polar) | others).get(case.op) or getattr(paddle, case.op)
    values = [
        paddle.to_tensor(x.numpy(), stop_gradient=not case.backward) if torch.is_tensor(x) else x for x in operands
    ]
    if not case.backward:
        return lambda: [function(*values)]
    leaves, grad = ([x for x in values if paddle.is_tensor(x)], paddle.to_tensor(upstream(case, operands).numpy()))
    return lambda: [result := function(*values), *paddle.grad(result, leaves, grad)]


def plain_copy(case: Case, operands: list) -> Call:
    """The limit: copies into new memory, with huge pages, that move as many bytes as each pass must."""
    from csrc_py.planning import memory

    inputs = sum(x.numel() * x.itemsize for x in operands if torch.is_tensor(x))
    output = _torch_op(case)(*operands).nbytes
    # Each pass as (bytes read, bytes written). A copy reads as much as it writes; a sum reads the rest.
    passes = [(inputs, output)] + [(inputs + output, inputs)] * case.backward
    device = operands[0].device
    sources = [torch.ones(max(pair) // 4 + 1, device=device) for pair in passes]

    def call() -> list:
        results = []
        for source, (read, written) in zip(sources, passes, strict=True):
            results.append(memory.advise(torch.empty(written // 4, device=device)).copy_(source[: written // 4]))
            if read > written:
                source[written // 4 :].sum()
        return results

    return call


PEERS = {
    "torch.compile": torch_compile,
    "torch.compile, complex wrapper": partial(torch_compile, wrap_complex=True),
    "JAX jit": jax_jit,
    "Paddle": paddle_eager,
    "NumPy": numpy,
}
