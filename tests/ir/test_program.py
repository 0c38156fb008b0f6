"""Program text: it reads back as written, and whatever is corrupt or too long gets a ValueError."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import torch_phi  # noqa: F401
from csrc_py.ir.expr import walk
from csrc_py.ir.program import MAX_STEPS, Step, build, read
from csrc_py.ir.promotion import Kind
from csrc_py.ops.record import Setting
from csrc_py.planning.graph import trace
from csrc_py.planning.kernel import KernelSpec, Source, Stride, Target

TEXT = "2; abs 0; pow[0.5] 2 1; mul 3 0; sum[-2,-1] 4; return 3 5; vjp 10 11; jvp 1000"


def test_text_reads_back():
    program = read(TEXT)
    assert program.text == TEXT
    assert program.steps[1] == Step("pow", (2, 1), (0.5,))
    assert program is build(program.inputs, program.steps, program.returns, program.derivations)


@pytest.mark.parametrize(
    "text",
    [
        "1; abs[2] 0; return 1",
        "1; pow[7] 0 0; return 1",
        "1; sum[0] 0; return 1",
        "1; sum[-1] 0; abs 1; return 2",
        "1; abs 0 0; return 1",
        "1; abs 0; return 1; vjp 0 1",
        "1; abs 0; return 1; vjp 11 1",
        "2; abs 0; return 2",
        "99999999999999999999; return 0",
        "1" + "; abs 0" * (MAX_STEPS + 1) + "; return 1",
        "1; abs 0; return 1" + "; jvp 0" * 100,
    ],
    ids=lambda text: text[:40],
)
def test_bad_text(text):
    with pytest.raises(ValueError, match="torch_phi"):
        torch.ops.torch_phi.pointwise(text, "t", [torch.ones(2)])


@given(st.lists(st.tuples(st.integers(0, len(TEXT) - 1), st.sampled_from("01234; [],-x")), min_size=1, max_size=2))
def test_damaged_text_runs_or_raises_a_value_error(edits):
    text = list(TEXT)
    for place, character in edits:
        text[place] = character
    try:
        results = torch.ops.torch_phi.pointwise(
            "".join(text), "tnttt", [torch.rand(2, 2), torch.tensor(0.5), *torch.rand(3, 2, 2)]
        )
    except ValueError as error:
        assert "torch_phi" in str(error)
    else:
        assert all(x.dtype == torch.float32 for x in results)


@pytest.mark.parametrize("hint", ["", "[2]", "[0,0.8]"])
def test_a_kernel_grows_linearly_with_nested_powers(hint):
    def size(rounds):
        steps = "".join(f"; pow{hint} {k and 2 * k + 1} 1; add {2 * k + 2} 0" for k in range(rounds))
        signature = (torch.float32, Kind.TENSOR), (torch.float64, Kind.NUMBER), (torch.float32, Kind.TENSOR)
        graph = trace(read(f"2{steps}; return {2 * rounds + 1}; vjp 10 1"), signature, Setting(torch.float32))
        sources = tuple(Source(k, None if k == 1 else Stride.UNIT, False, False) for k in graph.reads)
        return len(walk(KernelSpec(graph, sources, (Target(Stride.UNIT),)).lowered({})[0]))

    assert size(16) < 2.3 * size(8)
