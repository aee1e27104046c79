"""Many steps of plain EM in one call, for fits so small that Python's share of a step rules.

This only hurries a fit along. A member stops short wherever a step might need care, and the usual
step that follows has the last word.
"""

from functools import cache
from typing import Any

import numpy as np
from numba import types

from ..._arrays.place import HOST
from ..._core.block import Block
from ..._core.covariance import CovarianceType
from ..._core.expectation import FARTHEST, FITTING_CUT
from ..._core.forms import DENSE
from ..._core.parameters import Parameters
from . import distances, moments, shares, tiles
from .compiling import SOURCES, compiled, given, scratch_type, written
from .tiles import Matrix, Scratch, padded_width, stage
from .vectors import DEPTH, lanes

_FEWEST_ROWS = 1e-3  # under this share of an even one, a component may be dying
_LONGEST_SHIFT = 10.0  # of a mean in one step, in variances; past it, the moments would cancel


def plain_steps(
    block: Block, parameters: Parameters, kind: CovarianceType, ridge: float, least: np.ndarray,
    count: int, dtype: str,
) -> Parameters:  # fmt: skip
    """The parameters, without factors, after up to `count` steps.

    No variance given the columns before it goes under `least` (B, D).
    """
    (batch, k, d), padded = parameters.means.shape, padded_width(parameters.means.shape[2])
    own = np.broadcast_to(parameters.matrices, (batch, k, d, d))
    state = [np.array(part, order="C") for part in (parameters.weights, parameters.means, own)]
    weights = np.empty((0, 0)) if block.weights is None else block.weights
    model = np.zeros((k, padded), dtype), np.zeros((k, d, d), dtype), np.zeros((1, k), dtype)
    sums = np.zeros((k, DEPTH)), np.zeros((k, padded)), np.zeros((k, padded, padded))
    work = tiles.scratch(k, d, 0, dtype)
    _kernel(dtype)(
        HOST.put(block.rows, dtype), HOST.put(weights, dtype), *state, np.ascontiguousarray(least),
        np.array([[FITTING_CUT[dtype], FARTHEST[dtype]]], dtype), ridge, count,
        kind.shared, kind.form is DENSE, kind.isotropic, work, *model, *sums, np.zeros((2, d, d)),
    )  # fmt: skip
    matrices = state[2][:, : parameters.covariances.shape[1]]
    covariances = matrices if kind.form is DENSE else DENSE.diagonal(matrices)
    return Parameters(weights=state[0], means=state[1], covariances=covariances)


@stage
def _whitening(covariance: Matrix, least: np.ndarray, spare: np.ndarray, lower: Matrix) -> float:
    """Fill in the inverse of the Cholesky factor. Returns its log-determinant, or NaN if unsafe."""
    root, inverse, log_determinant = spare[0], spare[1], 0.0
    for i in range(covariance.shape[0]):
        for j in range(i + 1):
            left = covariance[i, j]
            for m in range(j):
                left -= root[i, m] * root[j, m]
            root[i, j] = left / root[j, j] if j < i else np.sqrt(left)
        if not root[i, i] ** 2 > least[i]:
            return np.nan
        log_determinant -= np.log(root[i, i])
        for j in range(i + 1):
            total = 1.0 if j == i else 0.0
            for m in range(j, i):
                total -= root[i, m] * inverse[m, j]
            lower[i, j] = inverse[i, j] = total / root[i, i]
    return log_determinant


