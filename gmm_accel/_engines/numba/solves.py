"""The kernel for rows that each have their own error S, and so their own T = Σ + S to solve.

Each lane factorises its row's T = L D Lᵀ. That is done twice, for the scores and then for the
moments, since keeping every component's factors would not fit the cache. A triangle is stored by
rows, and a diagonal model is one whose rows of the triangle each hold one entry.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import types

from . import shares, tiles
from .compiling import SOURCES, compiled, given, scratch_type, written
from .tiles import Matrix, Scratch, stage
from .vectors import (
    add_sums,
    count_nonzero,
    fma,
    if_greater,
    lanes,
    load,
    load_value,
    log,
    spread,
    store,
)


class Solving(NamedTuple):
    """One thread's matrices. All but the first are one pack wide."""

    errors: Matrix  # the tile's: D variances, or D² entries
    lower: Matrix  # L, and later L⁻¹
    pivots: Matrix  # the reciprocals of D
    offsets: Matrix  # L⁻¹(x − mean), and later a = T⁻¹(x − mean)
    scaled: Matrix  # one row of L D, or one column of D⁻¹ L⁻¹
    totals: Matrix  # the tile's sums of a, then of the triangle of a aᵀ − T⁻¹


@stage
def _factorise(
    tile: Matrix, n: int, mean: Matrix, covariance: Matrix, limits: Matrix, own: Solving
) -> None:
    """Factorise one pack's T, and solve L for its offsets from the mean."""
    d, zero, one = mean.shape[1], spread(tile, 0), spread(tile, 1)
    dense, correlated = covariance.shape[0] > 1, own.errors.shape[0] > d
    for i in range(d):
        row, offset = i * (i + 1) // 2, load(tile, i, n) - load_value(mean, 0, i)
        pivot = load_value(covariance, i * dense, i) + load(own.errors, i + i * d * correlated, n)
        least = pivot * load_value(limits, 0, 2)
        for j in range(i * dense):
            entry, above = load_value(covariance, i, j), j * (j + 1) // 2
            entry = entry + (load(own.errors, i * d + j, n) if correlated else zero)
            for m in range(j):
                entry = entry - load(own.scaled, m, 0) * load(own.lower, above + m, 0)
            ratio = entry * load(own.pivots, j, 0)
            store(own.scaled, j, 0, entry)
            store(own.lower, row + j, 0, ratio)
            pivot, offset = pivot - entry * ratio, offset - ratio * load(own.offsets, j, 0)
        store(own.pivots, i, 0, one / if_greater(pivot, least, pivot, least))
        store(own.offsets, i, 0, offset)


@stage
def _distance(own: Solving, table: Matrix, k: int, n: int) -> None:
    """The squared distance plus the log-determinant, from the factors."""
    total = spread(table, 0)
    for i in range(own.pivots.shape[0]):
        pivot, offset = load(own.pivots, i, 0), load(own.offsets, i, 0)
        total = fma(offset * pivot, offset, total - log(pivot))
    store(table, k, n, total)


