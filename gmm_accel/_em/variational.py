"""Variational Bayes (Bishop, 2006, section 10.2), written as a prior for the M step.

Its E step differs from EM's by one constant per component. That depends on the counts alone and
needs special functions, so it is computed from NumPy arrays (B, K) on the host.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, digamma, gammaln

from .._arrays.place import Array, Place, namespace, to_numpy
from .._model.covariance import CovarianceType
from .._model.families.gaussian import gaussians
from .._model.parameters import Parameters
from .._model.statistics import Estimates
from .prior import Beliefs, pulled


class Dirichlet(NamedTuple):
    """A posterior over the weights, from a symmetric Dirichlet prior."""

    concentration: np.ndarray

    @staticmethod
    def given(counts: np.ndarray, prior: float) -> "Dirichlet":
        return Dirichlet(prior + counts)

    def weights(self) -> np.ndarray:
        return self.concentration / self.concentration.sum(axis=-1, keepdims=True)

    def expected_log_weights(self) -> np.ndarray:
        return digamma(self.concentration) - digamma(self.concentration.sum(-1, keepdims=True))

    def log_volume(self) -> np.ndarray:
        return gammaln(self.concentration).sum(-1) - gammaln(self.concentration.sum(-1))


class Sticks(NamedTuple):
    """A posterior over the weights, from a Dirichlet process: each takes a part of what is left."""

    taken: np.ndarray
    left: np.ndarray

    @staticmethod
    def given(counts: np.ndarray, prior: float) -> "Sticks":
        return Sticks(1 + counts, prior + _sums_before(counts[..., ::-1])[..., ::-1])

    def weights(self) -> np.ndarray:
        whole = self.taken + self.left
        weights = self.taken / whole * np.exp(_sums_before(np.log(self.left / whole)))
        return weights / weights.sum(axis=-1, keepdims=True)

    def expected_log_weights(self) -> np.ndarray:
        whole = digamma(self.taken + self.left)
        return digamma(self.taken) - whole + _sums_before(digamma(self.left) - whole)

    def log_volume(self) -> np.ndarray:
        return betaln(self.taken, self.left).sum(axis=-1)


def _sums_before(values: np.ndarray) -> np.ndarray:
    return np.cumulative_sum(values, axis=-1, include_initial=True)[..., :-1]


WEIGHT_PRIORS: dict[str, type[Sticks] | type[Dirichlet]] = {
    "dirichlet_process": Sticks,
    "dirichlet_distribution": Dirichlet,
}


class Posterior(NamedTuple):
    mixing: Sticks | Dirichlet
    mean_precision: np.ndarray
    degrees_of_freedom: np.ndarray

    def log_priors(self, n_features: int) -> np.ndarray:
        """What stands in for each log-weight in the E step."""
        freedom = self.degrees_of_freedom
        expected = digamma(self._halves(n_features)).sum(-1) + n_features * np.log(2 / freedom)
        of_normal = (expected - n_features / self.mean_precision) / 2
        return self.mixing.expected_log_weights() + of_normal

    def bound(self, log_determinants: np.ndarray, n_features: int) -> np.ndarray:
        """The lower bound without the entropy, and without the constant that scikit-learn omits.

        `log_determinants` are those of the precision factors.
        """
        freedom = self.degrees_of_freedom
        wishart = freedom * (log_determinants + n_features / 2 * (math.log(2) - np.log(freedom)))
        wishart += gammaln(self._halves(n_features)).sum(axis=-1)
        each = wishart - n_features / 2 * np.log(self.mean_precision)
        return each.sum(axis=-1) + self.mixing.log_volume()

    def _halves(self, n_features: int) -> np.ndarray:
        return (self.degrees_of_freedom[..., None] - np.arange(n_features)) / 2


@dataclass(frozen=True, kw_only=True)
class Variational:
    """The parameters' weights are the fractions of the rows, from which the posterior follows."""

    kind: CovarianceType
    beliefs: Beliefs
    n_rows: float  # the sample size
    weight_type: str
    weight_concentration: float
    mean_precision: float
    degrees_of_freedom: float
    ridge: float | Array
    waits = True

    def select(self, members: np.ndarray) -> "Variational":
        return self

    def given(self, weights: Array) -> Posterior:
        counts = self.n_rows * to_numpy(weights)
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
        covariances = scatter / (self.degrees_of_freedom + counts)
        return estimates.replace(means=means, covariances=covariances)

    def log_prior(self, before: Parameters, estimates: Estimates, updated: Parameters) -> Array:
        """The entropy is the log-likelihood less the expected score, which the estimates give."""
        place, form, weights = Place.of(updated.means), self.kind.form, estimates.weights
        xp, spreads = namespace(weights), estimates.around(before.means).covariances
        constants = gaussians(self.log_weights(before), before.means, before.factors).constants
        scores = constants - form.total(form.precisions(before.factors) * spreads) / 2
        expected = xp.sum(weights * xp.where(weights > 0, scores, 0.0), axis=1)
        log_determinants = to_numpy(form.log_determinant(updated.factors))
        bound = self.given(updated.weights).bound(log_determinants, before.means.shape[-1])
        return place.put(bound / self.n_rows) - expected
