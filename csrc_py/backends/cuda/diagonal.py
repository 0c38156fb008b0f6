"""The diagonal matrix, written in one pass. The kernel moves words, so it depends on the element's size alone."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from csrc_py.backends.cuda.launch import ADDRESS, launch, words
from csrc_py.planning.call import CPU

BLOCK = 2048
_WORDS = {1: tl.int8, 2: tl.int16, 4: tl.int32, 8: tl.int64}


@triton.jit(do_not_specialize=["offset", "first", "second"])
def _embed(  # type: ignore[no-untyped-def]
    source: ADDRESS,
    result: ADDRESS,
    rows,
    columns,
    length,
    offset: tl.int64,
    first: tl.int64,
    second: tl.int64,
    WORD: tl.constexpr,
    PARTS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    width = tl.cast(columns, tl.int64) * PARTS
    program, blocks = tl.program_id(0).to(tl.int64), tl.cdiv(width, BLOCK)
    line = program // blocks
    row, batch = line % rows, line // rows
    word = program % blocks * BLOCK + tl.arange(0, BLOCK)
    live, part = word < width, word % PARTS
    cell = batch * length + row + tl.minimum(offset, 0)
    padding = tl.where(part == 0, tl.cast(first, WORD), tl.cast(second, WORD))
    vector = tl.cast(source, tl.pointer_type(WORD))
    value = tl.load(vector + cell * PARTS + part, mask=live & (word // PARTS == row + offset), other=padding)
    tl.store(tl.cast(result, tl.pointer_type(WORD)) + line * width + word, value, mask=live)


def embed_diagonal(vector: Tensor, result: Tensor, offset: int, padding: complex) -> None:
    vector = vector.resolve_conj().resolve_neg().contiguous()
    bits = words(torch.full((), padding, dtype=vector.dtype, device=CPU))
    rows, columns = result.shape[-2:]
    programs = result.numel() // columns * triton.cdiv(columns * len(bits), BLOCK)
    args = vector.data_ptr(), result.data_ptr(), rows, columns, vector.shape[-1], offset, bits[0], bits[-1]
    word = _WORDS[vector.itemsize // len(bits)]
    launch(_embed, result.device, programs, *args, WORD=word, PARTS=len(bits), BLOCK=BLOCK)
