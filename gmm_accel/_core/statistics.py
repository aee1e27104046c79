"""What a pass is asked for, the additive statistics it yields, and their estimates."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from .._arrays.linalg import at_least
from .._arrays.place import Array, dtype_of, namespace, widened
from .._arrays.records import Record
from .forms import Form, form_of

# Divides an empty component's zero moments. Its square is still a normal float32, for autograd.
NO_ROWS = 1e-18

# Moments lose about shift² / variance roundings. These ratios keep 1e-5 and 1e-11 of accuracy.
SAFE_SHIFT = {"float32": 100.0, "float64": 1e5}

# How rows meet components: as products around one origin in a dtype, or centred on each mean.
Precision: TypeAlias = Literal["float32", "float64", "centred"]


@dataclass(frozen=True, kw_only=True)
class Request:
    hard: bool = False  # give each row to its best component, and sum that component's score
    centres: Array = None  # (B, K, D): take the moments around these, not the means
    pooled: bool = False  # dense second moments come summed over the components
    rough: bool = False  # only counts and first moments will be read
    gaps: bool = False  # rows hold NaN, which diagonal products can leave out
    noisy: bool = False  # each row comes with its own measurement error
    sparse: bool = False  # each row comes with its candidates, and meets no other component
    precision: Precision | None = None  # None lets the engine choose, which may wait for a device

    def shift_from(self, means: Array) -> Array:
        """How far the centres lie from the means, or None if they are the means."""
        return None if self.centres is None else widened(self.centres) - widened(means)


class Tails(Record):
    """A Student weighs a row by u = (ν + D) / (ν + δ). These are sums, or means, without that."""

    counts: Array  # (B, K)
    logs: Array  # (B, K): of log(1 + δ / ν)


class Latent(Record):
    """Sums with each row's projection y = Vᵀ(x − mean)."""

    first: Array  # (B, K, rank)
    cross: Array  # (B, K, D, rank): of (x − centre) yᵀ


class Statistics(Record):
    """Sums over rows, weighted by responsibility and taken around each component's centre."""

    counts: Array  # (B, K)
    first: Array  # (B, K, D)
    second: Array  # (B, K, D[, D]), or pooled (B, 1, D, D)
    log_likelihood: Array  # (B,)
    background: Array = None  # (B,): its count
    tails: Tails | None = None
    latent: Latent | None = None

    @property
    def form(self) -> Form:
        return form_of(self.second, self.first)

    @property
    def is_pooled(self) -> bool:
        return self.second.shape[1] < self.first.shape[1]

    def pooled(self) -> "Statistics":
        return self.replace(second=namespace(self.second).sum(self.second, axis=1, keepdims=True))

    def moved(self, shift: Array) -> "Statistics":
        """The same sums around centres that lie `shift` further on."""
        outer = self.form.summed_outer if self.is_pooled else self.form.outer
        first = self.first - self.counts[..., None] * shift
        second = self.second - outer(shift, self.first) - outer(first, shift)
        if latent := self.latent:
            cross = latent.cross - shift[..., None] * latent.first[..., None, :]
            latent = latent.replace(cross=cross)
        return self.replace(first=first, second=second, latent=latent)


class Estimates(Record):
    """Each component's own sample moments, before any constraint, prior or floor."""

    shares: Array  # (B, K), summing to one
    means: Array  # (B, K, D)
    covariances: Array  # (B, K, D[, D]), or their mean (B, 1, D, D)
    background: Array = None  # (B,): its share of all the rows
    tails: Tails | None = None  # `counts` holds the mean of u
    cross: Array = None  # (B, K, D, rank): the covariance of the rows with their projections

    @property
    def form(self) -> Form:
        return form_of(self.covariances, self.means)

    @property
    def is_pooled(self) -> bool:
        return self.covariances.shape[1] < self.means.shape[1]

    def spread_by(self, offsets: Array, parts: Array) -> Array:
        """The covariances, each with `parts` (B, K) of the outer product of its offset added."""
        form, scaled = self.form, parts[..., None] * offsets
        if self.is_pooled:
            return self.covariances + form.summed_outer(self.shares[..., None] * scaled, offsets)
        return self.covariances + form.outer(scaled, offsets)

    def around(self, means: Array) -> "Estimates":
        """The estimates with the covariances taken around other means."""
        everything = (
            namespace(means).ones_like(self.shares) if self.tails is None else self.tails.counts
        )
        return self.replace(means=means, covariances=self.spread_by(self.means - means, everything))

    def average_covariance(self) -> Array:
        if self.is_pooled:
            return self.covariances
        return self.form.average(self.covariances, self.shares)


def estimate(statistics: Statistics, centres: Array) -> Estimates:
    xp, form, second = namespace(centres), statistics.form, statistics.second
    counts = at_least(statistics.counts, NO_ROWS)
    total, shift = xp.sum(counts, axis=-1, keepdims=True), statistics.first / counts[..., None]
    if statistics.is_pooled:
        scatter = second - form.summed_outer(statistics.first, shift)
        covariances = form.symmetric(scatter) / form.broadcast(total)
    else:
        covariances = (second + form.transpose(second)) / form.broadcast(2 * counts)
        covariances -= form.outer(shift, shift)
    members, extra = statistics.counts, {}
    if tails := statistics.tails:
        members, each = tails.counts, at_least(tails.counts, NO_ROWS)
        total, scales = xp.sum(each, axis=-1, keepdims=True), counts / each
        covariances = covariances * form.broadcast(scales)
        extra["tails"] = Tails(counts=scales, logs=tails.logs / each)
    if latent := statistics.latent:
        cross = latent.cross - shift[..., None] * latent.first[..., None, :]
        extra["cross"] = cross / counts[..., None, None]
    if statistics.background is not None:
        extra["background"] = statistics.background / (statistics.background + total[:, 0])
    means = widened(centres) + shift
    return Estimates(shares=members / total, means=means, covariances=covariances, **extra)


def cancelled(estimates: Estimates, centres: Array) -> Array:
    """Members (B,) whose means lie so far from the centres that the moments lost their digits."""
    shift = estimates.means - widened(centres)
    room = SAFE_SHIFT[dtype_of(centres)] * estimates.form.diagonal(estimates.covariances)
    return namespace(shift).any(shift * shift > room, axis=(1, 2))
