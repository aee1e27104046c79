"""The log-likelihood that splitting each component would gain, on some of its own rows.

The rows (K, m, D) are stacked by component and centred, so all components are cut at once. Their
weights (K, 1, m) sum to one for each. A component is cut in two ways: across its principal axis,
and across its direction of least kurtosis.
"""

import math

import numpy as np

from .._arrays import records
from .._arrays.linalg import at_least, eigh, identity, invert_upper, matmul, softmax, transposed
from .._arrays.place import HOST, Array, Place, cast, dtype_of, namespace
from .._arrays.records import Record
from .._model.block import Block, rows_at_once, weights_of
from .._model.forms import DENSE, form_of

_POWER_STEPS, _K_MEANS_STEPS, _EM_STEPS = 5, 4, 3
_FEWEST_SEEN = 2.5  # drawn rows in a half
_MOST_DIRECTIONS = 16  # a few hundred rows can show the kurtosis in so many
_RIDGE = 1e-5  # of the mean variance; whitening does not enlarge a direction thinner than this
_THINNEST = 1e-3  # of the whole's variance: a half gains nothing by being thinner


class Splits(Record):
    """For each component, on the host."""

    gains: np.ndarray  # (K,) for each of its rows
    fractions: np.ndarray  # (K,) of its rows that the second half takes
    shifts: np.ndarray  # (K, D) of the mean of its drawn rows, from its own
    differences: np.ndarray  # (K, D) from the first half's mean to the second's
    n_rows: np.ndarray  # (K,) that this rests on

    def swapped(self, chosen: np.ndarray) -> "Splits":
        """With the two halves of some (K,) in the other order."""
        return self.replace(
            fractions=np.where(chosen, 1 - self.fractions, self.fractions),
            differences=np.where(chosen[:, None], -self.differences, self.differences),
        )


def best_splits(
    block: Block, labels: np.ndarray, means: Array, metric: Array, least: np.ndarray
) -> Splits:
    """Each half must have the fraction `least` (K,). Where no cut does, the gain is minus infinity.

    `metric` (D[, D]) is a precision factor that whitens a typical component.
    """
    counts = np.bincount(labels, minlength=means.shape[0] + 1)[: means.shape[0]]
    order, starts = np.argsort(labels, kind="stable"), np.cumsum(counts) - counts
    most_rows = rows_at_once(Place.of(block.rows), means.shape[1], fewest=1)
    groups, parts = _of_similar_counts(counts, most_rows), []
    for some in groups:
        offsets = np.arange(max(counts[some].max(), 1))
        indices = order[np.minimum(starts[some, None] + offsets, len(order) - 1)]
        real = offsets < counts[some, None]
        parts.append(_cut(block, indices, real, records.pick(means, some), metric, least[some]))
    splits = records.take(records.concatenate(parts), np.argsort(np.concatenate(groups)))
    metric = HOST.put(metric, "float64")
    white = np.stack([splits.shifts, splits.differences])
    shifts, differences = white @ invert_upper(metric) if metric.ndim == 2 else white / metric
    return splits.replace(shifts=shifts, differences=differences)


def _cut(
    block: Block, indices: np.ndarray, real: np.ndarray, means: Array, metric: Array,
    least: np.ndarray,
) -> Splits:  # fmt: skip
    place, dtype = Place.of(block.rows), dtype_of(block.rows)
    xp = place.xp
    rows = xp.reshape(records.pick(block.rows[0, ...], indices.ravel()), (*indices.shape, -1))
    rows, metric = rows - place.put(means, dtype)[:, None, :], place.put(metric, dtype)
    rows = matmul(rows, metric) if form_of(metric, means[0, :]).axes == 2 else rows * metric
    weights = xp.reshape(records.pick(weights_of(block)[0, :], indices.ravel()), indices.shape)
    weights = cast(weights, dtype) * place.put(real, dtype)
    weights = (weights / at_least(xp.sum(weights, axis=1, keepdims=True), 1e-30))[:, None, :]
    centre = matmul(weights, rows)
    rows = rows - centre  # (K, m, D)
    columns = transposed(rows)

    # Power iteration, from the far rows, finds the principal axis. 2-means then moves the cut.
    distances = xp.sum(rows * rows, axis=-1) * place.put(real, dtype)
    farthest = records.gather(rows, xp.argmax(distances, axis=1, keepdims=True))
    axis = _unit(matmul(weights * distances[:, None, :], rows) + farthest / indices.shape[1])
    for _ in range(_POWER_STEPS):
        axis = _unit(matmul(matmul(axis, columns) * weights, rows))
    side = xp.astype(matmul(axis, columns) > 0, rows.dtype)  # (K, 1, m)
    for _ in range(_K_MEANS_STEPS):
        part, difference = _halves(side, weights, rows)
        along = matmul(difference, columns)
        middle = (0.5 - part) * xp.sum(difference * difference, axis=-1, keepdims=True)
        side = xp.astype(along > middle, rows.dtype)
    flattest = _least_kurtosis(_principal(rows, weights), weights)
    along = xp.concat([along, flattest], axis=1)  # (K, ways, m)
    side = xp.concat([side, xp.astype(flattest > 0, rows.dtype)], axis=1)
    gains, side = _on_a_line(along, side, weights)
    part, difference = _halves(side, weights, rows)
    least = np.maximum(least, _FEWEST_SEEN / np.maximum(real.sum(axis=1), 1))
    valid = xp.minimum(part, 1 - part)[..., 0] > place.put(np.minimum(least, 1), dtype)[:, None]
    gains = xp.where(valid & xp.isfinite(gains), gains, -math.inf)
    best = xp.argmax(gains, axis=1, keepdims=True)
    gains, part, difference = (
        HOST.put(records.gather(a, best), "float64") for a in (gains, part, difference)
    )
    return Splits(
        gains=gains[:, 0],
        fractions=part[:, 0, 0],
        shifts=HOST.put(centre, "float64")[:, 0],
        differences=difference[:, 0],
        n_rows=real.sum(axis=1),
    )


