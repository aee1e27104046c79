"""Dense float32 scores from rows that are split into halves once, around one origin.

With three products they are exact, for components that lie near the origin. With one they are a
screen: it bounds each score from both sides, and `select` lists the pairs that can count.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from . import halves
from .normalising import NOTHING, bounded

# The relative error of a sum of products of high halves. Each operand is off by 2⁻¹¹. A sixteenth
# more covers the rest: the offsets' rounding, underflow, and truncation in a sum of 128 terms.
ROUGHNESS = constexpr(2.0**-10 * (1 + 1 / 16))
# And that of the root of a float32 sum of 128 squares.
_ROUNDING = constexpr(2.0**-16)
MOST_SEGMENTS = constexpr(128)


@triton.jit
def _hold(
    rows: tensor, origin: tensor, units: tensor, WIDTH: constexpr, BLOCK_D: constexpr
) -> tl.tuple:
    """Tiles of high and of low halves, what undoes each row's scale, and each row's length."""
    tiles, largest = (), tl.zeros(rows.shape, tl.float32)
    for first in tl.static_range(0, WIDTH, BLOCK_D):
        d = first + tl.arange(0, BLOCK_D)[None, :]
        z = (tl.load(rows[:, None] + d) - tl.load(origin + d)) * tl.load(units + d)
        tiles, largest = tiles + (z,), tl.maximum(largest, tl.max(tl.abs(z), axis=1))  # noqa: RUF005
    up, down = halves.scales(largest)
    highs, lows, squares = (), (), tl.zeros_like(largest)
    for i in tl.static_range(len(tiles)):
        scaled = tiles[i] * up[:, None]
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

    Then the table gets upper bounds, and a row's floor is a lower bound of its best score.
    """
    program, n_tiles = tl.program_id(0).to(tl.int64), length // BLOCK_N
    member, n = program // n_tiles, program % n_tiles * BLOCK_N + tl.arange(0, BLOCK_N)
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
    counts, earlier = counts + slot * MOST_SEGMENTS, tl.arange(0, MOST_SEGMENTS)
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
