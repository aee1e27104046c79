"""Births, or component insertion: where among the worst-fitted rows a new one would gain most.

A sample misses a rare group, but the fit leaves its rows with a low density. Those that lie close
together are a group, and those that lie alone are outliers. Split and merge uses births, and so
does online EM, for components that have lost their rows.
"""

import numpy as np
from scipy.special import expit, log_expit

from ..._arrays import records
from ..._arrays.place import HOST
from ..._arrays.records import Record
from ..._core.parameters import LOG_TWO_PI, Parameters
from ..problem import Problem
from .survey import Survey, Worst

_CANDIDATES_EACH, _MOST_CANDIDATES, _MOST_DISTANCES = 8, 256, 2**20
_EM_STEPS = 2
_FEWEST_OTHERS = 2  # rows beside the one that a new component is centred on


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
    tried = np.geomspace(1, count, n_tried)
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
    gains = -log_expit(-odds - np.log(weights)) @ worst.weights - weights[:, 0]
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
    donors = worst.components[centres[chosen]].astype(int)
    return Births(gains=gains[chosen], weights=weights[chosen, 0], means=means, donors=donors)
