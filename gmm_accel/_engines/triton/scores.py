"""The second kernel: score a tile of rows under every component, with a running log-sum-exp."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from .products import dot


@triton.jit
def _tile(columns: tensor, pitch: tensor, first: tensor, BLOCK_D: constexpr) -> tensor:
    """Some columns of this program's rows: (rows, BLOCK_D)."""
    return tl.load(columns[:, None] + (first + tl.arange(0, BLOCK_D))[None, :] * pitch)


@triton.jit
def _whitened(
    x: tensor, means: tensor, lower: tensor, i: tensor, j: tensor, HEIGHT: constexpr
) -> tensor:
    """What the tile of columns from i adds to the whitened columns from j."""
    d = tl.arange(0, x.shape[1])
    factor = tl.load(lower + (j + d)[None, :] * HEIGHT + (i + d)[:, None])
    return dot(x - tl.load(means + i + d)[None, :], factor)


@triton.jit
def _unrolled(x: tl.tuple, means: tensor, lower: tensor, HEIGHT: constexpr) -> tensor:
    """A squared distance in plain arithmetic, from a tuple of columns."""
    offsets = ()
    total = tl.zeros_like(x[0])
    for j in tl.static_range(HEIGHT):
        offsets += (x[j] - tl.load(means + j),)
        white = offsets[0] * tl.load(lower + j * HEIGHT)
        for i in tl.static_range(1, j + 1):
            white += offsets[i] * tl.load(lower + j * HEIGHT + i)
        total += white * white
    return total


