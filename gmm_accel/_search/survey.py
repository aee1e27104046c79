"""One scoring of all the rows, which gathers those that splits and births are judged on.

No fixed sample would do. It has too few rows of a small component to split it, and none at all of a
rare group. But a fit leaves a rare group's rows with a low density. Among the worst-fitted rows,
those that lie close together are a group, and those that lie alone are outliers. A *birth* inserts
a component on such a group. Split and merge uses births, and so does online EM.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from .._arrays import records
from .._arrays.linalg import lowest, positive
from .._arrays.place import HOST, Array, Place, namespace, to_numpy, widened
from .._arrays.records import Record
from .._data.sample import beyond_limits, plain_rows
from .._data.sources import ArraySource
from .._em.passes import Reader
from .._model.block import Block, weights_of
from .._model.parameters import LOG_TWO_PI, Parameters
from .problem import Problem

_MOST_WORST, _WORST_NUMBERS, _OWN_NUMBERS = 2**14, 2**20, 2**23
_GOLDEN = 2654435769  # 2³² over the golden ratio
_FEWEST_ROWS = 64  # among the worst, and of each component
_CANDIDATES_EACH, _MOST_CANDIDATES, _MOST_DISTANCES = 8, 256, 2**20
_EM_STEPS = 2
_MOST_LOG_ODDS = 200.0  # so that the odds neither overflow nor turn denormal
_FEWEST_OTHERS = 2  # rows beside the one that a new component is centred on
_SHARED_ROWS = 0.3  # of a birth's rows; one that shares more with a better birth is dropped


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
        data = (
            problem.data_of(problem.dataset.sample)
            if problem.dataset.sample.fraction == 1 and not problem.data.sparse
            else problem.data
        )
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
            error_limits=problem.dataset.sample.error_limits,
            to=layout.place if isinstance(data.source, ArraySource) else HOST,
            dtype=layout.dtype,
        )
        worst: list[Worst] = []
        drawn = []
        for more, block, components in filter(None, data.source.each(gatherer)):
            worst = [records.concatenate([*worst, more]).lowest(n_worst)]
            drawn.append((block, components))
        own, components = records.concatenate(drawn, axis=1)
        poorest = records.transfer(worst[0], HOST, "float64")
        poorest = records.take(poorest, np.flatnonzero(poorest.weights > 0))
        return Survey(poorest, records.transfer(own, layout.place), to_numpy(components)[0])


@dataclass(frozen=True)
class _Gatherer:
    """The function of one block. For a Dask array it is pickled, so it holds no `Problem`."""

    reader: Reader
    n_worst: int
    chances: np.ndarray  # (K + 1,): that a row of each component is drawn
    total_weight: float
    has_missing: bool
    error_limits: Array  # above which values are vague, if any are
    to: Place  # where the drawn rows go
    dtype: str

    def __call__(self, position: int, block: Block) -> tuple[Worst, Block, Array] | None:
        """It works where the rows are, so that only the chosen few leave a GPU."""
        if not block.n_rows:
            return None
        place = Place.of(block.rows).for_bookkeeping
        xp, top = place.xp, self.reader.score(block, 1)
        weights = place.put(weights_of(block))[0, :] / self.total_weight
        components = place.put(top.indices)[0, :, 0]
        log_density = xp.where(weights > 0, place.put(top.log_density)[0, :], math.inf)

        poorest = lowest(log_density, self.n_worst)
        poor = block.map(partial(records.pick, indices=poorest, axis=1))
        worst = Worst(
            rows=place.put(plain_rows(poor, self.error_limits).rows)[0, ...],
            weights=records.pick(weights, poorest),
            log_density=records.pick(log_density, poorest),
            components=widened(records.pick(components, poorest)),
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


def _evenly_spread(count: int, position: int, place: Place) -> Array:
    """Numbers in [0, 1) that cover it evenly, also along any regular stride (Fibonacci hashing).

    Unlike random ones, they are the same on every backend without an upload.
    """
    indices = place.xp.arange(count, dtype=place.xp.int64, device=place.device) + 7919 * position
    return widened((indices * _GOLDEN) & (2**32 - 1)) / 2**32


class Births(Record):
    gains: np.ndarray  # (J,) in mean log-likelihood, largest first
    weights: np.ndarray  # (J,)
    means: np.ndarray  # (J, D)
    donors: np.ndarray  # (J,): the component that has their rows now


def reborn(problem: Problem, parameters: Parameters, lost: np.ndarray, least: float) -> Parameters:
    """One member's parameters, with as many of the `lost` components (K,) as there are births.

    Each copies the covariance of a narrow component, and so keeps any constraint. One that gains
    no more than chance would gets the `least` weight, too little to disturb the others.
    """
    own, alive = records.transfer(parameters, HOST), np.flatnonzero(~lost)
    heights = problem.family.unweighted(own).constants[0, alive]
    narrow = alive[np.argsort(heights)[3 * len(alive) // 4]]  # wide ones may span several groups
    variances = np.broadcast_to(own.variances, own.means.shape)[0, narrow]
    worst = Survey.of(problem, parameters).worst
    births = best_births(worst, variances, int(lost.sum()), problem.family.is_robust)
    slots, origins = np.flatnonzero(lost)[: len(births.gains)], np.arange(len(lost))
    origins[slots] = narrow
    weights, means = own.weights[0].copy(), own.means[0].copy()
    beats_chance = births.gains * problem.summary.most_rows[0] > problem.n_features
    weights[slots], means[slots] = np.maximum(births.weights * beats_chance, least), births.means
    own = own.of_components(origins[None]).with_weights(weights[None] / weights.sum())
    return records.transfer(own.replace(means=means[None]), problem.parameter_place)


def best_births(worst: Worst, variances: np.ndarray, most: int, outliers: bool) -> Births:
    """Up to `most` new components of these `variances` (D,), each centred on a row.

    No two claim one row. Where `outliers` are expected, those are the very worst rows, and a group
    may rank anywhere.
    """
    count, seen = len(worst.rows), ~np.isnan(worst.rows)
    origin = np.nan_to_num(worst.rows[0])
    # A centre that is itself a row doubles the variance of the others around it.
    points = np.where(seen, worst.rows - origin, 0) / np.sqrt(2 * variances)
    # The very worst, and ever fewer of the better ones.
    n_tried = min(_CANDIDATES_EACH * (most + 4), _MOST_CANDIDATES, _MOST_DISTANCES // count)
    tried = count ** np.linspace(0, 1, n_tried)
    if outliers:
        tried = np.concatenate([tried, np.linspace(1, count, _MOST_CANDIDATES)])
    centres = np.unique(tried.astype(int) - 1)
    log_odds = _log_densities(points, seen, centres, variances) - worst.log_density  # (J, M)
    log_odds[np.arange(len(centres)), centres] = -np.inf  # otherwise any lone outlier would gain
    bounded = np.clip(log_odds, -_MOST_LOG_ODDS, _MOST_LOG_ODDS)
    odds, weights = np.exp(bounded), np.full((len(centres), 1), worst.weights.sum() / 4)
    for _ in range(_EM_STEPS):
        responsibilities = (weighted := odds * weights) / (1 + weighted)
        weights = responsibilities @ worst.weights[:, None]
    each = np.log1p(odds * weights) + np.maximum(log_odds - bounded, 0)
    gains = each @ worst.weights - weights[:, 0]
    sizes = responsibilities.sum(axis=1)
    free = sizes >= _FEWEST_OTHERS
    chosen: list[int] = []
    for candidate in np.argsort(-gains):
        if free[candidate] and gains[candidate] > 0 and len(chosen) < most:
            chosen.append(candidate)
            free &= responsibilities @ responsibilities[candidate] < _SHARED_ROWS * sizes
    responsibilities = responsibilities[chosen] * worst.weights
    means = (responsibilities @ points) / positive(responsibilities @ seen)
    means = origin + np.sqrt(2 * variances) * means
    donors = worst.components[centres[chosen]].astype(int)
    return Births(gains=gains[chosen], weights=weights[chosen, 0], means=means, donors=donors)


def _log_densities(
    points: np.ndarray, seen: np.ndarray, centres: np.ndarray, variances: np.ndarray
) -> np.ndarray:
    """(J, M), of each point's `seen` values under a normal at each centre.

    The points are in units of the normal's deviations, and are zero where they are not seen.
    A value that the centre lacks counts as one deviation away.
    """
    own, known, seen = points[centres], seen[centres].astype(float), seen.astype(float)
    left = np.hstack([own * own - known, known, -2 * own])
    distances = left @ np.hstack([seen, points * points, points]).T
    return -(distances + seen @ (np.log(2 * variances) + LOG_TWO_PI + 1)) / 2
