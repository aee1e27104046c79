"""A normal-inverse-Wishart prior, for the most probable parameters (Fraley and Raftery, 2007).

Under the diagonal types each variance has an inverse gamma, with half the degrees of freedom.
"""

from dataclasses import dataclass, replace

import numpy as np

from ..._arrays import records
from ..._arrays.place import Array, namespace
from ..._arrays.records import Record
from ..._core.covariance import CovarianceType
from ..._core.forms import DENSE
from ..._core.parameters import Parameters
from ..._core.statistics import Estimates


class Beliefs(Record):
    """What a conjugate prior holds for each data set, or for all."""

    mean: Array  # (G, 1, D)
    scale: Array  # (G, 1, D[, D])
    weight: Array  # (G, 1): of all the rows


def pulled(
    estimates: Estimates, beliefs: Beliefs, mean_precision: float
) -> tuple[Array, Array, Array]:
    """Counts (B, K), posterior means, and covariances that include each mean's pull on them."""
    counts = beliefs.weight * estimates.shares
    if estimates.background is not None:
        counts = counts * (1 - estimates.background[:, None])
    pull, gap = mean_precision / (mean_precision + counts), estimates.means - beliefs.mean
    return counts, estimates.means - pull[..., None] * gap, estimates.spread_by(gap, pull)


@dataclass(frozen=True)
class Conjugate:
    kind: CovarianceType
    beliefs: Beliefs
    mean_precision: float
    degrees_of_freedom: float
    waits = False

    def select(self, members: np.ndarray) -> "Conjugate":
        return replace(self, beliefs=records.for_members(self.beliefs, members))

    def log_weights(self, parameters: Parameters) -> None:
        return None

    def posterior(self, estimates: Estimates) -> Estimates:
        form, xp = self.kind.form, namespace(estimates.means)
        counts, means, spreads = pulled(estimates, self.beliefs, self.mean_precision)
        rows = counts + 1  # the prior on a mean counts as one
        if self.kind.shared:
            spreads = estimates.replace(covariances=spreads).average_covariance()
            counts, rows = (xp.sum(part, axis=1, keepdims=True) for part in (counts, rows))
        repeats, power = self._powers(means.shape[-1])
        scatter = self.beliefs.scale / repeats + form.broadcast(counts) * spreads
        return estimates.replace(means=means, covariances=scatter / form.broadcast(rows + power))

    def log_prior(self, before: Parameters, estimates: Estimates, updated: Parameters) -> Array:
        """Up to a constant."""
        form, xp, (_, n_components, n_features) = (
            self.kind.form,
            namespace(before.means),
            before.means.shape,
        )
        repeats, power = self._powers(n_features)
        gap = (before.means - self.beliefs.mean)[..., None]
        white = form.apply(form.transpose(before.factors), gap)
        means = self.mean_precision * xp.sum(white * white, axis=(1, 2, 3))
        spreads = form.total(form.precisions(before.factors) * self.beliefs.scale) / repeats
        power += n_components if self.kind.shared else 1
        each = power * form.log_determinant(before.factors) - spreads / 2
        return (xp.sum(each, axis=1) - means / 2) / self.beliefs.weight[:, 0]

    def _powers(self, n_features: int) -> tuple[int, float]:
        """The columns that share a variance, and the rows that a covariance's prior counts as."""
        repeats = n_features if self.kind.isotropic else 1
        beyond = n_features + 1 if self.kind.form is DENSE else 2
        return repeats, (self.degrees_of_freedom + beyond) / repeats
