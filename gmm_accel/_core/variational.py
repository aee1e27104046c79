"""The parts of variational Bayes that depend on the counts alone (Bishop, 2006, section 10.2).

They are K numbers each and need special functions, so they are NumPy arrays (B, K) on the host.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, digamma, gammaln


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
        return (
            self.mixing.expected_log_weights() + (expected - n_features / self.mean_precision) / 2
        )

    def bound(self, log_determinants: np.ndarray, n_features: int) -> np.ndarray:
        """The lower bound less the entropy, up to scikit-learn's constant, given the factors'."""
        freedom = self.degrees_of_freedom
        wishart = freedom * (log_determinants + n_features / 2 * (math.log(2) - np.log(freedom)))
        wishart += gammaln(self._halves(n_features)).sum(axis=-1)
        each = wishart - n_features / 2 * np.log(self.mean_precision)
        return each.sum(axis=-1) + self.mixing.log_volume()

    def _halves(self, n_features: int) -> np.ndarray:
        return (self.degrees_of_freedom[..., None] - np.arange(n_features)) / 2
