"""The rule of variational Bayes. Its E step differs from EM's by one constant per component."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._arrays.place import Array, Place, cast, namespace, to_numpy
from .._core.maximisation import maximise
from .._core.parameters import Components, Parameters, gaussians
from .._core.statistics import Estimates
from .._core.variational import WEIGHT_PRIORS, Posterior
from .problem import Problem
from .rules import Rule


class Prior(NamedTuple):
    weight_type: str
    weight_concentration: float
    mean_precision: float
    mean: Array  # (1, 1, D)
    degrees_of_freedom: float
    covariance: Array  # (1, 1, D[, D])


@dataclass(frozen=True)
class Variational(Rule):
    """The parameters' weights are the shares of the rows, from which the posterior follows."""

    prior: Prior
    weight: float  # of all the rows

    can_collapse = False  # the prior holds a covariance up, and a component is meant to fade

    def posterior(self, shares: Array) -> Posterior:
        prior, counts = self.prior, self.weight * to_numpy(shares)
        mixing = WEIGHT_PRIORS[prior.weight_type].given(counts, prior.weight_concentration)
        freedom = prior.degrees_of_freedom + self.kind.pooled(counts)
        return Posterior(mixing, prior.mean_precision + counts, freedom)

    def components(self, parameters: Parameters) -> Components:
        weights, means, _, factors = parameters
        log_priors = self.posterior(weights).log_priors(means.shape[-1])
        return gaussians(Place.of(means).put(log_priors), means, factors)

    def update(self, estimates: Estimates, previous: Parameters | None) -> tuple[Parameters, Array]:
        prior, kind, form = self.prior, self.kind, self.kind.form
        xp, counts = namespace(estimates.means), self.weight * estimates.shares
        pull = prior.mean_precision / (prior.mean_precision + counts)
        gap = estimates.means - prior.mean
        ridge = form.from_diagonal(self.ridge * xp.ones_like(prior.mean))
        spreads = estimates.covariances + ridge + form.spread(pull) * form.outer(gap, gap)
        scatter = prior.covariance + kind.pooled(form.spread(counts) * spreads)
        covariances = scatter / form.spread(prior.degrees_of_freedom + kind.pooled(counts))
        means = estimates.means - pull[..., None] * gap
        parameters, singular = maximise(Estimates(estimates.shares, means, covariances), kind, 0.0)
        return parameters, xp.any(singular, axis=1)

    def bonus(self, estimates: Estimates, components: Components, updated: Parameters) -> Array:
        """The entropy is the log-likelihood less the expected score, which the estimates give."""
        xp, form = namespace(updated.means), self.kind.form
        gap = estimates.means - components.means
        spreads = estimates.covariances + form.outer(gap, gap)
        distances = form.total(form.precisions(components.factors) * spreads)
        scores = xp.where(estimates.shares > 0, components.constants - distances / 2, 0.0)
        expected = xp.sum(estimates.shares * scores, axis=1)
        log_determinants = to_numpy(form.log_determinant(updated.factors))
        bound = self.posterior(updated.weights).bound(log_determinants, gap.shape[-1])
        return bound / self.weight - to_numpy(expected)


def data_moments(problem: Problem) -> tuple[Array, Array]:
    """The mean (1, 1, D) of the rows, and their covariance (1, 1, D[, D]) with divisor N − 1."""
    home, form, dtype = problem.home, problem.kind.form, problem.source.layout.dtype
    zeros = home.put(np.zeros((1, 1, problem.source.layout.n_features)), dtype)
    mean = home.put(problem.sample.rows[:, :1, :])
    for _ in range(2):  # the second pass is centred on the mean that the first found
        everything = Components(cast(mean, dtype), form.from_diagonal(zeros), zeros[..., 0])
        (_, mean, covariance), _ = problem.data.estimates(everything, hard=True)
    n_rows = float(problem.census.effective_rows[0])
    return mean, problem.kind.level(covariance) * (n_rows / max(n_rows - 1, 1))
