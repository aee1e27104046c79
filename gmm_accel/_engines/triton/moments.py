"""The third kernel: each program adds the moments of a run of rows to float64 sums of its own.

No two programs share a sum, so there are no atomics and the order of additions is fixed. The sums
of one component are a matrix HEIGHT wide: its second moment, then a row for the first, then a row
that begins with its count. With products they are one row, the sums of [z, z², 1].

A `chunk` is the staged columns, the table of scores, its summary, and the pitch of all three.
A `run` is the first and the last tile of rows, the last excluded.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from .products import dot, lopsided_gram


@triton.jit
def _load(chunk: tl.tuple, d: tensor, n: tensor) -> tensor:
    columns, _, _, pitch = chunk
    return tl.load(columns + d * pitch + n)


@triton.jit
def _shares(chunk: tl.tuple, k: tensor, n: tensor, HARD: constexpr) -> tensor:
    """The weighted responsibilities of components k for rows n."""
    _, table, summary, pitch = chunk
    top, scale = tl.load(summary + n), tl.load(summary + pitch + n)
    if HARD:
        return tl.where(top == k, scale, 0)
    else:  # noqa: RET505 (Triton compiles whatever follows a return)
        return tl.exp(tl.load(table + k * pitch + n) - top) * scale


@triton.jit
def _add(sums: tensor, values: tensor, mask: tensor = None) -> None:
    tl.store(sums, tl.load(sums, mask=mask) + values.to(tl.float64), mask=mask)


@triton.jit
def _unrolled(
    chunk: tl.tuple, run: tl.tuple, k: tensor, centres: tensor, sums: tensor,
    HEIGHT: constexpr, BLOCK_N: constexpr, HARD: constexpr,
) -> None:  # fmt: skip
    """Plain arithmetic: each thread keeps every moment of its own rows until the end."""
    count = tl.zeros((BLOCK_N,), centres.dtype.element_ty)
    centre, first, second = (), (), ()
    for i in tl.static_range(HEIGHT):
        centre += (tl.load(centres + i),)
        first += (count,)
        for _ in tl.static_range(i + 1):
            second += (count,)
    for tile in range(run[0], run[1]):
        n = tile * BLOCK_N + tl.arange(0, BLOCK_N)
        shares = _shares(chunk, k, n, HARD)
        offsets, new_first, new_second = (), (), ()
        for i in tl.static_range(HEIGHT):
            offsets += (_load(chunk, i, n) - centre[i],)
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
def _whole(
    chunk: tl.tuple, run: tl.tuple, k: tensor, centres: tensor, sums: tensor,
    HEIGHT: constexpr, BLOCK_N: constexpr, HARD: constexpr,
) -> None:  # fmt: skip
    """A second moment that fits one tile, on tensor cores, as the Gram matrix of scaled offsets."""
    d = tl.arange(0, HEIGHT)
    centre = tl.load(centres + d)[:, None]
    count = tl.zeros((1, BLOCK_N), centre.dtype)
    first = tl.zeros((HEIGHT, BLOCK_N), centre.dtype)
    second = tl.zeros((HEIGHT, HEIGHT), centre.dtype)
    for tile in range(run[0], run[1]):
        n = tile * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
        roots = tl.sqrt(_shares(chunk, k, n, HARD))
        scaled = (_load(chunk, d[:, None], n) - centre) * roots
        count += roots * roots
        first += roots * scaled
        second += lopsided_gram(scaled)
    _add(sums + d[:, None] * HEIGHT + d[None, :], (second + tl.trans(second)) * 0.5)
    _add(sums + HEIGHT * HEIGHT + d, tl.sum(first, axis=1))
    _add(sums + (HEIGHT + 1) * HEIGHT, tl.sum(count))


@triton.jit
def _tiled(
    chunk: tl.tuple, run: tl.tuple, k: tensor, centres: tensor, sums: tensor, piece: tensor,
    HEIGHT: constexpr, BLOCK_D: constexpr, BLOCK_N: constexpr, HARD: constexpr,
) -> None:  # fmt: skip
    """One tile of a larger second moment's lower triangle, on tensor cores."""
    down = ((tl.sqrt(8.0 * piece + 1.5) - 1) / 2).to(tl.int32)
    across = piece - down * (down + 1) // 2
    i, j = down * BLOCK_D + tl.arange(0, BLOCK_D), across * BLOCK_D + tl.arange(0, BLOCK_D)
    left, right = tl.load(centres + i)[:, None], tl.load(centres + j)[:, None]
    count = tl.zeros((1, BLOCK_N), left.dtype)
    first = tl.zeros((BLOCK_D, BLOCK_N), left.dtype)
    second = tl.zeros((BLOCK_D, BLOCK_D), left.dtype)
    for tile in range(run[0], run[1]):
        n = tile * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
        shares = _shares(chunk, k, n, HARD)
        weighted = (_load(chunk, i[:, None], n) - left) * shares
        count += shares
        first += weighted
        second += dot(weighted, tl.trans(_load(chunk, j[:, None], n) - right))
    _add(sums + i[:, None] * HEIGHT + j[None, :], second)
    if down == across:
        _add(sums + HEIGHT * HEIGHT + i, tl.sum(first, axis=1))
    else:
        _add(sums + j[None, :] * HEIGHT + i[:, None], second)
    if piece == 0:
        _add(sums + (HEIGHT + 1) * HEIGHT, tl.sum(count))


