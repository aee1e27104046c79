"""One scoring of all the rows, which gathers those that splits and births are judged on.

No fixed sample would do. It has too few rows of a small component to split it, and none at all of a
rare group.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..._arrays import records
from ..._arrays.place import HOST, Array, Place, namespace, to_numpy, widened
from ..._arrays.records import Record
from ..._core.block import Block, weights_of
from ..._core.parameters import Parameters
from ..._sources.array import ArraySource
from ..data import Reader
from ..problem import Problem
from ..unknown_values import beyond_limits, without_vague_values

_MOST_WORST, _WORST_NUMBERS, _OWN_NUMBERS = 2**14, 2**20, 2**23
_GOLDEN = 2654435769  # 2³² over the golden ratio
_FEWEST_ROWS = 64  # among the worst, and of each component


class Worst(Record):
    """The rows with the lowest density. Their weights are fractions of the total."""

    rows: Array  # (M, D)
    weights: Array  # (M,)
    log_density: Array  # (M,)
    components: Array  # (M,): the best one for each

    def lowest(self, count: int) -> "Worst":
        order = namespace(self.log_density).argsort(self.log_density, stable=True)
        return records.take(self, order[: min(count, order.shape[0])])


@dataclass(frozen=True)
class Survey:
    worst: Worst  # on the host
    own: Block  # about equally many rows of each component, with stand-ins for unknown values
    components: np.ndarray  # (M,): the best one for each of those rows

    @staticmethod
    def of(problem: Problem, parameters: Parameters) -> "Survey":
        family, tuning = problem.family, problem.tuning
        # A small table is in memory as its own sample, and so is read alike from any source.
        data = problem.sample.data if problem.sample.fraction == 1 else problem.data
        width, n_rows, layout = problem.n_features, problem.summary.positive[0], data.source.layout
        n_worst = min(int(tuning.worst_fraction * n_rows), _MOST_WORST, _WORST_NUMBERS // width)
        n_own = min(
            max(tuning.split_rows, 2 * width), _OWN_NUMBERS // (problem.n_components * width)
        )
        n_worst, n_own = max(n_worst, _FEWEST_ROWS), max(n_own, _FEWEST_ROWS)
        chances = n_own / np.maximum(n_rows * to_numpy(parameters.weights)[0], 1)
        gatherer = _Gatherer(
            data.reader(family.components(parameters).rounded(layout.dtype), family.request()),
            n_worst=n_worst,
            chances=np.append(chances, 0),  # a score past the K is no component's
            total_weight=float(data.weight[0]),
            has_missing=problem.summary.has_missing,
            error_limits=problem.sample.error_limits,
            to=layout.place if isinstance(data.source, ArraySource) else HOST,
            dtype=layout.dtype,
        )
        worst: list[Worst] = []
        drawn = []
        for more, block, components in filter(None, data.source.each(gatherer)):
            worst = [records.concatenate([*worst, more]).lowest(n_worst)]
            drawn.append((block, components))
        own, components = records.concatenate(drawn, axis=1)
        lowest = records.transfer(worst[0], HOST, "float64")
        lowest = records.take(lowest, np.flatnonzero(lowest.weights > 0))
        return Survey(lowest, records.transfer(own, layout.place), to_numpy(components)[0])


@dataclass(frozen=True)
class _Gatherer:
    """It travels to where the blocks are."""

    reader: Reader
    n_worst: int
    chances: np.ndarray  # (K + 1,): that a row of each component is drawn
    total_weight: float
    has_missing: bool
    error_limits: Array  # above which values are vague, if any are
    to: Place  # where the drawn rows go
    dtype: str

    def __call__(self, position: int, block: Block) -> tuple[Worst, Block, Array] | None:
        """It works where the rows are, so that a GPU gives up only the few that are chosen."""
        if not block.n_rows:
            return None
        place = Place.of(block.rows).for_bookkeeping
        xp, top = place.xp, self.reader.score(block, 1)
        weights = place.put(weights_of(block))[0, :] / self.total_weight
        components = place.put(top.indices)[0, :, 0]
        log_density = xp.where(weights > 0, place.put(top.log_density)[0, :], math.inf)

        lowest = _lowest(log_density, self.n_worst)
        poor = block.map(partial(records.pick, indices=lowest, axis=1))
        worst = Worst(
            rows=place.put(without_vague_values(poor, self.error_limits).rows)[0, ...],
            weights=records.pick(weights, lowest),
            log_density=records.pick(log_density, lowest),
            components=widened(records.pick(components, lowest)),
        )

        chances = records.pick(place.put(self.chances, place.wide), components)
        is_drawn = _evenly_spread(block.n_rows, position, place) < chances
        (chosen,) = xp.nonzero(is_drawn & (weights > 0))
        drawn = block.map(partial(records.pick, indices=chosen, axis=1))
        kept = Block(rows=self._filled(drawn), weights=records.pick(weights, chosen)[None, :])
        to = self.to.for_bookkeeping
        return (
            worst.map(lambda field: to.put(field, to.wide)),
            kept.map(lambda field: self.to.put(field, self.dtype)),
            to.put(records.pick(components, chosen)[None, :]),
        )

    def _filled(self, block: Block) -> Array:
        is_censored = block.censored is not None
        if not (
            block.n_rows and (self.has_missing or is_censored or self.error_limits is not None)
        ):
            return block.rows
        expected = self.reader.score(block, "expected")
        return beyond_limits(block, expected).rows if is_censored else expected


def _lowest(values: Array, count: int) -> Array:
    """The indices of so many of the lowest values, in any order."""
    if isinstance(values, np.ndarray):
        return np.argpartition(values, min(count, len(values) - 1))[:count]
    return namespace(values).argsort(values)[: min(count, values.shape[0])]


def _evenly_spread(count: int, position: int, place: Place) -> Array:
    """Numbers in [0, 1) that cover it evenly, also along any regular stride (Fibonacci hashing).

    Unlike random ones, they are the same on every backend without an upload.
    """
    indices = place.xp.arange(count, dtype=place.xp.int64, device=place.device) + 7919 * position
    return widened((indices * _GOLDEN) & (2**32 - 1)) / 2**32
