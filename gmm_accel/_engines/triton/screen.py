"""Dense float32 components, scored on rows that are split into halves once, around one origin.

With three products of halves, the scores are exact for components near the origin. One product is a
*screen*: it bounds each score from both sides, and `select` lists the pairs of a row and a
component that can have any responsibility.

Which kernels suit a pass depends on values, which the host must not wait for. So all are launched,
and flags on the device turn off those that have nothing to do:

    few pairs count      the screen lists them, and they are scored and summed centred
    many do              components near the origin are scored here, and the others centred;
                         every pair is summed
"""

from functools import cached_property

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from ..._arrays.place import Array, dtype_of
from ..._model.components import Components
from ..._model.statistics import Request
from . import arranging, device, halves, tiles
from .chunk import Chunk, Pairs, Screening
from .common import (
    NOTHING,
    bounded,
    tile_of,
)
from .device import launch
from .wide import Dense

_FEWEST_COMPONENTS = 4  # with fewer, arranging them costs more than splitting the rows once saves
_FEWEST_SCREENED = 16  # with fewer components, even one pair for each row is too many
# In prototypes on an H200, a listed pair cost as much as eight others, and the screen a seventh.
_FEW_PAIRS = 1 / 12
_SAFETY = 1.0  # added to a margin, for the rounding of the scores themselves
# The relative error of a sum of products of high halves. Each operand is off by 2⁻¹¹. A sixteenth
# more covers the rest: the offsets' rounding, underflow, and truncation in a sum of 128 terms.
ROUGHNESS = constexpr(2.0**-10 * (1 + 1 / 16))
# And that of the root of a float32 sum of 128 squares.
_ROUNDING = constexpr(2.0**-16)
_MOST_SEGMENTS = constexpr(tiles.MOST_SEGMENTS)


class SharedOrigin(Dense):
    @staticmethod
    def suits(components: Components, request: Request) -> bool:
        _, k, d = components.means.shape
        fits = dtype_of(components.means) == "float32" and d <= tiles.WIDEST_HELD
        return fits and k >= _FEWEST_COMPONENTS and not request.sparse

    @property
    def can_screen(self) -> bool:
        """Student components cannot: their tails give nearly every pair some responsibility."""
        return self.n_components >= _FEWEST_SCREENED and self.dof is None

    @cached_property
    def own(self) -> arranging.AroundOrigin:
        return arranging.around_origin(self.means, self.factors, self.arranged[2])

    def probe(self, chunk: Chunk, margin: float) -> Screening:
        """Whether to screen each member, from a chunk that holds a sample of the rows."""
        bounds = self.screen(chunk, self.own.everyone, margin).bounds
        assert bounds is not None
        n_pairs = (bounds[..., 1] - bounds[..., 0]).sum(1)
        n_rows = (chunk.weights[:, : chunk.length] > 0).sum(1)
        on = (n_pairs <= _FEW_PAIRS * self.n_components * n_rows).int()
        off = 1 - on
        unlisted = off[:, None, None].repeat(1, self.n_components, 2)  # all rows, or none
        far = unlisted * self.own.far
        return Screening(margin, on, off, Pairs(bounds=unlisted), Pairs(bounds=far))

    def score(self, chunk: Chunk) -> None:
        if screening := chunk.screening:
            chunk.pairs = self.screen(chunk, screening.on, screening.margin)
            self.score_pairs(chunk, chunk.pairs)
            self._score_around_origin(chunk, screening.off)
            self.score_pairs(chunk, screening.far)
        else:
            self._score_around_origin(chunk, self.own.everyone)
            self.score_pairs(chunk, Pairs(bounds=self.own.far))

    def accumulate(self, chunk: Chunk, sums: Tensor, cut: float) -> None:
        super().accumulate(chunk, sums, cut)
        if chunk.screening:
            self.accumulate_pairs(chunk, chunk.screening.unlisted, sums, cut)

    def screen(self, chunk: Chunk, wanted: Tensor, margin: float) -> Pairs:
        """Fill the table with upper bounds, and list the pairs that may be near a row's best."""
        floors = chunk.take("floors", self.batch, chunk.pitch)
        cells = chunk.take("cells", *chunk.table.shape, dtype=torch.int32)
        bounds = chunk.take("bounds", self.batch, self.n_components, 2, dtype=torch.int32)
        self._score_around_origin(chunk, wanted, floors)
        programs = self.batch * self.n_components
        segments = tiles.n_segments(programs, chunk.length)
        counts = chunk.take("counts", programs, tiles.MOST_SEGMENTS, dtype=torch.int32)
        for writes in range(segments == 1, 2):  # a later segment must know where its list begins
            launch(
                select, programs * segments, tiles.SELECTING,
                chunk.table, floors, chunk.weights, chunk.labels, wanted, counts, cells, bounds,
                self.n_components, segments, writes, *chunk.sizes, margin + _SAFETY,
            )  # fmt: skip
        return Pairs(cells, bounds)

    def _score_around_origin(self, chunk: Chunk, wanted: Tensor, floors: Array = None) -> None:
        own, shared = self.own, device.shared_bytes(self.place.device)
        tile = tiles.for_shared_origin(self.tiles.width, shared, is_exact=floors is None)
        launch(
            score, chunk.n_tiles(tile), tile,
            chunk.rows, chunk.table, floors, wanted, own.origins, own.row_units,
            own.highs, own.lows, own.scales, own.shifts, own.gains, own.slacks, self.addends,
            self.n_components, self.n_factors, *chunk.sizes,
            WIDTH=self.tiles.width, FARTHEST=self.farthest,
        )  # fmt: skip


