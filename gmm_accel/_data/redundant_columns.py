"""Finding the redundant columns. Candidates come from the sample, and are checked on all the rows.

A relation between columns is exact in a row if its residual is within the rounding of its terms.
It may have a few exceptions, such as mistyped totals, which then score as anomalies.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from .._arrays.linalg import invert_upper, matmul, transposed
from .._arrays.place import HOST, Array, Place, namespace, widened
from .._model.block import Block, weights_of
from .._model.redundancy import CommonTerm, Redundancy
from .resolution import FAR_OUT, median_among, vary
from .sample import Sample, count_distinct, plain_rows
from .sources import ArraySource, Source

# A first look uses only so many rows. They are enough to show that most tables have no relation.
_FIRST_ROWS, _FIRST_ROWS_PER_COLUMN = 256, 16
# The relative rounding of a relation's terms: that of a sum, in units of the dtype's precision,
# and that of a regression in float64.
_SUM_ROUNDING, _SLOPE_ROUNDING = 2, 1e-14

# A residual whose deviation is over this fraction of its terms is far above any rounding, and a
# covariance matrix gives it to enough digits.
_FAR_FROM_EXACT = 1e-4
# A relation with exceptions has residuals whose median size is far under their root mean square.
_CONCENTRATED = 0.25  # for normal residuals the ratio is 0.67
_OUTLYING = 5  # rows with residuals of over this many times the usual size are left out
_TRIMMINGS = 6  # the most rounds of leaving rows out
# A redundant column may have this fraction of exceptions, or in a small table three, but no more
# than one in 30 rows.
_EXCEPTIONS, _FEW_EXCEPTIONS, _ROWS_PER_EXCEPTION = 0.01, 3, 30

# A combination's least deviation, as a fraction of its terms' deviation. Its variance must also
# exceed the rounding of their covariances, which is this many times the dtype's precision.
_OF_ITS_TERMS, _COVARIANCE_ROUNDING = 1e-4, 32


class Relations(NamedTuple):
    exact: Redundancy | None  # its variances allow for rounding and for the exceptions
    # (G, D): least variances for columns that obey a relation too rarely to be redundant, or whose
    # parts are sometimes missing. Their residuals are mostly zero, so they need an atom's floor.
    resolutions: np.ndarray


def find_constants(source: Source, sample: Sample, variances: np.ndarray) -> Redundancy | None:
    """The constant columns, with these variances (G, D). If all are constant, all are kept."""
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
    if _rule_out_relations(rows[:, ::stride]):
        return none
    found = _trimmed_regression(rows[:, ::stride], rounding)
    if stride > 1 and found.is_exact.any():
        found = _trimmed_regression(rows, rounding)
    if not found.is_exact.any():
        return none
    # Any D rows lie in a hyperplane, so a relation needs more distinct rows than that.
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
    """The part that holds in these rows. A combination may be off by its own deviation."""
    misses = _misses(redundancy, source, error_limits, slack=1.0)
    is_constant = ~vary(np.sqrt(misses.squares / misses.weight), source.layout.dtype)
    return redundancy.only(np.where(redundancy.is_combination, misses.are_few, is_constant))


def mean_squared_residuals(redundancy: Redundancy, sample: Sample) -> np.ndarray:
    """Of the redundant columns in the sample (1, D), and zero for the kept columns."""
    misses = _misses(redundancy, ArraySource(sample.filled), None, slack=0.0)
    return np.nan_to_num(misses.squares / misses.weight)


class _Misses(NamedTuple):
    """How far rows are from obeying each relation, as weighted sums (G, D)."""

    weight: np.ndarray
    exceptions: np.ndarray
    squares: np.ndarray  # infinite if a total is present where one of its parts is missing
    n_rows: np.ndarray  # a plain count of the rows with weight

    @property
    def are_few(self) -> np.ndarray:
        few = np.minimum(_FEW_EXCEPTIONS / self.n_rows, 1 / _ROWS_PER_EXCEPTION)
        allowed = np.maximum(_EXCEPTIONS, few) * self.weight
        return (self.exceptions <= allowed) & np.isfinite(self.squares)


def _misses(redundancy: Redundancy, source: Source, error_limits: Array, slack: float) -> _Misses:
    """A row is an exception if it is off by more than rounding plus `slack` deviations."""
    of_block = partial(_misses_in, redundancy, _rounding(source.layout.dtype), slack, error_limits)
    sums = HOST.put(source.total(of_block), "float64")
    if len(redundancy.offsets) == 1:  # all the data sets share this redundancy
        sums = sums.sum(axis=1, keepdims=True)
    in_full = np.zeros((4, *redundancy.offsets.shape))
    in_full[..., redundancy.is_redundant.any(axis=0)] = sums
    return _Misses(*in_full)


def _misses_in(
    redundancy: Redundancy, rounding: float, slack: float, error_limits: Array, block: Block
) -> Array:
    xp, common = namespace(block.rows), CommonTerm.of(redundancy, Place.of(block.rows))
    rows = plain_rows(block, error_limits).rows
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


def _rule_out_relations(rows: np.ndarray) -> bool:
    """Whether it is clear, at less cost, that `_trimmed_regression` would find and trim nothing.

    That is so if no column's residuals are either small or concentrated. NaN makes it unclear.
    """
    n_rows = rows.shape[1]
    centred = rows - rows.sum(axis=1, keepdims=True) / n_rows
    try:
        whitening = invert_upper(np.linalg.cholesky(centred.mT @ centred / n_rows).mT)
    except np.linalg.LinAlgError:
        return False
    terms = abs(rows).max(axis=1, keepdims=True) @ abs(whitening)
    if not terms.max() * _FAR_FROM_EXACT < 1:
        return False
    residuals = whitening.mT @ centred.mT  # (G, D, N)
    residuals.sort()
    # The median distance from the median is at least half the shortest range of half the values.
    half = (n_rows + 1) // 2
    shortest = (residuals[..., half - 1 :] - residuals[..., : n_rows - half + 1]).min()
    return bool(shortest / 2 > 1.1 * _CONCENTRATED)  # the margin covers the lost digits


class _Regression(NamedTuple):
    """The regression of each column on the earlier ones."""

    means: np.ndarray  # (G, D)
    centred: np.ndarray  # (G, N, D), divided by √N, and zero in the rows that were left out
    deviations: np.ndarray  # (G, D), which are zero for constant columns
    roundings: np.ndarray  # (G, D): how far each column's values may be from the true ones
    whitening: np.ndarray  # (G, D, D): column j gives the j-th residual, scaled to variance one
    is_exact: np.ndarray  # (G, D): whether that residual is within its terms' rounding


def _regression(rows: np.ndarray, counted: np.ndarray, rounding: float) -> _Regression:
    """On the `counted` (G, N, 1) rows. It uses QR, since covariances would lose half the digits."""
    count = np.maximum(counted.sum(axis=1), 1)
    origin = rows[np.arange(len(rows)), counted[..., 0].argmax(axis=1)]  # the first counted row
    origin[np.isnan(origin)] = 0
    offsets = np.where(counted, rows - origin[:, None, :], 0.0)
    shift = offsets.sum(axis=1) / count
    means = origin + shift
    centred = (offsets - shift[:, None, :]) * (counted / np.sqrt(count)[..., None])
    deviations = np.sqrt(np.einsum("gnd,gnd->gd", centred, centred))
    roundings = np.where(deviations > 0, rounding * np.hypot(means, deviations), 1.0)
    whitening = _whitening(centred, roundings)
    is_exact = ((roundings[..., None] * whitening) ** 2).sum(axis=1) > 0.5
    is_exact &= deviations > 4 * roundings
    return _Regression(means, centred, deviations, roundings, whitening, is_exact)


def _whitening(centred: np.ndarray, roundings: np.ndarray) -> np.ndarray:
    """Each column's rounding counts as noise in it, so that exact relations are not singular."""
    noise = roundings[..., None] * np.eye(roundings.shape[1])
    return invert_upper(np.linalg.qr(np.concatenate([centred, noise], axis=1), mode="r"))


