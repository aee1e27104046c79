"""Rows of a few columns, in plain arithmetic. They are staged by column, as (S, WIDTH, pitch).

A row is a tuple of columns. A component's moments are a tuple too: the count, the first moment,
and the second's lower triangle or diagonal.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from .normalising import LINES, add_to, bounded, responsibilities_of
from .pairs import assignment


@triton.jit
def offsets_from(x: tl.tuple, centre: tensor) -> tl.tuple:
    offsets = ()
    for d in tl.static_range(len(x)):
        offsets += (x[d] - tl.load(centre + d),)
    return offsets


@triton.jit
def distance(offsets: tl.tuple, factor: tensor, DENSE: constexpr) -> tensor:
    total = tl.zeros_like(offsets[0])
    for j in tl.static_range(len(offsets)):
        white = offsets[j] * tl.load(factor + (j * len(offsets) + j if DENSE else j))
        for i in tl.static_range(j if DENSE else 0):
            white += offsets[i] * tl.load(factor + i * len(offsets) + j)
        total += white * white
    return total


@triton.jit
def no_moments(zero: tensor, WIDTH: constexpr, DENSE: constexpr) -> tl.tuple:
    moments = ()
    for _ in tl.static_range(1 + WIDTH + (WIDTH * (WIDTH + 1) // 2 if DENSE else WIDTH)):
        moments += (zero,)
    return moments


@triton.jit
def with_rows(
    moments: tl.tuple, offsets: tl.tuple, responsibilities: tensor, DENSE: constexpr
) -> tl.tuple:
    """Each thread keeps every moment of its own rows until the end."""
    WIDTH: constexpr = len(offsets)
    first, second = (), ()
    for i in tl.static_range(WIDTH):
        weighted = responsibilities * offsets[i]
        first += (moments[1 + i] + weighted,)
        for j in tl.static_range(0 if DENSE else i, i + 1):
            second += (moments[1 + WIDTH + len(second)] + weighted * offsets[j],)
    return (moments[0] + responsibilities,) + first + second  # noqa: RUF005 (Triton cannot unpack)


@triton.jit
def add_moments(sums: tensor, moments: tl.tuple, WIDTH: constexpr, DENSE: constexpr) -> None:
    """Add to one component's sums, in a single store."""
    FIRST: constexpr = WIDTH * WIDTH if DENSE else WIDTH
    place = tl.arange(0, 128)
    totals = tl.where(place == FIRST + WIDTH, tl.sum(moments[0]), 0)
    for i in tl.static_range(WIDTH):
        totals = tl.where(place == FIRST + i, tl.sum(moments[1 + i]), totals)
        if DENSE:
            for j in tl.static_range(i + 1):
                here = (place == i * WIDTH + j) | (place == j * WIDTH + i)
                totals = tl.where(here, tl.sum(moments[1 + WIDTH + i * (i + 1) // 2 + j]), totals)
        else:
            totals = tl.where(place == i, tl.sum(moments[1 + WIDTH + i]), totals)
    add_to(sums + place, totals, place <= FIRST + WIDTH)


@triton.jit
def _load(columns: tensor, pitch: tensor, WIDTH: constexpr) -> tl.tuple:
    x = ()
    for d in tl.static_range(WIDTH):
        x += (tl.load(columns + d * pitch),)
    return x


@triton.jit(do_not_specialize=["n_components", "n_factors", "depth"])
def score(
    rows: tensor, table: tensor, means: tensor, factors: tensor, constants: tensor,
    n_components: tensor, n_factors: tensor,
    depth: tensor, length: tensor, pitch: tensor, set_pitch: tensor,
    WIDTH: constexpr, DENSE: constexpr, FARTHEST: constexpr, BLOCK_N: constexpr,
) -> None:  # fmt: skip
    program, n_tiles = tl.program_id(0).to(tl.int64), length // BLOCK_N
    member, n = program // n_tiles, program % n_tiles * BLOCK_N + tl.arange(0, BLOCK_N)
    x = _load(rows + member * set_pitch * WIDTH + n, pitch, WIDTH)
    for k in range(n_components):
        slot, own = member * n_components + k, member * n_factors + tl.minimum(k, n_factors - 1)
        factor = factors + own * (WIDTH * WIDTH if DENSE else WIDTH)
        distances = distance(offsets_from(x, means + slot * WIDTH), factor, DENSE)
        scores = tl.load(constants + slot) + bounded(-0.5 * distances, FARTHEST)
        tl.store(table + (member * depth + k) * pitch + n, scores)


@triton.jit(do_not_specialize=["batch", "n_components", "n_stripes", "depth"])
def accumulate(
    rows: tensor, table: tensor, summary: tensor, centres: tensor, sums: tensor,
    batch: tensor, n_components: tensor, n_stripes: tensor,
    depth: tensor, length: tensor, pitch: tensor, set_pitch: tensor, cut: tensor,
    WIDTH: constexpr, DENSE: constexpr, BLOCK_N: constexpr,
) -> None:  # fmt: skip
    stripe, member, k = assignment(tl.program_id(0), batch, n_components)
    rows += member * set_pitch * WIDTH
    table, summary = table + member * depth * pitch, summary + member * LINES * pitch
    centres += (member * n_components + k) * WIDTH
    moments = no_moments(tl.zeros((BLOCK_N,), rows.dtype.element_ty), WIDTH, DENSE)
    for tile in range(stripe, length // BLOCK_N, n_stripes):
        n = tile * BLOCK_N + tl.arange(0, BLOCK_N)
        offsets = offsets_from(_load(rows + n, pitch, WIDTH), centres)
        moments = with_rows(
            moments, offsets, responsibilities_of(table, summary, pitch, k, n, cut), DENSE
        )
    sums += tl.program_id(0).to(tl.int64) * (WIDTH + 2 if DENSE else 3) * WIDTH
    add_moments(sums, moments, WIDTH, DENSE)
