"""The additive statistics of a pass over the rows, and the estimates they give."""

from typing import NamedTuple

from .._arrays.linalg import at_least
from .._arrays.place import Array, namespace, widened
from .forms import Form, form_of

# Divides an empty component's zero moments. Its square is still a normal float32, for autograd.
_NO_ROWS = 1e-18

# Moments lose about shift² / variance roundings. These ratios keep 1e-5 and 1e-11 of accuracy.
SAFE_SHIFT = {"float32": 100.0, "float64": 1e5}


class Block(NamedTuple):
    rows: Array  # (G, N, D)
    weights: Array | None = None  # (G, N)


class Statistics(NamedTuple):
    """Sums over rows, weighted by responsibility and taken around each component's centre."""

    counts: Array  # (B, K)
    first: Array  # (B, K, D)
    second: Array  # (B, K, D[, D])
    log_likelihood: Array  # (B,)

    @property
    def form(self) -> Form:
        return form_of(self.second, self.first)

    def moved(self, shift: Array) -> "Statistics":
        """The same sums around centres that lie `shift` further on."""
        first = self.first - self.counts[..., None] * shift
        second = self.second - self.form.outer(shift, self.first) - self.form.outer(first, shift)
        return self._replace(first=first, second=second)


class Estimates(NamedTuple):
    """Each component's own sample moments, before any constraint, prior or floor."""

    shares: Array  # (B, K), summing to one
    means: Array  # (B, K, D)
    covariances: Array  # (B, K, D[, D])

    @property
    def form(self) -> Form:
        return form_of(self.covariances, self.means)


def estimate(statistics: Statistics, centres: Array) -> Estimates:
    xp, form = namespace(centres), statistics.form
    counts = at_least(statistics.counts, _NO_ROWS)
    shift = statistics.first / counts[..., None]
    covariances = (statistics.second + form.transpose(statistics.second)) / form.spread(2 * counts)
    covariances -= form.outer(shift, shift)
    shares = statistics.counts / xp.sum(counts, axis=-1, keepdims=True)
    return Estimates(shares, widened(centres) + shift, covariances)
