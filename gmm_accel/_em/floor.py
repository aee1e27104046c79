"""The two bounds that keep a mixture's likelihood finite.

No covariance falls under the *floor* of the columns' resolutions, so repeated values gain nothing.
A component with too few rows *borrows* from the pooled covariance, so a handful of rows gains
little. A covariance that needs neither is the plain maximum-likelihood one.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._arrays import records
from .._arrays.linalg import at_least, eigh, from_spectrum, positive, transposed
from .._arrays.place import Array, namespace, to_numpy
from .._model.covariance import CovarianceType
from .._model.forms import DENSE, Form
from .._model.parameters import Parameters

# Where rounding has left Σ + F indefinite, F grows by this factor, up to so many times.
_GROWTH, _TRIES = 16, 8
# A dense covariance's rounding error, in roundings of one number: so many times √D, and at least
# the second. In float64 the factorisation's own errors make one rounding count as the third.
_ROUNDINGS, _FEWEST_ROUNDINGS, _LEAST_ROUNDING = 4, 8, 2e-15
# Of an input's resolution. Where the input varies less than that in a component, it gets no slope.
_FOR_A_SLOPE = 1e-6
ADMITTED = 0.99  # of the floor, since an extrapolation along the floor may dip just under it
_OF_LEAST_VARIANCE = 1e-6  # the floor without rows: a thousandth of the least standard deviation

# A component with so many rows borrows the pooled shape but not the size; with half, the size too.
ROWS_FOR_A_SIZE = 8
_FEWEST_TO_SPARE = 6  # rows that a component needs beyond the r that determine its covariance
_WIDE, _MOST_MULTIPLE = 100, 4  # it needs r² / 100 rows where that is more, up to 4 r


@dataclass(frozen=True)
class Floor:
    """A diagonal matrix F. A covariance Σ is above it if Σ − F is positive semi-definite."""

    absolute: Array  # (G, 1, D): the columns' resolutions
    relative: float  # a fraction of the component's own variance

    @staticmethod
    def of(absolute: Array, dtype: str, kind: CovarianceType) -> "Floor":
        relative = relative_floor(dtype, absolute.shape[-1])
        return Floor(kind.average_columns(absolute), relative if kind.form is DENSE else 0.0)

    def select(self, members: np.ndarray) -> "Floor":
        if self.absolute.shape[0] == 1:
            return self
        return replace(self, absolute=records.for_members(self.absolute, members))

    def under(self, form: Form, covariances: Array) -> Array:
        """The diagonals (B, K or 1, D) of the floors under these covariances."""
        if form is not DENSE:
            return self.absolute
        rounding = self.relative * abs(form.diagonal(covariances))
        return namespace(covariances).maximum(self.absolute, rounding)

    def may_dip(self, parameters: Parameters) -> Array:
        """Covariances (B, K or 1) that may not be above the floor, by a test that is nearly free.

        The trace of F Σ⁻¹ bounds the ratio of floor to variance in any direction.
        """
        floor = self.under(parameters.form, parameters.covariances)
        ratios = parameters.form.precision_diagonal(parameters.factors) * floor
        return namespace(ratios).sum(ratios, axis=-1) > 1

    def refuses(self, parameters: Parameters) -> Array:
        """Covariances (B, K or 1) that are clearly not above the floor. It waits for no device."""
        form, covariances = parameters.form, parameters.covariances
        if isinstance(covariances, np.ndarray) and not (flags := self.may_dip(parameters)).any():
            return flags
        floor = form.from_diagonal(ADMITTED * self.under(form, covariances))
        return form.cholesky(covariances - floor)[1]

    def lifted(self, form: Form, covariances: Array) -> Array:
        """The most likely covariances above the floor, for rows that have these.

        In coordinates where the floor is the identity, each eigenvalue under one becomes one. For
        dense covariances this waits for a device.
        """
        xp, floor = namespace(covariances), self.under(form, covariances)
        if form is not DENSE:
            return xp.maximum(covariances, floor)
        dips = to_numpy(DENSE.cholesky(covariances - DENSE.from_diagonal(floor))[1]).ravel()
        if not dips.any():
            return covariances
        flat, floor = (xp.reshape(a, (dips.size, *a.shape[2:])) for a in (covariances, floor))
        raised = _raised(*records.take((flat, floor), np.flatnonzero(dips)))
        raised = records.pick(raised, np.maximum(np.cumsum(dips) - 1, 0))
        return xp.reshape(records.where(dips, raised, flat), covariances.shape)


@dataclass(frozen=True)
class RegressionFloor(Floor):
    """For dense covariances whose last columns are targets. It leaves their regression unbiased.

    A plain floor would add to the variance of an input such as a rare flag, and so shrink its
    slope. This one bounds the inputs' own covariance and the residuals' apart.
    """

    n_targets: int

    def may_dip(self, parameters: Parameters) -> Array:
        inputs = self._of_inputs.may_dip(self._inputs(parameters))
        return inputs | self._of_residuals.may_dip(parameters)

    def refuses(self, parameters: Parameters) -> Array:
        inputs = self._of_inputs.refuses(self._inputs(parameters))
        return inputs | self._of_residuals.refuses(parameters)

    def lifted(self, form: Form, covariances: Array) -> Array:
        covariances, t = self._of_residuals.lifted(form, covariances), self.n_targets
        inputs = covariances[..., :-t, :-t]
        added = self._of_inputs.lifted(form, inputs) - inputs
        # What is added to the inputs reaches the targets through the slopes, which so stay.
        factors = DENSE.factorise(inputs)[0]
        through = covariances[..., :-t] @ factors @ transposed(factors)
        return covariances + DENSE.symmetric(through @ added @ transposed(through))

    def _inputs(self, parameters: Parameters) -> Parameters:
        t = self.n_targets
        return parameters.replace(
            means=parameters.means[..., :-t],
            covariances=parameters.covariances[..., :-t, :-t],
            factors=parameters.factors[..., :-t, :-t],
        )

    @cached_property
    def _of_inputs(self) -> Floor:
        return Floor(self.absolute[..., : -self.n_targets], self.relative)

    @cached_property
    def _of_residuals(self) -> Floor:
        t, xp = self.n_targets, namespace(self.absolute)
        parts = [_FOR_A_SLOPE * self.absolute[..., :-t], self.absolute[..., -t:]]
        return Floor(xp.concat(parts, axis=-1), self.relative)


def relative_floor(dtype: str, n_features: int) -> float:
    """The fraction of a dense covariance's variances that may be only rounding error."""
    roundings = max(_FEWEST_ROUNDINGS, _ROUNDINGS * math.sqrt(n_features))
    return roundings * max(float(np.finfo(dtype).eps), _LEAST_ROUNDING)


