"""The M step: from the components' weighted moments to new parameters.

A `Rule` is the family's own M step, with any prior, shrinkage, fixed parts, floor and borrowing. In
online EM (Cappé and Moulines, 2009), a `Blend` first averages a batch's moments with the earlier
ones. A component that has lost all its rows is restarted as one half of the heaviest.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, Self

import numpy as np

from .._arrays import records
from .._arrays.linalg import at_least
from .._arrays.place import Array, Place, namespace, to_numpy
from .._model.components import Components
from .._model.families import Family
from .._model.families.gaussian import Gaussian
from .._model.forms import DENSE, is_zero
from .._model.parameters import Parameters
from .._model.statistics import Estimates, Request
from .fixed import NOTHING_FIXED, Fixed
from .floor import Floor, borrowing, enough_rows
from .prior import Conjugate

EMPTY = 1e-12  # EM does not revive a component of a smaller weight
FADING = 0.1  # where components fade, each keeps at least this much of its weight in one step
_FORGETTING = 0.6  # any exponent in (0.5, 1] converges; a low one soon forgets a poor start
# A covariance from the fewest rows that determine it is so narrow that it gains no new rows. With
# this many times as many, its smallest variance is within a factor of two or three.
_ENOUGH = 8


class Prior(Protocol):
    @property
    def waits(self) -> bool:
        """Whether it reads values on the host."""

    def log_weights(self, parameters: Parameters) -> Array:
        """What stands in for the logs of the weights in the E step, or None."""

    def posterior(self, estimates: Estimates) -> Estimates:
        """Estimates whose most likely parameters are the most probable ones."""

    def log_prior(self, before: Parameters, estimates: Estimates, updated: Parameters) -> Array:
        """What the objective (B,) adds to the mean log-likelihood of the parameters `before`."""

    def select(self, members: np.ndarray) -> "Prior": ...


@dataclass(frozen=True, kw_only=True)
class Rule:
    """Maximum likelihood in a family, as changed by whichever other fields are set."""

    family: Family
    ridge: float | Array = 0.0  # added to every variance, as in scikit-learn; or (D,) to each
    floor: Floor | None = None  # with one, empty components are restarted too
    n_rows: Array = None  # (G, 1 or K); with these, a component that has too few of them borrows
    prior: Prior | None = None
    shrinkage: float | Array = 0.0  # or (G, 1), for each data set
    fixed: Fixed = NOTHING_FIXED
    may_restart: bool = True  # false where labels leave a component empty
    fades: bool = False  # on a small block, a component without rows keeps its place
    blend: "Blend | None" = None
    hard: bool = False  # k-means

    @property
    def waits(self) -> bool:
        return self.family.waits or bool(self.fixed.partly or (self.prior and self.prior.waits))

    @property
    def is_plain(self) -> bool:
        """Whether it is maximum likelihood for normals, with at most a ridge or the bounds."""
        if type(self.family) is not Gaussian or not isinstance(self.ridge, float):
            return False
        if self.floor and type(self.floor) is not Floor:
            return False
        changed = self.prior or self.fixed or self.blend or self.hard or self.fades
        return is_zero(self.shrinkage) and self.may_restart and not changed

    @property
    def restarts(self) -> bool:
        """Under a prior an empty component is well defined, and fixed parts must not move."""
        return (
            bool(self.floor) and self.may_restart and not (self.prior or self.fixed or self.fades)
        )

    @property
    def enough_rows(self) -> int:
        assert self.floor
        return enough_rows(self.family.fewest_rows(self.floor.absolute.shape[-1]))

    def on_at_most(self, n_rows: float) -> Self:
        """The rule for a sample of so many rows."""
        if self.n_rows is None or n_rows == math.inf:
            return self
        return replace(self, n_rows=namespace(self.n_rows).clip(self.n_rows, max=float(n_rows)))

    def select(self, members: np.ndarray) -> Self:
        own = {
            "family": self.family.select(members),
            "floor": self.floor and self.floor.select(members),
            "prior": self.prior and self.prior.select(members),
            "n_rows": records.for_members(self.n_rows, members),
        }
        if not isinstance(self.shrinkage, float):
            own["shrinkage"] = records.for_members(self.shrinkage, members)
        is_same = all(own[name] is getattr(self, name) for name in own)
        return self if is_same else replace(self, **own)

    def components(self, parameters: Parameters) -> Components:
        return self.family.components(parameters, self.prior and self.prior.log_weights(parameters))

    @cached_property
    def request(self) -> Request:
        return Request(hard=True, means_only=True) if self.hard else self.family.request()

    def m_step(self, estimates: Estimates, previous: Parameters | None) -> tuple[Parameters, Array]:
        """New parameters, and the members (B,) that need `repair`.

        To lift a dense covariance to the floor waits for the device, so on a GPU `repair` does it.
        """
        estimates = self._with_history_and_prior(estimates)
        may_wait = isinstance(estimates.means, np.ndarray) or self.waits
        updated, invalid = self.maximised(estimates, previous, may_wait)
        if self.restarts:
            invalid = invalid | (estimates.weights < EMPTY)
        if self.fades and previous:
            invalid = invalid | (updated.weights < FADING * previous.weights)
        return updated, namespace(invalid).any(invalid, axis=1)

    def repair(
        self, estimates: Estimates, previous: Parameters | None
    ) -> tuple[Parameters, np.ndarray, np.ndarray]:
        """The slow M step: parameters, members that failed (B,), restarted components (B, K)."""
        estimates, empty = (
            self._with_history_and_prior(estimates),
            np.zeros(estimates.weights.shape, bool),
        )
        if self.restarts:
            estimates, empty = restarted(self.family, estimates)
        updated, failed = self.maximised(estimates, previous)
        if self.fades and previous:
            updated = self._faded(updated, previous)
        return updated, to_numpy(namespace(failed).any(failed, axis=1)), empty

    def within_constraints(
        self, proposed: Parameters, near: Parameters
    ) -> tuple[Parameters, Array]:
        """Extrapolated parameters brought within the constraints, and which (B,) are valid."""
        kind, xp = self.family.kind, namespace(near.means)
        proposed, singular = _factorised(proposed)
        if not kind.linear:
            covariances = records.where(singular, near.covariances, proposed.covariances)
            weights = proposed.weights / xp.sum(proposed.weights, axis=1, keepdims=True)
            covariances = kind.constrain(covariances, weights, near.covariances)
            proposed, broken = _factorised(proposed.replace(covariances=covariances))
            singular = singular | broken
        valid = ~xp.any(singular, axis=1) & xp.all(proposed.weights >= 0, axis=1)
        if self.floor:
            valid = valid & ~xp.any(self._among_moved(self.floor.refuses(proposed), near), axis=1)
        return self.fixed.imposed(proposed, near), valid

    def estimates_behind(self, parameters: Parameters) -> Estimates:
        """Estimates from which the M step would give these parameters: its inverse."""
        kind = self.family.kind
        covariances = kind.form.with_ridge(parameters.covariances, -self.ridge)
        estimates = self.family.as_estimates(parameters.replace(covariances=covariances))
        if 0 < self.shrinkage < 1:  # shrinking leaves its target as it is
            estimates = estimates.shrunk(-self.shrinkage / (1 - self.shrinkage), kind.shared)
        if isinstance(self.prior, Conjugate):
            return self.prior.removed_from(estimates)
        return estimates

    def _faded(self, updated: Parameters, previous: Parameters) -> Parameters:
        """One member's parameters, in which a component that lost its rows only loses weight."""
        fading = previous.replace(weights=FADING * previous.weights)
        vanished = to_numpy(updated.weights < fading.weights)[0]
        if not vanished.any():
            return updated
        return self.within_constraints(updated.with_components(vanished, fading), updated)[0]

    def _among_moved(self, flags: Array, previous: Parameters | None) -> Array:
        """Flags (B, K or 1) of covariances, without the fixed ones. A start's are all new."""
        return self.fixed.among_free("covariances", flags) if previous else flags

    def _with_history_and_prior(self, estimates: Estimates) -> Estimates:
        """The estimates, combined with the earlier batches and the prior."""
        if self.blend:
            estimates = self.blend.blended(self.family, estimates)
        if self.prior:
            estimates = self.prior.posterior(estimates)
        return estimates

    def maximised(
        self, estimates: Estimates, previous: Parameters | None, may_wait: bool = True
    ) -> tuple[Parameters, Array]:
        """Parameters, and which covariances (B, K or 1) are singular or still to be lifted."""
        kind, form, floor = self.family.kind, self.family.form, self.floor
        if previous:
            estimates = self.fixed.around_means(estimates, previous)
        if not is_zero(self.shrinkage):
            estimates = estimates.shrunk(self.shrinkage, kind.shared)
        if kind.linear:
            updated = self.family.m_step(estimates, previous)
            updated = updated.replace(covariances=self._regularised(updated.covariances, estimates))
        else:  # such a type divides by each component's own volume, which must not be zero
            own = self._regularised(estimates.covariances, estimates)
            own = floor.lifted(form, own) if floor else own
            updated = self.family.m_step(estimates.replace(covariances=own), previous)
        if previous and "covariances" in self.fixed.whole:
            invalid = namespace(updated.means).zeros_like(updated.weights[:, :1]) > 0
        else:
            updated, invalid = self._above_the_floor(updated, may_wait)
        if not (previous and self.fixed):
            return updated, invalid
        return self.fixed.imposed(updated, previous), self._among_moved(invalid, previous)

    def _regularised(self, covariances: Array, estimates: Estimates) -> Array:
        """The covariances with the ridge, and with what they borrow."""
        if self.n_rows is not None:
            counts = estimates.counts(self.n_rows)
            covariances = borrowing(self.family.form, covariances, counts, self.enough_rows)
        return self.family.form.with_ridge(covariances, self.ridge)

    def _above_the_floor(self, bare: Parameters, may_wait: bool) -> tuple[Parameters, Array]:
        """As `_factorised`, after any lift. One that would have to wait is only marked."""
        if not self.floor:
            return _factorised(bare)
        if bare.form is DENSE:
            bare, singular = _factorised(bare)
            suspects = singular | self.floor.may_dip(bare)
            if not (may_wait and namespace(suspects).any(suspects)):
                return bare, suspects
        return _factorised(bare.replace(covariances=self.floor.lifted(bare.form, bare.covariances)))


