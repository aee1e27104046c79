"""The seeds of numbered starts, and the scaling of the columns in which each start measures."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from ..._arrays import records
from ..._arrays.place import Array
from ..._core.forms import DENSE
from ..problem import Problem
from ..sample import Sample
from .labelled import Labelled
from .scalings import Scalings
from .seeding import at_random, random_means, spread_out

_SPREAD, _RANDOM = 1, 2  # the purposes of random numbers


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
        return Labelled.of(self.problem)

    def metrics(self, starts: range) -> Array:
        """The factors (B, D[, D]) by which each member measures distance."""
        n_sets = self.problem.n_sets
        members = np.arange(starts.start * n_sets, starts.stop * n_sets)
        return records.pick(self._metrics, members % self._metrics.shape[0])

    def spread_out(self, starts: range, count: int) -> tuple[Array, Array]:
        """Seeds (B, K, D) by k-means++, and the rows' mean squared distance (B,) to them."""
        rows, weights = self._rows(starts)
        points = self.scalings.scaled(self.scalings.rows, self.metrics(starts))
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
        bits = np.random.PCG64([self.problem.seed, purpose]).advance(starts.start * count)
        uniforms = np.random.Generator(bits).random((len(starts), count))
        return np.repeat(uniforms, self.problem.n_sets, axis=0)

    def _guided(self, seeds: Array, starts: range) -> Array:
        return self.labelled.guided(seeds, self.metrics(starts)) if self.labelled else seeds