def _trimmed_regression(rows: np.ndarray, rounding: float) -> _Regression:
    """On the complete rows, without those that look like exceptions to a relation."""
    counted = ~np.isnan(rows).any(axis=2, keepdims=True)
    found, half = _regression(rows, counted, rounding), counted.sum(axis=1, keepdims=True) / 2
    for _ in range(_TRIMMINGS):
        misses = _off_the_median((rows - found.means[:, None, :]) @ found.whitening, counted)
        usual = median_among(misses, counted)
        is_suspect = (usual < _CONCENTRATED) & ~found.is_exact[:, None, :]
        if not is_suspect.any():
            break
        # A heavy-tailed column has such residuals without any relation. Trim only its extremes.
        own = median_among(_off_the_median(rows, counted), counted)
        scales = abs(np.linalg.diagonal(found.whitening))[:, None]
        is_explained = usual < _CONCENTRATED * own * scales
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
    """The slopes (G, D, D) of each exact column on the earlier ones that are not exact."""
    regressors = found.centred * ~found.is_exact[:, None, :]
    whitening = _whitening(regressors, found.roundings)
    targets, slopes = found.centred * found.is_exact[:, None, :], np.zeros_like(whitening)
    white = transposed(regressors @ whitening)
    for _ in range(2):  # the second round regains the digits that the first one lost
        slopes += whitening @ np.triu(white @ (targets - regressors @ slopes))
    # Drop the terms that add less than the rounding of their sum.
    noise = np.sum(abs(slopes) * found.roundings[..., None], axis=1, keepdims=True)
    return np.where(abs(slopes) * found.deviations[..., None] > noise / 4, slopes, 0.0)