@triton.jit
def _held(
    x: tl.tuple, means: tensor, lower: tensor, HEIGHT: constexpr, BLOCK_D: constexpr
) -> tensor:
    """A squared distance on tensor cores, from a tuple of tiles that stay in registers."""
    total = tl.zeros((x[0].shape[0],), x[0].dtype)
    for j in tl.static_range(HEIGHT // BLOCK_D):
        white = _whitened(x[0], means, lower, 0, j * BLOCK_D, HEIGHT)
        for i in tl.static_range(1, j + 1):
            white += _whitened(x[i], means, lower, i * BLOCK_D, j * BLOCK_D, HEIGHT)
        total += tl.sum(white * white, axis=1)
    return total


@triton.jit
def _tiled(
    columns: tensor, pitch: tensor, means: tensor, lower: tensor,
    HEIGHT: constexpr, BLOCK_D: constexpr,
) -> tensor:  # fmt: skip
    """The same for rows too wide to hold. Both skip the factor's zero triangle."""
    total = tl.zeros(columns.shape, means.dtype.element_ty)
    for j in range(0, HEIGHT, BLOCK_D):
        white = tl.zeros((columns.shape[0], BLOCK_D), total.dtype)
        for i in range(0, j + BLOCK_D, BLOCK_D):
            white += _whitened(_tile(columns, pitch, i, BLOCK_D), means, lower, i, j, HEIGHT)
        total += tl.sum(white * white, axis=1)
    return total


@triton.jit
def _diagonal(
    columns: tensor, pitch: tensor, means: tensor, factors: tensor, HEIGHT: constexpr
) -> tensor:
    total = tl.zeros(columns.shape, means.dtype.element_ty)
    for d in range(HEIGHT):
        white = (tl.load(columns + d * pitch) - tl.load(means + d)) * tl.load(factors + d)
        total += white * white
    return total


@triton.jit
def _products(
    columns: tensor, pitch: tensor, coefficients: tensor, k: tensor,
    HEIGHT: constexpr, BLOCK_D: constexpr,
) -> tensor:  # fmt: skip
    """The scores (rows, components) of several diagonal components, less their constants."""
    coefficients += k[None, :] * HEIGHT + tl.arange(0, BLOCK_D)[:, None]
    total = tl.zeros((columns.shape[0], k.shape[0]), coefficients.dtype.element_ty)
    for i in range(0, HEIGHT, BLOCK_D):
        total += dot(_tile(columns, pitch, i, BLOCK_D), tl.load(coefficients + i))
    return total


@triton.jit(do_not_specialize=["n_components", "n_tiles", "pitch_tiles", "own_rows", "own_factors"])
def score(
    columns: tensor, row_weights: tensor, means: tensor, factors: tensor, constants: tensor,
    table: tensor, summary: tensor, log_likelihoods: tensor,
    n_components: tensor, n_tiles: tensor, pitch_tiles: tensor,
    own_rows: tensor, own_factors: tensor,
    METHOD: constexpr, HEIGHT: constexpr, BLOCK_D: constexpr, BLOCK_K: constexpr,
    BLOCK_N: constexpr, HARD: constexpr, FARTHEST: constexpr,
) -> None:  # fmt: skip
    """Write the scores to table (B, K, pitch), and to summary (B, 3, pitch) what normalises them.

    The summary's rows are the top score (if HARD, the label), the weight over the total odds, and
    the log-density. `own_rows` is 1 if each member has its own, and `own_factors` each component.
    """
    program, pitch = tl.program_id(0).to(tl.int64), pitch_tiles.to(tl.int64) * BLOCK_N
    member, tile = program // n_tiles, program % n_tiles
    dtype: constexpr = table.dtype.element_ty
    n = tile * BLOCK_N + tl.arange(0, BLOCK_N)
    columns += member * own_rows * HEIGHT * pitch + n
    means += member * n_components * HEIGHT
    size: constexpr = HEIGHT if METHOD == "diagonal" else HEIGHT * HEIGHT
    factors += member * (1 + own_factors * (n_components - 1)) * size
    constants += member * n_components
    table += member * n_components * pitch + n
    x = ()
    if METHOD == "unrolled":
        for d in tl.static_range(HEIGHT):
            x += (tl.load(columns + d * pitch),)
    elif METHOD == "held":
        for d in tl.static_range(0, HEIGHT, BLOCK_D):
            x += (_tile(columns, pitch, d, BLOCK_D),)

    lowest = tl.full((BLOCK_N,), -FARTHEST, dtype)
    top, total, label = 4 * lowest, tl.zeros_like(lowest), tl.zeros((BLOCK_N,), tl.int32)
    for first in range(0, n_components, BLOCK_K):
        if METHOD == "products":
            k = first + tl.arange(0, BLOCK_K)
            scores = _products(columns, pitch, means, k, HEIGHT, BLOCK_D)
            scores = tl.where(scores > lowest[:, None], scores, lowest[:, None])
            scores += tl.load(constants + k)[None, :]
            tl.store(table[:, None] + k[None, :] * pitch, scores)
            best = tl.max(scores, axis=1)
            if HARD:
                label = tl.where(best > top, first + tl.argmax(scores, axis=1), label)
            best = tl.maximum(best, top)
            total = total * tl.exp(top - best) + tl.sum(tl.exp(scores - best[:, None]), axis=1)
        else:
            mean, factor = means + first * HEIGHT, factors + first * own_factors.to(tl.int64) * size
            if METHOD == "unrolled":
                distances = _unrolled(x, mean, factor, HEIGHT)
            elif METHOD == "held":
                distances = _held(x, mean, factor, HEIGHT, BLOCK_D)
            elif METHOD == "tiled":
                distances = _tiled(columns, pitch, mean, factor, HEIGHT, BLOCK_D)
            else:
                distances = _diagonal(columns, pitch, mean, factor, HEIGHT)
            scores = -0.5 * distances
            scores = tl.where(scores > lowest, scores, lowest) + tl.load(constants + first)
            tl.store(table + first * pitch, scores)
            label, best = tl.where(scores > top, first, label), tl.maximum(scores, top)
            odds = tl.exp(-tl.abs(scores - top))
            total = tl.where(scores > top, total * odds + 1, total + odds)
        top = best

    weight = tl.load(row_weights + member * own_rows * pitch + n)
    if HARD:
        log_density, top, total = top, label.to(dtype), 1
    else:
        log_density = top + tl.log(total)
    summary += member * 3 * pitch + n
    tl.store(summary, top)
    tl.store(summary + pitch, weight / total)
    tl.store(summary + 2 * pitch, log_density)
    running = log_likelihoods + member * pitch_tiles + tile
    tl.store(running, tl.load(running) + tl.sum((weight * log_density).to(tl.float64)))
