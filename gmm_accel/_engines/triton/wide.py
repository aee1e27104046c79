"""Dense or diagonal components, centred on each mean, on all rows or on listed pairs.

Dense ones use tensor cores. Their factors come transposed, so that they are lower triangular. In
float32 they come as halves, and each of their columns has been divided by a *unit*, by which the
rows' column is multiplied.
"""

from functools import cached_property

import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from ..._model.statistics import Statistics
from . import arranging, halves, tiles
from .chunk import Chunk, Pairs
from .common import (
    LINES,
    add_to,
    assignment,
    bounded,
    extent,
    locate,
    responsibilities_of,
)
from .device import launch
from .method import Centred

_LAYER = constexpr(8)  # rows that a program's threads cover at once, four columns to a thread
_HEADROOM = constexpr(32.0)  # for larger offsets than in a stripe's first tile, and for weights


class Wide(Centred):
    """A program takes one component's rows.

    By itself it serves diagonal components, in sparse passes or if products would be inaccurate.
    """

    def score(self, chunk: Chunk) -> None:
        self.score_pairs(chunk, chunk.pairs)

    def accumulate(self, chunk: Chunk, sums: Tensor, cut: float) -> None:
        self.accumulate_pairs(chunk, chunk.pairs, sums, cut)

    def score_pairs(self, chunk: Chunk, pairs: Pairs) -> None:
        programs, tile = self.batch * self.n_components, self.tiles.scores
        stripes = tiles.n_stripes(programs, tile, chunk.length)
        launch(
            score, stripes * programs, tile,
            chunk.rows, chunk.table, *pairs, self.means, *self.arranged, self.addends,
            self.batch, self.n_components, self.n_factors, stripes, *chunk.sizes,
            WIDTH=self.tiles.width, DENSE=self.dense, FARTHEST=self.farthest,
        )  # fmt: skip

    def accumulate_pairs(self, chunk: Chunk, pairs: Pairs, sums: Tensor, cut: float) -> None:
        kernel = accumulate_dense if self.dense else accumulate_diagonal
        programs = len(sums) * self.batch * self.n_components * self.tiles.pieces
        launch(
            kernel, programs, self.tiles.moments,
            chunk.rows, chunk.table, chunk.summary, *pairs, self.centres, sums,
            self.batch, self.n_components, len(sums), *chunk.sizes, cut,
            WIDTH=self.tiles.width, PIECES=self.tiles.pieces,
        )  # fmt: skip

    @cached_property
    def arranged(self) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """The factors, or their high and low halves and their units."""
        return self.factors, None, None


class Dense(Wide):
    @cached_property
    def arranged(self) -> tuple[Tensor, Tensor | None, Tensor | None]:
        if self.dtype == "float64":
            return self.factors.mT.contiguous(), None, None
        return arranging.in_halves(self.factors)

    def statistics(self, sums: Tensor, log_likelihood: Tensor) -> Statistics:
        lopsided = super().statistics(sums, log_likelihood)
        second = (lopsided.second + lopsided.second.mT).mul_(0.5)
        # Views would keep the whole array of sums in memory.
        counts, first = lopsided.counts.clone(), lopsided.first.clone()
        return lopsided.replace(counts=counts, first=first, second=second)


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


@triton.jit
def _dense_distances(
    rows: tensor, n: tensor, mean: tensor, factors: tensor, lows: tensor, units: tensor,
    own: tensor, WIDTH: constexpr, BLOCK_D: constexpr,
) -> tensor:  # fmt: skip
    distances = tl.zeros(n.shape, rows.dtype.element_ty)
    for last in range(0, WIDTH, BLOCK_D):
        white = tl.zeros((n.shape[0], BLOCK_D), distances.dtype)
        for first in range(0, last + BLOCK_D, BLOCK_D):  # the rest of the factor is zero
            i, j = first + tl.arange(0, BLOCK_D), last + tl.arange(0, BLOCK_D)
            offsets = tl.load(rows + n[:, None] * WIDTH + i[None, :])
            offsets -= tl.load(mean + i)[None, :]
            white += _whitened(offsets, factors, lows, units, own, i, j, WIDTH)
        distances += tl.sum(white * white, axis=1)
    return distances


@triton.jit
def _diagonal_distances(
    rows: tensor, n: tensor, mean: tensor, factor: tensor, WIDTH: constexpr, BLOCK_D: constexpr
) -> tensor:
    squares = tl.zeros((n.shape[0], BLOCK_D), rows.dtype.element_ty)
    for first in range(0, WIDTH, BLOCK_D):
        d = first + tl.arange(0, BLOCK_D)[None, :]
        offsets = tl.load(rows + n[:, None] * WIDTH + d) - tl.load(mean + d)
        white = offsets * tl.load(factor + d)
        squares += white * white
    return tl.sum(squares, axis=1)


@triton.jit(do_not_specialize=["batch", "n_components", "n_factors", "n_stripes", "depth"])
def score(
    rows: tensor, table: tensor, cells: tensor, bounds: tensor,
    means: tensor, factors: tensor, lows: tensor, units: tensor, constants: tensor,
    batch: tensor, n_components: tensor, n_factors: tensor, n_stripes: tensor,
    depth: tensor, length: tensor, pitch: tensor, set_pitch: tensor,
    WIDTH: constexpr, DENSE: constexpr, FARTHEST: constexpr, BLOCK_D: constexpr, BLOCK_N: constexpr,
) -> None:  # fmt: skip
    stripe, member, k = assignment(tl.program_id(0), batch, n_components)
    slot, own = member * n_components + k, member * n_factors + tl.minimum(k, n_factors - 1)
    rows, offset = rows + member * set_pitch * WIDTH, member * depth * pitch
    begin, end = extent(cells, bounds, slot, length)
    for start in range(begin + stripe * BLOCK_N, end, n_stripes * BLOCK_N):
        line, n, real = locate(cells, offset, k, start, end, pitch, BLOCK_N)
        mean = means + slot * WIDTH
        if DENSE:
            distances = _dense_distances(rows, n, mean, factors, lows, units, own, WIDTH, BLOCK_D)
        else:
            distances = _diagonal_distances(rows, n, mean, factors + own * WIDTH, WIDTH, BLOCK_D)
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
    """Guess the columns' scales from rows n, and sum the stripe again if the guess was wrong.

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
        second = second * down_i[:, None] * down_j[None, :]
        largest_i, largest_j = peaks[0], peaks[1]
        tries = (tries - 1) * (_misjudged(largest_i, up_i) | _misjudged(largest_j, up_j))
    return count, first, second


@triton.jit(do_not_specialize=["batch", "n_components", "n_stripes", "depth"])
def accumulate_dense(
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


@triton.jit(do_not_specialize=["batch", "n_components", "n_stripes", "depth"])
def accumulate_diagonal(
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
        count += responsibilities
        first += weighted
        second += weighted * offsets
    sums += program.to(tl.int64) * 3 * WIDTH
    add_to(sums + d, tl.sum(second, axis=0))
    add_to(sums + WIDTH + d, tl.sum(first, axis=0))
    if piece == 0:
        add_to(sums + 2 * WIDTH, tl.sum(count))
