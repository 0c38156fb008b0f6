"""The launch through the CUDA driver, against a stand-in, and the choice of back end for a CUDA device."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from csrc_py import plans
from csrc_py.backends import torch_calls
from csrc_py.ops.table import SINGLE
from csrc_py.planning import memory
from csrc_py.planning.call import Call, Operand

pytest.importorskip("triton")
import stand_in

from csrc_py.backends import cuda
from csrc_py.backends.cuda import driver, pointwise
from csrc_py.backends.cuda.pointwise_kernel import write_kernel


@pytest.fixture
def gpu(monkeypatch):
    fake = stand_in.Driver()
    monkeypatch.setattr(driver, "runtime", fake.runtime)
    driver._load.cache_clear(), plans.backend_for.cache_clear()
    yield fake
    driver._load.cache_clear()


def binary(gpu, alignments):
    return driver.Binary("pointwise", gpu.register(repr(alignments).encode(), alignments), len(alignments), 128, 0)


def test_threads_get_a_context_and_keep_their_own_arguments(gpu):
    launch = driver.launcher("abs", binary(gpu, [0] * 5), 1, [7], "qq", None)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda k: launch(k, -k), range(2000)))
    assert sorted(words for _, words in gpu.launches) == [[7, k, -k, 0, 0] for k in range(2000)]


def test_a_failed_launch_raises_by_name_after_one_retry(gpu):
    gpu.cuCtxSetCurrent = lambda context: 0
    with pytest.raises(RuntimeError, match=r"abs: .*CUDA_ERROR_OF_THE_STAND_IN \(201\)"):
        driver.launcher("abs", binary(gpu, [0]), 1, [], "q", None)(1)


def test_a_call_runs_on_the_tensors_device_with_the_variant_for_its_address(gpu, monkeypatch):
    def compiled(spec, tile, capability):
        return binary(gpu, list(write_kernel(spec, tile).parameters.values()))

    devices = []
    monkeypatch.setattr(pointwise, "compiled", compiled)
    monkeypatch.setitem(memory._QUICK, "cuda", lambda shape, *_: devices.append(gpu.device()) or torch.empty(shape))
    operand = Operand(torch.bool, (64,), (1,), torch.device("cuda", 3))
    planned, x = cuda.plan_pointwise(Call(SINGLE["abs"], [operand], None, torch.float32), 1), torch.ones(80).bool()
    for start in (0, 1, 16):
        planned.run([x[start:]])
    assert [handle for handle, _ in gpu.launches] == [1, 2, 1]
    assert (devices, gpu.device()) == ([3] * 3, None)


@pytest.mark.parametrize("reason", ["not installed", "older than", "did not load", "capability"])
def test_a_device_without_kernels_warns_once_with_the_reason(reason, gpu, monkeypatch, recwarn):
    def missing():
        raise OSError("no such file")

    gpu.capability = (7, 0)
    assert plans.backend_for(torch.device("cuda", 1)) is cuda
    owner, name, value = {
        "not installed": (plans, "find_spec", lambda _: None),
        "older than": (driver.triton, "__version__", "3.1.0"),
        "did not load": (driver, "runtime", missing),
        "capability": (gpu, "capability", (6, 1)),
    }[reason]
    monkeypatch.setattr(owner, name, value)
    assert {plans.backend_for(torch.device("cuda", 0)) for _ in range(2)} == {torch_calls}
    assert [reason in str(warning.message) for warning in recwarn] == [True]
    plans.backend_for.cache_clear()
