"""Finding the redundant columns. The sample suggests them, and all the rows decide.

A relation between columns is exact in a row if it misses by no more than the rounding of its terms.
It may have a few exceptions, such as mistyped totals, which then score as anomalies.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from .._arrays.linalg import matmul, transposed
from .._arrays.place import HOST, Array, Place, namespace, widened
from .._model.block import Block, weights_of
from .._model.forms import DENSE
from .._model.redundancy import CommonTerm, Redundancy
from .resolution import FAR_OUT, median_among, vary
from .sample import Sample, count_distinct
from .sources import ArraySource, Source
from .unknown_values import without_vague_values

_FIRST_ROWS, _FIRST_ROWS_PER_COLUMN = 256, 16  # of a first look, which is all that most tables need
# Of a relation's terms: what a sum may round away, in units of the dtype's precision; and what a
# regression in float64 may.
_SUM_ROUNDING, _SLOPE_ROUNDING = 2, 1e-14

# Exceptions show as residuals of which most are under this fraction of their root mean square.
_CONCENTRATED = 0.25
_OUTLYING, _TRIMMINGS = 5, 6
# A redundant column may have this fraction of exceptions; or in a small table, a few.
_EXCEPTIONS, _FEW_EXCEPTIONS, _ROWS_PER_EXCEPTION = 0.01, 3, 30

# A combination's least deviation, as a fraction of its terms'. Its variance must also outweigh the
# rounding of their covariances, which is so many times the dtype's.
_OF_ITS_TERMS, _COVARIANCE_ROUNDING = 1e-4, 32


class Relations(NamedTuple):
    exact: Redundancy | None  # with the variances that their rounding and exceptions call for
    # (G, D), for the last column of a relation that has more exceptions or lacks parts. That column
    # is kept, and its residual is like a column that is mostly zero.
    resolutions: np.ndarray


def find_constants(source: Source, sample: Sample, variances: np.ndarray) -> Redundancy | None:
    """With these variances (G, D). A data set in which no column varies keeps them all."""
    rows = sample.thinned().known_values
    if vary(abs(rows[:, -1] - rows[:, 0]), source.layout.dtype).all():
        return None
    low, high = np.fmin.reduce(rows, axis=1), np.fmax.reduce(rows, axis=1)
    varies = vary(high - low, source.layout.dtype)
    is_constant = (low <= high) & ~varies & varies.any(axis=1, keepdims=True)
    suspects = Redundancy(variances=variances, offsets=np.nan_to_num(low + high) / 2)
    constants = suspects.only(is_constant)
    return constants and obeyed(constants, source, sample.error_limits)


def find_relations(source: Source, sample: Sample) -> Relations:
    """The columns that earlier ones determine, in all the rows or in nearly all."""
    rows, dtype = sample.thinned().known_values, source.layout.dtype
    rounding, none = _rounding(dtype), Relations(None, np.zeros(rows.shape[::2]))
    stride = -(-rows.shape[1] // max(_FIRST_ROWS, _FIRST_ROWS_PER_COLUMN * rows.shape[2]))
    found = _trimmed_regression(rows[:, ::stride], rounding)
    if stride > 1 and found.is_exact.any():
        found = _trimmed_regression(rows, rounding)
    if not found.is_exact.any():
        return none
    # Any D rows lie in a hyperplane, so it takes more for one to mean something.
    has_enough = count_distinct(found.centred) > np.count_nonzero(found.deviations, axis=1) + 1
    slopes = _slopes(found) * has_enough[:, None, None]
    offsets = found.means - (found.means[:, None, :] @ slopes)[:, 0, :]
    spreads = (found.deviations[:, None, :] ** 2 @ slopes**2)[:, 0, :]
    suspects = Redundancy(variances=spreads, offsets=offsets, slopes=slopes).only(spreads > 0)
    if not suspects:
        return none

    misses = _misses(suspects, source, None, slack=_SLOPE_ROUNDING)
    least = spreads * max(_OF_ITS_TERMS**2, _COVARIANCE_ROUNDING * float(np.finfo(dtype).eps))
    variances = np.where(misses.are_few, np.fmax(least, misses.squares / misses.weight), 0.0)
    is_exact = suspects.is_redundant & misses.are_few
    is_rare = suspects.is_redundant & (misses.exceptions * FAR_OUT**2 < misses.weight)
    far_out = np.nan_to_num(misses.squares / misses.exceptions / FAR_OUT**2, posinf=0)
    return Relations(
        suspects.replace(variances=variances).only(is_exact),
        np.where(is_rare & ~is_exact, np.maximum(far_out, least), 0.0),
    )


def obeyed(redundancy: Redundancy, source: Source, error_limits: Array = None) -> Redundancy | None:
    """The part that holds in these rows. A combination may miss by its own deviation."""
    misses = _misses(redundancy, source, error_limits, slack=1.0)
    is_constant = ~vary(np.sqrt(misses.squares / misses.weight), source.layout.dtype)
    return redundancy.only(np.where(redundancy.is_combination, misses.are_few, is_constant))


def mean_squared_residuals(redundancy: Redundancy, sample: Sample) -> np.ndarray:
    """(1, D), and zero in the kept columns."""
    misses = _misses(redundancy, ArraySource(sample.filled), None, slack=0.0)
    return np.nan_to_num(misses.squares / misses.weight)


class _Misses(NamedTuple):
    """Sums (G, D) over the rows, by their weights."""

    weight: np.ndarray
    exceptions: np.ndarray
    squares: np.ndarray  # infinite if a total is present where one of its parts is missing
    n_rows: np.ndarray  # with weight

    @property
    def are_few(self) -> np.ndarray:
        few = np.minimum(_FEW_EXCEPTIONS / self.n_rows, 1 / _ROWS_PER_EXCEPTION)
        allowed = np.maximum(_EXCEPTIONS, few) * self.weight
        return (self.exceptions <= allowed) & np.isfinite(self.squares)


def _misses(redundancy: Redundancy, source: Source, error_limits: Array, slack: float) -> _Misses:
    """An exception misses by more than rounding, and `slack` times the column's deviation."""
    of_block = partial(_misses_in, redundancy, _rounding(source.layout.dtype), slack, error_limits)
    sums = HOST.put(source.total(of_block), "float64")
    if len(redundancy.offsets) == 1:  # it stands for all the data sets
        sums = sums.sum(axis=1, keepdims=True)
    in_full = np.zeros((4, *redundancy.offsets.shape))
    in_full[..., redundancy.is_redundant.any(axis=0)] = sums
    return _Misses(*in_full)