def _factorised(parameters: Parameters) -> tuple[Parameters, Array]:
    factors, singular = parameters.form.factorise(parameters.covariances)
    return parameters.replace(factors=factors), singular


def restarted(
    family: Family, estimates: Estimates, least: float = EMPTY
) -> tuple[Estimates, np.ndarray]:
    """The estimates without components of a weight under `least`, and which (B, K) those were."""
    weights = to_numpy(estimates.weights)
    empty = weights < least
    while weights.min() < least:
        lacking = (weights < least).sum(axis=1, keepdims=True)
        count = np.minimum(lacking, (weights >= 2 * least).sum(axis=1, keepdims=True))
        if not count.any():
            break
        estimates = _halved(family, estimates, np.argsort(-weights, axis=1, kind="stable"), count)
        weights = to_numpy(estimates.weights)
    return estimates, empty


def _halved(
    family: Family, estimates: Estimates, order: np.ndarray, count: np.ndarray
) -> Estimates:
    """Split the `count` (B, 1) heaviest along their widest columns, in place of the lightest."""
    place, form, ranks = Place.of(estimates.weights), estimates.form, np.argsort(order, axis=1)
    xp, from_end = place.xp, order.shape[1] - 1 - ranks
    parent, child = ranks < count, from_end < count
    sources = np.take_along_axis(order, np.where(child, from_end, ranks), axis=1)
    own = estimates.of_components(sources)
    variances = abs(form.diagonal(own.covariances))
    columns = place.put(np.arange(variances.shape[-1]))
    widest = xp.astype(xp.argmax(variances, axis=-1, keepdims=True) == columns, variances.dtype)
    axis = widest / xp.sqrt(xp.where(variances > 0, variances, 1.0))
    deviation = form.apply(own.covariances, axis[..., None])[..., 0]
    side, fraction = place.put(1.0 * child - parent), place.put(np.where(child | parent, 0.5, 1.0))
    return family.split(own, side[..., None] * deviation, fraction)


@dataclass(frozen=True)
class Blend:
    old: Estimates
    step: float
    least_weight: float = 0.0  # a lighter component keeps more of its old covariance

    def blended(self, family: Family, new: Estimates) -> Estimates:
        blended = family.blend(self.old, new, self.step)
        if not self.least_weight:
            return blended
        # The old covariance stands in for the rows that a light component lacks.
        lacking = (1 - self.step) * at_least(self.least_weight - self.old.weights, 0.0)
        total = namespace(lacking).where(lacking > 0, lacking + blended.weights, 1.0)
        return blended.towards(self.old, lacking / total)


def first_shrinkage(rows_each: float, fewest_rows: int) -> float:
    """The weight of the pooled covariance in a first one, in place of the rows that it lacks."""
    return max(0.0, 1 - rows_each / (_ENOUGH * fewest_rows))


def step_size(batch_weight: float, seen_before: float) -> float:
    return (batch_weight / (batch_weight + seen_before)) ** _FORGETTING


def least_weight(fewest_rows: int, row_weight: float) -> float:
    """The weight of enough rows for a steady covariance, where one row has `row_weight`."""
    return _ENOUGH * fewest_rows * row_weight
