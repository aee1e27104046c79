"""A mixture's parameters, and the view of them that an engine is given."""

import math
from typing import NamedTuple

from .._arrays.place import Array, cast, namespace
from .forms import Form, form_of

LOG_TWO_PI = math.log(2 * math.pi)


class Parameters(NamedTuple):
    weights: Array  # (B, K)
    means: Array  # (B, K, D)
    covariances: Array  # (B, K or 1, D[, D])
    factors: Array  # of the precisions, shaped as the covariances

    @property
    def form(self) -> Form:
        return form_of(self.factors, self.means)


class Components(NamedTuple):
    """Row x scores ``constant − ½ |Pᵀ(x − mean)|²`` under a component with factor P."""

    means: Array  # (B, K, D)
    factors: Array  # (B, K or 1, D[, D])
    constants: Array  # (B, K)

    @property
    def form(self) -> Form:
        return form_of(self.factors, self.means)

    def rounded(self, dtype: str) -> "Components":
        return Components(*[cast(field, dtype) for field in self])


def log_weights(weights: Array) -> Array:
    """Logarithms whose gradient is finite where a weight is zero."""
    xp = namespace(weights)
    return xp.where(weights > 0, xp.log(xp.where(weights > 0, weights, 1.0)), -math.inf)


def gaussians(log_priors: Array, means: Array, factors: Array) -> Components:
    """Components whose scores are a log-prior plus a normal log-density."""
    normaliser = form_of(factors, means).log_determinant(factors) - means.shape[-1] * LOG_TWO_PI / 2
    return Components(means, factors, log_priors + normaliser)


def overall_moments(weights: Array, means: Array, covariances: Array) -> tuple[Array, Array]:
    """The mean (B, D) and covariance (B, D[, D]) of the whole mixture."""
    xp, form = namespace(means), form_of(covariances, means)
    mean = xp.sum(weights[..., None] * means, axis=1)
    offsets = means - mean[:, None, :]
    return mean, xp.sum(form.spread(weights) * (covariances + form.outer(offsets, offsets)), axis=1)
