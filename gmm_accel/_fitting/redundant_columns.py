"""Finding the redundant columns. The sample suggests them, and every row has to agree."""

from functools import partial

import numpy as np

from .._arrays.linalg import matmul, transposed
from .._arrays.place import HOST, Array, Place, namespace, to_numpy, widened
from .._core.block import Block
from .._core.forms import DENSE
from .._core.redundancy import CommonTerm, Redundancy
from .._sources.array import ArraySource
from .._sources.base import Source
from .extremes import extremes
from .problem import Problem
from .rules.floor import vary
from .sample import count_distinct
from .unknown_values import without_vague_values

_SPARE_ROWS = 32  # beyond twice the columns, in the first look for combinations
# Of a column's variance: what earlier columns may leave unexplained in a suspect, and the least
# that counts as a contribution to a combination.
_UNEXPLAINED, _CONTRIBUTION = 1e-5, 1e-12
# The first that makes singular correlations factorisable is used. A larger one hides more relations
# whose last column contributes little.
_RIDGES = (1e-14, 1e-12, 1e-10)
_SUM_ROUNDING, _COVARIANCE_ROUNDING = 2, 32  # in units of the dtype's precision
_CANCELLED = 1e-6  # a deviation so small beside the shift from the origin is only rounding
_SLOPE_ERROR = 1e-11  # relative, of a regression in float64


def find_redundancy(
    problem: Problem, ridge: np.ndarray | None, *, combinations: bool
) -> Redundancy | None:
    """Each data set's. One in which no column varies keeps them all.

    `ridge` (D,) is what the fit adds to the variances in the place of a floor, if anything.
    """
    sample, dtype = problem.sample.thinned(), problem.source.layout.dtype
    low, high = extremes(ArraySource(sample.block), sample.error_limits)
    is_seen = low <= high
    low, high = np.where(is_seen, low, 0), np.where(is_seen, high, 0)
    middle, varies = (low + high) / 2, vary(high - low, dtype)
    is_constant = is_seen & ~varies & varies.any(axis=1, keepdims=True)
    suspects = Redundancy(variances=1.0 * is_constant, offsets=middle * is_constant)
    if combinations and not problem.source.is_inexact:
        suspects = _with_combinations(problem, suspects, middle)
    if not suspects.is_redundant.any():
        return None
    floor = problem.column_floors[:, 0, :]
    if suspects.slopes is not None:  # rounding can make a total's own values seem very dense
        floor = np.maximum(floor, (floor[:, None, :] @ suspects.slopes**2)[:, 0, :])
    # A combination's variance must outweigh the rounding of the covariances that it combines.
    rounding = _COVARIANCE_ROUNDING * float(np.finfo(dtype).eps) * suspects.variances
    least = floor if ridge is None else np.where(ridge > 0, ridge, floor)
    variances = (least + suspects.is_combination * rounding) * suspects.is_redundant
    suspects = suspects.replace(variances=variances)
    return obeyed(suspects, problem.source, negligible(floor, ridge), sample.error_limits)


def negligible(floor: np.ndarray, ridge: np.ndarray | None) -> np.ndarray:
    """Variances so small that the fit could make no use of a residual of their size."""
    return floor if ridge is None else np.minimum(floor, ridge)


def obeyed(
    redundancy: Redundancy, source: Source, slack: np.ndarray, error_limits: Array = None
) -> Redundancy | None:
    """The part that holds in every row with weight.

    A combination may miss by rounding, and by the root of its `slack` (G, D).
    """
    dtype = source.layout.dtype
    rounding = max(_SUM_ROUNDING * float(np.finfo(dtype).eps), _SLOPE_ERROR)
    each = source.each(partial(_largest_misses, redundancy, rounding, error_limits))
    largest = np.max(list(each), axis=0)
    if len(redundancy.offsets) == 1:  # it stands for all the data sets
        largest = largest.max(axis=0, keepdims=True)
    misses = np.zeros_like(redundancy.offsets)
    misses[:, redundancy.is_redundant.any(axis=0)] = largest
    holds = np.where(redundancy.is_combination, misses <= np.sqrt(slack), ~vary(misses, dtype))
    return redundancy.only(holds)