def _raised(covariances: Array, floor: Array) -> Array:
    """For matrices (M, D, D) that dip under their floors (M, D).

    The eigenvalues λ of Σ over F may span more digits than a float has. So it decomposes F over
    Σ + F, whose eigenvalues 1 / (1 + λ) are largest where λ is smallest.
    """
    xp = namespace(covariances)
    for _ in range(_TRIES):
        factors, failed = DENSE.factorise(covariances + DENSE.from_diagonal(floor))
        if not xp.any(failed):
            break
        floor = records.where(failed, _GROWTH * floor, floor)
    roots = xp.sqrt(floor)
    values, vectors = eigh(DENSE.precisions(roots[..., None] * factors))
    return covariances + from_spectrum(2 - 1 / at_least(values, 0.5), roots[..., None] * vectors)


def enough_rows(fewest: int) -> int:
    """The rows with which a component borrows nothing, given the fewest that determine it.

    With barely that many, the search finds some that lie nearly in a plane by chance. What a
    covariance's sampling error costs on new rows grows with D², so a very wide one needs more.
    """
    when_wide = min(fewest * fewest // _WIDE, _MOST_MULTIPLE * fewest)
    return max(2 * fewest, fewest + _FEWEST_TO_SPARE, when_wide)


def borrowing(form: Form, covariances: Array, counts: Array, enough: int) -> Array:
    """Covariances (B, K or 1, ...) in which the pooled one stands in for the rows that they lack.

    A few rows show a component's size, so past those it borrows only the shape, and a tight group
    stays tight. If all the components' rows (B, K) together are too few for a dense pooled
    covariance, that borrows from its own diagonal in turn.
    """
    if isinstance(counts, np.ndarray) and counts.min() >= max(enough, covariances.shape[-1] + 1):
        return covariances
    xp, is_shared = namespace(counts), covariances.shape[1] == 1
    weights = counts / positive(xp.sum(counts, axis=1, keepdims=True))
    pooled = covariances if is_shared else form.average(covariances, weights)
    if form is DENSE:
        freedom = xp.sum(at_least(counts - 1, 0.0), axis=1, keepdims=True)
        lacking = at_least(1 - freedom / covariances.shape[-1], 0.0)
        pooled = records.interpolated(pooled, DENSE.from_diagonal(DENSE.diagonal(pooled)), lacking)
    if is_shared:
        return pooled
    ratios = form.diagonal(covariances) / positive(form.diagonal(pooled))
    least = xp.clip(2 * (1 - counts / ROWS_FOR_A_SIZE), 0.0, 1.0)
    pooled = pooled * form.broadcast(xp.maximum(xp.mean(ratios, axis=-1), least))
    return records.interpolated(covariances, pooled, at_least(1 - counts / enough, 0.0))


def floor_from_variances(parameters: Parameters) -> np.ndarray:
    """A floor (D,) for a mixture whose rows are not known."""
    variances = to_numpy(parameters.form.diagonal(parameters.covariances))[0]
    return _OF_LEAST_VARIANCE * variances.min(axis=0)
