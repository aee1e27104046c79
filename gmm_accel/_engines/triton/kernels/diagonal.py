"""Diagonal components, centred on each mean, on all rows or on listed pairs."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from .normalising import LINES, add_to, bounded, responsibilities_of
from .pairs import assignment, extent, locate


@triton.jit(do_not_specialize=["batch", "n_components", "n_factors", "n_stripes", "depth"])
def score(
    rows: tensor, table: tensor, cells: tensor, bounds: tensor,
    means: tensor, factors: tensor, constants: tensor,
    batch: tensor, n_components: tensor, n_factors: tensor, n_stripes: tensor,
    depth: tensor, length: tensor, pitch: tensor, set_pitch: tensor,
    WIDTH: constexpr, FARTHEST: constexpr, BLOCK_D: constexpr, BLOCK_N: constexpr,
) -> None:  # fmt: skip
    stripe, member, k = assignment(tl.program_id(0), batch, n_components)
    slot, own = member * n_components + k, member * n_factors + tl.minimum(k, n_factors - 1)
    rows, offset = rows + member * set_pitch * WIDTH, member * depth * pitch
    begin, end = extent(cells, bounds, slot, length)
    for start in range(begin + stripe * BLOCK_N, end, n_stripes * BLOCK_N):
        line, n, real = locate(cells, offset, k, start, end, pitch, BLOCK_N)
        squares = tl.zeros((BLOCK_N, BLOCK_D), rows.dtype.element_ty)
        for first in range(0, WIDTH, BLOCK_D):
            d = first + tl.arange(0, BLOCK_D)[None, :]
            offsets = tl.load(rows + n[:, None] * WIDTH + d) - tl.load(means + slot * WIDTH + d)
            white = offsets * tl.load(factors + own * WIDTH + d)
            squares += white * white
        scores = tl.load(constants + slot) + bounded(-0.5 * tl.sum(squares, axis=1), FARTHEST)
        tl.store(table + offset + line * pitch + n, scores, real)


@triton.jit(do_not_specialize=["batch", "n_components", "n_stripes", "depth"])
def accumulate(
    rows: tensor, table: tensor, summary: tensor, cells: tensor, bounds: tensor,
    centres: tensor, sums: tensor, batch: tensor, n_components: tensor, n_stripes: tensor,
    depth: tensor, length: tensor, pitch: tensor, set_pitch: tensor, cut: tensor,
    WIDTH: constexpr, PIECES: constexpr, BLOCK_D: constexpr, BLOCK_N: constexpr,
) -> None:  # fmt: skip
    """Add to sums (stripes, B, K, 3, WIDTH). A program takes one piece of the columns."""
    program, piece = tl.program_id(0) // PIECES, tl.program_id(0) % PIECES
    stripe, member, k = assignment(program, batch, n_components)
    slot, d = member * n_components + k, piece * BLOCK_D + tl.arange(0, BLOCK_D)
    rows, offset = rows + member * set_pitch * WIDTH, member * depth * pitch
    summary += member * LINES * pitch
    centre = tl.load(centres + slot * WIDTH + d)[None, :]
    count, first = tl.zeros((BLOCK_N,), centre.dtype), tl.zeros((BLOCK_N, BLOCK_D), centre.dtype)
    second = tl.zeros_like(first)
    begin, end = extent(cells, bounds, slot, length)
    for start in range(begin + stripe * BLOCK_N, end, n_stripes * BLOCK_N):
        line, n, real = locate(cells, offset, k, start, end, pitch, BLOCK_N)
        responsibilities = tl.where(
            real, responsibilities_of(table + offset, summary, pitch, line, n, cut), 0
        )
        offsets = tl.load(rows + n[:, None] * WIDTH + d[None, :]) - centre
        weighted = offsets * responsibilities[:, None]
        count, first, second = (
            count + responsibilities,
            first + weighted,
            second + weighted * offsets,
        )
    sums += program.to(tl.int64) * 3 * WIDTH
    add_to(sums + d, tl.sum(second, axis=0))
    add_to(sums + WIDTH + d, tl.sum(first, axis=0))
    if piece == 0:
        add_to(sums + 2 * WIDTH, tl.sum(count))
