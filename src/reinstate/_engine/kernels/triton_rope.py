"""Applies RoPE in one pass over GPU memory, where transformers takes five, and rounds where it does.

Triton comes with torch's CUDA builds. fusions.py imports this file only there, and tries it before trusting it.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

_ROWS = 32


@triton.jit(do_not_specialize=["rows", "length"])
def _rotate(  # type: ignore[no-untyped-def]
    given, cos, sin, output, strides, rows, length,
    HEADS: tl.constexpr, HALF: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    row = (tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS))[:, None]
    column = tl.arange(0, COLUMNS)[None, :]
    inside = (row < rows) & (column < HALF)
    position = row // HEADS % length
    given += row // HEADS // length * strides[0] + row % HEADS * strides[1] + position * strides[2]
    for side in tl.static_range(2):
        own, other = column + side * HALF, column + (1 - side) * HALF
        angle = position * 2 * HALF + own
        kept = tl.load(given + own, inside).to(tl.float32) * tl.load(cos + angle, inside).to(tl.float32)
        turned = tl.load(given + other, inside).to(tl.float32) * tl.load(sin + angle, inside).to(tl.float32)
        kept, turned = (
            kept.to(output.dtype.element_ty).to(tl.float32),
            turned.to(output.dtype.element_ty).to(tl.float32),
        )
        tl.store(output + row * 2 * HALF + own, kept + turned if side else kept - turned, inside)


def rotate(given: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """given: [B, heads, L, D], with any strides; cos, sin: [1, L, D]. Feature i is paired with i + D / 2."""
    batch, heads, length, dim = given.shape
    given, rows = given if given.stride(-1) == 1 else given.contiguous(), batch * length * heads
    output = given.new_empty(batch, length, heads, dim)
    with torch.cuda.device_of(given):
        _rotate[(triton.cdiv(rows, _ROWS),)](
            given, cos.contiguous(), sin.contiguous(), output, given.stride()[:3], rows, length, heads, dim // 2,
            _ROWS, triton.next_power_of_2(dim // 2), enable_fp_fusion=False,
        )  # fmt: skip
    return output.transpose(1, 2)
