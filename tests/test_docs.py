"""The manual's examples and the example programs run, and give what they show."""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import torch_phi as phi

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_and_links(page):
    assert doctest.testfile(str(page), module_relative=False, encoding="utf-8").failed == 0
    assert all((page.parent / link).exists() for link in re.findall(r"\]\(([^)#]+)", page.read_text("utf-8")))


def test_the_api_page_names_everything():
    page = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert [name for name in phi.__all__ + phi.grad.__all__ if not re.search(rf"`(phi\.)?{name}\b", page)] == []


def run(script, *args):
    env = {**os.environ, "PYTHONPATH": str(ROOT)}
    return subprocess.run(
        [sys.executable, ROOT / script, *args], check=True, stdout=subprocess.PIPE, text=True, env=env
    ).stdout


def test_quickstart():
    theirs, ours = map(int, re.findall(r"non-finite gradients: +(\d+)", run("examples/quickstart.py")))
    assert theirs > ours == 0


@pytest.mark.parametrize("name", ["phase_retrieval", "modrelu_network"])
def test_plotting_examples(name, tmp_path):
    output = run(f"examples/{name}.py", "--steps", "5", "--plot", tmp_path / "plot.png")
    theirs, ours = map(float, re.findall(r"final loss: (\S+)", output))
    assert ours == pytest.approx(theirs, rel=0.02)
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_the_benchmark_runs_and_saves(tmp_path):
    run("benchmarks/sweep.py", "--no-peers", "--match", "sizes abs complex64 1003", "--save", tmp_path / "times.csv")
    assert len((tmp_path / "times.csv").read_text().splitlines()) == 3
