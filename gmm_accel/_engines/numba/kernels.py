"""The two serial kernels, compiled once for each dtype whatever the shape of the problem.

Both take a batch: rows (G, N, D), means and centres (B, K, padded D), constants (B, K), and factors
that are (B, K or 1, D, D) lower triangles if `dense`, or else (B, 1, K, D) diagonals.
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

# Numba's cache notices edits to this file alone, but it does key on what a function closes over.
_SOURCES = zlib.crc32(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py")))))


def scratch(n_components: int, n_features: int, size: int, dtype: str) -> tuple[Matrix, ...]:
    """One thread's zeroed working matrices for tiles of `size` rows, each on a cache line.

    They are the tile, a compacted and a scaled copy of it, the table of scores, the summary of each
    row, one component's responsibilities, one pack's offsets from a mean, and indices of rows.
    """
    register = REGISTER_BYTES // np.dtype(dtype).itemsize
    pitch, padded = size + register, padded_width(n_features)  # an odd pitch spreads cache sets
    heights = padded, padded, padded, n_components, 4, 1
    shapes = [*[(height, pitch) for height in heights], (n_features, DEPTH * register)]
    flat = np.zeros(sum(map(math.prod, shapes)) + 16, dtype)
    start, matrices = -flat.ctypes.data % 64 // flat.itemsize, []
    for shape in shapes:
        matrices.append(flat[start : (start := start + math.prod(shape))].reshape(shape))
    return *matrices, np.zeros(pitch, np.uint32)


def padded_width(n_features: int) -> int:
    return n_features + -n_features % math.lcm(4, DEPTH)


@stage
def _distances(
    tile: Matrix, width: int, means: Matrix, factors: np.ndarray, dense: bool,
    offsets: Matrix, table: Matrix,
) -> None:  # fmt: skip
    if dense:
        for k in range(means.shape[0]):
            lower = factors[min(k, factors.shape[0] - 1)]
            stages.score_dense(tile, width, means, k, lower, offsets, table)
    else:
        stages.score_diagonal(tile, width, means, factors[0], table)


@stage
def _dense_moments(
    work: Any, width: int, d: int, centres: Matrix,
    counts: Matrix, first: Matrix, second: np.ndarray,
) -> None:  # fmt: skip
    """Each component's moments, over the rows alone that it has a share in if those are few."""
    tile, few, scaled, table, summary, roots, offsets, indices = work
    for k in range(table.shape[0]):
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
        constants: Matrix, centres: np.ndarray, limits: Matrix, dense: bool, hard: bool, work: Any,
        counts: np.ndarray, first: np.ndarray, second: np.ndarray, log_likelihood: Matrix,
    ) -> int:  # fmt: skip
        (n_sets, n_rows, d), batch = rows.shape, constants.shape[0]
        tile, _, _, table, summary, _, offsets, _ = work
        pack, size = offsets.shape[1], tile.shape[1] - lanes(tile)
        for start in range(0, n_rows, size):
            count = min(size, n_rows - start)
            width = -(-count // pack) * pack
            for b in range(batch):
                if b < n_sets:
                    stages.load_tile(rows[b], start, count, width, tile)
                    stages.load_weights(weights, b, start, count, width, summary, tile)
                _distances(tile, width, means[b], factors[b], dense, offsets, table)
                stages.normalise(table, width, constants[b : b + 1], limits, hard, summary)
                stages.add_log_likelihood(summary, width, log_likelihood[b : b + 1])
                if dense:
                    _dense_moments(work, width, d, centres[b], counts[b], first[b], second[b])
                else:
                    sums = counts[b], first[b], second[b, 0]
                    stages.moments_diagonal(tile, width, d, table, summary, centres[b], *sums)
        return sources

    return accumulate


def _score(sources: int) -> Any:
    def score(
        rows: np.ndarray, means: np.ndarray, factors: np.ndarray, constants: Matrix, limits: Matrix,
        dense: bool, work: Any, log_density: Matrix, labels: Matrix, responsibilities: np.ndarray,
    ) -> int:  # fmt: skip
        (n_sets, n_rows, _), (batch, n_components) = rows.shape, constants.shape
        tile, _, _, table, summary, _, offsets, _ = work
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
                _distances(tile, width, means[b], factors[b], dense, offsets, table)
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
        arguments = *block, *model, given(3), given(2), flag, flag, work, *totals
    else:
        results = real[:, :], types.int64[:, :], real[:, :, :]
        arguments = given(3, "A"), *model, given(2), flag, work, *results
    function = {"accumulate": _accumulate, "score": _score}[name](_SOURCES)
    try:
        return numba.njit(arguments, cache=True, **OPTIONS)(function)
    except (RuntimeError, OSError):  # no folder is writable
        return numba.njit(arguments, **OPTIONS)(function)
