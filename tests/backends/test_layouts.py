"""A result depends on neither layout, length nor thread count, and a kernel writes only where it should."""

import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from table import (
    ALL_DTYPES,
    BY_NAME,
    COMPLEX,
    FLOATS,
    POINTWISE,
    SINGLES,
    assert_identical,
    cases,
    sample,
    with_gradients,
)
from torch.testing import assert_close

import torch_phi as phi
from csrc_py import plans
from csrc_py.backends import torch_calls
from csrc_py.planning import memory
from torch_phi._autograd import evaluation

shapes = st.lists(st.sampled_from([1, 2, 3, 5, 16, 17, 33, 70]), max_size=4).filter(lambda s: math.prod(s) < 5000)


@st.composite
def scrambled(draw, x, lazy=True):
    """The same values in other memory: permuted, with gaps and an offset, behind conj and neg bits."""
    order = draw(st.permutations(range(x.ndim)))
    steps = [draw(st.sampled_from([1, 1, 2, 3])) for _ in order]
    margins = [draw(st.integers(0, 2)) for _ in order]
    sizes = [x.shape[axis] * step + margin for axis, step, margin in zip(order, steps, margins, strict=True)]
    base = torch.full([math.prod(sizes) + 2], 7, device=x.device).to(x.dtype)
    cut = tuple(slice(margin, None, step) for step, margin in zip(steps, margins, strict=True))
    view = base[1:-1].view(sizes)[cut].permute([order.index(axis) for axis in range(x.ndim)])
    if lazy and x.is_complex() and draw(st.booleans()):
        view = view.conj()
    if lazy and x.dtype in (*FLOATS, *COMPLEX[1:]) and draw(st.booleans()):
        view = torch._neg_view(view)
    return view.copy_(x)


@pytest.mark.parametrize(
    "name, dtype",
    [("angle", torch.complex64), ("sgn", torch.complex128), ("polar", torch.float32), ("maximum", torch.bfloat16)],
)
@given(shape=shapes, data=st.data())
def test_any_layout_gives_the_same_bits(name, dtype, shape, data, device):
    op = BY_NAME[name]
    operands = op.operands(dtype, [shape, shape], device)
    upstream = sample(shape, op.ours(*operands).dtype).to(device)
    moved = [data.draw(scrambled(x)) for x in (*operands, upstream)]
    expected = with_gradients(op.ours, *operands, upstream=upstream)
    for actual, wanted in zip(with_gradients(op.ours, *moved[:-1], upstream=moved[-1]), expected, strict=True):
        assert_close(actual, wanted, **tolerance(device))


def tolerance(device):
    """Bit for bit in our kernels. Torch's own, which the torch_calls back end runs, differ in their last vector."""
    return {"rtol": 0, "atol": 0} if plans.backend_for(torch.empty(0, device=device).device) is not torch_calls else {}


@pytest.mark.parametrize("dtype", [torch.int8, torch.float16, torch.float32, torch.complex64, torch.complex128])
@given(shape=shapes, data=st.data())
def test_out_is_written_in_its_own_cells_only(dtype, shape, data, device):
    x = sample(shape, dtype).to(device)
    expected = phi.sgn(x)
    out = data.draw(scrambled(torch.zeros_like(x), lazy=False))
    assert phi.sgn(data.draw(scrambled(x)), out=out) is out
    assert_identical(out, expected)
    out.fill_(7)
    assert out._base.to(torch.complex128).eq(7).all()


@pytest.mark.parametrize("name, dtype", [("hypot", torch.float64), ("pow", torch.complex128)])
@given(shape=shapes, data=st.data())
def test_broadcast_gradients_are_summed(name, dtype, shape, data, device):
    def squeezed():
        return [size if data.draw(st.booleans()) else 1 for size in shape][data.draw(st.integers(0, len(shape))) :]

    op = BY_NAME[name]
    operands = [data.draw(scrambled(x, lazy=False)) for x in op.operands(dtype, [squeezed(), squeezed()], device)]
    assert_close(with_gradients(op.ours, *operands), with_gradients(op.torchs, *operands))


LARGE = [
    ((70001,), ()),
    ((3, 40000), (3, 1)),
    ((40000, 3), (3,)),
    ((2, 50001), (50001,)),
    ((301, 1), (1, 299)),
    ((7, 5, 61, 67), (5, 1, 1)),
    ((9000, 2, 2, 3), (9000, 1, 2, 1)),
]


@pytest.mark.parametrize("shapes", LARGE, ids=str)
@pytest.mark.parametrize("flip", [False, True])
def test_thread_count_does_not_matter(shapes, flip, threads):
    x, y = BY_NAME["atan2"].operands(torch.float64, shapes)
    if flip:
        x = x.permute(*reversed(range(x.ndim))).contiguous().permute(*reversed(range(x.ndim)))
    threads(1)
    single = with_gradients(phi.atan2, x, y)
    assert_close(single, with_gradients(torch.atan2, x, y))
    for count in (2, 3, 7):
        threads(count)
        several = with_gradients(phi.atan2, x, y)
        assert_identical(several[0], single[0])
        assert_close(several, single)


