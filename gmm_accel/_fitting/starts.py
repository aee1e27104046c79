"""Starts: from seeds to a partition of the sample, and from that to first parameters."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from .._arrays import records
from .._arrays.linalg import at_least, matmul, transposed
from .._arrays.place import Array, Place, cast, dtype_of, namespace, widened
from .._core.covariance import COVARIANCE_TYPES
from .._core.forms import DENSE, Form
from .._core.parameters import Components, Parameters
from .._core.statistics import Block, Estimates, estimate
from .._engines.portable import given_responsibilities
from .loop import Run, advance
from .rules import Lloyd
from .seeding import at_random, gather, spread_out
from .step import Step
from .stopping import small_change

INIT_METHODS = ("auto", "kmeans", "k-means++", "random", "random_from_data")

_SEEDING_ELEMENTS = 2**18  # seeds are chosen among at most this many numbers of each data set


class Given(NamedTuple):
    """The parts of a start that the user gave, in stored shapes with G or 1 members."""

    weights: Array = None
    means: Array = None
    covariances: Array = None
    factors: Array = None


@dataclass
class Starter:
    """Makes starts from a sample without NaN. Start s of data set g is member s·G + g."""

    sample: Block
    step: Step  # over that sample
    home: Place
    n_components: int
    method: str
    given: Given
    rng: np.random.Generator
    made: int = 0

    def make(self, n_starts: int) -> Run:
        members = np.arange(n_starts * self.sample.rows.shape[0])
        step = self.step.select(members)
        if self.method == "random" and self.given.means is None:
            estimates = self._from_random_responsibilities(n_starts)
        else:
            estimates = self._from_partition(step, *self._seeds(step, n_starts))
        self.made += n_starts
        parameters, failed, _ = step.rule.mend(estimates)
        given = {
            name: records.pick(part, members % part.shape[0])
            for name, part in self.given._asdict().items()
            if part is not None
        }
        run = Run.begin(parameters._replace(**given))
        return run if "factors" in given else run._replace(failed=failed)

    @property
    def _form(self) -> Form:
        return self.step.rule.kind.form

    @cached_property
    def _centred(self) -> tuple[Array, Array, Array]:
        """Thinned rows, the same less their mean, and their shares of the weight."""
        rows, weights = self.sample
        wanted = max(_SEEDING_ELEMENTS // rows.shape[2], 8 * self.n_components)
        stride = -(-rows.shape[1] // wanted) if rows.shape[0] == 1 else 1
        xp, rows = namespace(rows), widened(rows[:, ::stride, :])
        weights = xp.ones_like(rows[..., 0]) if weights is None else widened(weights[:, ::stride])
        shares = weights / xp.sum(weights, axis=1, keepdims=True)
        return rows, rows - matmul(shares[:, None, :], rows), shares

    @property
    def _scarce(self) -> bool:
        """Whether the rows are fewer than the parameters.

        EM then overfits whatever partition it is given and hardly moves a row, so a wild start can
        win on likelihood and mean nothing. Such starts are left out, and k-means settles the rest.
        """
        size = self.step.rule.kind.n_parameters(self.n_components, self.sample.rows.shape[2])
        return bool(self.step.data.weight.min() < size)

    def _metric(self, view: str) -> Array:
        """Factors (G, D[, D]) under which the rows are raw, standardised or whitened."""
        _, centred, shares = self._centred
        xp = namespace(centred)
        variances = matmul(shares[:, None, :], centred * centred)[:, 0, :]
        if view == "raw":
            variances = xp.mean(variances, axis=1, keepdims=True) + 0 * variances
        # Of a constant column, only rounding is left.
        varies = xp.any(self._centred[0] != self._centred[0][:, :1, :], axis=1)
        scales = xp.where(varies, 1 / xp.sqrt(at_least(variances, 1e-300)), 0.0)
        if view != "whitened":
            return self._form.from_diagonal(scales)
        scaled = centred * scales[:, None, :]
        correlations = matmul(transposed(scaled * shares[..., None]), scaled)
        factors, _ = DENSE.factorise(correlations + DENSE.from_diagonal(1e-4 + 0 * scales))
        return scales[..., None] * factors

    def _views(self, n_starts: int) -> list[str]:
        """Each start's view of the columns. No one view suits all data, so "auto" takes turns."""
        if self.method != "auto":
            return ["raw"] * n_starts
        views = ["standardised", "raw", *["whitened"] * (self._form is DENSE and not self._scarce)]
        return sorted(views[s % len(views)] for s in range(self.made, self.made + n_starts))

    def _seeds(self, step: Step, n_starts: int) -> tuple[Array, Array]:
        """Means (B, K, D), and the factors (B, 1, D[, D]) that measure distance to them."""
        rows, centred, shares = self._centred
        xp, form, (n_sets, _, n_features) = namespace(rows), self._form, rows.shape
        choose = at_random if self.method == "random_from_data" else spread_out
        views, means, metrics = self._views(n_starts), [], []
        for view in dict.fromkeys(views):
            metric, count = self._metric(view), views.count(view)
            metrics += [metric] * count
            if self.given.means is None:
                points = transposed(form.apply(form.transpose(metric), transposed(centred)))
                indices = choose(points, shares, (count, self.n_components), self.rng)
                seeds = gather(rows, xp.reshape(indices, (n_sets, -1)))
                seeds = xp.reshape(seeds, (n_sets, count, self.n_components, n_features))
                seeds = xp.permute_dims(seeds, (1, 0, 2, 3))
                means.append(xp.reshape(seeds, (-1, *seeds.shape[2:])))
        factors = self.home.put(xp.concat(metrics)[:, None, ...], self.home.wide)
        if self.given.means is not None:
            members = np.arange(n_starts * n_sets) % self.given.means.shape[0]
            return records.pick(self.given.means, members), factors
        seeds = self.home.put(xp.concat(means), self.home.wide)
        if self.method == "kmeans" or (self.method == "auto" and self._scarce):
            seeds = _k_means(step, seeds, form.diagonal(factors))
        return seeds, factors

    def _from_partition(self, step: Step, seeds: Array, factors: Array) -> Estimates:
        dtype = dtype_of(self.sample.rows)
        components = Components(seeds, factors, 0 * seeds[..., 0]).rounded(dtype)
        (shares, means, covariances), _ = step.data.estimates(components, hard=True)
        # A group too small to have a covariance borrows the rows it lacks from all groups pooled.
        xp, form = self.home.xp, self._form
        counts = shares * self.home.put(step.data.weight)[:, None]
        borrowed = at_least(1 - counts / (step.rule.kind.fewest_rows(means.shape[-1]) + 1), 0.0)
        pooled = xp.sum(form.spread(shares) * covariances, axis=1, keepdims=True)
        filled = covariances + form.spread(borrowed) * (pooled - covariances)
        return Estimates(shares, means, filled)

    def _from_random_responsibilities(self, n_starts: int) -> Estimates:
        rows, weights = self.sample
        place, dtype, parts = Place.of(rows), dtype_of(rows), []
        centre = cast(self._centred[0] - self._centred[1], dtype)[:, :1, :]
        centres = place.xp.broadcast_to(centre, (rows.shape[0], self.n_components, rows.shape[2]))
        weights = (place.xp.ones_like(rows[:, :, 0]) if weights is None else weights)[:, None, :]
        for _ in range(n_starts):
            odds = self.rng.random((1, self.n_components, rows.shape[1]))
            shares = place.put(odds / odds.sum(axis=1), dtype)
            statistics = given_responsibilities(self._form, rows, shares * weights, centres)
            parts.append(records.transfer(estimate(statistics, centres), self.home, self.home.wide))
        return records.concatenate(parts)


def _k_means(step: Step, seeds: Array, scales: Array) -> Array:
    start = Parameters(0 * seeds[..., 0], seeds, scales, scales)
    lloyd = Step(step.data, Lloyd(COVARIANCE_TYPES["tied_diag"], 0.0))
    tol = 1e-5 * seeds.shape[-1]
    return advance(Run.begin(start), lloyd, partial(small_change, tol), 300).parameters.means
