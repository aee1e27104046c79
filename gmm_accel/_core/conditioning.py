"""What a partial or noisy view of a normal row says about the row itself."""

import numpy as np

from .._arrays import records
from .._arrays.linalg import transposed
from .._arrays.place import Array, Place, namespace
from .._arrays.records import Record
from . import expectation
from .forms import DENSE, form_of
from .parameters import Parameters, gaussians, log_weights
from .statistics import Statistics


class Regression(Record):
    """All are stored at the full width D, so that different patterns can share a batch."""

    factors: Array  # precision factors of what is seen, and the identity in unobserved columns
    gains: Array  # E[x] − mean = gains (seen − mean); no unobserved column is read
    residuals: Array  # the covariance that remains

    def expected(self, means: Array, offsets: Array) -> Array:
        """Each component's expectation (B, K, D, rows), given rows' differences from the means."""
        return means[..., None] + form_of(self.gains, means).apply(self.gains, offsets)

    def lift(self, seen: Statistics, shift: Array = None) -> Statistics:
        """The expected statistics of the rows themselves, from those of what is seen of them.

        Both lie around the means, or around centres that are `shift` (B, K, D) further on.
        """
        xp, form, gains = namespace(seen.first), seen.form, self.gains
        counts = xp.sum(seen.counts, axis=1, keepdims=True) if seen.is_pooled else seen.counts
        second = form.multiply(form.multiply(gains, seen.second), form.transpose(gains))
        lifted = seen.replace(
            first=form.apply(gains, seen.first[..., None])[..., 0],
            second=second + form.broadcast(counts) * self.residuals,
        )
        if shift is None:
            return lifted
        return lifted.moved(shift - form.apply(gains, shift[..., None])[..., 0])


def regress(means: Array, covariances: Array, observed: Array) -> Regression:
    """Regress on the columns where `observed`, which broadcasts against the means, is one."""
    form = form_of(covariances, means)
    hidden = 1 - observed
    kept = form.outer(observed, observed)
    factors, _ = form.factorise(covariances * kept + form.from_diagonal(hidden))
    slopes = form.multiply(covariances * form.outer(hidden, observed), form.precisions(factors))
    remaining = (covariances - form.multiply(slopes, covariances)) * form.outer(hidden, hidden)
    gains = slopes + form.from_diagonal(observed)
    return Regression(factors=factors, gains=gains, residuals=form.symmetric(remaining))


def regress_on_noisy(means: Array, covariances: Array, error: Array) -> Regression:
    """Regress on the row plus an error, whose covariance has the form of the others."""
    form = form_of(covariances, means)
    factors, _ = form.factorise(covariances + error)
    gains = form.multiply(covariances, form.precisions(factors))
    residuals = form.symmetric(form.multiply(gains, error))
    return Regression(factors=factors, gains=gains, residuals=residuals)


def of_columns(parameters: Parameters, columns: Array) -> Parameters:
    """The parameters of the marginal mixture, without factors."""
    xp, covariances = namespace(parameters.means), parameters.covariances
    for axis in range(-parameters.form.axes, 0):
        covariances = xp.take(covariances, columns, axis=axis)
    if uniform := parameters.background:
        widths = xp.log(uniform.bounds[:, 1, :] - uniform.bounds[:, 0, :])
        widths = xp.where(xp.isfinite(widths), widths, 0.0)
        dropped = xp.sum(widths, axis=1) - xp.sum(xp.take(widths, columns, axis=1), axis=1)
        bounds = xp.take(uniform.bounds, columns, axis=2)
        uniform = uniform.replace(log_density=uniform.log_density + dropped, bounds=bounds)
    return parameters.replace(
        means=xp.take(parameters.means, columns, axis=2),
        covariances=covariances,
        factors=None,
        loadings=records.apply(lambda own: xp.take(own, columns, axis=2), parameters.loadings),
        background=uniform,
    )


def conditioned(stored: Parameters, given: np.ndarray, values: Array) -> Parameters:
    """Stored parameters of the columns not in `given`, for each row (M, C) of values."""
    place, (batch, _, n_features) = Place.of(values), stored.means.shape
    xp, known = place.xp, np.isin(np.arange(n_features), given)
    source = np.zeros(n_features, np.int64)
    source[given] = np.arange(len(given))
    rows = records.pick(values, source, axis=1)
    rows = rows[None, ...] if batch == 1 else rows[:, None, :]
    offsets = expectation.differences(transposed(rows), stored.means)
    given_columns = _given_columns if stored.loadings is None else _given_columns_of_low_rank
    scores, expected, left = given_columns(stored, place.put(known, place.wide), offsets)
    shares, _ = expectation.normalise(scores, expectation.SCORING_CUT[place.wide])
    rest = place.put(np.flatnonzero(~known))
    expected = xp.permute_dims(records.pick(expected, rest, axis=2), (0, 3, 1, 2))
    expected = xp.reshape(expected, (-1, *expected.shape[2:]))
    left = of_columns(left, rest)
    left = left.replace(factors=left.form.factorise(left.covariances)[0])
    left = left.map(lambda part: xp.broadcast_to(part, (expected.shape[0], *part.shape[1:])))
    return left.replace(weights=xp.reshape(transposed(shares), expected.shape[:2]), means=expected)


def _given_columns(
    stored: Parameters, observed: Array, offsets: Array
) -> tuple[Array, Array, Parameters]:
    """Scores (B, K, M), expected rows (B, K, D, M), and parameters with the spread that is left."""
    regression = regress(stored.means, stored.covariances, observed[None, None, :])
    seen = gaussians(log_weights(stored.weights), stored.means, regression.factors)
    seen = seen.replace(factors=seen.factors * stored.form.outer(observed, observed))
    scores = expectation.scores_from(expectation.distances(offsets, seen), seen.constants)
    left = stored.replace(covariances=regression.residuals)
    return scores, regression.expected(stored.means, offsets), left


def _given_columns_of_low_rank(
    stored: Parameters, observed: Array, offsets: Array
) -> tuple[Array, Array, Parameters]:
    """The same through the factors, whose posterior is all that links the columns."""
    xp, scales = namespace(offsets), stored.factors * observed
    scaled, white = scales[..., None] * stored.loadings, scales[..., None] * offsets
    gram = transposed(scaled) @ scaled
    factors, _ = DENSE.factorise(gram + DENSE.from_diagonal(xp.ones_like(gram[..., 0])))
    projected, loadings = transposed(scaled @ factors) @ white, stored.loadings @ factors
    distances = xp.sum(white * white, axis=-2) - xp.sum(projected * projected, axis=-2)
    constants = xp.sum(observed * xp.log(stored.factors), axis=-1) + DENSE.log_determinant(factors)
    scores = expectation.scores_from(distances, log_weights(stored.weights) + constants)
    return scores, stored.means[..., None] + loadings @ projected, stored.replace(loadings=loadings)
