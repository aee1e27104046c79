"""The two serial kernels, compiled once for each dtype whatever the shape of the problem.

Both take a batch: rows (G, N, D), constants (B, K), and a model in one of three schemes.

    scheme     means               factors
    TRIANGLES  (B, K, padded D)    (B, K or 1, D, D), lower
    DIAGONALS  (B, K, padded D)    (B, 1, K, D)
    PRODUCTS   (B, 1, padded D)    (B, 1, padded K, 2D), coefficients of z = x − mean and of z²

Moments are taken around `centres` (B, K, padded D), or with PRODUCTS around that one mean.
"""

import math
import zlib
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba import types

from . import stages
from .stages import LABEL, LOG_DENSITY, OPTIONS, SCALE, WEIGHT, Matrix, stage
from .vectors import DEPTH, REGISTER_BYTES, lanes

TRIANGLES, DIAGONALS, PRODUCTS = range(3)

# Numba's cache notices edits to this file alone, but it does key on what a function closes over.
_SOURCES = zlib.crc32(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py")))))


def scratch(n_components: int, n_features: int, size: int, dtype: str) -> tuple[Matrix, ...]:
    """One thread's zeroed working matrices for tiles of `size` rows, each on a cache line.

    They are the tile, a compacted copy, a scaled copy or the powers, the scores, each row's
    summary, one component's responsibilities, one pack's offsets from a mean, and indices of rows.
    """
    register = REGISTER_BYTES // np.dtype(dtype).itemsize
    pitch, padded = size + register, padded_width(n_features)  # an odd pitch spreads cache sets
    heights = padded, padded, 2 * padded, padded_width(n_components), 4, 1
    shapes = [*[(height, pitch) for height in heights], (n_features, DEPTH * register)]
    flat = np.zeros(sum(map(math.prod, shapes)) + 16, dtype)
    start, matrices = -flat.ctypes.data % 64 // flat.itemsize, []
    for shape in shapes:
        matrices.append(flat[start : (start := start + math.prod(shape))].reshape(shape))
    return *matrices, np.zeros(pitch, np.uint32)


def padded_width(count: int) -> int:
    return count + -count % math.lcm(4, DEPTH)


@stage
def _distances(work: Any, width: int, means: Matrix, factors: np.ndarray, scheme: int) -> None:
    tile, _, powers, table, _, _, offsets, _ = work
    if scheme == TRIANGLES:
        for k in range(means.shape[0]):
            lower = factors[min(k, factors.shape[0] - 1)]
            stages.score_dense(tile, width, means, k, lower, offsets, table)
    elif scheme == DIAGONALS:
        stages.score_diagonal(tile, width, means, factors[0], table)
    else:
        stages.load_powers(tile, width, offsets.shape[0], means, powers)
        stages.score_products(powers, width, factors[0], table)


@stage
def _dense_moments(
    work: Any, width: int, d: int, centres: Matrix,
    counts: Matrix, first: Matrix, second: np.ndarray,
) -> None:  # fmt: skip
    """Each component's moments, over the rows alone that it has a share in if those are few."""
    tile, few, scaled, table, summary, roots, offsets, indices = work
    for k in range(counts.shape[0]):
        alive = stages.weigh(table, k, width, summary, roots, counts)
        if alive == 0:
            continue
        source, used = tile, width
        # Picking a row out costs about as much as the moments of 64 more columns.
        if alive * (d + 64) < (width - offsets.shape[1]) * (d - 4):
            source, used = few, stages.compact(tile, width, d, roots, indices, few)
        stages.moments_dense(source, used, d, roots, centres, k, scaled, first, second[k])


def _accumulate(sources: int) -> Any:
    def accumulate(
        rows: np.ndarray, weights: Matrix, means: np.ndarray, factors: np.ndarray,
        constants: Matrix, centres: np.ndarray, limits: Matrix, scheme: int, hard: bool, work: Any,
        counts: np.ndarray, first: np.ndarray, second: np.ndarray, log_likelihood: Matrix,
    ) -> int:  # fmt: skip
        (n_sets, n_rows, d), (batch, n_components) = rows.shape, constants.shape
        tile, _, powers, table, summary, _, offsets, _ = work
        table = table[:n_components]
        pack, size = offsets.shape[1], tile.shape[1] - lanes(tile)
        for start in range(0, n_rows, size):
            count = min(size, n_rows - start)
            width = -(-count // pack) * pack
            for b in range(batch):
                if b < n_sets:
                    stages.load_tile(rows[b], start, count, width, tile)
                    stages.load_weights(weights, b, start, count, width, summary, tile)
                _distances(work, width, means[b], factors[b], scheme)
                stages.normalise(table, width, constants[b : b + 1], limits, hard, summary)
                stages.add_log_likelihood(summary, width, log_likelihood[b : b + 1])
                if scheme == TRIANGLES:
                    _dense_moments(work, width, d, centres[b], counts[b], first[b], second[b])
                    continue
                stages.weigh_all(table, width, summary, counts[b])
                if scheme == DIAGONALS:
                    sums = first[b], second[b, 0]
                    stages.moments_diagonal(tile, width, d, table, centres[b], *sums)
                else:
                    for k in range(0, n_components, 4):
                        stages.add_products(table, k, powers, 2 * d, width, second[b, 0])
        return sources

    return accumulate


def _score(sources: int) -> Any:
    def score(
        rows: np.ndarray, means: np.ndarray, factors: np.ndarray, constants: Matrix, limits: Matrix,
        scheme: int, work: Any, log_density: Matrix, labels: Matrix, responsibilities: np.ndarray,
    ) -> int:  # fmt: skip
        (n_sets, n_rows, _), (batch, n_components) = rows.shape, constants.shape
        tile, _, _, table, summary, _, offsets, _ = work
        table = table[:n_components]
        pack, size = offsets.shape[1], tile.shape[1] - lanes(tile)
        hard = labels.size > 0
        for n in range(size):
            summary[WEIGHT, n] = 1
        for start in range(0, n_rows, size):
            count = min(size, n_rows - start)
            width = -(-count // pack) * pack
            for b in range(batch):
                if b < n_sets:
                    stages.load_tile(rows[b], start, count, width, tile)
                _distances(work, width, means[b], factors[b], scheme)
                stages.normalise(table, width, constants[b : b + 1], limits, hard, summary)
                for n in range(count if log_density.size else 0):
                    log_density[b, start + n] = summary[LOG_DENSITY, n]
                for n in range(count if labels.size else 0):
                    labels[b, start + n] = summary[LABEL, n]
                for n in range(count if responsibilities.size else 0):
                    for k in range(n_components):
                        root = table[k, n] * summary[SCALE, n]
                        responsibilities[b, start + n, k] = root * root
        return sources

    return score


@cache
def kernel(name: str, dtype: str) -> Any:
    """The compiled "accumulate" or "score" kernel."""
    real, flag, wide = getattr(types, dtype), types.boolean, types.float64

    def given(ndim: int, layout: str = "C") -> Any:
        return types.Array(real, ndim, layout, readonly=True)

    model = given(3), given(4), given(2)
    work = types.Tuple([*[real[:, ::1]] * 7, types.uint32[::1]])
    if name == "accumulate":
        totals = [types.Array(wide, ndim, "C") for ndim in (3, 3, 4, 2)]
        block = given(3, "A"), given(2, "A")
        arguments = *block, *model, given(3), given(2), types.intp, flag, work, *totals
    else:
        results = real[:, :], types.int64[:, :], real[:, :, :]
        arguments = given(3, "A"), *model, given(2), types.intp, work, *results
    function = {"accumulate": _accumulate, "score": _score}[name](_SOURCES)
    try:
        return numba.njit(arguments, cache=True, **OPTIONS)(function)
    except (RuntimeError, OSError):  # no folder is writable
        return numba.njit(arguments, **OPTIONS)(function)
