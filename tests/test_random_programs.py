"""Random small programs give the same values, gradients, Nones and exceptions plainly and under each wrapper.

A program is source text over three leaves with exact zeros, so a failure prints something that can be run.
"""

import os
import random
import re

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import torch_phi as phi

# a and b are any two values so far. Every slope is finite, so that torch's gradients are too.
EXPRESSIONS = """
    a + b; a - 2 * b; a * b; a * a; a / (b.abs() + 1); 1 / (a.abs() + 0.5); -a; a ** 2; a.abs(); a.sgn(); a.conj()
    (a + 9j).angle(); (a.abs() + 1).sqrt(); (a.abs() + 1) ** 0.3; (a + 5).tanh(); (1j * a.real).exp(); a.real % 3
    torch.polar(a.abs() + 1, b.real); torch.complex(a.real, a.real * 2); torch.hypot(a.real, b.abs() + 1)
    torch.maximum(a.real, b.real * 0.77); torch.where(a.real > 0.1, a, b); a * (b.real > 0.1)
    F.gelu(a.real); a.real.relu()
    a.real; (a * 1j).imag; a.detach(); a.clone(); a.contiguous(); a.to(torch.complex128); torch.ones_like(a)
    a[..., :1]; a[None]; a.flip(-1); a.unsqueeze(-1).squeeze(-1); a.transpose(0, -1).transpose(-1, 0)
    a.expand_as(a + b)
    a.sum(); (a * b).mean(-1, keepdim=True); a.norm(); F.l1_loss(a + b, b + 0.1 * a + 0.3); (a * 2).sum(0)
    torch.view_as_real(a.resolve_conj() + 0j).sum(-1); torch.stack([a.real, a.abs()], -1)[..., 1]
    torch.stack([a, a * 3])[1]
    torch.view_as_complex(torch.stack([a.real, -a.real], -1)); torch.fft.fft(a); a.cumsum(-1); (a * 1).view(-1)[:1]
""".replace("\n", ";").split(";")
WRITES = ["a += 0.5", "a *= b.real", "a.mul_(2)", "a -= b", "a[..., 0] = 0", "a.zero_()", "a.copy_(b.real)", "a.neg_()"]


def program(seed):
    rng, names, lines = random.Random(seed), ["x", "y", "z"], ["x, y, z = p * 1, q, r + 0"]
    for index in range(rng.randint(4, 10)):
        a, b = rng.choice(names[-3:]), rng.choice(names)
        if rng.random() < 0.15:
            line = rng.choice(WRITES)
        else:
            line = f"v{index} = " + rng.choice([each.strip() for each in EXPRESSIONS if each.strip()])
            names.append(f"v{index}")
        line = re.sub(r"\b[ab]\b", lambda match: {"a": a, "b": b}[match[0]], line)  # noqa: B023
        lines.append("with torch.no_grad(): " * (rng.random() < 0.08) + line)
    return "def f(p, q, r):\n" + "".join(
        f"    {line}\n" for line in [*lines, f"return {names[-1]}, {rng.choice(names)}"]
    )


def outcome(function, seed):
    torch.manual_seed(seed)
    forms = [((2, 3), torch.complex128), ((3,), torch.float64), ((2, 1), torch.float64)]
    leaves = [(torch.randn(shape, dtype=dtype) * (torch.rand(shape) > 0.3)).requires_grad_() for shape, dtype in forms]
    try:
        results = function(*leaves)
    except (RuntimeError, IndexError, TypeError) as error:
        return error
    found = {"values": [x.detach().clone() for x in results], "flags": [x.requires_grad for x in results]}
    try:
        total = sum((x * (1 + 0.5j)).real.sum() for x in results)
        found["gradients"] = torch.autograd.grad(total, leaves, allow_unused=True)
    except RuntimeError as error:  # which we may tolerate
        found["refusal"] = error
    return found


WRAPPERS = {"enable": lambda f: phi.enable()(f), "fuse": phi.fuse, "compile": phi.compile}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("seed", range(int(os.environ.get("PROGRAMS", 60))))
def test_a_wrapper_changes_nothing(seed, wrapper):
    torch.compiler.reset()
    text, scope = program(seed), {"torch": torch, "F": F}
    print(text)
    exec(text, scope)
    theirs, ours = outcome(scope["f"], seed), outcome(WRAPPERS[wrapper](scope["f"]), seed)
    if isinstance(theirs, Exception):
        # torch.compile reports an error that it meets while tracing as a RuntimeError of its own.
        assert isinstance(ours, (type(theirs), RuntimeError) if wrapper == "compile" else type(theirs))
    else:
        assert not isinstance(ours, Exception), ours
        assert ours["flags"] == theirs["flags"]
        assert_close(ours["values"], theirs["values"])
        if "gradients" in theirs:
            assert "gradients" in ours, ours["refusal"]
            assert [x is None for x in ours["gradients"]] == [x is None for x in theirs["gradients"]]
            assert_close(ours["gradients"], theirs["gradients"])
