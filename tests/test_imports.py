"""Imports point one way, down the layers, and no module imports the package that it is in."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
# From the bottom. A module may import its own layer and those before it.
LAYERS = [
    *(f"csrc_py.{name}" for name in ("ir", "ops", "planning", "backends", "plans")),
    *(f"torch_phi.{name}" for name in ("_private", "_autograd", "_api", "grad", "functions", "_fusion", "_compile")),
    "torch_phi",
]
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in ("csrc_py", "torch_phi")
    for path in (ROOT / package).rglob("*.py")
}


def imports(module):
    found = set()
    for node in ast.walk(ast.parse(FILES[module].read_text("utf-8"))):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, module
            found |= {name if (name := f"{node.module}.{alias.name}") in FILES else node.module for alias in node.names}
    return found & FILES.keys()


def layer(module):
    return next(index for index, name in enumerate(LAYERS) if f"{module}.".startswith(f"{name}."))


def test_imports_point_down():
    assert len(FILES) > 50
    for module in FILES:
        for other in imports(module):
            assert not module.startswith(f"{other}."), f"{module} imports its own package"
            assert layer(other) <= layer(module), f"{module} imports {other}"
    TopologicalSorter({module: imports(module) for module in FILES}).prepare()  # raises on a cycle
