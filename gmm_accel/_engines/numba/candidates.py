"""The kernel of a sparse pass for diagonal components, which takes a row's candidates together.

A diagonal pair is little work beside fetching its row. So each row is read once, in its place,
and is scored, normalised and added while it is in the nearest cache.
"""

from functools import cache
from typing import Any

import numba
import numpy as np

from .compiling import SOURCES, compiled, given, written
from .moments import add_row
from .tiles import OPTIONS, Matrix, stage

# Sums along a row may be reordered, so that they run in vectors.
along_a_row = numba.njit(no_cpython_wrapper=True, fastmath={"reassoc", "contract"}, **OPTIONS)


@along_a_row
def _distance(row: np.ndarray, mean: np.ndarray, factors: np.ndarray) -> float:
    total = row.dtype.type(0)
    for d in range(row.shape[0]):
        white = (row[d] - mean[d]) * factors[d]
        total += white * white
    return total


@stage
def to_shares(
    own: np.ndarray, candidates: np.ndarray, constants: np.ndarray, weight: float, limits: Matrix
) -> float:
    """Turn a row's distances into weighted responsibilities. Gives its weighted log-density."""
    cut, farthest = limits[0, 0], limits[0, 1]
    count, top, odds = 0, -np.inf, 0.0
    while count < own.shape[0] and candidates[count] >= 0:
        distance = own[count] if own[count] < farthest else farthest
        own[count] = constants[candidates[count]] - distance / 2
        top, count = max(top, own[count]), count + 1
    for place in range(count):
        own[place] = np.exp(own[place] - top) if own[place] - top > cut else 0
        odds += own[place]
    for place in range(count):
        own[place] *= weight / odds
    return weight * (top + np.log(odds)) if weight else 0


def _accumulate(sources: int) -> Any:
    def accumulate(
        rows: Matrix, candidates: Matrix, weights: np.ndarray,
        means: Matrix, factors: Matrix, constants: np.ndarray, centres: Matrix, limits: Matrix,
        own: np.ndarray, log_density: np.ndarray, counts: np.ndarray, moments: np.ndarray,
    ) -> int:  # fmt: skip
        """Add to the counts (K,) and the moments (2, K, D). `own` has room for a row's scores."""
        for n in range(rows.shape[0]):
            row, chosen, count = rows[n], candidates[n], 0
            while count < chosen.shape[0] and chosen[count] >= 0:
                own[count] = _distance(row, means[chosen[count]], factors[chosen[count]])
                count += 1
            weight = weights[n] if weights.size else 1
            log_density[n] = to_shares(own, chosen, constants, weight, limits)
            for place in range(count):
                if own[place] > 0:
                    k = chosen[place]
                    counts[k] += own[place]
                    add_row(row, own[place], centres[k], moments[0, k], moments[1, k])
        return sources

    return accumulate


@cache
def candidates_kernel(dtype: str) -> Any:
    matrix = given(dtype, 2)
    rows = matrix, given("int32", 2), given(dtype, 1, "A")
    model = matrix, matrix, given(dtype, 1), matrix, matrix
    results = written(dtype, 1), written("float64", 1), written("float64", 1), written(dtype, 3)
    return compiled(_accumulate(SOURCES), *rows, *model, *results)
