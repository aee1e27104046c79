"""The seeds of numbered starts: the rows that become their first means.

No one scaling of the columns suits all data, so successive starts take turns among several. Rows
with known labels guide the seeds. All the starts of a batch are seeded at once.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np
from scipy.optimize import linear_sum_assignment

from .._arrays import records
from .._arrays.linalg import at_least, matmul, positive, transposed
from .._arrays.place import HOST, Array, Place, namespace, widened
from .._arrays.random import stream
from .._arrays.records import gather, pick, repeated
from .._data.dataset import Dataset
from .._data.resolution import vary
from .._data.sample import Sample
from .._em.floor import relative_floor
from .._model.block import Block, weights_of
from .._model.forms import DENSE, DIAGONAL
from .problem import Problem

_SPREAD, _RANDOM = 1, 2  # the purposes of random numbers
_REFERENCES = 256  # rows that outliers are measured against
# It gives so many uniform numbers (B, count) for each member.
Draws: TypeAlias = Callable[[int], np.ndarray]
_MOST_DISTANCES = 2**22  # of one member, in one round
_MOST_TRIALS = 4  # for each seed of a round that picks several, since those share their trials


@dataclass(frozen=True)
class Labelled:
    """What the rows with known labels say of their components."""

    components: np.ndarray  # (L,): those that have labelled rows
    means: np.ndarray  # (L, D) of those rows in the sample

    @staticmethod
    def of(dataset: Dataset) -> "Labelled | None":
        if not dataset.summary.n_labels:
            return None
        block = dataset.sample.filled
        labels, weights, rows = (
            HOST.put(part, "float64")[0] for part in (block.labels, weights_of(block), block.rows)
        )
        components = np.unique(labels[(labels >= 0) & (weights > 0)]).astype(int)
        members = (labels == components[:, None]) * weights
        return Labelled(components, members @ rows / members.sum(axis=1, keepdims=True))

    def guided(self, seeds: Array, metrics: Array) -> Array:
        """Seeds (B, K, D) in which each labelled mean replaces one near it, at its own index.

        `metrics` (B, D[, D]) are precision factors.
        """
        own = HOST.put(seeds)
        result, others = np.empty_like(own), np.setdiff1d(np.arange(own.shape[1]), self.components)
        result[:, self.components] = self.means
        for start, metric, into in zip(own, HOST.put(metrics), result, strict=True):
            centred = self.means - start[0], start - start[0]
            left, right = (part @ metric if metric.ndim == 2 else part * metric for part in centred)
            _, taken = linear_sum_assignment((right * right).sum(axis=1) - 2 * left @ right.T)
            into[others] = np.delete(start, taken, axis=0)
        return Place.of(seeds).put(result)


class Scalings:
    """The ways to scale the columns. Each gives a precision factor for every data set."""

    def __init__(self, block: Block, dtype: str) -> None:
        self.rows, weights = widened(block.rows), weights_of(block)
        self.weights = weights / namespace(weights).sum(weights, axis=1, keepdims=True)
        self.mean = matmul(self.weights[:, None, :], self.rows)
        self.centred = self.rows - self.mean
        self._dtype = dtype

    @cached_property
    def standardised(self) -> Array:
        """Factors (G, D) that give each column the variance one."""
        return self._scales(self._variances)

    @cached_property
    def raw(self) -> Array:
        """Factors (G, D) that are the same for all columns."""
        return self._scales(namespace(self.rows).mean(self._variances, axis=1, keepdims=True))

    @cached_property
    def whitened(self) -> Array:
        """Factors (G, D, D) that also remove the columns' correlations."""
        scaled = self.centred * self.standardised[:, None, :]
        correlations = matmul(transposed(scaled * self.weights[..., None]), scaled)
        rounding = relative_floor(self._dtype, scaled.shape[-1])  # whitening must not enlarge it
        factors, _ = DENSE.factorise(DENSE.with_ridge(correlations[:, None, ...], rounding))
        return self.standardised[..., None] * factors[:, 0, ...]

    def scaled(self, rows: Array, metrics: Array) -> Array:
        """Rows (G or B, N, D) as points (B, N, D), under a batch of those factors."""
        mean, metrics = map(Place.of(rows).put, (self.mean, metrics))
        centred = repeated(rows - repeated(mean, rows.shape[0]), metrics.shape[0])
        return matmul(centred, metrics) if metrics.ndim == 3 else centred * metrics[:, None, :]

    def unscaled(self, points: Array, metrics: Array) -> Array:
        """The inverse of `scaled`."""
        form, xp = DENSE if metrics.ndim == 3 else DIAGONAL, namespace(points)
        is_constant = xp.astype(form.diagonal(metrics) == 0, metrics.dtype)
        inverse = form.invert(metrics + form.from_diagonal(is_constant))
        centred = matmul(points, inverse) if form is DENSE else points * inverse[:, None, :]
        return centred + repeated(self.mean, points.shape[0])

    def _scales(self, variances: Array) -> Array:
        xp = namespace(variances)
        return xp.where(self._varies, 1 / xp.sqrt(positive(variances)), 0.0)

    @cached_property
    def _variances(self) -> Array:
        return matmul(self.weights[:, None, :], self.centred * self.centred)[:, 0, :]

    @cached_property
    def _varies(self) -> Array:
        """Judged by the range, since rounding gives even a constant column some variance."""
        xp = namespace(self.rows)
        return vary(xp.max(self.rows, axis=1) - xp.min(self.rows, axis=1), self._dtype)


