"""The third kernel: each program adds the moments of a run of rows to float64 sums of its own.

No two programs share a sum, so there are no atomics and the order of additions is fixed. The sums
of one component are a matrix HEIGHT wide: its second moment, then a row for the first, then a row
that begins with its count. With products they are one row, the sums of [z, z², 1].
"""

import triton
import triton.language as tl

from .products import dot


@triton.jit
def _shares(table, summary, pitch, k, n, HARD: tl.constexpr):
    """The weighted responsibilities of components k for rows n."""
    top, scale = tl.load(summary + n), tl.load(summary + pitch + n)
    if HARD:
        return tl.where(top == k, scale, 0)
    else:  # noqa: RET505 (Triton compiles whatever follows a return)
        return tl.exp(tl.load(table + k * pitch + n) - top) * scale


@triton.jit
def _add(sums, values, mask=None):
    tl.store(sums, tl.load(sums, mask=mask) + values.to(tl.float64), mask=mask)


@triton.jit
def _unrolled(
    columns,
    table,
    summary,
    pitch,
    centres,
    sums,
    k,
    start,
    stop,
    HEIGHT: tl.constexpr,
    BLOCK_N: tl.constexpr,
    HARD: tl.constexpr,
):
    """Plain arithmetic: each thread keeps every moment of its own rows until the end."""
    count = tl.zeros((BLOCK_N,), table.dtype.element_ty)
    centre, first, second = (), (), ()
    for i in tl.static_range(HEIGHT):
        centre += (tl.load(centres + i),)
        first += (count,)
        for _ in tl.static_range(i + 1):
            second += (count,)
    for tile in range(start, stop):
        n = tile * BLOCK_N + tl.arange(0, BLOCK_N)
        shares = _shares(table, summary, pitch, k, n, HARD)
        offsets, new_first, new_second = (), (), ()
        for i in tl.static_range(HEIGHT):
            offsets += (tl.load(columns + i * pitch + n) - centre[i],)
            weighted = shares * offsets[i]
            new_first += (first[i] + weighted,)
            for j in tl.static_range(i + 1):
                new_second += (second[i * (i + 1) // 2 + j] + weighted * offsets[j],)
        count, first, second = count + shares, new_first, new_second
    place = tl.arange(0, 128)
    totals = tl.where(place == (HEIGHT + 1) * HEIGHT, tl.sum(count), 0)
    for i in tl.static_range(HEIGHT):
        totals = tl.where(place == HEIGHT * HEIGHT + i, tl.sum(first[i]), totals)
        for j in tl.static_range(i + 1):
            here = (place == i * HEIGHT + j) | (place == j * HEIGHT + i)
            totals = tl.where(here, tl.sum(second[i * (i + 1) // 2 + j]), totals)
    _add(sums + place, totals, place < (HEIGHT + 2) * HEIGHT)


@triton.jit
def _tiled(
    columns,
    table,
    summary,
    pitch,
    centres,
    sums,
    k,
    start,
    stop,
    piece,
    HEIGHT: tl.constexpr,
    BLOCK_D: tl.constexpr,
    BLOCK_N: tl.constexpr,
    HARD: tl.constexpr,
):
    """One tile of the second moment's lower triangle, on tensor cores."""
    down = ((tl.sqrt(8.0 * piece + 1.5) - 1) / 2).to(tl.int32)
    across = piece - down * (down + 1) // 2
    i, j = down * BLOCK_D + tl.arange(0, BLOCK_D), across * BLOCK_D + tl.arange(0, BLOCK_D)
    left, right = tl.load(centres + i)[:, None], tl.load(centres + j)[None, :]
    count = tl.zeros((BLOCK_N,), table.dtype.element_ty)
    first, second = tl.zeros((BLOCK_D,), count.dtype), tl.zeros((BLOCK_D, BLOCK_D), count.dtype)
    for tile in range(start, stop):
        n = tile * BLOCK_N + tl.arange(0, BLOCK_N)
        shares = _shares(table, summary, pitch, k, n, HARD)
        weighted = (tl.load(columns + i[:, None] * pitch + n[None, :]) - left) * shares[None, :]
        second += dot(weighted, tl.load(columns + j[None, :] * pitch + n[:, None]) - right)
        first += tl.sum(weighted, axis=1)
        count += shares
    _add(sums + i[:, None] * HEIGHT + j[None, :], second)
    if down == across:
        _add(sums + HEIGHT * HEIGHT + i, first)
    else:
        _add(sums + j[None, :] * HEIGHT + i[:, None], second)
    if piece == 0:
        _add(sums + (HEIGHT + 1) * HEIGHT, tl.sum(count))


@triton.jit
def _diagonal(
    columns,
    table,
    summary,
    pitch,
    centres,
    sums,
    k,
    start,
    stop,
    piece,
    HEIGHT: tl.constexpr,
    BLOCK_D: tl.constexpr,
    BLOCK_N: tl.constexpr,
    HARD: tl.constexpr,
):
    d = piece * BLOCK_D + tl.arange(0, BLOCK_D)
    centre, count = tl.load(centres + d)[:, None], tl.zeros((BLOCK_N,), table.dtype.element_ty)
    first, second = (
        tl.zeros((BLOCK_D, BLOCK_N), count.dtype),
        tl.zeros((BLOCK_D, BLOCK_N), count.dtype),
    )
    for tile in range(start, stop):
        n = tile * BLOCK_N + tl.arange(0, BLOCK_N)
        shares = _shares(table, summary, pitch, k, n, HARD)
        offsets = tl.load(columns + d[:, None] * pitch + n[None, :]) - centre
        weighted = offsets * shares[None, :]
        count, first, second = count + shares, first + weighted, second + weighted * offsets
    _add(sums + d, tl.sum(second, axis=1))
    _add(sums + HEIGHT + d, tl.sum(first, axis=1))
    if piece == 0:
        _add(sums + 2 * HEIGHT, tl.sum(count))


@triton.jit
def _products(
    columns,
    table,
    summary,
    pitch,
    sums,
    first,
    start,
    stop,
    piece,
    HEIGHT: tl.constexpr,
    BLOCK_D: tl.constexpr,
    BLOCK_K: tl.constexpr,
    BLOCK_N: tl.constexpr,
    HARD: tl.constexpr,
):
    k, d = tl.arange(0, BLOCK_K)[:, None], piece * BLOCK_D + tl.arange(0, BLOCK_D)[None, :]
    total = tl.zeros((BLOCK_K, BLOCK_D), table.dtype.element_ty)
    for tile in range(start, stop):
        n = tile * BLOCK_N + tl.arange(0, BLOCK_N)
        shares = _shares(table, summary, pitch, first + k, n[None, :], HARD)
        total += dot(shares, tl.load(columns + d * pitch + n[:, None], mask=d < HEIGHT, other=0))
    _add(sums + k * HEIGHT + d, total, d < HEIGHT)


@triton.jit(
    do_not_specialize=["batch", "n_components", "n_tiles", "pitch_tiles", "run", "own_rows"]
)
def accumulate(
    columns, table, summary, centres, sums, batch, n_components, n_tiles, pitch_tiles, run, own_rows,
    METHOD: tl.constexpr, HEIGHT: tl.constexpr, BLOCK_D: tl.constexpr, BLOCK_K: tl.constexpr,
    BLOCK_N: tl.constexpr, HARD: tl.constexpr, PIECES: tl.constexpr, SUM_ROWS: tl.constexpr,
):  # fmt: skip
    """Add to sums (splits, B, K, SUM_ROWS, HEIGHT). A split is `run` tiles of rows.

    Programs that read the same rows are neighbours, so that those come from the cache.
    """
    program, pitch = tl.program_id(0), pitch_tiles.to(tl.int64) * BLOCK_N
    piece, slot = program % PIECES, (program // PIECES).to(tl.int64) * BLOCK_K
    k, member, split = (
        slot % n_components,
        slot // n_components % batch,
        slot // n_components // batch,
    )
    start = split.to(tl.int32) * run
    stop = tl.minimum(start + run, n_tiles)
    columns += member * own_rows * HEIGHT * pitch
    table += member * n_components * pitch
    summary += member * 3 * pitch
    centres += (member * n_components + k) * HEIGHT
    sums += slot * SUM_ROWS * HEIGHT
    if METHOD == "unrolled":
        _unrolled(
            columns, table, summary, pitch, centres, sums, k, start, stop, HEIGHT, BLOCK_N, HARD
        )
    elif METHOD == "tiled":
        _tiled(
            columns,
            table,
            summary,
            pitch,
            centres,
            sums,
            k,
            start,
            stop,
            piece,
            HEIGHT,
            BLOCK_D,
            BLOCK_N,
            HARD,
        )
    elif METHOD == "diagonal":
        _diagonal(
            columns,
            table,
            summary,
            pitch,
            centres,
            sums,
            k,
            start,
            stop,
            piece,
            HEIGHT,
            BLOCK_D,
            BLOCK_N,
            HARD,
        )
    else:
        _products(
            columns,
            table,
            summary,
            pitch,
            sums,
            k,
            start,
            stop,
            piece,
            HEIGHT,
            BLOCK_D,
            BLOCK_K,
            BLOCK_N,
            HARD,
        )