@triton.jit
def _diagonal(
    chunk: tl.tuple, run: tl.tuple, k: tensor, centres: tensor, sums: tensor, piece: tensor,
    HEIGHT: constexpr, BLOCK_D: constexpr, BLOCK_N: constexpr, HARD: constexpr,
) -> None:  # fmt: skip
    d = piece * BLOCK_D + tl.arange(0, BLOCK_D)
    centre = tl.load(centres + d)[:, None]
    count, first = tl.zeros((BLOCK_N,), centre.dtype), tl.zeros((BLOCK_D, BLOCK_N), centre.dtype)
    second = tl.zeros_like(first)
    for tile in range(run[0], run[1]):
        n = tile * BLOCK_N + tl.arange(0, BLOCK_N)
        shares = _shares(chunk, k, n, HARD)
        offsets = _load(chunk, d[:, None], n[None, :]) - centre
        weighted = offsets * shares[None, :]
        count, first, second = count + shares, first + weighted, second + weighted * offsets
    _add(sums + d, tl.sum(second, axis=1))
    _add(sums + HEIGHT + d, tl.sum(first, axis=1))
    if piece == 0:
        _add(sums + 2 * HEIGHT, tl.sum(count))


@triton.jit
def _products(
    chunk: tl.tuple, run: tl.tuple, first: tensor, sums: tensor, piece: tensor,
    HEIGHT: constexpr, BLOCK_D: constexpr, BLOCK_K: constexpr, BLOCK_N: constexpr, HARD: constexpr,
) -> None:  # fmt: skip
    columns, _, _, pitch = chunk
    k, d = tl.arange(0, BLOCK_K)[:, None], piece * BLOCK_D + tl.arange(0, BLOCK_D)[None, :]
    total = tl.zeros((BLOCK_K, BLOCK_D), columns.dtype.element_ty)
    for tile in range(run[0], run[1]):
        n = tile * BLOCK_N + tl.arange(0, BLOCK_N)
        shares = _shares(chunk, first + k, n[None, :], HARD)
        total += dot(shares, tl.load(columns + d * pitch + n[:, None], mask=d < HEIGHT, other=0))
    _add(sums + k * HEIGHT + d, total, d < HEIGHT)


@triton.jit(
    do_not_specialize=["batch", "n_components", "n_tiles", "pitch_tiles", "length", "own_rows"]
)
def accumulate(
    columns: tensor, table: tensor, summary: tensor, centres: tensor, sums: tensor,
    batch: tensor, n_components: tensor, n_tiles: tensor, pitch_tiles: tensor, length: tensor,
    own_rows: tensor, METHOD: constexpr, HEIGHT: constexpr, BLOCK_D: constexpr, BLOCK_K: constexpr,
    BLOCK_N: constexpr, HARD: constexpr, PIECES: constexpr, SUM_ROWS: constexpr,
) -> None:  # fmt: skip
    """Add to sums (runs, B, K, SUM_ROWS, HEIGHT). A run is `length` tiles of rows.

    Programs that read the same rows are neighbours, so that those come from the cache.
    """
    program, pitch = tl.program_id(0), pitch_tiles.to(tl.int64) * BLOCK_N
    piece, slot = program % PIECES, (program // PIECES).to(tl.int64) * BLOCK_K
    k, member = slot % n_components, slot // n_components % batch
    start = (slot // n_components // batch).to(tl.int32) * length
    run = start, tl.minimum(start + length, n_tiles)
    columns += member * own_rows * HEIGHT * pitch
    chunk = columns, table + member * n_components * pitch, summary + member * 3 * pitch, pitch
    centres += (member * n_components + k) * HEIGHT
    sums += slot * SUM_ROWS * HEIGHT
    if METHOD == "unrolled":
        _unrolled(chunk, run, k, centres, sums, HEIGHT, BLOCK_N, HARD)
    elif METHOD == "diagonal":
        _diagonal(chunk, run, k, centres, sums, piece, HEIGHT, BLOCK_D, BLOCK_N, HARD)
    elif METHOD == "products":
        _products(chunk, run, k, sums, piece, HEIGHT, BLOCK_D, BLOCK_K, BLOCK_N, HARD)
    elif PIECES == 1:
        _whole(chunk, run, k, centres, sums, HEIGHT, BLOCK_N, HARD)
    else:
        _tiled(chunk, run, k, centres, sums, piece, HEIGHT, BLOCK_D, BLOCK_N, HARD)
