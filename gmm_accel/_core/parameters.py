"""A mixture's parameters, and the view of them that an engine is given."""

import math

from .._arrays.linalg import transposed
from .._arrays.place import Array, cast, namespace
from .._arrays.records import Record, gather
from .forms import Form, form_of

LOG_TWO_PI = math.log(2 * math.pi)


class Uniform(Record):
    """A component of constant density, for rows that belong to no group."""

    weight: Array  # (B,); with the other weights, it sums to one
    log_density: Array  # (B,)
    bounds: Array  # (B, 2, D): the corners of the box that samples come from


class Parameters(Record):
    weights: Array  # (B, K)
    means: Array  # (B, K, D)
    covariances: Array = None  # (B, K or 1, D[, D]); with loadings, what those leave over
    factors: Array = None  # of the precisions, shaped as the covariances
    loadings: Array = None  # (B, K, D, rank)
    dof: Array = None  # (B, K); with these, the covariances are a Student's scales
    background: Uniform | None = None

    @property
    def form(self) -> Form:
        return form_of(self.covariances if self.factors is None else self.factors, self.means)

    @property
    def variances(self) -> Array:
        """The diagonals (B, K or 1, D) of the covariances, with the loadings' part."""
        own = self.form.diagonal(self.covariances)
        if self.loadings is None:
            return own
        return own + namespace(own).sum(self.loadings * self.loadings, axis=-1)

    @property
    def matrices(self) -> Array:
        """The covariances (B, K or 1, D, D), however they are stored."""
        dense = self.form.dense(self.covariances)
        return dense if self.loadings is None else dense + self.loadings @ transposed(self.loadings)

    def of_components(self, indices: Array) -> "Parameters":
        """The parameters with the components that indices (B, M) name. What all share stays."""
        count = self.weights.shape[1]
        own = self.replace(background=None)
        own = own.map(lambda field: gather(field, indices) if field.shape[1] == count else field)
        return own.replace(background=self.background)


class Components(Record):
    """Row x scores ``constant − ½ δ`` under a component, where δ = |Pᵀ(x − mean)|² for factor P.

    With projections V, δ loses |Vᵀ(x − mean)|². With ν degrees of freedom, (ν + D) log(1 + δ / ν)
    stands in its place. A background is one more component, which gives every row the same score.
    """

    means: Array  # (B, K, D)
    factors: Array  # (B, K or 1, D[, D])
    constants: Array  # (B, K)
    projections: Array = None  # (B, K, D, rank)
    dof: Array = None  # (B, K)
    background: Array = None  # (B,)

    @property
    def form(self) -> Form:
        return form_of(self.factors, self.means)

    @property
    def n_scores(self) -> int:
        return self.means.shape[1] + (self.background is not None)

    def rounded(self, dtype: str) -> "Components":
        """The components for work in `dtype`. A low-rank δ is a difference, so needs digits."""
        rounded = self.map(lambda field: cast(field, dtype))
        if self.projections is None:
            return rounded
        return rounded.replace(factors=self.factors, projections=self.projections)

    def lowered(self, level: Array) -> "Components":
        """The components with `level` (B,) taken from every score."""
        background = None if self.background is None else self.background - level
        return self.replace(constants=self.constants - level[:, None], background=background)


def log_weights(weights: Array) -> Array:
    """Logarithms whose gradient is finite where a weight is zero."""
    xp = namespace(weights)
    return xp.where(weights > 0, xp.log(xp.where(weights > 0, weights, 1.0)), -math.inf)


def gaussians(log_priors: Array, means: Array, factors: Array) -> Components:
    """Components whose scores are a log-prior plus a normal log-density."""
    width = int(means.shape[-1])  # under torch.jit.trace it is a tensor, which would give float32
    normaliser = form_of(factors, means).log_determinant(factors) - width * LOG_TWO_PI / 2
    return Components(means=means, factors=factors, constants=log_priors + normaliser)


def overall_moments(weights: Array, means: Array, covariances: Array) -> tuple[Array, Array]:
    """The mean (B, D) and covariance (B, D[, D]) of the whole mixture."""
    xp, form = namespace(means), form_of(covariances, means)
    mean = xp.sum(weights[..., None] * means, axis=1)
    offsets = means - mean[:, None, :]
    within = covariances if covariances.shape[1] == 1 else form.average(covariances, weights)
    return mean, (within + form.summed_outer(weights[..., None] * offsets, offsets))[:, 0, ...]
