"""Rules: how one kind of fit scores its parameters, and updates them from estimates."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .._arrays import records
from .._arrays.place import Array, Place, namespace, to_numpy
from .._core.covariance import CovarianceType
from .._core.maximisation import maximise
from .._core.parameters import Components, Parameters, gaussians, log_weights
from .._core.statistics import Estimates
from .floor import Floor

_EMPTY = 1e-12  # a share of the rows from which a component does not come back


@dataclass(frozen=True)
class Rule:
    """Maximum likelihood with `ridge` added to every variance, as in scikit-learn."""

    kind: CovarianceType
    ridge: float

    hard = False
    can_collapse = True

    def components(self, parameters: Parameters) -> Components:
        return gaussians(log_weights(parameters.weights), parameters.means, parameters.factors)

    def update(self, estimates: Estimates, previous: Parameters | None) -> tuple[Parameters, Array]:
        """New parameters, and the members (B,) that need `mend`. Does not wait for the device."""
        parameters, singular = maximise(estimates, self.kind, self.ridge)
        return parameters, namespace(singular).any(singular, axis=1)

    def mend(self, estimates: Estimates) -> tuple[Parameters, np.ndarray, np.ndarray]:
        """The slow update: parameters, members that failed (B,), restarted components (B, K)."""
        parameters, failed = self.update(estimates, None)
        return parameters, to_numpy(failed), np.zeros(estimates.shares.shape, bool)

    def bonus(self, estimates: Estimates, components: Components, updated: Parameters) -> Array:
        """What the objective adds to the mean log-likelihood, on the host."""
        return 0.0

    def admits(self, parameters: Parameters) -> Array:
        """Whether each member's parameters could have come from an update."""
        return namespace(parameters.weights).all(parameters.weights >= 0, axis=1)

    def select(self, members: np.ndarray) -> Self:
        return self


@dataclass(frozen=True)
class Guarded(Rule):
    """Maximum likelihood that repairs singular covariances and restarts empty components."""

    floor: Floor

    def update(self, estimates: Estimates, previous: Parameters | None) -> tuple[Parameters, Array]:
        parameters, singular = maximise(estimates, self.kind, 0.0)
        troubled = singular | (self.floor.depth(parameters) > 1) | (estimates.shares < _EMPTY)
        return parameters, namespace(troubled).any(troubled, axis=1)

    def mend(self, estimates: Estimates) -> tuple[Parameters, np.ndarray, np.ndarray]:
        empty = to_numpy(estimates.shares < _EMPTY)
        for _ in range(empty.sum(axis=1).max()):
            estimates = _restart_one(estimates)
        bare, singular = maximise(estimates, self.kind, 0.0)
        unsound = singular | (self.floor.depth(bare) > 1)
        lift = self.kind.form.from_diagonal(self.floor.under(bare))
        mended, failed = _lifted(bare, records.where(unsound, lift, 0 * lift))
        return mended, to_numpy(namespace(failed).any(failed, axis=1)), empty

    def admits(self, parameters: Parameters) -> Array:
        return namespace(parameters.weights).all(self.floor.ratios(parameters) < 1.1, axis=(1, 2))

    def select(self, members: np.ndarray) -> Self:
        return replace(self, floor=self.floor.select(members))


def _lifted(bare: Parameters, lift: Array) -> tuple[Parameters, Array]:
    """Add `lift`, and more where rounding has left a covariance indefinite by more than that."""
    form, xp = bare.form, namespace(lift)
    for _ in range(8):
        covariances = bare.covariances + lift
        factors, failed = form.factorise(covariances)
        if not xp.any(failed):
            break
        least = form.from_diagonal(1e-14 * abs(form.diagonal(covariances)))
        lift = records.where(failed, 16 * lift + least, lift)
    return bare._replace(covariances=covariances, factors=factors), failed


def _restart_one(estimates: Estimates) -> Estimates:
    """Give one empty component of each member half of the heaviest, cut on its widest column."""
    home, form = Place.of(estimates.shares), estimates.form
    xp, shares, members = home.xp, to_numpy(estimates.shares), np.arange(estimates.shares.shape[0])
    needed, places = shares.min(axis=1, keepdims=True) < _EMPTY, np.arange(shares.shape[1])
    child = needed & (places == shares.argmin(axis=1)[:, None])
    parent = needed & (places == shares.argmax(axis=1)[:, None])
    origins = np.where(child, shares.argmax(axis=1)[:, None], places)
    origins += len(places) * members[:, None]

    def inherit(field: Array) -> Array:
        merged = xp.reshape(field, (-1, *field.shape[2:]))
        return xp.reshape(records.pick(merged, origins.ravel()), field.shape)

    weights, means, covariances = records.apply(inherit, estimates)
    variances = abs(form.diagonal(covariances))
    widest = xp.argmax(variances, axis=-1, keepdims=True) == home.put(np.arange(means.shape[-1]))
    axis = xp.astype(widest, means.dtype) / xp.sqrt(xp.where(variances > 0, variances, 1.0))
    side = home.put(0.5 * child - 0.5 * parent)[..., None]
    shift = side * form.apply(covariances, axis[..., None])[..., 0]
    weights = weights * home.put(np.where(child | parent, 0.5, 1.0))
    return Estimates(weights, means + shift, covariances - form.outer(shift, shift))


@dataclass(frozen=True)
class Lloyd(Rule):
    """k-means: hard passes that move the means, and keep the factors as a metric."""

    hard = True

    def components(self, parameters: Parameters) -> Components:
        return Components(parameters.means, parameters.factors, 0 * parameters.weights)

    def update(self, estimates: Estimates, previous: Parameters | None) -> tuple[Parameters, Array]:
        assert previous is not None
        return previous._replace(means=estimates.means), estimates.shares[:, 0] < 0