@triton.jit
def _hold(
    rows: tensor, origin: tensor, units: tensor, WIDTH: constexpr, BLOCK_D: constexpr
) -> tl.tuple:
    """Tiles of high and of low halves, what undoes each row's scale, and each row's length."""
    pieces, largest = (), tl.zeros(rows.shape, tl.float32)
    for first in tl.static_range(0, WIDTH, BLOCK_D):
        d = first + tl.arange(0, BLOCK_D)[None, :]
        z = (tl.load(rows[:, None] + d) - tl.load(origin + d)) * tl.load(units + d)
        pieces += (z,)
        largest = tl.maximum(largest, tl.max(tl.abs(z), axis=1))
    up, down = halves.scales(largest)
    highs, lows, squares = (), (), tl.zeros_like(largest)
    for i in tl.static_range(len(pieces)):
        scaled = pieces[i] * up[:, None]
        high, low = halves.split(scaled)
        highs += (high,)
        lows += (low,)
        squares += tl.sum(scaled * scaled, axis=1)
    return highs, lows, down, tl.sqrt(squares) * down


@triton.jit
def _distances(
    highs: tl.tuple, lows: tl.tuple, scale: tensor, factor_high: tensor, factor_low: tensor,
    shift: tensor, WIDTH: constexpr, EXACT: constexpr,
) -> tensor:  # fmt: skip
    SIDE: constexpr = WIDTH // len(highs)
    d = tl.arange(0, SIDE)
    squares = tl.zeros(highs[0].shape, tl.float32)
    for j in tl.static_range(len(highs)):
        white = tl.zeros(highs[0].shape, tl.float32)
        for i in tl.static_range(j + 1):  # the rest of the factor is zero
            entries = (j * SIDE + d)[None, :] * WIDTH + (i * SIDE + d)[:, None]
            high = tl.load(factor_high + entries)
            if EXACT:
                white = tl.dot(
                    highs[i], tl.load(factor_low + entries), tl.dot(lows[i], high, white)
                )
            white = tl.dot(highs[i], high, white)
        white = white * scale[:, None] - tl.load(shift + j * SIDE + d)[None, :]
        squares += white * white
    return tl.sum(squares, axis=1)


