"""Giving the components that a stream has starved the rows that the others fit worst."""

from dataclasses import dataclass

import numpy as np

from ..._arrays import records
from ..._arrays.place import HOST, Place, to_numpy
from ..._core.families import Family
from ..._core.parameters import Components, Parameters
from ..._core.statistics import Request
from ..._engines.base import Wanted
from ..sample import Sample, weights_of

_MOST_AT_ONCE = 8  # each costs three passes over the sample; the others wait for the next batch
_CANDIDATES = 16  # the very worst row is as often in the tail of a group that is well served
_MOST_ROWS = 2048  # that candidates are judged on


def revived(
    family: Family, parameters: Parameters, starved: np.ndarray, sample: Sample, least: float
) -> Parameters:
    """The parameters with starved components (K,) moved.

    Each copies the covariance of a typical component, and so keeps any constraint. One that gains
    nothing yet gets the `least` weight, too little to disturb the others.
    """
    home, each = Place.of(parameters.means), np.arange(len(starved))
    total, typical = home.xp.sum(parameters.weights), _typical(family, parameters, ~starved)
    scout = _Scout(family, sample.thinned(_MOST_ROWS))
    for component in np.flatnonzero(starved)[:_MOST_AT_ONCE]:
        (mean, share), moved = scout.best_place(parameters, typical), each == component
        copied = parameters.of_components(np.where(moved, typical, each)[None, :])
        weights = home.xp.where(home.put(moved), max(share, least), parameters.weights)
        parameters = copied.replace(
            weights=weights * (total / home.xp.sum(weights)),
            means=records.where(moved[None, :], home.put(mean, home.wide), parameters.means),
        )
    return parameters


def _typical(family: Family, parameters: Parameters, alive: np.ndarray) -> int:
    """A living component of lower-quartile volume: wide ones may span several groups."""
    peaks, living = to_numpy(_unweighted(family, parameters).constants)[0], np.flatnonzero(alive)
    return int(living[np.argsort(peaks[living])[3 * len(living) // 4]])


def _unweighted(family: Family, parameters: Parameters) -> Components:
    zeros = Place.of(parameters.weights).xp.zeros_like(parameters.weights)
    return family.components(parameters, zeros).replace(background=None)


@dataclass(frozen=True)
class _Scout:
    """Finds where one more component would gain the most on a sample."""

    family: Family
    sample: Sample

    def best_place(self, parameters: Parameters, typical: int) -> tuple[np.ndarray, float]:
        """A mean and a weight, from the worst rows' neighbourhoods of half a component's size."""
        rows, weights = (
            to_numpy(self.sample.filled.rows)[0],
            to_numpy(weights_of(self.sample.block))[0],
        )
        before = self._scores(self.family.components(parameters), "log_density")
        part = 0.5 / parameters.weights.shape[1]
        seeds = rows[np.argsort(np.where(weights > 0, before, np.inf))[:_CANDIDATES]]
        closeness = self._under_copies(parameters, typical, seeds)  # (N, candidates)
        nearest = np.argsort(-closeness, axis=0)[: max(1, round(part * len(rows)))]
        means = rows[nearest].mean(axis=0)
        odds = self._under_copies(parameters, typical, means) - before[:, None]
        gains = weights @ np.logaddexp(np.log1p(-part), np.log(part) + odds)
        by_chance = rows.shape[1]  # twice what a fitted mean gains on average
        return means[gains.argmax()], part * bool(gains.max() > by_chance)

    def _under_copies(self, parameters: Parameters, typical: int, means: np.ndarray) -> np.ndarray:
        home = Place.of(parameters.means)
        copies = parameters.of_components(np.full((1, len(means)), typical))
        copies = copies.replace(means=home.put(means[None], home.wide))
        return self._scores(_unweighted(self.family, copies), "scores")

    def _scores(self, components: Components, wanted: Wanted) -> np.ndarray:
        data = self.sample.plain_data(block := self.sample.filled)
        reader = data.reader(components.rounded(data.source.layout.dtype), Request())
        return HOST.put(reader.score(block, wanted), "float64")[0]