def without_outliers(block: Block, fraction: float) -> Block:
    """The block with no weight on this fraction of its rows: those farthest from some others.

    Labelled rows keep theirs.
    """
    xp, rows, (n_sets, n_rows, _) = namespace(block.rows), widened(block.rows), block.rows.shape
    rows = rows - xp.sort(rows, axis=1)[:, n_rows // 2 : n_rows // 2 + 1, :]
    points = rows / positive(xp.mean(abs(rows), axis=1, keepdims=True))
    count = min(max(_MOST_DISTANCES // (n_sets * n_rows), 8), _REFERENCES, n_rows)
    others = pick(points, stream("neighbours").choice(n_rows, count, replace=False), axis=1)
    products = matmul(points, transposed(others))
    distances = xp.sum(others * others, axis=-1)[:, None, :] - 2 * products
    # The second nearest, since the nearest may be the row itself.
    lonely = xp.sort(distances, axis=-1)[..., 1] + DIAGONAL.total(points * points)
    limit = xp.sort(lonely, axis=1)[:, n_rows - 1 - int(fraction * n_rows)]
    is_kept = lonely <= limit[:, None]
    is_kept = is_kept if block.labels is None else is_kept | (block.labels >= 0)
    weights = xp.where(is_kept, weights_of(block), 0.0)
    return block.replace(weights=xp.astype(weights, block.rows.dtype))


@dataclass
class Seeder:
    """Start s depends on the problem's seed and s alone. Of data set g, it is member s·G + g."""

    problem: Problem
    sample: Sample  # the rows to choose among
    scalings_in_turn: tuple[str, ...]  # each is "standardised", "raw" or "whitened"

    @cached_property
    def scalings(self) -> Scalings:
        return Scalings(self.sample.block, self.problem.source.layout.dtype)

    @cached_property
    def labelled(self) -> Labelled | None:
        return Labelled.of(self.problem.dataset)

    def metrics(self, starts: range) -> Array:
        """The factors (B, D[, D]) by which each member measures distance."""
        n_sets = self.problem.n_sets
        members = np.arange(starts.start * n_sets, starts.stop * n_sets)
        return records.pick(self._metrics, members % self._metrics.shape[0])

    def spread_out(self, starts: range, count: int) -> tuple[Array, Array]:
        """Seeds (B, K, D) by k-means++, and the rows' mean squared distance (B,) to them."""
        rows, weights = self._rows(starts)
        metrics = self.metrics(starts[: len(self.scalings_in_turn)])  # later starts repeat them
        points = self.scalings.scaled(self.scalings.rows, metrics)
        draws = partial(self._draws, starts, _SPREAD)
        indices, spread = spread_out(points, weights, count, draws, self.sample.fraction)
        return self._guided(records.gather(rows, indices), starts), spread

    def at_random(self, starts: range) -> Array:
        """Seeds (B, K, D) that are random rows."""
        (rows, weights), draws = self._rows(starts), partial(self._draws, starts, _RANDOM)
        indices = at_random(weights, self.problem.n_components, draws)
        return self._guided(records.gather(rows, indices), starts)

    def for_wide_rows(self, starts: range, count: int) -> Array:
        """k-means++ picks outliers there, so every third start takes means of random rows."""
        takes_means = np.repeat(np.array(starts) % 3 == 0, self.problem.n_sets)
        if not takes_means.any():
            return self.spread_out(starts, count)[0]
        draws = partial(self._draws, starts, _RANDOM)
        means = random_means(*self._rows(starts), count, draws)
        means = self._guided(means, starts)
        if takes_means.all():
            return means
        return records.choose(takes_means, means, self.spread_out(starts, count)[0])

    @cached_property
    def _metrics(self) -> Array:
        each = [getattr(self.scalings, name) for name in self.scalings_in_turn]
        if "whitened" in self.scalings_in_turn:
            each = [metric if metric.ndim == 3 else DENSE.from_diagonal(metric) for metric in each]
        return records.concatenate(each)

    def _rows(self, starts: range) -> tuple[Array, Array]:
        """Each member's rows (B, N, D) and their weights."""
        own = self.scalings.rows, self.scalings.weights
        return records.repeated(own, len(starts) * self.problem.n_sets)

    def _draws(self, starts: range, purpose: int, count: int) -> np.ndarray:
        """Uniform numbers (B, count). All the members of one start get the same."""
        bits = np.random.PCG64([self.problem.dataset.seed, purpose]).advance(starts.start * count)
        uniforms = np.random.Generator(bits).random((len(starts), count))
        return np.repeat(uniforms, self.problem.n_sets, axis=0)

    def _guided(self, seeds: Array, starts: range) -> Array:
        return self.labelled.guided(seeds, self.metrics(starts)) if self.labelled else seeds


def spread_out(
    points: Array, weights: Array, n_components: int, draws: Draws, fraction: float
) -> tuple[Array, Array]:
    """Greedy k-means++ on points (S, N, D), with weights (B, N) that sum to one.

    Member b has the points b mod S. Gives indices (B, K), and the mean squared distance (B,) to the
    nearest of those points.

    It picks many seeds in a round, so the rounds grow with the logarithm of K. The points are a
    `fraction` of all the rows, so a candidate gets only that much credit for its own distance.
    Otherwise every seed among wide rows would be an outlier.
    """
    place, n_rows = Place.of(points), points.shape[1]
    xp, rounds = place.xp, list(_rounds(n_components, n_rows))
    ends = np.cumsum([count * trials for count, trials in rounds]).tolist()
    uniforms = place.put(draws(ends[-1]), place.wide)
    # With these, one product gives the squared distances: |a|² + |b|² − 2 a·b.
    norms = xp.sum(points * points, axis=-1, keepdims=True)
    rows = xp.concat([points, norms, xp.ones_like(norms)], axis=-1)
    columns = transposed(xp.concat([-2 * points, xp.ones_like(norms), norms], axis=-1))

    rows, columns = records.take((rows, columns), np.arange(weights.shape[0]) % points.shape[0])
    nearest, chosen = None, []
    for (count, trials), end in zip(rounds, ends, strict=True):
        odds = weights if nearest is None else weights * at_least(nearest, 1e-30)
        drawn = _draw_by_weight(odds, uniforms[:, end - count * trials : end])
        candidates = gather(rows, drawn)
        distances = matmul(candidates, columns)
        if nearest is not None:
            distances = xp.minimum(distances, nearest[:, None, :])
            left = matmul(distances, weights[..., None])[..., 0]
            if fraction < 1:
                left = left + (1 - fraction) * gather(odds, drawn)
            if count > 1:
                left = _with_rivals_last(left, candidates[..., :-2], gather(nearest, drawn))
            best = xp.argsort(left, axis=1)[:, :count]
            drawn, distances = gather(drawn, best), gather(distances, best)
        nearest = xp.min(distances, axis=1)
        chosen.append(drawn)
    return xp.concat(chosen, axis=1), xp.sum(weights * nearest, axis=1)


def at_random(weights: Array, count: int, draws: Draws) -> Array:
    """Different rows, drawn by their weights (B, N): indices (B, count)."""
    place = Place.of(weights)
    waits = place.put(-np.log1p(-draws(weights.shape[1])), place.wide) / widened(weights)
    return place.xp.argsort(waits, axis=-1)[:, :count]


def random_means(rows: Array, weights: Array, n_components: int, draws: Draws) -> Array:
    """The means (B, K, D) of a random partition of rows (B, N, D)."""
    xp, (batch, n_rows, width) = namespace(rows), rows.shape
    shuffled = gather(rows, at_random(weights, n_rows - n_rows % n_components, draws))
    return xp.mean(xp.reshape(shuffled, (batch, -1, n_components, width)), axis=1)


def _rounds(n_components: int, n_rows: int) -> Iterator[tuple[int, int]]:
    """Seeds and trials for each. Rounds grow with the seeds so far, and shrink near the end."""
    trials, made = 2 + int(math.log(n_components)), 1
    yield 1, 1
    while made < n_components:
        most = _MOST_DISTANCES // (n_rows * _MOST_TRIALS)
        count = max(1, min(made // 2, (n_components - made) // 3, most))
        yield count, trials if count == 1 else _MOST_TRIALS
        made += count


def _with_rivals_last(left: Array, rows: Array, nearest: Array) -> Array:
    """The candidates' remaining distances, raised for any that lies close to a better candidate."""
    xp, norms = namespace(rows), namespace(rows).sum(rows * rows, axis=-1)
    between = norms[:, :, None] + norms[:, None, :] - 2 * matmul(rows, transposed(rows))
    ranks = xp.argsort(xp.argsort(left, axis=1), axis=1)
    served = (between < nearest[:, :, None] / 2) & (ranks[:, None, :] < ranks[:, :, None])
    return xp.where(xp.any(served, axis=-1), left + xp.max(left, axis=1, keepdims=True), left)


def _draw_by_weight(odds: Array, uniforms: Array) -> Array:
    """Indices (B, trials), drawn by odds (B, N) with uniform numbers (B, trials)."""
    xp = namespace(odds)
    running = xp.cumulative_sum(odds, axis=1)[:, None, :]
    is_past = running > uniforms[..., None] * running[..., -1:]
    return xp.argmax(xp.astype(is_past, xp.int8), axis=-1)