@triton.jit(do_not_specialize=["n_components", "n_factors", "depth"])
def score(
    rows: tensor, table: tensor, floors: tensor, wanted: tensor,
    origins: tensor, units: tensor, factor_highs: tensor, factor_lows: tensor, scales: tensor,
    shifts: tensor, gains: tensor, slacks: tensor, constants: tensor,
    n_components: tensor, n_factors: tensor,
    depth: tensor, length: tensor, pitch: tensor, set_pitch: tensor,
    WIDTH: constexpr, FARTHEST: constexpr, BLOCK_D: constexpr, BLOCK_N: constexpr,
) -> None:  # fmt: skip
    """Score the members that are `wanted`: exactly, or if there are `floors` (B, pitch), roughly.

    A rough table holds upper bounds, and a row's floor is a lower bound of its best score.
    """
    member, _, n = tile_of(tl.program_id(0), length, BLOCK_N)
    if tl.load(wanted + member) == 0:
        return
    rows += (member * set_pitch + n) * WIDTH
    highs, lows, down, lengths = _hold(
        rows, origins + member * WIDTH, units + member * WIDTH, WIDTH, BLOCK_D
    )
    floor = tl.full((BLOCK_N,), NOTHING, tl.float32)
    for k in range(n_components):
        slot, own = member * n_components + k, member * n_factors + tl.minimum(k, n_factors - 1)
        distances = _distances(
            highs, lows, down * tl.load(scales + own), factor_highs + own * WIDTH * WIDTH,
            factor_lows + own * WIDTH * WIDTH, shifts + slot * WIDTH, WIDTH, floors is None,
        )  # fmt: skip
        constant = tl.load(constants + slot)
        if floors is not None:
            root = tl.sqrt(distances)
            doubt = ROUGHNESS * tl.load(gains + own) * lengths
            doubt += tl.load(slacks + slot) + _ROUNDING * root
            least, most = tl.where(root > doubt, root - doubt, 0), root + doubt
            floor = tl.maximum(floor, constant + bounded(-0.5 * most * most, FARTHEST))
            distances = least * least
        scores = constant + bounded(-0.5 * distances, FARTHEST)
        tl.store(table + (member * depth + k) * pitch + n, scores)
    if floors is not None:
        tl.store(floors + member * pitch + n, floor)


@triton.jit(do_not_specialize=["n_components", "n_segments", "writes", "depth"])
def select(
    table: tensor, floors: tensor, weights: tensor, labels: tensor, wanted: tensor,
    counts: tensor, cells: tensor, bounds: tensor,
    n_components: tensor, n_segments: tensor, writes: tensor,
    depth: tensor, length: tensor, pitch: tensor, set_pitch: tensor, margin: tensor,
    BLOCK_N: constexpr,
) -> None:  # fmt: skip
    """List, in order, the rows for which a component may score within `margin` of the best.

    A program takes one component and one segment of the rows. The first launch only counts each
    segment's rows, and the second one `writes` them after those of the earlier segments.
    """
    slot, segment = (tl.program_id(0) // n_segments).to(tl.int64), tl.program_id(0) % n_segments
    member, k = slot // n_components, (slot % n_components).to(tl.int32)
    table, cells = table + member * depth * pitch, cells + member * depth * pitch
    counts, earlier = counts + slot * _MOST_SEGMENTS, tl.arange(0, _MOST_SEGMENTS)
    begin = k * pitch + tl.sum(tl.load(counts + earlier, earlier < segment * writes, 0))
    size, end = tl.cdiv(length, n_segments), begin
    stop = tl.where(tl.load(wanted + member) != 0, tl.minimum((segment + 1) * size, length), 0)
    for start in range(segment * size, stop, BLOCK_N):
        n = start + tl.arange(0, BLOCK_N)
        real = tl.load(weights + member * set_pitch + n, n < stop, 0) > 0
        label = tl.load(labels + member * set_pitch + n, real, 0)
        floor = tl.load(floors + member * pitch + n, real, 0)
        near = tl.load(table + k * pitch + n, real, 0) >= floor - margin
        kept = real & tl.where(label < 0, near, label == k)
        if writes != 0:
            tl.store(cells + end + tl.cumsum(kept.to(tl.int32), 0) - 1, k * pitch + n, kept)
        end += tl.sum(kept.to(tl.int32))
    if writes == 0:
        tl.store(counts + segment, end - begin)
    elif segment == n_segments - 1:
        tl.store(bounds + 2 * slot, k * pitch)
        tl.store(bounds + 2 * slot + 1, end)
