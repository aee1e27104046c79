"""The M step, which sees only estimates."""

from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from ..._arrays import records
from ..._arrays.place import Array, namespace, to_numpy
from ..._core.families import Family
from ..._core.parameters import Components, Parameters
from ..._core.statistics import Estimates, Request
from .floor import Floor
from .online import Blend
from .restarts import EMPTY, restarted
from .shrinkage import shrink

PARTS = ("weights", "means", "covariances")
_ADMITTED = 1.1  # a repaired variance lies on the floor, give or take rounding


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
    ridge: float = 0.0  # added to every variance, as in scikit-learn
    floor: Floor | None = None  # lifts singular covariances, and restarts empty components
    prior: Prior | None = None
    shrinkage: float = 0.0
    allowance: Array = None  # (G, 1, D): added to the variances, after any shrinkage
    fixed: frozenset[str] = frozenset()  # of PARTS
    blend: Blend | None = None
    hard: bool = False  # k-means

    @property
    def waits(self) -> bool:
        return self.family.waits or bool(self.prior and self.prior.waits)

    @property
    def is_plain(self) -> bool:
        """Whether it is maximum likelihood for normals, with at most a ridge and a floor."""
        plain = Rule(family=Family(self.family.kind))
        return self.allowance is None and replace(self, ridge=0.0, floor=None) == plain

    @property
    def restarts(self) -> bool:
        """Under a prior an empty component is well defined, and fixed parts must not move."""
        return bool(self.floor) and not (self.prior or self.fixed)

    def select(self, members: np.ndarray) -> Self:
        own = {
            "floor": self.floor and self.floor.select(members),
            "prior": self.prior and self.prior.select(members),
            "allowance": records.for_members(self.allowance, members),
        }
        return (
            self if all(own[name] is getattr(self, name) for name in own) else replace(self, **own)
        )

    def components(self, parameters: Parameters) -> Components:
        return self.family.components(parameters, self.prior and self.prior.log_weights(parameters))

    def request(self) -> Request:
        return Request(hard=True, rough=True) if self.hard else self.family.request()

    def m_step(
        self, estimates: Estimates, previous: Parameters | None, *, lifting: bool = False
    ) -> tuple[Parameters, Array]:
        """New parameters, and the members (B,) that need `repair`. This never waits for a device.

        What dips under the floor is lifted at once on the host. On a device that takes `lifting`,
        and a second factorisation of every covariance.
        """
        estimates = self._weighed(estimates)
        updated, unsound = self.maximised(estimates, previous)
        if self.floor:
            unsound = self.floor.unsound(updated, unsound)
            at_hand = isinstance(unsound, np.ndarray) and self.family.kind.linear
            if lifting or (at_hand and unsound.any()):
                updated, unsound = self.floor.lifted(updated, unsound, tries=1)
        if self.restarts:
            unsound = unsound | (estimates.shares < EMPTY)
        return updated, namespace(unsound).any(unsound, axis=1)

    def repair(
        self, estimates: Estimates, previous: Parameters | None
    ) -> tuple[Parameters, np.ndarray, np.ndarray]:
        """The slow M step: parameters, members that failed (B,), restarted components (B, K)."""
        estimates, empty = self._weighed(estimates), np.zeros(estimates.shares.shape, bool)
        if self.restarts:
            estimates, empty = restarted(estimates)
        if self.floor and not self.family.kind.linear:  # such types divide by each one's volume
            estimates = estimates.replace(covariances=self.floor.under_own(estimates))
        updated, failed = self.maximised(estimates, previous)
        if self.floor:
            updated, failed = self.floor.lifted(updated, self.floor.unsound(updated, failed))
        return updated, to_numpy(namespace(failed).any(failed, axis=1)), empty

    def admitted(self, proposed: Parameters, near: Parameters) -> tuple[Parameters, Array]:
        """Parameters that no M step made, within the constraints, and who (B,) can use them."""
        kind, xp = self.family.kind, namespace(near.means)
        proposed, singular = _factorised(proposed)
        if not kind.linear:
            covariances = records.where(singular, near.covariances, proposed.covariances)
            shares = proposed.weights / xp.sum(proposed.weights, axis=1, keepdims=True)
            covariances = kind.constrain(covariances, shares, near.covariances)
            proposed, broken = _factorised(proposed.replace(covariances=covariances))
            singular = singular | broken
        sound = ~xp.any(singular, axis=1) & xp.all(proposed.weights >= 0, axis=1)
        if self.floor:
            sound = sound & xp.all(self.floor.ratios(proposed) < _ADMITTED, axis=(1, 2))
        return self._held(proposed, near), sound

    def _weighed(self, estimates: Estimates) -> Estimates:
        """The estimates, after what is known beside this pass has had its say."""
        if self.blend:
            estimates = self.blend.blended(estimates)
        if self.prior:
            estimates = self.prior.posterior(estimates)
        return estimates

    def maximised(
        self, estimates: Estimates, previous: Parameters | None
    ) -> tuple[Parameters, Array]:
        """Parameters, and which covariances (B, K or 1) are singular."""
        xp, kind, form = namespace(estimates.means), self.family.kind, self.family.form
        if previous and "means" in self.fixed:
            estimates = estimates.around(previous.means)
        if self.shrinkage:
            estimates = shrink(estimates, self.shrinkage, kind.shared)
        if self.allowance is not None:
            allowed = estimates.covariances + form.from_diagonal(self.allowance)
            estimates = estimates.replace(covariances=allowed)
        early, late = (0.0, self.ridge) if kind.linear else (self.ridge, 0.0)
        estimates = estimates.replace(covariances=form.with_ridge(estimates.covariances, early))
        updated = self.family.m_step(estimates, previous)
        if previous and "covariances" in self.fixed:
            return self._held(updated, previous), xp.zeros_like(
                updated.weights[:, :1], dtype=xp.bool
            )
        updated = updated.replace(covariances=form.with_ridge(updated.covariances, late))
        return _factorised(self._held(updated, previous) if previous else updated)

    def _held(self, updated: Parameters, previous: Parameters) -> Parameters:
        """The update with its fixed parts put back."""
        names = [name for part in self.fixed for name in _FIELDS[part]]
        return (
            updated.replace(**{name: getattr(previous, name) for name in names})
            if names
            else updated
        )


_FIELDS = {
    "weights": ("weights", "background"),
    "means": ("means",),
    "covariances": ("covariances", "factors", "loadings"),
}


def _factorised(parameters: Parameters) -> tuple[Parameters, Array]:
    factors, singular = parameters.form.factorise(parameters.covariances)
    return parameters.replace(factors=factors), singular
