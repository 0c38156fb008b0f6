"""Threads, worker processes, two-process training, and a locked-down install."""

import gc
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from table import OPS, with_gradients
from torch.testing import assert_close

import torch_phi as phi


def run(script, **env):
    env = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2]), **env}
    subprocess.run([sys.executable, "-c", textwrap.dedent(script)], check=True, env=env, timeout=200)


def test_many_threads_make_the_first_call_at_once():
    run("""
        import threading, torch, torch_phi as phi
        from concurrent.futures import ThreadPoolExecutor
        barrier = threading.Barrier(8)

        def work(seed):
            z = torch.randn(40000 + seed, dtype=torch.complex128, requires_grad=True)
            barrier.wait()
            for _ in range(5):
                with phi.enable():
                    ours = z.abs() ** 0.3 + phi.compress(z, 0.5).angle()
                results = [(y, torch.autograd.grad(y.sum(), z)) for y in (ours, z.abs() ** 0.3 + z.angle())]
                torch.testing.assert_close(*results)

        list(ThreadPoolExecutor(8).map(work, range(8)))
    """)


def test_importing_is_light_and_changes_nothing_in_torch():
    run("""
        import sys, torch, torch.utils.checkpoint as checkpoint
        def state():
            owners = torch, torch.Tensor, checkpoint.CheckpointFunction, checkpoint._CheckpointFrame
            return [{name: id(value) for name, value in vars(o).items() if callable(value)} for o in owners]
        before = state()
        import torch_phi
        assert not {"llvmlite", "triton", "sympy", "torch._dynamo"} & set(sys.modules)
        with torch_phi.enable():
            assert type(torch.ones(1, requires_grad=True).abs().grad_fn).__name__ == "AbsBackward"
        assert state() == before
    """)


def test_nothing_is_written_and_no_compiler_is_run(tmp_path):
    script = """
        import os, sys, torch
        def audit(event, args):
            writes = event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR)
            assert not writes and event not in ("os.mkdir", "subprocess.Popen", "os.system"), (event, args)
        sys.addaudithook(audit)
        import torch_phi as phi
        z = torch.full((300, 300), 3 + 4j, requires_grad=True)
        phi.abs(phi.permute_copy(z, (1, 0))).sum().backward()
        torch.testing.assert_close(z.grad, z.detach() / 5)
    """
    run(script, HOME=str(tmp_path), PATH="", PYTHONDONTWRITEBYTECODE="1")
    assert not list(tmp_path.iterdir())


class Phases(torch.utils.data.Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        return phi.atan2(*torch.full((2, 70000), index + 1.0, dtype=torch.float16)).float().mean()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("method", torch.multiprocessing.get_all_start_methods())
def test_dataloader_workers(method):
    phi.abs(torch.randn(100000))  # starts the parent's threads
    loader = torch.utils.data.DataLoader(Phases(), num_workers=1, multiprocessing_context=method, timeout=100)
    assert_close(torch.cat(list(loader)), torch.tensor([torch.pi / 4] * 2).half().float())


def test_a_forked_child_runs_after_the_parent_has_started_threads():
    run("""
        import multiprocessing, torch, torch_phi as phi
        torch.set_num_threads(2)

        def work(size=10000):
            with phi.enable():
                assert (torch.ones(size, dtype=torch.cfloat).abs() ** 0.3).sum() == size
                assert phi.pow(torch.ones(size) + 0j, 1.5).real.sum() == size

        work()
        for size in (10000, 200000):  # at the second, torch's own ops use threads too
            child = multiprocessing.get_context("fork").Process(target=work, args=(size,), daemon=True)
            child.start(), child.join(60)
            assert child.exitcode == 0
        work()
    """)


def test_ever_changing_shapes_do_not_grow_memory():
    z = torch.randn(400, 400, dtype=torch.complex64)

    def calls(start, stop):
        for index in range(start, stop):
            phi.abs(z.as_strided((2 + index % 7, 9 + index // 7 % 11), (20 + index // 77, 1)))
        gc.collect()
        return sys.getallocatedblocks()

    settled = calls(0, 10_000)
    assert calls(10_000, 100_000) < settled + 3000


def two_process_checks(rank, store):
    from torch.distributed.tensor import Partial, Replicate, Shard, distribute_tensor, init_device_mesh

    os.environ["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    torch.manual_seed(0)

    def loss(model, x):
        return phi.abs(phi.compress(phi.complex(*model(x).relu().chunk(2, -1)), 0.3)).mean()

    model, x = torch.nn.Linear(4, 6), torch.randn(2, 5, 4)
    expected = torch.autograd.grad(loss(model, x), model.weight)[0]
    loss(parallel := torch.nn.parallel.DistributedDataParallel(model), x[rank]).backward()
    assert_close(parallel.module.weight.grad, expected)

    def chained(x):
        return (torch.complex(*parallel(x).relu().chunk(2, -1)).abs() ** 0.3).mean()

    parallel.zero_grad()
    phi.compile(chained)(x[rank]).backward()
    assert_close(model.weight.grad, expected)

    mesh = init_device_mesh("cpu", (2,))
    for op in OPS:
        for other in (Replicate(), Shard(0))[: op.arity]:
            operands = op.operands(torch.complex128 if "c" in op.families else torch.float64, [(5, 4), (4,)], grad=True)
            spread = [
                distribute_tensor(x.detach(), mesh, [p]).requires_grad_()
                for x, p in zip(operands, (Shard(0), other), strict=False)
            ]
            result = op.ours(*spread)
            assert "diag" in op.name or result.placements[0].is_shard(), op.name
            phi.abs(result).sum().backward()
            expected = with_gradients(lambda *xs, op=op: phi.abs(op.ours(*xs)), *operands, upstream=1)
            assert_close([phi.abs(result).full_tensor(), *(x.grad.full_tensor() for x in spread)], expected)
    partial = distribute_tensor(x, mesh, [Shard(0)]).sum(0)
    assert partial.placements == (Partial(),)
    assert_close(phi.abs(partial).full_tensor(), x.sum(0).abs())
    dist.destroy_process_group()


def test_ddp_and_dtensor(tmp_path):
    torch.multiprocessing.spawn(two_process_checks, (tmp_path / "store",), nprocs=2)