def _misses_in(
    redundancy: Redundancy, rounding: float, slack: float, error_limits: Array, block: Block
) -> Array:
    xp, common = namespace(block.rows), CommonTerm.of(redundancy, Place.of(block.rows))
    rows = without_vague_values(block, error_limits).rows
    misses, allowed = abs(common.residuals(rows)), slack * xp.sqrt(common.variances)
    if common.slopes is not None:
        sizes = xp.where(xp.isnan(widened(rows)), 0.0, abs(widened(rows)))
        terms = matmul(sizes, abs(common.slopes)) + abs(common.offsets) + common.picked(sizes)
        allowed = allowed + rounding * terms
    weights = xp.where(xp.isnan(common.picked(rows)), 0.0, weights_of(block)[..., None])
    squares = xp.where(xp.isnan(misses), np.inf, misses * misses)
    exceptions = xp.where(misses > allowed, weights, 0.0)
    parts = weights, exceptions, xp.where(weights > 0, weights * squares, 0.0), xp.sign(weights)
    return xp.stack([xp.sum(part, axis=1) for part in parts])


def _rounding(dtype: str) -> float:
    return max(_SUM_ROUNDING * float(np.finfo(dtype).eps), _SLOPE_ROUNDING)


class _Regression(NamedTuple):
    """Of each column on the earlier ones."""

    means: np.ndarray  # (G, D)
    centred: np.ndarray  # (G, N, D), over √N, and zero in the rows that were left out
    deviations: np.ndarray  # (G, D), which are zero for constant columns
    roundings: np.ndarray  # (G, D): how far each column's values may be from the true ones
    whitening: np.ndarray  # (G, D, D): column j gives the j-th residual, with the variance one
    is_exact: np.ndarray  # (G, D): whether that residual is no more than its terms' rounding


