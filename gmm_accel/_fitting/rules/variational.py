"""Variational Bayes as a prior. Its E step differs from EM's by one constant per component."""

from dataclasses import dataclass

import numpy as np

from ..._arrays.place import Array, Place, namespace, to_numpy
from ..._core.covariance import CovarianceType
from ..._core.parameters import Parameters, gaussians
from ..._core.statistics import Estimates
from ..._core.variational import WEIGHT_PRIORS, Posterior
from .prior import Beliefs, pulled


@dataclass(frozen=True, kw_only=True)
class Variational:
    """The parameters' weights are the shares of the rows, from which the posterior follows."""

    kind: CovarianceType
    beliefs: Beliefs
    weight: float  # of all the rows
    weight_type: str
    weight_concentration: float
    mean_precision: float
    degrees_of_freedom: float
    ridge: float
    waits = True

    def select(self, members: np.ndarray) -> "Variational":
        return self

    def given(self, shares: Array) -> Posterior:
        counts = self.weight * to_numpy(shares)
        mixing = WEIGHT_PRIORS[self.weight_type].given(counts, self.weight_concentration)
        freedom = self.degrees_of_freedom + self.kind.average_components(counts)
        return Posterior(mixing, self.mean_precision + counts, freedom)

    def log_weights(self, parameters: Parameters) -> Array:
        log_priors = self.given(parameters.weights).log_priors(parameters.means.shape[-1])
        return Place.of(parameters.means).put(log_priors)

    def posterior(self, estimates: Estimates) -> Estimates:
        kind, form = self.kind, self.kind.form
        counts, means, spreads = pulled(estimates, self.beliefs, self.mean_precision)
        if kind.shared:
            spreads = estimates.replace(covariances=spreads).average_covariance()
        counts = form.broadcast(kind.average_components(counts))
        scatter = self.beliefs.scale + counts * form.with_ridge(spreads, self.ridge)
        return estimates.replace(
            means=means, covariances=scatter / (self.degrees_of_freedom + counts)
        )

    def log_prior(self, before: Parameters, estimates: Estimates, updated: Parameters) -> Array:
        """The entropy is the log-likelihood less the expected score, which the estimates give."""
        home, form, shares = Place.of(updated.means), self.kind.form, estimates.shares
        xp, spreads = namespace(shares), estimates.around(before.means).covariances
        constants = gaussians(self.log_weights(before), before.means, before.factors).constants
        scores = constants - form.total(form.precisions(before.factors) * spreads) / 2
        expected = xp.sum(shares * xp.where(shares > 0, scores, 0.0), axis=1)
        log_determinants = to_numpy(form.log_determinant(updated.factors))
        bound = self.given(updated.weights).bound(log_determinants, before.means.shape[-1])
        return home.put(bound / self.weight) - expected
