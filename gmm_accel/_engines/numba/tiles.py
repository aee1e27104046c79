"""A tile: a few hundred rows, transposed so that they lie across the vector lanes.

`width` is the tile's number of rows, rounded up to whole packs; the rows added have no weight.
Matrices with a row for each column of the data are padded with zeros to whole register blocks.
"""

import math
from typing import NamedTuple

import numba
import numpy as np

from .vectors import DEPTH, REGISTER_BYTES, if_greater, lanes, load, spread, store

Matrix = np.ndarray
# The rows of `summary`, which holds one value for each row of the tile.
WEIGHT, LOG_DENSITY, LABEL, SCALE, KNOWN, NORM = _SUMMARY = range(6)

# Nothing here allocates, and counting references to arrays would cost more than a small tile does.
OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
stage = numba.njit(no_cpython_wrapper=True, **OPTIONS)


class Scratch(NamedTuple):
    """One thread's working matrices."""

    tile: Matrix
    few: Matrix  # a compacted copy of the tile, or its offsets from the origin
    features: Matrix  # of products; or else the tile's scaled offsets from one centre
    table: Matrix  # a row for each component: distances, then roots of odds
    spare: Matrix  # what a Student keeps of its distances, or each row's best components
    summary: Matrix
    roots: Matrix  # of one component's responsibilities
    offsets: Matrix  # of one pack from a mean
    row: Matrix  # one row's features, side by side
    indices: np.ndarray


def scratch(n_scores: int, n_features: int, n_spare: int, dtype: str) -> Scratch:
    """Zeroed matrices, each on a cache line.

    A tile has enough rows to repay the sums across lanes, and few enough to stay in the cache.
    """
    register, pack_bytes = REGISTER_BYTES // np.dtype(dtype).itemsize, DEPTH * REGISTER_BYTES
    row_bytes = min(2048, max(1024, 2**20 // (n_scores + 2 * n_features)))
    size = round(row_bytes / pack_bytes) * DEPTH * register
    pitch, padded = size + register, padded_width(n_features)  # an odd pitch spreads cache sets
    heights = padded, padded, 3 * padded, padded_width(n_scores), n_spare, len(_SUMMARY), 1
    shapes = [*[(height, pitch) for height in heights], (n_features, DEPTH * register)]
    shapes.append((1, 3 * padded))
    flat = np.zeros(sum(map(math.prod, shapes)) + 16, dtype)
    start, matrices = -flat.ctypes.data % 64 // flat.itemsize, []
    for shape in shapes:
        matrices.append(flat[start : (start := start + math.prod(shape))].reshape(shape))
    return Scratch._make([*matrices, np.zeros(pitch, np.uint32)])


def padded_width(count: int) -> int:
    return count + -count % math.lcm(4, DEPTH)


@stage
def load_tile(rows: Matrix, start: int, count: int, width: int, tile: Matrix) -> None:
    """Transpose `count` rows into the tile."""
    for first in range(0, count, 64):  # so few that they stay in the nearest cache
        for d in range(rows.shape[1]):
            source = rows[start + first : start + min(first + 64, count), d]
            target = tile[d, first:]
            for n in range(source.shape[0]):
                target[n] = source[n]
    for d in range(rows.shape[1]):
        for n in range(count, width):
            tile[d, n] = 0


@stage
def load_weights(
    weights: Matrix, b: int, start: int, count: int, width: int, summary: Matrix, tile: Matrix
) -> None:
    """Weigh the tile's rows, by one if there are no weights. A weightless row may hold anything."""
    target = summary[WEIGHT]
    for n in range(width):
        target[n] = n < count
    for n in range(count if weights.size else 0):
        target[n] = weights[b, start + n]
    for d in range(tile.shape[0] if weights.size else 0):
        for n in range(0, width, DEPTH * lanes(tile)):
            zero = spread(tile, 0)
            store(tile, d, n, if_greater(load(summary, WEIGHT, n), zero, load(tile, d, n), zero))


@stage
def load_labels(
    labels: Matrix, b: int, start: int, count: int, width: int, summary: Matrix
) -> None:
    source, target = labels[b, start : start + count], summary[KNOWN]
    for n in range(count):
        target[n] = source[n]
    for n in range(count, width):
        target[n] = -1


@stage
def fill(matrix: Matrix, row: int, width: int, value: float) -> None:
    for n in range(0, width, DEPTH * lanes(matrix)):
        store(matrix, row, n, spread(matrix, value))
