"""The kernels of a sparse pass for dense components, over pairs of a row and a candidate.

Pairs are grouped by component, whose rows are gathered into tiles for the usual stages. Each
component's results are its own, so threads take whole components, and share nothing.
"""

from functools import cache
from typing import Any

import numpy as np
from numba import types

from . import distances, moments
from .candidates import to_shares
from .compiling import SOURCES, compiled, given, scratch_type, written
from .tiles import Matrix, Scratch, stage
from .vectors import lanes, prefetch

_LINE = 64  # bytes in a cache line
_AHEAD = 8  # rows that are on their way from memory while one is used


@stage
def _expect(rows: Matrix, chosen: np.ndarray, n: int) -> None:
    """Send for a row that is soon needed. The processor cannot guess which."""
    if n + _AHEAD < chosen.shape[0]:
        for d in range(0, rows.shape[1], _LINE // rows.itemsize):
            prefetch(rows, chosen[n + _AHEAD], d)


@stage
def _gather(rows: Matrix, chosen: np.ndarray, width: int, tile: Matrix) -> None:
    """Transpose the chosen rows into the tile, and repeat the last to fill its width."""
    last = chosen.shape[0] - 1
    for n in range(0, width, 4):
        for later in range(n, n + 4):
            _expect(rows, chosen, later)
        a, b = rows[chosen[min(n, last)]], rows[chosen[min(n + 1, last)]]
        c, e = rows[chosen[min(n + 2, last)]], rows[chosen[min(n + 3, last)]]
        for d in range(rows.shape[1]):
            target = tile[d, n:]
            target[0], target[1], target[2], target[3] = a[d], b[d], c[d], e[d]


def _group(sources: int) -> Any:
    def group(candidates: Matrix, ends: np.ndarray, pairs: np.ndarray) -> int:
        """A counting sort. Component k's pairs, as places in the table, end at ``ends[k + 1]``."""
        flat = candidates.shape[1]
        for n in range(candidates.shape[0]):
            for k in candidates[n]:
                if k < 0:
                    break
                ends[k + 2] += 1
        for k in range(2, ends.shape[0]):
            ends[k] += ends[k - 1]
        for n in range(candidates.shape[0]):
            for place, k in enumerate(candidates[n]):
                if k < 0:
                    break
                pairs[ends[k + 1]] = n * flat + place
                ends[k + 1] += 1
        return sources

    return group


def _score(sources: int) -> Any:
    def score(
        rows: Matrix, pairs: np.ndarray, ends: np.ndarray, first: int, stop: int, means: Matrix,
        factors: np.ndarray, work: Scratch, table: Matrix,
    ) -> int:  # fmt: skip
        """Fill the table (N, candidates) with the squared distances of these components' pairs."""
        tile, chosen, slots = work.tile, work.indices, table.shape[1]
        pack, size = work.offsets.shape[1], tile.shape[1] - lanes(tile)
        for k in range(first, stop):
            for start in range(ends[k], ends[k + 1], size):
                own = pairs[start : min(start + size, ends[k + 1])]
                count = own.shape[0]
                for n in range(count):
                    chosen[n] = own[n] // slots
                width, lower = -(-count // pack) * pack, factors[k]
                _gather(rows, chosen[:count], width, tile)
                distances.score_dense(
                    tile, width, means, k, lower, work.offsets, work.roots, 0, work.few[:0]
                )
                for n in range(count):
                    table[chosen[n], own[n] - chosen[n] * slots] = work.roots[0, n]
        return sources

    return score


def _accumulate(sources: int) -> Any:
    def accumulate(
        rows: Matrix, pairs: np.ndarray, ends: np.ndarray, first: int, stop: int, centres: Matrix,
        shares: Matrix, work: Scratch, counts: np.ndarray, firsts: Matrix, seconds: np.ndarray,
    ) -> int:  # fmt: skip
        """Add these components' moments, over the pairs that have any share."""
        tile, chosen, roots, slots = work.tile, work.indices, work.roots, shares.shape[1]
        size, d = tile.shape[1] - lanes(tile), rows.shape[1]
        for k in range(first, stop):
            count = 0
            for place in range(ends[k], ends[k + 1]):
                row = pairs[place] // slots
                share = shares[row, pairs[place] - row * slots]
                chosen[count], roots[0, count] = row, np.sqrt(share)
                counts[k] += share
                count += share > 0
                if count < (size if place + 1 < ends[k + 1] else 1):
                    continue
                width = -(-count // max(lanes(tile), 4)) * max(lanes(tile), 4)
                for n in range(count, width):
                    roots[0, n] = 0
                _gather(rows, chosen[:count], width, tile)
                moments.moments_dense(
                    tile, width, d, roots, centres, k, work.features, firsts, seconds[k]
                )
                count = 0
            for i in range(d):  # here, where it is in the cache and on a thread
                for j in range(i):
                    seconds[k, j, i] = seconds[k, i, j]
        return sources

    return accumulate


def _normalise(sources: int) -> Any:
    def normalise(
        candidates: Matrix, constants: np.ndarray, weights: np.ndarray, limits: Matrix,
        table: Matrix, log_density: np.ndarray,
    ) -> int:  # fmt: skip
        for n in range(table.shape[0]):
            weight = weights[n] if weights.size else 1
            log_density[n] = to_shares(table[n], candidates[n], constants, weight, limits)
        return sources

    return normalise


@cache
def group_kernel() -> Any:
    return compiled(_group(SOURCES), given("int32", 2), written("int64", 1), written("int32", 1))


@cache
def pair_kernels(dtype: str) -> tuple[Any, Any, Any]:
    """Those that score, normalise and accumulate."""
    pairs = given(dtype, 2), given("int32", 1), given("int64", 1), types.intp, types.intp
    work, table = scratch_type(dtype), written(dtype, 2)
    each_row = given("int32", 2), given(dtype, 1), given(dtype, 1, "A")
    sums = [written("float64", ndim) for ndim in (1, 2, 3)]
    return (
        compiled(_score(SOURCES), *pairs, given(dtype, 2), given(dtype, 3), work, table),
        compiled(_normalise(SOURCES), *each_row, given(dtype, 2), table, sums[0]),
        compiled(_accumulate(SOURCES), *pairs, given(dtype, 2), table, work, *sums),
    )