def _largest_misses(
    redundancy: Redundancy, rounding: float, error_limits: Array, _: int, block: Block
) -> np.ndarray:
    """(G, R), beyond rounding. A total whose part is missing tells of that part, so it is kept."""
    xp, common = namespace(block.rows), CommonTerm.of(redundancy, Place.of(block.rows))
    if not block.n_rows:
        return np.zeros((len(redundancy.offsets), common.columns.shape[0]))
    rows = without_vague_values(block, error_limits).rows
    misses, ignored = abs(common.residuals(rows)), xp.isnan(common.picked(rows))
    if common.slopes is not None:
        sizes = xp.where(xp.isnan(widened(rows)), 0.0, abs(widened(rows)))
        terms = matmul(sizes, abs(common.slopes))
        misses = misses - rounding * xp.where(terms > 0, terms + abs(common.offsets), 0.0)
    if block.weights is not None:
        ignored = ignored | (block.weights[..., None] == 0)
    misses = xp.where(ignored, 0.0, xp.where(xp.isnan(misses), np.inf, misses))
    return HOST.put(xp.max(misses, axis=1), "float64")


def _with_combinations(problem: Problem, constants: Redundancy, origin: np.ndarray) -> Redundancy:
    """A suspect's variance is, for now, the sum of those of its terms."""
    block, dtype = problem.sample.block, problem.source.layout.dtype
    stride = max(1, block.n_rows // (2 * problem.n_features + _SPARE_ROWS))
    few = block.span(slice(None, None, stride)).map(HOST.put)
    if not _dependent(_correlations(_sums(origin, few), dtype)[2]).any():
        return constants
    # Any D rows lie in a hyperplane, so it takes more for one to mean something.
    n_varying = np.sum(~constants.is_redundant, axis=1)
    has_enough = to_numpy(count_distinct(problem.sample.filled.rows)) > n_varying + 1
    if not has_enough.any():
        return constants
    sums = problem.source.total(partial(_sums, origin))
    shift, deviations, correlations = _correlations(sums, dtype)
    is_suspect = _dependent(correlations) & has_enough[:, None] & ~constants.is_redundant
    if not is_suspect.any():
        return constants
    slopes = _regression(correlations, is_suspect) * DENSE.outer(1 / deviations, deviations)
    means = origin + shift
    offsets = (means - (means[:, None, :] @ slopes)[:, 0, :]) * is_suspect
    variances = (deviations[:, None, :] ** 2 @ slopes**2)[:, 0, :]
    return Redundancy(
        variances=constants.variances + variances,
        offsets=constants.offsets + offsets,
        slopes=slopes,
    )


def _sums(origin: np.ndarray, block: Block) -> tuple[Array, Array, Array]:
    """The count and the moments around `origin` of the complete rows with weight, each once."""
    place, xp = Place.of(block.rows), namespace(block.rows)
    offsets = widened(block.rows) - place.put(origin[:, None, :], place.wide)
    counts = ~xp.any(xp.isnan(offsets), axis=2, keepdims=True)
    if block.weights is not None:
        counts = counts & (block.weights[..., None] > 0)
    offsets = xp.where(counts, offsets, 0.0)
    count = xp.sum(xp.astype(counts, offsets.dtype), axis=1)
    return count, xp.sum(offsets, axis=1), matmul(transposed(offsets), offsets)


def _correlations(sums: tuple[Array, ...], dtype: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The means' shift from the origin, the deviations, and the correlations (G, D, D).

    A constant column has the deviation one, and no correlation with any other.
    """
    count, first, second = (HOST.put(part, "float64") for part in sums)
    shift = first / np.maximum(count, 1)
    covariances = second / np.maximum(count, 1)[..., None] - DENSE.outer(shift, shift)
    deviations = np.sqrt(np.maximum(DENSE.diagonal(covariances), 0))
    varies = vary(deviations, dtype) & (deviations > _CANCELLED * abs(shift))
    deviations = np.where(varies, deviations, 1)
    scales = varies / deviations
    correlations = covariances * DENSE.outer(scales, scales) + DENSE.from_diagonal(1.0 * ~varies)
    return shift, deviations, correlations


def _dependent(correlations: np.ndarray) -> np.ndarray:
    """The columns (G, D) that earlier ones explain. Squared Cholesky pivots are what they leave."""
    for ridge in _RIDGES:
        lower, failed = DENSE.cholesky(correlations + ridge * np.eye(correlations.shape[-1]))
        if not failed.any():
            break
    return DENSE.diagonal(lower) ** 2 < _UNEXPLAINED


def _regression(correlations: np.ndarray, is_suspect: np.ndarray) -> np.ndarray:
    """Standardised slopes (G, D, D) of each suspect on the earlier columns, suspects apart."""
    suspects, others = 1.0 * is_suspect, 1.0 * ~is_suspect
    among_others = correlations * DENSE.outer(others, others) + DENSE.from_diagonal(suspects)
    factors, _ = DENSE.factorise(among_others)
    whitened = transposed(factors) @ (correlations * DENSE.outer(others, suspects))
    slopes = factors @ np.triu(whitened)
    return np.where(slopes**2 > _CONTRIBUTION, slopes, 0)
