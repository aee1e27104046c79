"""Births, or component insertion: where among the worst-fitted rows a new one would gain most.

A sample misses a rare group, but the fit leaves its rows with a low density. Those that lie close
together are a group, and those that lie alone are outliers. Split and merge uses births, and so
does online EM, for components that have lost their rows.
"""

from functools import partial, reduce

import numpy as np
from scipy.special import expit

from ..._arrays import records
from ..._arrays.place import HOST, to_numpy
from ..._arrays.records import Record
from ..._core.block import Block
from ..._core.parameters import LOG_TWO_PI, Parameters
from ..data import Reader
from ..problem import Problem
from ..sample import weights_of

_WORST_FRACTION, _FEWEST_ROWS, _MOST_ROWS, _MOST_NUMBERS = 0.02, 64, 2**14, 2**20
_MOST_DISTANCES, _MOST_CANDIDATES = 2**20, 256
_EM_STEPS = 2
_FEWEST_OTHERS = 2  # rows beside the one that a new component is centred on


class _Worst(Record):
    rows: np.ndarray  # (M, D)
    weights: np.ndarray  # (M,)
    log_density: np.ndarray  # (M,)

    def worst(self, count: int) -> "_Worst":
        return records.take(self, np.argsort(self.log_density, kind="stable")[:count])


class Births(Record):
    gains: np.ndarray  # (J,) in mean log-likelihood, largest first
    weights: np.ndarray  # (J,)
    means: np.ndarray  # (J, D)


def best_births(
    problem: Problem, parameters: Parameters, variances: np.ndarray, most: int
) -> Births:
    """Up to `most` new components, each with these `variances` (D,), beside one member's."""
    family, data = problem.family, problem.data
    affordable = min(_MOST_ROWS, _MOST_NUMBERS // problem.n_features)
    count = max(min(int(_WORST_FRACTION * problem.summary.positive[0]), affordable), _FEWEST_ROWS)
    components = family.components(parameters).rounded(problem.source.layout.dtype)
    parts = data.source.each(partial(_worst_of, data.reader(components, family.request()), count))
    worst = reduce(lambda *both: records.concatenate(both).worst(count), parts).worst(count)
    worst = worst.replace(weights=worst.weights / data.weight[0])
    return _best_among(worst, variances, most, family.is_robust)


def reborn(problem: Problem, parameters: Parameters, lost: np.ndarray, least: float) -> Parameters:
    """One member's parameters, with as many of the `lost` components (K,) as there are births.

    Each copies the covariance of a narrow component, and so keeps any constraint. One that gains
    no more than chance would gets the `least` weight, too little to disturb the others.
    """
    own, alive = records.transfer(parameters, HOST), np.flatnonzero(~lost)
    heights = problem.family.unweighted(own).constants[0, alive]
    narrow = alive[np.argsort(heights)[3 * len(alive) // 4]]  # wide ones may span several groups
    variances = np.broadcast_to(own.variances, own.means.shape)[0, narrow]
    births = best_births(problem, parameters, variances, int(lost.sum()))
    slots, origins = np.flatnonzero(lost)[: len(births.gains)], np.arange(len(lost))
    origins[slots] = narrow
    weights, means = own.weights[0].copy(), own.means[0].copy()
    beats_chance = births.gains * problem.summary.effective_rows[0] > problem.n_features
    weights[slots], means[slots] = np.maximum(births.weights * beats_chance, least), births.means
    own = own.of_components(origins[None]).with_weights(weights[None] / weights.sum())
    return records.transfer(own.replace(means=means[None]), problem.parameter_place)


def _worst_of(reader: Reader, count: int, _: int, block: Block) -> _Worst:
    weights, log_density = HOST.put(weights_of(block), "float64")[0], np.empty(0)
    if block.n_rows:
        log_density = np.where(weights > 0, to_numpy(reader.score(block, "log_density"))[0], np.inf)
    chosen = (
        np.argpartition(log_density, count)[:count]
        if count < block.n_rows
        else np.arange(block.n_rows)
    )
    chosen = chosen[weights[chosen] > 0]
    rows = HOST.put(records.pick(block.rows[0, ...], chosen), "float64")
    return _Worst(rows=rows, weights=weights[chosen], log_density=log_density[chosen].astype(float))


def _best_among(worst: _Worst, variances: np.ndarray, most: int, outliers: bool) -> Births:
    """New components of these `variances` (D,), each centred on a row. No two claim one row.

    Where `outliers` are expected, those are the very worst rows, and a group may rank anywhere.
    """
    count, seen = len(worst.rows), ~np.isnan(worst.rows)
    origin = np.nan_to_num(worst.rows[0])
    # A centre that is itself a row doubles the variance of the others around it.
    points = np.where(seen, worst.rows - origin, 0) / np.sqrt(2 * variances)
    # The very worst, and ever fewer of the better ones.
    tried = np.geomspace(1, count, min(_MOST_DISTANCES // count, _MOST_CANDIDATES))
    if outliers:
        tried = np.concatenate([tried, np.linspace(1, count, _MOST_CANDIDATES)])
    centres = np.unique(tried.astype(int) - 1)
    own, known = points[centres], seen[centres]
    distances = (own * own) @ seen.T + known @ (points * points).T - 2 * own @ points.T
    normalisers = seen @ (np.log(2 * variances) + LOG_TWO_PI) + (
        seen.sum(1) - known @ seen.T.astype(float)
    )
    odds = -(distances + normalisers) / 2 - worst.log_density  # (candidates, M)
    odds[np.arange(len(centres)), centres] = -np.inf  # or any outlier would gain
    weights = np.full((len(centres), 1), worst.weights.sum() / 4)
    for _ in range(_EM_STEPS):
        responsibilities = expit(odds + np.log(weights))
        weights = responsibilities @ worst.weights[:, None] + 1e-300
    gains = np.logaddexp(0, odds + np.log(weights)) @ worst.weights - weights[:, 0]
    free = responsibilities.sum(axis=1) >= _FEWEST_OTHERS
    chosen: list[int] = []
    for candidate in np.argsort(-gains):
        if free[candidate] and gains[candidate] > 0 and len(chosen) < most:
            chosen.append(candidate)
            free &= responsibilities @ responsibilities[candidate] < 0.3 * responsibilities.sum(
                axis=1
            )
    responsibilities = responsibilities[chosen] * worst.weights
    means = origin + np.sqrt(2 * variances) * (responsibilities @ points) / (
        responsibilities @ seen + 1e-300
    )
    return Births(gains=gains[chosen], weights=weights[chosen, 0], means=means)
