"""The `device` fixture, which runs a test on every back end that this machine has."""

import os
from importlib.util import find_spec

import pytest
import torch
from hypothesis import HealthCheck, settings

from csrc_py import plans
from csrc_py.backends import torch_calls
from torch_phi._autograd import evaluation

INTERPRETED = not torch.cuda.is_available() and find_spec("triton") is not None
BACK_ENDS = ["cpu", "torch_calls", *["cuda"] * torch.cuda.is_available()]
if INTERPRETED:
    os.environ.setdefault("TRITON_INTERPRET", "1")

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def _forget_plans():
    plans._plan.cache_clear()
    plans._copier.cache_clear()
    evaluation._bound_calls.cache_clear()


@pytest.fixture(params=BACK_ENDS + [pytest.param("triton", marks=pytest.mark.triton)] * INTERPRETED)
def device(request, monkeypatch):
    """Where to put tensors. `torch_calls` and `triton` send CPU tensors to those back ends."""
    if request.param in ("cpu", "cuda"):
        yield request.param
        return
    backend = torch_calls
    if request.param == "triton":
        import interpreter

        backend = interpreter.back_end(monkeypatch)
    monkeypatch.setattr(plans, "backend_for", lambda _: backend)
    _forget_plans()
    yield "cpu"
    _forget_plans()


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture
def threads():
    """Sets the thread count for one test."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
