"""Dense components on tensor cores, centred on each mean, on all rows or on listed pairs.

Factors come transposed, so that they are lower triangular. In float32 they come as halves, and
each of their columns has been divided by a unit, by which the rows' column is multiplied.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from . import halves
from .normalising import LINES, add_to, bounded, responsibilities_of
from .pairs import assignment, extent, locate

_LAYER = constexpr(8)  # rows that a program's threads cover at once, four columns to a thread
_HEADROOM = constexpr(32.0)  # for larger offsets than in a stripe's first tile, and for weights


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


@triton.jit(do_not_specialize=["batch", "n_components", "n_factors", "n_stripes", "depth"])
def score(
    rows: tensor, table: tensor, cells: tensor, bounds: tensor,
    means: tensor, factors: tensor, lows: tensor, units: tensor, constants: tensor,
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


@triton.jit
def _offsets(stripe: tl.tuple, n: tensor, d: tensor, WIDTH: constexpr) -> tensor:
    rows, centre = stripe[0], stripe[1]
    return tl.load(rows + n[:, None] * WIDTH + d[None, :]) - tl.load(centre + d)[None, :]


@triton.jit
def _stacked(tile: tensor) -> tensor:
    """The tile as layers of a few rows. A thread holds the same place in each layer."""
    return tl.reshape(tile, (tile.shape[0] // _LAYER, _LAYER, tile.shape[1]))


@triton.jit
def _sum_stripe(
    stripe: tl.tuple, cells: tensor, i: tensor, j: tensor, up_i: tensor, up_j: tensor,
    WIDTH: constexpr, WHOLE: constexpr, BLOCK_N: constexpr,
) -> tl.tuple:  # fmt: skip
    """A stripe's count and moments, with the second scaled, and the largest entries before scaling.

    The second moment is the Gram matrix of the offsets times the roots of their responsibilities.
    """
    rows, _, table, summary, offset, k, begin, end, step, pitch, cut = stripe
    count = tl.zeros((BLOCK_N,), rows.dtype.element_ty)
    first = tl.zeros((_LAYER, i.shape[0]), count.dtype)
    peak_i, peak_j = tl.zeros_like(first), tl.zeros_like(first)
    second = tl.zeros((i.shape[0], j.shape[0]), count.dtype)
    for start in range(begin, end, step):
        line, n, real = locate(cells, offset, k, start, end, pitch, BLOCK_N)
        responsibilities = tl.where(
            real, responsibilities_of(table + offset, summary, pitch, line, n, cut), 0
        )
        roots = tl.sqrt(responsibilities)[:, None]
        left = _offsets(stripe, n, i, WIDTH) * roots
        count, first = count + responsibilities, first + tl.sum(_stacked(left * roots), axis=0)
        peak_i = tl.maximum(peak_i, tl.max(_stacked(tl.abs(left)), axis=0))
        if WHOLE:
            second += halves.lopsided_gram(left * up_i[None, :])
        else:
            right = _offsets(stripe, n, j, WIDTH) * roots
            peak_j = tl.maximum(peak_j, tl.max(_stacked(tl.abs(right)), axis=0))
            second += halves.inner(left * up_i[None, :], right * up_j[None, :])
    peaks = tl.max(peak_i, axis=0), tl.max(peak_i if WHOLE else peak_j, axis=0)
    return tl.sum(count), tl.sum(first, axis=0), second, peaks


@triton.jit
def _misjudged(peaks: tensor, up: tensor) -> tensor:
    """Whether any column overflowed its halves, or was too small to keep its digits in them."""
    unfit = (peaks * up >= halves.LIMIT) | ((peaks * up < 1) & (peaks > 0))
    return tl.max(unfit.to(tl.int32))


@triton.jit
def _sum_stripe_in_halves(
    stripe: tl.tuple, cells: tensor, n: tensor, i: tensor, j: tensor,
    WIDTH: constexpr, WHOLE: constexpr, BLOCK_N: constexpr,
) -> tl.tuple:  # fmt: skip
    """The columns' scales are guessed from rows n. If that was wrong, the stripe is summed again.

    Scaling each tile for itself would need no guess, but doubles the instructions.
    """
    largest_i = _HEADROOM * tl.max(tl.abs(_offsets(stripe, n, i, WIDTH)), axis=0)
    largest_j = _HEADROOM * tl.max(tl.abs(_offsets(stripe, n, j, WIDTH)), axis=0)
    count, first = tl.sum(tl.zeros_like(largest_i)), tl.zeros_like(largest_i)
    second, tries = tl.zeros((i.shape[0], j.shape[0]), tl.float32), 2
    while tries > 0:
        up_i, down_i = halves.scales(largest_i)
        up_j, down_j = halves.scales(largest_j)
        count, first, second, peaks = _sum_stripe(
            stripe, cells, i, j, up_i, up_j, WIDTH, WHOLE, BLOCK_N
        )
        second, largest_i, largest_j = (
            second * down_i[:, None] * down_j[None, :],
            peaks[0],
            peaks[1],
        )
        tries = (tries - 1) * (_misjudged(largest_i, up_i) | _misjudged(largest_j, up_j))
    return count, first, second


@triton.jit(do_not_specialize=["batch", "n_components", "n_stripes", "depth"])
def accumulate(
    rows: tensor, table: tensor, summary: tensor, cells: tensor, bounds: tensor,
    centres: tensor, sums: tensor, batch: tensor, n_components: tensor, n_stripes: tensor,
    depth: tensor, length: tensor, pitch: tensor, set_pitch: tensor, cut: tensor,
    WIDTH: constexpr, PIECES: constexpr, BLOCK_D: constexpr, BLOCK_N: constexpr,
) -> None:  # fmt: skip
    """Add to sums (stripes, B, K, WIDTH + 2, WIDTH) a matrix whose symmetric part is the moment.

    A program takes one tile of its lower triangle.
    """
    program, piece = tl.program_id(0) // PIECES, tl.program_id(0) % PIECES
    place, member, k = assignment(program, batch, n_components)
    slot, offset = member * n_components + k, member * depth * pitch
    begin, end = extent(cells, bounds, slot, length)
    begin += place * BLOCK_N
    if begin >= end:
        return
    down, across = _corner(piece) if PIECES > 1 else (0, 0)
    i, j = down * BLOCK_D + tl.arange(0, BLOCK_D), across * BLOCK_D + tl.arange(0, BLOCK_D)
    stripe = (
        rows + member * set_pitch * WIDTH, centres + slot * WIDTH,
        table, summary + member * LINES * pitch,
        offset, k, begin, end, n_stripes * BLOCK_N, pitch, cut,
    )  # fmt: skip
    if rows.dtype.element_ty == tl.float32:
        _, n, _ = locate(cells, offset, k, begin, end, pitch, BLOCK_N)
        count, first, second = _sum_stripe_in_halves(
            stripe, cells, n, i, j, WIDTH, PIECES == 1, BLOCK_N
        )
    else:
        ones = tl.full(i.shape, 1, tl.float64)
        count, first, second, _ = _sum_stripe(
            stripe, cells, i, j, ones, ones, WIDTH, PIECES == 1, BLOCK_N
        )

    sums += program.to(tl.int64) * (WIDTH + 2) * WIDTH
    add_to(sums + i[:, None] * WIDTH + j[None, :], second * tl.where(down == across, 1, 2))
    if down == across:
        add_to(sums + WIDTH * WIDTH + i, first)
    if piece == 0:
        add_to(sums + (WIDTH + 1) * WIDTH, count)