def _regression(rows: np.ndarray, counted: np.ndarray, rounding: float) -> _Regression:
    """On the `counted` (G, N, 1) rows. By QR, since covariances would lose half the digits."""
    count = np.maximum(counted.sum(axis=1), 1)
    origin = np.nan_to_num(rows[np.arange(len(rows)), counted[..., 0].argmax(axis=1)])
    offsets = np.where(counted, rows - origin[:, None, :], 0.0)
    shift = offsets.sum(axis=1) / count
    means = origin + shift
    centred = (offsets - shift[:, None, :]) * (counted / np.sqrt(count)[..., None])
    deviations = np.sqrt(np.einsum("gnd,gnd->gd", centred, centred))
    roundings = np.where(deviations > 0, rounding * np.hypot(means, deviations), 1.0)
    whitening = _whitening(centred, roundings)
    is_exact = np.sum((roundings[..., None] * whitening) ** 2, axis=1) > 0.5
    is_exact &= deviations > 4 * roundings
    return _Regression(means, centred, deviations, roundings, whitening, is_exact)


def _whitening(centred: np.ndarray, roundings: np.ndarray) -> np.ndarray:
    """Each column's rounding counts as noise in it, so that exact relations are not singular."""
    stacked = np.concatenate([centred, DENSE.from_diagonal(roundings)], axis=1)
    return DENSE.invert(np.linalg.qr(stacked, mode="r"))


def _trimmed_regression(rows: np.ndarray, rounding: float) -> _Regression:
    """On the complete rows, less those that look like exceptions to a relation."""
    counted = ~np.isnan(rows).any(axis=2, keepdims=True)
    found, half = _regression(rows, counted, rounding), counted.sum(axis=1, keepdims=True) / 2
    for _ in range(_TRIMMINGS):
        misses = _off_the_median((rows - found.means[:, None, :]) @ found.whitening, counted)
        usual = median_among(misses, counted)
        is_suspect = (usual < _CONCENTRATED) & ~found.is_exact[:, None, :]
        if not is_suspect.any():
            break
        # A column with long tails of its own has such residuals too. It loses only its extremes.
        own = median_among(_off_the_median(rows, counted), counted)
        is_explained = usual < _CONCENTRATED * own * abs(DENSE.diagonal(found.whitening))[:, None]
        limits = _OUTLYING * np.where(is_explained, usual, 1.0)
        left = counted & ~(is_suspect & (own > 0) & (misses > limits)).any(axis=2, keepdims=True)
        left = np.where(left.sum(axis=1, keepdims=True) > half, left, counted)
        if np.array_equal(left, counted):
            break
        counted, found = left, _regression(rows, left, rounding)
    return found


def _off_the_median(values: np.ndarray, counted: np.ndarray) -> np.ndarray:
    return abs(values - median_among(values, counted))


def _slopes(found: _Regression) -> np.ndarray:
    """(G, D, D), of each exact column on the earlier ones that are not."""
    regressors = found.centred * ~found.is_exact[:, None, :]
    whitening = _whitening(regressors, found.roundings)
    targets, slopes = found.centred * found.is_exact[:, None, :], np.zeros_like(whitening)
    white = transposed(regressors @ whitening)
    for _ in range(2):  # the second round regains the digits that the first one lost
        slopes += whitening @ np.triu(white @ (targets - regressors @ slopes))
    # A term that adds less than the rounding of all the terms is not one.
    noise = np.sum(abs(slopes) * found.roundings[..., None], axis=1, keepdims=True)
    return np.where(abs(slopes) * found.deviations[..., None] > noise / 4, slopes, 0.0)
