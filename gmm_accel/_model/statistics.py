"""What an E step is asked for, the sufficient statistics it yields, and the estimates from them.

These are the zeroth, first and second moments. A family that needs more extends both records.
"""

from dataclasses import dataclass
from typing import Literal, Self, TypeAlias

from .._arrays.linalg import at_least
from .._arrays.place import Array, dtype_of, namespace, widened
from .._arrays.records import Record, interpolated
from .forms import Form, form_of
from .parameters import PerComponent

# The count that divides an empty component's zero moments.
# Its square is still a normal float32, for autograd.
NO_ROWS = 1e-18

# Around a point that lies `shift` from the mean, the moments' rounding errors grow by the ratio
# shift² / variance. Up to these ratios, they keep a relative accuracy of 1e-5 and 1e-11.
SAFE_SHIFT = {"float32": 100.0, "float64": 1e5}

# How scores are computed: as matrix products around one origin in a dtype, or around each mean.
Precision: TypeAlias = Literal["float32", "float64", "centred"]


@dataclass(frozen=True, kw_only=True)
class Request:
    """How an engine is to make a pass."""

    # With "missing", rows hold NaN. With "noisy", each row comes with its measurement error.
    # With "incomplete", they hold NaN or censored values, which each component fills in row by row.
    observation: Literal["exact", "missing", "noisy", "incomplete"] = "exact"
    hard: bool = False  # give each row to its best component, and sum that component's score
    centres: Array = None  # (B, K, D): take the moments around these, not the means
    pooled: bool = False  # dense second moments come summed over the components
    means_only: bool = False  # the second moments will not be read, so they may be inaccurate
    sparse: bool = False  # each row is scored only under the candidates that come with it
    precision: Precision | None = None  # None lets the engine choose, which may wait for a device

    def shift_from(self, means: Array) -> Array:
        """How far the centres lie from the means, or None if they are the means."""
        return None if self.centres is None else widened(self.centres) - widened(means)


class Estimates(PerComponent):
    """Each component's weighted sample moments, before any constraint, prior or floor.

    The weights sum to one. If the covariances are pooled, they hold only their weighted mean.
    """

    background: Array = None  # (B,): the background's fraction of all the rows

    @property
    def form(self) -> Form:
        return form_of(self.covariances, self.means)

    @property
    def is_pooled(self) -> bool:
        return self.covariances.shape[1] < self.means.shape[1]

    def counts(self, n_rows: Array) -> Array:
        """Each component's rows (B, K), out of `n_rows` (B, 1 or K) in all."""
        counts = n_rows * self.weights
        return counts if self.background is None else counts * (1 - self.background[:, None])

    def moments(self) -> "Estimates":
        """The weights, means and covariances alone."""
        return Estimates(weights=self.weights, means=self.means, covariances=self.covariances)

    def spread_by(self, offsets: Array, multiples: Array) -> Array:
        """The covariances, each with a multiple (B, K) of the outer product of its offset added."""
        form, scaled = self.form, multiples[..., None] * offsets
        if self.is_pooled:
            return self.covariances + form.summed_outer(self.weights[..., None] * scaled, offsets)
        return self.covariances + form.outer(scaled, offsets)

    def around(self, means: Array) -> Self:
        """The estimates with the covariances taken around other means."""
        ones = namespace(means).ones_like(self.weights)
        return self.replace(means=means, covariances=self.spread_by(self.means - means, ones))

    def average_covariance(self) -> Array:
        if self.is_pooled:
            return self.covariances
        return self.form.average(self.covariances, self.weights)

    def towards(self, other: Self, fractions: Array) -> Self:
        """The estimates with each covariance moved a fraction (B, K) of the way to the other's."""
        return self.replace(
            covariances=interpolated(self.covariances, other.covariances, fractions)
        )

    def shrunk(self, shrinkage: float | Array, shared: bool) -> Self:
        """Covariances moved towards the pooled one, or if there is only one, to its diagonal.

        The fraction is one for all members, or an array (B, 1).
        """
        form, target = self.form, self.average_covariance()
        own = target if shared else self.covariances
        if own.shape[1] == 1:
            target = form.from_diagonal(form.diagonal(target))
        if not isinstance(shrinkage, float):
            shrinkage = form.broadcast(shrinkage)
        return self.replace(covariances=(1 - shrinkage) * own + shrinkage * target)

    def cancelled(self, centres: Array, kept: Array = 0.0) -> Array:
        """Members (B,) whose means lie so far from the centres that the moments lost accuracy.

        That does no harm beside the variances (B, K or 1, D) that are `kept`, if those are wider. A
        component of one row, for example, has no variance of its own.
        """
        shift, own = self.means - widened(centres), self.form.diagonal(self.covariances)
        room = SAFE_SHIFT[dtype_of(centres)] * namespace(own).where(kept > own, kept, own)
        return namespace(shift).any(shift * shift > room, axis=(1, 2))


class Statistics(Record):
    """Sums over rows, weighted by responsibility and taken around each component's centre."""

    counts: Array  # (B, K)
    first: Array  # (B, K, D)
    second: Array  # (B, K, D[, D]), or pooled (B, 1, D, D)
    log_likelihood: Array = None  # (B,)
    background: Array = None  # (B,): the background's count

    @property
    def form(self) -> Form:
        return form_of(self.second, self.first)

    @property
    def is_pooled(self) -> bool:
        return self.second.shape[1] < self.first.shape[1]

    @property
    def row_counts(self) -> Array:
        """The sums (B, K) of the responsibilities, without any weight that a family gives rows."""
        return self.counts

    def pooled(self) -> Self:
        return self.replace(second=namespace(self.second).sum(self.second, axis=1, keepdims=True))

    def moved(self, shift: Array) -> Self:
        """The same sums around centres that lie `shift` further on."""
        outer = self.form.summed_outer if self.is_pooled else self.form.outer
        first = self.first - self.counts[..., None] * shift
        second = self.second - outer(shift, self.first) - outer(first, shift)
        return self.replace(first=first, second=second)

    def estimates(self, centres: Array) -> Estimates:
        form, second, row_counts = self.form, self.second, self.row_counts
        counts = at_least(self.counts, NO_ROWS)
        total = namespace(counts).sum(at_least(row_counts, NO_ROWS), axis=-1, keepdims=True)
        shift = self.first / counts[..., None]
        if self.is_pooled:
            scatter = second - form.summed_outer(self.first, shift)
            covariances = form.symmetric(scatter) / form.broadcast(total)
        else:
            covariances = (second + form.transpose(second)) / form.broadcast(2 * counts)
            covariances -= form.outer(shift, shift)
        outside = self.background
        return Estimates(
            weights=row_counts / total,
            means=widened(centres) + shift,
            covariances=covariances,
            background=None if outside is None else outside / (outside + total[:, 0]),
        )