@stage
def _e_step(
    rows: Matrix, weights: Matrix, b: int, loaded: bool, centres: Matrix, lower: np.ndarray,
    constants: Matrix, limits: Matrix, work: Scratch, counts: Matrix, first: Matrix,
    second: np.ndarray,
) -> None:  # fmt: skip
    (n_rows, d), tile, table = rows.shape, work.tile, work.table[: centres.shape[0]]
    pack, size = work.offsets.shape[1], tile.shape[1] - lanes(tile)
    for start in range(0, n_rows, size):
        length = min(size, n_rows - start)
        width = -(-length // pack) * pack
        if n_rows > size or not loaded:
            tiles.load_tile(rows, start, length, width, tile)
            tiles.load_weights(weights, b, start, length, width, work.summary, tile)
        for k in range(table.shape[0]):
            distances.score_dense(
                tile, width, centres, k, lower[k], work.offsets, table, k, work.few[:0]
            )
        shares.normalise(table, width, constants, limits, n_rows < 0, work.summary)
        for k in range(table.shape[0]):
            shares.weigh(table, k, width, work.summary, work.roots, counts)
            moments.moments_dense(
                tile, width, d, work.roots, centres, k, work.features, first, second[k]
            )


@stage
def _estimate(counts: Matrix, first: Matrix, second: np.ndarray, d: int) -> bool:
    """Turn sums into shares, shifts and covariances where they lie. Returns whether it is safe."""
    total = 0.0
    for k in range(counts.shape[0]):
        for part in range(1, DEPTH):
            counts[k, 0] += counts[k, part]
        total += counts[k, 0]
    for k in range(counts.shape[0]):
        for i in range(d):
            first[k, i] /= counts[k, 0]
            for j in range(i + 1):
                second[k, i, j] = second[k, i, j] / counts[k, 0] - first[k, i] * first[k, j]
            if not first[k, i] ** 2 <= _LONGEST_SHIFT * second[k, i, i]:
                return False
        counts[k, 0] /= total
        if not counts[k, 0] * counts.shape[0] > _FEWEST_ROWS:
            return False
    return True


@stage
def _constrain(
    counts: Matrix, second: np.ndarray, d: int, ridge: float, shared: bool, dense: bool,
    isotropic: bool,
) -> None:  # fmt: skip
    for i in range(d):
        for j in range(i + 1):
            pooled = 0.0
            for k in range(counts.shape[0]):
                pooled += counts[k, 0] * second[k, i, j]
            for k in range(counts.shape[0]):
                own = (pooled if shared else second[k, i, j]) + ridge * (i == j)
                second[k, i, j] = second[k, j, i] = own if dense or i == j else 0.0
    for k in range(counts.shape[0] if isotropic else 0):
        mean = 0.0
        for i in range(d):
            mean += second[k, i, i] / d
        for i in range(d):
            second[k, i, i] = mean


def _steps(sources: int) -> Any:
    def steps(
        rows: np.ndarray, weights: Matrix, priors: Matrix, means: np.ndarray,
        covariances: np.ndarray, least: Matrix, limits: Matrix, ridge: float, count: int,
        shared: bool, dense: bool, isotropic: bool, work: Scratch,
        centres: Matrix, lower: np.ndarray, constants: Matrix,
        counts: Matrix, first: Matrix, second: np.ndarray, spare: np.ndarray,
    ) -> int:  # fmt: skip
        batch, n_components, d = means.shape
        for b in range(batch):
            own, safe = min(b, rows.shape[0] - 1), True
            for k in range(n_components):
                size = _whitening(covariances[b, k], least[b], spare, lower[k])
                constants[0, k], safe = np.log(priors[b, k]) + size, safe and not np.isnan(size)
            for step in range(count if safe else 0):
                for k in range(n_components):
                    for i in range(d):
                        centres[k, i] = means[b, k, i]
                counts[:], first[:], second[:] = 0, 0, 0
                _e_step(
                    rows[own], weights, own, step > 0, centres, lower, constants, limits, work,
                    counts, first, second,
                )  # fmt: skip
                safe = _estimate(counts, first, second, d)
                _constrain(counts, second, d, ridge, shared, dense, isotropic)
                for k in range(n_components):
                    size = _whitening(second[k, :d, :d], least[b], spare, lower[k])
                    constants[0, k], safe = np.log(counts[k, 0]) + size, safe and not np.isnan(size)
                if not safe:
                    break
                for k in range(n_components):
                    priors[b, k] = counts[k, 0]
                    for i in range(d):
                        means[b, k, i] = centres[k, i] + first[k, i]
                        for j in range(d):
                            covariances[b, k, i, j] = second[k, i, j]
        return sources

    return steps


@cache
def _kernel(dtype: str) -> Any:
    block = given(dtype, 3, "A"), given(dtype, 2, "A")
    state = *[written("float64", ndim) for ndim in (2, 3, 4)], given("float64", 2)
    settings = given(dtype, 2), types.float64, types.intp, *[types.boolean] * 3, scratch_type(dtype)
    model = [written(dtype, ndim) for ndim in (2, 3, 2)]
    sums = [written("float64", ndim) for ndim in (2, 2, 3, 3)]
    return compiled(_steps(SOURCES), *block, *state, *settings, *model, *sums)
