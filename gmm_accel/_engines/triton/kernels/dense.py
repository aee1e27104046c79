"""Dense components on tensor cores, centred on each mean, on all rows or on listed pairs.

Factors come transposed, so that they are lower triangular. In float32 they come as halves, and
each of their columns has been divided by a unit, by which the rows' column is multiplied.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from . import halves
from .pairs import assignment, extent, locate
from .shares import LINES, add_to, bounded, shares_of


@triton.jit
def _whitened(
    offsets: tensor, factors: tensor, lows: tensor, units: tensor, own: tensor,
    i: tensor, j: tensor, WIDTH: constexpr,
) -> tensor:  # fmt: skip
    """What the offsets in columns i add to the whitened columns j."""
    entries = own * WIDTH * WIDTH + (j[None, :] * WIDTH + i[:, None])
    if lows is None:
        white = halves.wide_dot(offsets, tl.load(factors + entries))
    else:
        high, low, down = halves.split_along(offsets * tl.load(units + own * WIDTH + i)[None, :], 1)
        white = halves.dot(high, low, tl.load(factors + entries), tl.load(lows + entries))
        white *= down[:, None]
    return white


@triton.jit(do_not_specialize=["batch", "n_components", "n_factors", "n_runs", "depth"])
def score(
    rows: tensor, table: tensor, cells: tensor, bounds: tensor,
    means: tensor, factors: tensor, lows: tensor, units: tensor, constants: tensor,
    batch: tensor, n_components: tensor, n_factors: tensor, n_runs: tensor,
    depth: tensor, length: tensor, pitch: tensor, set_pitch: tensor,
    WIDTH: constexpr, FARTHEST: constexpr, BLOCK_D: constexpr, BLOCK_N: constexpr,
) -> None:  # fmt: skip
    run, member, k = assignment(tl.program_id(0), batch, n_components)
    slot, own = member * n_components + k, member * n_factors + tl.minimum(k, n_factors - 1)
    rows, offset = rows + member * set_pitch * WIDTH, member * depth * pitch
    begin, end = extent(cells, bounds, slot, length)
    for start in range(begin + run * BLOCK_N, end, n_runs * BLOCK_N):
        line, n, real = locate(cells, offset, k, start, end, pitch, BLOCK_N)
        distances = tl.zeros((BLOCK_N,), rows.dtype.element_ty)
        for last in range(0, WIDTH, BLOCK_D):
            white = tl.zeros((BLOCK_N, BLOCK_D), distances.dtype)
            for first in range(0, last + BLOCK_D, BLOCK_D):  # the rest of the factor is zero
                i, j = first + tl.arange(0, BLOCK_D), last + tl.arange(0, BLOCK_D)
                offsets = tl.load(rows + n[:, None] * WIDTH + i[None, :])
                offsets -= tl.load(means + slot * WIDTH + i)[None, :]
                white += _whitened(offsets, factors, lows, units, own, i, j, WIDTH)
            distances += tl.sum(white * white, axis=1)
        scores = tl.load(constants + slot) + bounded(-0.5 * distances, FARTHEST)
        tl.store(table + offset + line * pitch + n, scores, real)


@triton.jit
def _corner(piece: tensor) -> tl.tuple:
    """The place of a tile in a lower triangle whose tiles are numbered row by row."""
    down = ((tl.sqrt(8.0 * piece + 1.5) - 1) / 2).to(tl.int32)
    return down, piece - down * (down + 1) // 2


@triton.jit(do_not_specialize=["batch", "n_components", "n_runs", "depth"])
def accumulate(
    rows: tensor, table: tensor, summary: tensor, cells: tensor, bounds: tensor,
    centres: tensor, sums: tensor, batch: tensor, n_components: tensor, n_runs: tensor,
    depth: tensor, length: tensor, pitch: tensor, set_pitch: tensor, cut: tensor,
    WIDTH: constexpr, PIECES: constexpr, BLOCK_D: constexpr, BLOCK_N: constexpr,
) -> None:  # fmt: skip
    """Add to sums (runs, B, K, WIDTH + 2, WIDTH) a matrix whose symmetric part is the moment.

    That is the Gram matrix of the offsets times the roots of their shares. A program takes one
    tile of its lower triangle.
    """
    program, piece = tl.program_id(0) // PIECES, tl.program_id(0) % PIECES
    run, member, k = assignment(program, batch, n_components)
    slot = member * n_components + k
    begin, end = extent(cells, bounds, slot, length)
    if begin + run * BLOCK_N >= end:
        return
    down, across = _corner(piece)
    i, j = down * BLOCK_D + tl.arange(0, BLOCK_D), across * BLOCK_D + tl.arange(0, BLOCK_D)
    rows, offset = rows + member * set_pitch * WIDTH, member * depth * pitch
    summary, centres = summary + member * LINES * pitch, centres + slot * WIDTH
    count = tl.zeros((BLOCK_N,), rows.dtype.element_ty)
    first, second = tl.zeros((BLOCK_D,), count.dtype), tl.zeros((BLOCK_D, BLOCK_D), count.dtype)
    for start in range(begin + run * BLOCK_N, end, n_runs * BLOCK_N):
        line, n, real = locate(cells, offset, k, start, end, pitch, BLOCK_N)
        shares = tl.where(real, shares_of(table + offset, summary, pitch, line, n, cut), 0)
        roots, x = tl.sqrt(shares)[:, None], rows + n[:, None] * WIDTH
        left = (tl.load(x + i[None, :]) - tl.load(centres + i)[None, :]) * roots
        count, first = count + shares, first + tl.sum(left * roots, axis=0)
        if PIECES == 1:
            second += halves.lopsided_gram(left)
        else:
            right = (tl.load(x + j[None, :]) - tl.load(centres + j)[None, :]) * roots
            second += halves.inner(left, right)
    sums += program.to(tl.int64) * (WIDTH + 2) * WIDTH
    add_to(sums + i[:, None] * WIDTH + j[None, :], second * tl.where(down == across, 1, 2))
    if down == across:
        add_to(sums + WIDTH * WIDTH + i, first)
    if piece == 0:
        add_to(sums + (WIDTH + 1) * WIDTH, tl.sum(count))