@stage
def _invert(own: Solving) -> None:
    """Replace L by L⁻¹, with its unit diagonal written out."""
    for i in range(own.pivots.shape[0]):
        row = i * (i + 1) // 2
        for j in range(i):
            entry = spread(own.lower, 0) - load(own.lower, row + j, 0)
            for m in range(j + 1, i):
                inverse = load(own.lower, m * (m + 1) // 2 + j, 0)
                entry = entry - load(own.lower, row + m, 0) * inverse
            store(own.lower, row + j, 0, entry)
        store(own.lower, row + i, 0, spread(own.lower, 1))


@stage
def _add_dense(own: Solving, table: Matrix, k: int, n: int) -> None:
    """With M = L⁻¹, T⁻¹ = Mᵀ D⁻¹ M. Row i of that needs no offset before the i-th."""
    d, share = own.pivots.shape[0], load(table, k, n)
    _invert(own)
    for i in range(d):
        pull, row = spread(table, 0), d + i * (i + 1) // 2
        for m in range(i, d):
            scaled = load(own.lower, m * (m + 1) // 2 + i, 0) * load(own.pivots, m, 0)
            store(own.scaled, m, 0, scaled)
            pull = fma(scaled, load(own.offsets, m, 0), pull)
        store(own.offsets, i, 0, pull)
        store(own.totals, i, 0, fma(share, pull, load(own.totals, i, 0)))
        for j in range(i + 1):
            entry = pull * load(own.offsets, j, 0)
            for m in range(i, d):
                entry = entry - load(own.scaled, m, 0) * load(own.lower, m * (m + 1) // 2 + j, 0)
            store(own.totals, row + j, 0, fma(share, entry, load(own.totals, row + j, 0)))


@stage
def _add_diagonal(own: Solving, table: Matrix, k: int, n: int) -> None:
    d, share = own.pivots.shape[0], load(table, k, n)
    for i in range(d):
        pivot = load(own.pivots, i, 0)
        pull = pivot * load(own.offsets, i, 0)
        store(own.totals, i, 0, fma(share, pull, load(own.totals, i, 0)))
        store(own.totals, d + i, 0, fma(share, pull * pull - pivot, load(own.totals, d + i, 0)))


@stage
def _moments(
    work: Scratch, width: int, means: Matrix, covariances: np.ndarray, limits: Matrix, own: Solving,
    sums: np.ndarray,
) -> None:  # fmt: skip
    """Each component's sums, over the packs in which it has any share."""
    pack = own.pivots.shape[1]
    for k in range(means.shape[0]):
        for entry in range(own.totals.shape[0]):
            tiles.fill(own.totals, entry, pack, 0.0)
        for n in range(0, width, pack):
            if not count_nonzero(load(work.table, k, n)):
                continue
            _factorise(work.tile, n, means[k : k + 1], covariances[k], limits, own)
            if covariances.shape[1] > 1:
                _add_dense(own, work.table, k, n)
            else:
                _add_diagonal(own, work.table, k, n)
        for entry in range(own.totals.shape[0]):
            add_sums(sums[k], entry, 0, load(own.totals, entry, 0))


def _deconvolve(sources: int) -> Any:
    def deconvolve(
        rows: np.ndarray, weights: Matrix, labels: Matrix, errors: np.ndarray, means: np.ndarray,
        covariances: np.ndarray, constants: Matrix, limits: Matrix, hard: bool, work: Scratch,
        own: Solving, distances: np.ndarray, counts: np.ndarray, sums: np.ndarray,
        log_likelihood: Matrix,
    ) -> int:  # fmt: skip
        """Fill `distances` (B, K, N), or if that is empty add to the totals after it."""
        (n_sets, n_rows, _), (batch, n_scores), count = rows.shape, constants.shape, means.shape[1]
        tile, summary, table = work.tile, work.summary, work.table[:n_scores]
        pack, size = own.pivots.shape[1], tile.shape[1] - lanes(tile)
        for start in range(0, n_rows, size):
            length = min(size, n_rows - start)
            width = -(-length // pack) * pack
            for b in range(batch):
                if b < n_sets:
                    tiles.load_tile(rows[b], start, length, width, tile)
                    tiles.load_tile(errors[b], start, length, width, own.errors)
                    tiles.load_weights(weights, b, start, length, width, summary, tile)
                    if labels.size:
                        tiles.load_labels(labels, b, start, length, width, summary)
                for n in range(0, width, pack):
                    for k in range(count):
                        _factorise(tile, n, means[b, k : k + 1], covariances[b, k], limits, own)
                        _distance(own, table, k, n)
                if distances.size:
                    for k in range(count):
                        for n in range(length):
                            distances[b, k, start + n] = table[k, n]
                    continue
                for k in range(count, n_scores):
                    tiles.fill(table, k, width, 0.0)
                if labels.size:
                    shares.obey_labels(table, width, summary, limits)
                shares.normalise(table, width, constants[b : b + 1], limits, hard, summary)
                shares.add_log_likelihood(summary, width, log_likelihood[b : b + 1])
                shares.weigh_all(table, width, summary, counts[b])
                _moments(work, width, means[b], covariances[b], limits, own, sums[b])
        return sources

    return deconvolve


@cache
def deconvolve_kernel(dtype: str) -> Any:
    block = [given(dtype, ndim, "A") for ndim in (3, 2, 2, 3)]
    model = [given(dtype, ndim) for ndim in (3, 4, 2, 2)]
    own = types.NamedUniTuple(written(dtype, 2), len(Solving._fields), Solving)
    results = written(dtype, 3), *[written("float64", ndim) for ndim in (3, 4, 2)]
    work = types.boolean, scratch_type(dtype), own
    return compiled(_deconvolve(SOURCES), *block, *model, *work, *results)
