"""The two serial kernels of an exact pass, compiled for each dtype whatever the problem's shape.

Both take a batch: rows (G, N, D), constants (B, K), and a model in one of these schemes.

    scheme     means               factors
    TRIANGLES  (B, K, padded D)    (B, K or 1, D, D), lower
    DIAGONALS  (B, K, padded D)    (B, 1, K, D)
    POWERS     (B, 1, padded D)    (B, 1, padded K, 2D or 3D), coefficients of the features
    WHITENED   (B, 1, padded D)    (B, 1, padded K, D), the same, with `whitening` (B, D, D)

Moments are taken around `centres` (B, K, padded D), or in the last two around that one mean. One
more constant is a background's. Arrays that do not apply are empty. A Student's stages and the
ranking of components are compiled only into the kernels that need them.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import types

from . import distances, moments, shares, tiles
from .compiling import SOURCES, compiled, given, scratch_type, written
from .tiles import LABEL, LOG_DENSITY, NORM, WEIGHT, Matrix, Scratch, stage
from .vectors import lanes

TRIANGLES, DIAGONALS, POWERS, WHITENED = range(4)


class Model(NamedTuple):
    means: np.ndarray
    factors: np.ndarray
    whitening: np.ndarray
    constants: Matrix
    dof: Matrix


@stage
def _distances(work: Scratch, width: int, model: Model, b: int, scheme: int, count: int) -> None:
    """Fill the table for member b, which has `count` components beside any background."""
    means, factors, table, d = model.means[b], model.factors[b], work.table, work.offsets.shape[0]
    if scheme == DIAGONALS:
        distances.score_diagonal(work.tile, width, means, factors[0], table)
    elif scheme == POWERS:
        distances.load_powers(work.tile, width, d, means, work.features)
        if factors.shape[2] > 2 * d:
            distances.mask_powers(width, d, work.features)
    else:
        for k in range(means.shape[0]):
            lower, out, row, white = factors[min(k, factors.shape[0] - 1)], table, k, work.few[:0]
            if scheme == WHITENED:
                lower, out, row, white = model.whitening[b], work.summary, NORM, work.features
            distances.score_dense(work.tile, width, means, k, lower, work.offsets, out, row, white)
    if scheme >= POWERS:
        distances.score_products(work.features, width, factors[0], work.summary, table)
    for k in range(count, model.constants.shape[1]):
        tiles.fill(table, k, width, 0.0)


@stage
def _dense_moments(
    work: Scratch, width: int, centres: Matrix, counts: Matrix, first: Matrix, second: np.ndarray
) -> None:
    """Each component's moments, over the rows alone that it has a share in if those are few."""
    d, pack = work.offsets.shape
    for k in range(counts.shape[0]):
        alive = shares.weigh(work.table, k, width, work.summary, work.roots, counts)
        if alive == 0 or k == centres.shape[0]:
            continue
        source, used, own = work.tile, width, second[min(k, second.shape[0] - 1)]
        # Picking a row out costs about as much as the moments of 64 more columns.
        if alive * (d + 64) < (width - pack) * (d - 4):
            source = work.few
            used = moments.compact(work.tile, width, d, work.roots, work.indices, source)
        moments.moments_dense(source, used, d, work.roots, centres, k, work.features, first, own)


@stage
def _linear_moments(
    work: Scratch, length: int, width: int, n_features: int, centres: Matrix, counts: Matrix,
    first: Matrix, second: Matrix,
) -> None:  # fmt: skip
    """Diagonal moments around the centres; or, if those are empty, the sums of the features."""
    alive = shares.weigh_all(work.table[: counts.shape[0]], width, work.summary, counts)
    table, centred = work.table[: centres.shape[0]], centres.size > 0
    each = n_features * (3 if centred else 1)  # multiply-adds for a pair
    # In those units: to fetch a value, to add it alone, and to look at a share.
    one_by_one = 16 * n_features * length + 8 * each * alive + 24 * table.shape[0] * length
    if 3 * one_by_one < 2 * each * table.shape[0] * width:
        columns = work.tile if centred else work.features
        moments.add_few(table, length, columns, work.row[0, :n_features], centres, first, second)
    elif centred:
        moments.moments_diagonal(work.tile, width, n_features, table, centres, first, second)
    else:
        for k in range(0, table.shape[0], 4):
            moments.add_products(work.table, k, work.features, n_features, width, first)


