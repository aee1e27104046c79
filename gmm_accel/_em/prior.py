"""A normal-inverse-Wishart prior, for MAP estimation (Fraley and Raftery, 2007).

Under the diagonal types each variance has an inverse gamma prior of shape ν / 2, where ν is the
degrees of freedom.
"""

from dataclasses import dataclass, replace

import numpy as np

from .._arrays import records
from .._arrays.linalg import at_least
from .._arrays.place import Array, namespace
from .._arrays.records import Record
from .._model.covariance import CovarianceType
from .._model.forms import DENSE
from .._model.parameters import Parameters
from .._model.statistics import Estimates

_NO_ROWS = 1e-6  # a component with fewer has the prior's own parameters


class Beliefs(Record):
    """What a conjugate prior holds for each data set, or for all."""

    mean: Array  # (G, 1, D)
    scale: Array  # (G, 1, D[, D])
    n_rows: Array  # (G, 1): the sample size


def pulled(
    estimates: Estimates, beliefs: Beliefs, mean_precision: float
) -> tuple[Array, Array, Array]:
    """Counts (B, K), posterior means, and covariances that include each mean's pull on them."""
    counts = estimates.counts(beliefs.n_rows)
    pull, offset = mean_precision / (mean_precision + counts), estimates.means - beliefs.mean
    return counts, estimates.means - pull[..., None] * offset, estimates.spread_by(offset, pull)


@dataclass(frozen=True)
class Conjugate:
    """It has the methods of `rule.Prior`. The weights' prior is flat."""

    kind: CovarianceType
    beliefs: Beliefs
    mean_precision: float
    degrees_of_freedom: float
    waits = False

    def select(self, members: np.ndarray) -> "Conjugate":
        return replace(self, beliefs=records.for_members(self.beliefs, members))

    def among(self, n_rows: float) -> "Conjugate":
        """The same prior, for this sample size."""
        size = namespace(self.beliefs.n_rows).full_like(self.beliefs.n_rows, n_rows)
        return replace(self, beliefs=self.beliefs.replace(n_rows=size))

    def log_weights(self, parameters: Parameters) -> None:
        return None

    def posterior(self, estimates: Estimates) -> Estimates:
        counts, means, spreads = pulled(estimates, self.beliefs, self.mean_precision)
        if self.kind.shared:
            spreads = estimates.replace(covariances=spreads).average_covariance()
        scale, n_rows, divisor = self._terms(counts)
        return estimates.replace(means=means, covariances=(scale + n_rows * spreads) / divisor)

    def removed_from(self, posterior: Estimates) -> Estimates:
        """The inverse of `posterior`, by which online EM recovers the rows' own moments."""
        counts = at_least(posterior.counts(self.beliefs.n_rows), _NO_ROWS)
        scale, n_rows, divisor = self._terms(counts)
        pull = self.mean_precision / (self.mean_precision + counts)
        offsets = (posterior.means - self.beliefs.mean) / (1 - pull[..., None])
        spreads = (posterior.covariances * divisor - scale) / n_rows
        own = posterior.replace(means=self.beliefs.mean + offsets, covariances=spreads)
        return own.replace(covariances=own.spread_by(offsets, -pull))

    def _terms(self, counts: Array) -> tuple[Array, Array, Array]:
        """The most probable covariance is (first + second · the rows' covariance) / third."""
        xp, form, n_features = namespace(counts), self.kind.form, self.beliefs.mean.shape[-1]
        rows = counts + 1  # the prior on a mean counts as one
        if self.kind.shared:
            counts, rows = (xp.sum(part, axis=1, keepdims=True) for part in (counts, rows))
        repeats, power = self._powers(n_features)
        return self.beliefs.scale / repeats, form.broadcast(counts), form.broadcast(rows + power)

    def log_prior(self, before: Parameters, estimates: Estimates, updated: Parameters) -> Array:
        """The log of the prior's density (B,), per row and up to a constant."""
        form, xp = self.kind.form, namespace(before.means)
        _, n_components, n_features = before.means.shape
        repeats, power = self._powers(n_features)
        offset = (before.means - self.beliefs.mean)[..., None]
        white = form.apply(form.transpose(before.factors), offset)
        means = self.mean_precision * xp.sum(white * white, axis=(1, 2, 3))
        spreads = form.total(form.precisions(before.factors) * self.beliefs.scale) / repeats
        power += n_components if self.kind.shared else 1
        each = power * form.log_determinant(before.factors) - spreads / 2
        return (xp.sum(each, axis=1) - means / 2) / self.beliefs.n_rows[:, 0]

    def _powers(self, n_features: int) -> tuple[int, float]:
        """The columns that share a variance, and the rows that a covariance's prior counts as."""
        repeats = n_features if self.kind.isotropic else 1
        beyond = n_features + 1 if self.kind.form is DENSE else 2
        return repeats, (self.degrees_of_freedom + beyond) / repeats
