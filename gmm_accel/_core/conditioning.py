"""What the observed columns of a normal say about the others."""

from typing import NamedTuple

import numpy as np

from .._arrays import records
from .._arrays.linalg import transposed
from .._arrays.place import Array, Place, namespace
from . import expectation
from .forms import form_of
from .parameters import Parameters, gaussians, log_weights


class Regression(NamedTuple):
    """All are stored at the full width D, so that different patterns can share a batch."""

    factors: Array  # precision factors of the observed columns, and the identity elsewhere
    gains: Array  # E[x] − mean = gains (x − mean); no unobserved column is read
    residuals: Array  # the covariance that remains, which is zero in observed columns


def regress(means: Array, covariances: Array, observed: Array) -> Regression:
    """Regress on the columns where `observed`, which broadcasts against the means, is one."""
    form = form_of(covariances, means)
    hidden = 1 - observed
    kept = form.outer(observed, observed)
    factors, _ = form.factorise(covariances * kept + form.from_diagonal(hidden))
    slopes = form.multiply(covariances * form.outer(hidden, observed), form.precisions(factors))
    remaining = (covariances - form.multiply(slopes, covariances)) * form.outer(hidden, hidden)
    residuals = (remaining + form.transpose(remaining)) / 2
    return Regression(factors, slopes + form.from_diagonal(observed), residuals)


def expected_rows(means: Array, gains: Array, offsets: Array) -> Array:
    """Each component's expectation (B, K, D, rows), given rows' differences from the means."""
    return means[..., None] + form_of(gains, means).apply(gains, offsets)


def submatrices(covariances: Array, means: Array, columns: Array) -> Array:
    for axis in range(-form_of(covariances, means).axes, 0):
        covariances = namespace(means).take(covariances, columns, axis=axis)
    return covariances


def conditioned(stored: Parameters, given: np.ndarray, values: Array) -> Parameters:
    """Stored parameters of the columns not in `given`, for each row (M, C) of values."""
    place, (weights, means, covariances, _) = Place.of(values), stored
    xp, (batch, _, n_features), form = place.xp, means.shape, stored.form
    known = np.isin(np.arange(n_features), given)
    observed, rest = place.put(known, place.wide), place.put(np.flatnonzero(~known))
    regression = regress(means, covariances, observed[None, None, :])
    source = np.zeros(n_features, np.int64)
    source[given] = np.arange(len(given))
    rows = records.pick(values, source, axis=1)
    rows = rows[None, ...] if batch == 1 else rows[:, None, :]
    marginal = gaussians(log_weights(weights), means, regression.factors)
    marginal = marginal._replace(factors=marginal.factors * form.outer(observed, observed))
    offsets = expectation.differences(transposed(rows), means)
    cut = expectation.SCORING_CUT[place.wide]
    shares = transposed(expectation.normalise(expectation.scores(offsets, marginal), cut)[0])
    expected = expected_rows(means, regression.gains, offsets)
    expected = xp.permute_dims(records.pick(expected, rest, axis=2), (0, 3, 1, 2))
    expected = xp.reshape(expected, (-1, *expected.shape[2:]))
    residuals = submatrices(regression.residuals, means, rest)
    matrices = (
        xp.broadcast_to(part, (expected.shape[0], *part.shape[1:]))
        for part in (residuals, form.factorise(residuals)[0])
    )
    return Parameters(xp.reshape(shares, expected.shape[:2]), expected, *matrices)