def _accumulate(sources: int, student: bool) -> Any:
    def accumulate(
        rows: np.ndarray, weights: Matrix, labels: Matrix, model: Model, centres: np.ndarray,
        limits: Matrix, scheme: int, hard: bool, work: Scratch,
        counts: np.ndarray, first: np.ndarray, second: np.ndarray, log_likelihood: Matrix,
        tails: np.ndarray,
    ) -> int:  # fmt: skip
        (n_sets, n_rows, d), (batch, n_scores) = rows.shape, model.constants.shape
        tile, summary, table, count = (
            work.tile,
            work.summary,
            work.table[:n_scores],
            centres.shape[1],
        )
        pack, size = work.offsets.shape[1], tile.shape[1] - lanes(tile)
        for start in range(0, n_rows, size):
            length = min(size, n_rows - start)
            width = -(-length // pack) * pack
            for b in range(batch):
                if b < n_sets:
                    tiles.load_tile(rows[b], start, length, width, tile)
                    tiles.load_weights(weights, b, start, length, width, summary, tile)
                    if labels.size:
                        tiles.load_labels(labels, b, start, length, width, summary)
                _distances(work, width, model, b, scheme, count)
                if student:
                    distances.fatten_tails(
                        table, width, model.dof[b : b + 1], d, limits, work.spare
                    )
                if labels.size:
                    shares.obey_labels(table, width, summary, limits)
                shares.normalise(table, width, model.constants[b : b + 1], limits, hard, summary)
                shares.add_log_likelihood(summary, width, log_likelihood[b : b + 1])
                if student:
                    shares.weigh_tails(table, width, summary, work.spare, tails[b])
                if scheme == TRIANGLES:
                    _dense_moments(work, width, centres[b], counts[b], first[b], second[b])
                    continue
                own = second[b, 0] if second.size else first[b]
                sums, n_features = (counts[b], first[b], own), model.factors.shape[3]
                _linear_moments(work, length, width, n_features, centres[b], *sums)
                if scheme == WHITENED and second.size:
                    moments.moments_pooled(work.features, width, d, table[:count], own)
        return sources

    return accumulate


def _score(sources: int, student: bool, ranking: bool) -> Any:
    def score(
        rows: np.ndarray, model: Model, count: int, limits: Matrix, scheme: int, work: Scratch,
        best: Matrix, log_density: Matrix, labels: np.ndarray, each: np.ndarray, raw: bool,
    ) -> int:  # fmt: skip
        """`each` gets responsibilities: if `ranking`, those of the `labels`; if `raw`, scores."""
        (n_sets, n_rows, d), (batch, n_scores) = rows.shape, model.constants.shape
        tile, summary, table = work.tile, work.summary, work.table[:n_scores]
        pack, size = work.offsets.shape[1], tile.shape[1] - lanes(tile)
        hard = labels.size > 0 and not ranking
        tiles.fill(summary, WEIGHT, size, 1.0)
        for start in range(0, n_rows, size):
            length = min(size, n_rows - start)
            width = -(-length // pack) * pack
            for b in range(batch):
                constants = model.constants[b : b + 1]
                if b < n_sets:
                    tiles.load_tile(rows[b], start, length, width, tile)
                _distances(work, width, model, b, scheme, count)
                if student:
                    distances.fatten_tails(
                        table, width, model.dof[b : b + 1], d, limits, work.spare
                    )
                if ranking:
                    shares.rank(table, width, constants, limits, best)
                elif each.size:
                    shares.write_each(
                        table,
                        width,
                        constants,
                        limits,
                        raw,
                        summary,
                        each[b, start : start + length],
                    )
                    continue
                shares.normalise(table, width, constants, limits, hard, summary)
                for n in range(length if log_density.size else 0):
                    log_density[b, start + n] = summary[LOG_DENSITY, n]
                for n in range(length if hard else 0):
                    labels[b, start + n, 0] = summary[LABEL, n]
                if ranking:
                    span = slice(start, start + length)
                    shares.write_best(best, summary, labels[b, span], each[b, span])
        return sources

    return score


def _model_type(dtype: str) -> Any:
    """Numba converts no member of a tuple, so these must not be read-only."""
    return types.NamedTuple([written(dtype, ndim) for ndim in (3, 4, 3, 2, 2)], Model)


@cache
def accumulate_kernel(dtype: str, student: bool) -> Any:
    block = given(dtype, 3, "A"), given(dtype, 2, "A"), given(dtype, 2, "A")
    settings = given(dtype, 3), given(dtype, 2), types.intp, types.boolean, scratch_type(dtype)
    totals = [written("float64", ndim) for ndim in (3, 3, 4, 2, 3)]
    return compiled(_accumulate(SOURCES, student), *block, _model_type(dtype), *settings, *totals)


@cache
def score_kernel(dtype: str, student: bool, ranking: bool) -> Any:
    settings = types.intp, given(dtype, 2), types.intp, scratch_type(dtype), written(dtype, 2)
    results = written(dtype, 2, "A"), written("int64", 3, "A"), written(dtype, 3, "A")
    function = _score(SOURCES, student, ranking)
    return compiled(
        function, given(dtype, 3, "A"), _model_type(dtype), *settings, *results, types.boolean
    )
