"""Where a new component would gain most among the worst-fitted rows of all the data.

A sample misses a rare group, but the fit leaves its rows with a low density. Those that lie close
together are a group, and those that lie alone are outliers.
"""

from functools import partial

import numpy as np
from scipy.special import expit

from ..._arrays import records
from ..._arrays.place import HOST, to_numpy
from ..._arrays.records import Record
from ..._core.block import Block
from ..._core.parameters import LOG_TWO_PI, Components
from ..._core.statistics import Request
from ..data import Data, Reader
from ..sample import weights_of

_WORST_SHARE, _FEWEST_ROWS, _MOST_ROWS, _MOST_NUMBERS = 0.02, 64, 2**14, 2**20
_MOST_DISTANCES, _MOST_CANDIDATES = 2**20, 256
_EM_STEPS = 2
_FEWEST_OTHERS = 2  # rows beside the one that a new component is centred on


class Worst(Record):
    rows: np.ndarray  # (M, D)
    weights: np.ndarray  # (M,)
    log_density: np.ndarray  # (M,)

    def worst(self, count: int) -> "Worst":
        return records.take(self, np.argsort(self.log_density, kind="stable")[:count])


class Births(Record):
    gains: np.ndarray  # (J,) for each row of all the data
    shares: np.ndarray  # (J,)
    means: np.ndarray  # (J, D)


def worst_rows(data: Data, components: Components, request: Request, n_rows: int) -> Worst:
    most = min(_MOST_ROWS, _MOST_NUMBERS // components.means.shape[-1])
    count = max(min(int(_WORST_SHARE * n_rows), most), _FEWEST_ROWS)
    parts = iter(data.source.each(partial(_worst_of, data.reader(components, request), count)))
    found = next(parts)
    for part in parts:
        found = records.concatenate([found, part]).worst(count)
    return found.worst(count).replace(weights=found.worst(count).weights / data.weight[0])


def _worst_of(reader: Reader, count: int, _: int, block: Block) -> Worst:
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
    return Worst(rows=rows, weights=weights[chosen], log_density=log_density[chosen].astype(float))


def best_births(worst: Worst, variances: np.ndarray, most: int, outliers: bool) -> Births:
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
    shares = np.full((len(centres), 1), worst.weights.sum() / 4)
    for _ in range(_EM_STEPS):
        claims = expit(odds + np.log(shares))
        shares = claims @ worst.weights[:, None] + 1e-300
    gains = np.logaddexp(0, odds + np.log(shares)) @ worst.weights - shares[:, 0]
    free = claims.sum(axis=1) >= _FEWEST_OTHERS
    chosen: list[int] = []
    for candidate in np.argsort(-gains):
        if free[candidate] and gains[candidate] > 0 and len(chosen) < most:
            chosen.append(candidate)
            free &= claims @ claims[candidate] < 0.3 * claims.sum(axis=1)
    claims = claims[chosen] * worst.weights
    means = origin + np.sqrt(2 * variances) * (claims @ points) / (claims @ seen + 1e-300)
    return Births(gains=gains[chosen], shares=shares[chosen, 0], means=means)
