"""The second kernel: score a tile of rows under every component, with a running log-sum-exp."""

import triton
import triton.language as tl

from .products import dot


@triton.jit
def _unrolled(x, means, lower, HEIGHT: tl.constexpr):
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
def _tiled(columns, pitch, means, lower, HEIGHT: tl.constexpr, BLOCK_D: tl.constexpr):
    """A squared distance on tensor cores, by the tiles of the triangle alone."""
    d = tl.arange(0, BLOCK_D)
    total = tl.zeros(columns.shape, means.dtype.element_ty)
    for j in range(0, HEIGHT, BLOCK_D):
        white = tl.zeros((columns.shape[0], BLOCK_D), total.dtype)
        for i in range(0, j + BLOCK_D, BLOCK_D):
            offsets = (
                tl.load(columns[:, None] + (i + d)[None, :] * pitch)
                - tl.load(means + i + d)[None, :]
            )
            white += dot(offsets, tl.load(lower + (j + d)[None, :] * HEIGHT + (i + d)[:, None]))
        total += tl.sum(white * white, axis=1)
    return total


@triton.jit
def _diagonal(columns, pitch, means, factors, HEIGHT: tl.constexpr):
    total = tl.zeros(columns.shape, means.dtype.element_ty)
    for d in range(HEIGHT):
        white = (tl.load(columns + d * pitch) - tl.load(means + d)) * tl.load(factors + d)
        total += white * white
    return total


@triton.jit
def _products(columns, pitch, coefficients, k, HEIGHT: tl.constexpr, BLOCK_D: tl.constexpr):
    """The scores (rows, components) of several diagonal components, less their constants."""
    d = tl.arange(0, BLOCK_D)
    total = tl.zeros((columns.shape[0], k.shape[0]), coefficients.dtype.element_ty)
    for i in range(0, HEIGHT, BLOCK_D):
        features = tl.load(columns[:, None] + (i + d)[None, :] * pitch)
        total += dot(features, tl.load(coefficients + k[None, :] * HEIGHT + (i + d)[:, None]))
    return total


@triton.jit(do_not_specialize=["n_components", "n_tiles", "pitch_tiles", "own_rows", "own_factors"])
def score(
    columns, row_weights, means, factors, constants, table, summary, log_likelihoods,
    n_components, n_tiles, pitch_tiles, own_rows, own_factors,
    METHOD: tl.constexpr, HEIGHT: tl.constexpr, BLOCK_D: tl.constexpr, BLOCK_K: tl.constexpr,
    BLOCK_N: tl.constexpr, HARD: tl.constexpr, FARTHEST: tl.constexpr,
):  # fmt: skip
    """Write the scores to table (B, K, pitch), and to summary (B, 3, pitch) what normalises them.

    The summary's rows are the top score (if HARD, the label), the weight over the total odds, and
    the log-density. `own_rows` is 1 if each member has its own, and `own_factors` each component.
    """
    program, pitch = tl.program_id(0).to(tl.int64), pitch_tiles.to(tl.int64) * BLOCK_N
    member, tile = program // n_tiles, program % n_tiles
    dtype: tl.constexpr = table.dtype.element_ty
    n = tile * BLOCK_N + tl.arange(0, BLOCK_N)
    columns += member * own_rows * HEIGHT * pitch + n
    means += member * n_components * HEIGHT
    size: tl.constexpr = HEIGHT if METHOD == "diagonal" else HEIGHT * HEIGHT
    factors += member * (1 + own_factors * (n_components - 1)) * size
    constants += member * n_components
    table += member * n_components * pitch + n
    if METHOD == "unrolled":
        x = ()
        for d in tl.static_range(HEIGHT):
            x += (tl.load(columns + d * pitch),)

    lowest = tl.full((BLOCK_N,), -FARTHEST, dtype)
    top, total, label = 4 * lowest, tl.zeros_like(lowest), tl.zeros((BLOCK_N,), tl.int32)
    for first in range(0, n_components, BLOCK_K):
        if METHOD == "products":
            k = first + tl.arange(0, BLOCK_K)
            scores = _products(columns, pitch, means, k, HEIGHT, BLOCK_D)
            scores = (
                tl.where(scores > lowest[:, None], scores, lowest[:, None])
                + tl.load(constants + k)[None, :]
            )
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
    log_likelihoods += member * pitch_tiles + tile
    tl.store(
        log_likelihoods, tl.load(log_likelihoods) + tl.sum((weight * log_density).to(tl.float64))
    )