def test_long_sums_keep_their_precision():
    grad = with_gradients(phi.maximum, torch.zeros(2**22 + 5), torch.ones(()), upstream=0.1)[2]
    assert_close(grad, torch.tensor(0.1) * (2**22 + 5), rtol=2e-7, atol=0)


@cases([*SINGLES, torch.bfloat16], [*POINTWISE, BY_NAME["compress"], BY_NAME["modrelu"]])
def test_long_tensors_get_the_gradients_of_short_ones_at_every_edge(op, dtype):
    """A long one first takes a kernel that does not look for zeros. Each pair of values meets it alone."""
    special = [0.0, -1.5, math.inf, math.nan, 1e-41]
    for value, g in itertools.product(special, special):
        plans._plan.cache_clear(), evaluation._bound_calls.cache_clear()
        operands = op.operands(dtype, [(4100,), (4100,)])
        operands[0][0] = operands[-1][1] = value
        upstream = torch.cat([torch.full((2,), g), torch.ones(4098)])
        short = with_gradients(op.ours, *(x[:9] for x in operands), upstream=upstream[:9])
        for actual, wanted in zip(with_gradients(op.ours, *operands, upstream=upstream), short, strict=True):
            assert_identical(actual[:9], wanted)


@cases(SINGLES, POINTWISE)
def test_neighbours_and_length_do_not_matter(op, dtype):
    operands = op.operands(dtype, [(67,), (67,)])
    expected = with_gradients(op.ours, *operands, upstream=0.7)
    for x in operands:
        x[1::8], x[3::8], x[5::8], x[7::8] = math.nan, 1e-42, 3e38, 0
    for stop in (1, 15, 67):
        for actual, wanted in zip(
            with_gradients(op.ours, *(x[:stop] for x in operands), upstream=0.7), expected, strict=True
        ):
            assert_identical(actual[::2], wanted[:stop:2])


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16, torch.float32, torch.complex64, torch.complex128])
@given(shape=shapes, data=st.data())
def test_permute_copy_of_any_layout(dtype, shape, data, device):
    x, perm = sample(shape, dtype).to(device), data.draw(st.permutations(range(len(shape))))
    result = phi.permute_copy(data.draw(st.just(x) | scrambled(x)), perm)
    assert result.is_contiguous()
    assert not (result.is_conj() or result.is_neg())
    assert_identical(result, x.permute(perm))


TRANSPOSES = [
    ((515, 259), (1, 0)),
    ((17, 9000), (1, 0)),
    ((9000, 17), (1, 0)),
    *(((2, channels, 131, 77), (0, 2, 3, 1)) for channels in (2, 3, 5, 8, 9)),
    *(((2, 131, 77, channels), (0, 3, 1, 2)) for channels in (2, 3, 5, 8, 9)),
    *(((130, 70, row), (1, 0, 2)) for row in (2, 3, 4, 16, 70)),
    ((5, 6, 7, 8, 9, 10), (4, 1, 5, 0, 3, 2)),
]


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.int32, torch.int64, torch.complex128])
@pytest.mark.parametrize("shape, perm", TRANSPOSES, ids=str)
def test_every_kind_of_tile_stays_inside_its_result(shape, perm, dtype, threads, monkeypatch, request):
    x = torch.randint(256, (math.prod(shape) * dtype.itemsize,), dtype=torch.uint8).view(dtype).view(shape)
    guarded = torch.full((x.nbytes + 512,), 7, dtype=torch.uint8)
    inside = guarded[256:-256]
    monkeypatch.setattr(memory, "allocator", lambda _, size, *__: lambda: inside.fill_(0).view(dtype).view(size))
    monkeypatch.setattr(memory, "LARGE", 0)  # or torch would copy whole rows
    request.addfinalizer(plans._copier.cache_clear)
    plans._copier.cache_clear()
    for count in (1, 5):
        threads(count)
        assert phi.permute_copy(x, perm).data_ptr() == inside.data_ptr()
        assert torch.equal(inside, x.permute(perm).flatten().view(torch.uint8))
    assert inside.fill_(7).numel() < guarded.eq(7).sum() == len(guarded)


@pytest.mark.parametrize("dtype", ALL_DTYPES)
@pytest.mark.parametrize("offset", [0, 2, -3])
def test_diag(dtype, offset, device):
    x = sample((4, 10), dtype).to(device)
    assert_identical(phi.diag(x, offset), x.diagonal(offset))
    expected = torch.ones(5 + abs(offset), 5 + abs(offset), device=device).to(dtype)
    expected.diagonal(offset).copy_(x[0, ::2].conj())
    assert_identical(phi.diag(x[0, ::2].conj(), offset=offset, padding_value=1), expected)


def test_indices_past_32_bits():
    base = torch.empty(2**32 + 64, dtype=torch.int8)  # untouched pages take no memory
    x = base.as_strided((3, 20), (2**31, 1)).copy_(-torch.arange(60).view(3, 20))
    assert torch.equal(phi.abs(x), -x)
    assert torch.equal(phi.permute_copy(x, (1, 0)), x.T)