def _of_similar_counts(counts: np.ndarray, most_rows: int) -> list[np.ndarray]:
    """Groups of components with about `most_rows` together, which need little padding."""
    order = np.argsort(counts, kind="stable")
    group = np.cumsum(counts[order]) // most_rows
    return np.split(order, np.flatnonzero(np.diff(group)) + 1)


def _halves(side: Array, weights: Array, rows: Array) -> tuple[Array, Array]:
    """The second half's part (K, ways, 1), and the difference (K, ways, D) to it from the first."""
    part = namespace(side).sum(side * weights, axis=-1, keepdims=True)
    return part, matmul(side * weights, rows) / at_least(part * (1 - part), 1e-9)


def _on_a_line(along: Array, side: Array, weights: Array) -> tuple[Array, Array]:
    """EM for two normals on centred values: the gain (K, ways) over one, and the new sides.

    In one column even a few rows cannot overfit, and the gain is the same for every family.
    """
    xp = namespace(along)

    def mean(values: Array, by: Array) -> Array:
        return xp.sum(values * by, axis=-1, keepdims=True)

    along = along / xp.sqrt(at_least(mean(along * along, weights), 1e-30))
    for _ in range(_EM_STEPS):
        each = xp.stack([1 - side, side]) * weights
        parts = at_least(xp.sum(each, axis=-1, keepdims=True), 1e-30)
        squares = (along - mean(along, each) / parts) ** 2
        variances = at_least(mean(squares, each) / parts, _THINNEST)
        scores = xp.log(parts) - (xp.log(variances) + squares / variances) / 2
        responsibilities, log_density = softmax(scores, axis=0)
        side = responsibilities[1, ...]
    gains = mean(log_density, weights)[..., 0] + 0.5
    return xp.where(xp.any(along != 0, axis=-1), gains, 0.0), side


def _unit(vectors: Array) -> Array:
    xp = namespace(vectors)
    return vectors / at_least(xp.max(abs(vectors), axis=-1, keepdims=True), 1e-30)


def _principal(rows: Array, weights: Array) -> Array:
    """Centred rows (K, m, D), whitened. Of many columns, only a principal subspace is kept."""
    weights = transposed(weights)
    if rows.shape[-1] <= _MOST_DIRECTIONS:
        return _whitened(rows, weights)
    white = matmul(rows, transposed(rows[:, :_MOST_DIRECTIONS, :]))
    # One step of subspace iteration, from the span of a few rows.
    white = matmul(rows, matmul(transposed(rows), _whitened(white, weights) * weights))
    return _whitened(white, weights)


def _least_kurtosis(white: Array, weights: Array) -> Array:
    """Whitened rows (K, m, D) along their direction (K, 1, m) of least kurtosis.

    Two groups of similar size have less kurtosis than a normal, however wide they are in other
    directions (Peña, Prieto and Viladomat, 2010).
    """
    xp, weights = namespace(white), transposed(weights)
    weighted = transposed(white * weights)
    fourth = matmul(weighted, white * xp.sum(white * white, axis=-1, keepdims=True))
    # Directions in which the rows do not vary have no fourth moment either, and must not win.
    absent = identity(fourth) - matmul(weighted, white)
    _, directions = eigh(fourth + 10 * _MOST_DIRECTIONS * absent)
    return transposed(matmul(white, directions[..., :1]))


def _whitened(rows: Array, weights: Array) -> Array:
    xp, covariances = namespace(rows), matmul(transposed(rows * weights), rows)
    ridge = _RIDGE * at_least(xp.mean(DENSE.diagonal(covariances), axis=-1), 1e-30)
    factors, _ = DENSE.factorise(covariances + DENSE.broadcast(ridge) * identity(covariances))
    return matmul(rows, factors)
