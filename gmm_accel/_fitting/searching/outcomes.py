"""Measuring what each of several simultaneous moves has gained, on the rows that it concerns."""

from functools import partial

import numpy as np

from ..._arrays.linalg import sums_by_key
from ..._arrays.place import HOST, Array, Place
from ..._arrays.records import pick
from ..._core.block import Block, weights_of
from ..._core.engine import Top
from ..._core.parameters import Parameters
from ..data import Reader
from ..iterating.state import Run
from .moves import Move
from .runner import Runner


def outcomes(
    runner: Runner, before: Run, after: Parameters, moves: list[Move]
) -> tuple[np.ndarray, np.ndarray, float]:
    """The log-likelihood that each merge lost, that each use gained, and that the other rows did.

    EM would have gained something without the moves too, and that is not credited to them.
    """
    changes, rows = _changes(runner, before.parameters, after, moves)
    last_gain = np.diff(before.trace[0, 1 : before.passes[0] + 1])[-1:].sum()
    without_moves = max(changes[-1] / rows[-1] if rows[-1] else last_gain, 0)
    of_merges, gains = (changes - without_moves * rows)[:-1].reshape(2, -1)
    return -of_merges, gains, float(changes[-1])


def _changes(
    runner: Runner, before: Parameters, after: Parameters, moves: list[Move]
) -> tuple[np.ndarray, np.ndarray]:
    """The change in log-likelihood on each part of the rows, and the parts' sizes.

    The parts are each move's merge, then each move's split or birth, and last all the other rows.
    """
    problem, count = runner.problem, len(moves)
    k, (kept, freed) = problem.n_components, np.array([move.pair for move in moves]).T
    uses, merges = np.array([move.use for move in moves]), np.arange(count)
    # By a row's best component before, and after. A score past the K is in no move.
    parts = np.full((2, k + 1), 2 * count)
    # Most of a birth's gain may lie with its donor, which no longer has to reach the far rows.
    # The best move of those that share a donor is written last, and so gets the credit.
    donors = np.array([move.donor for move in moves])[::-1]
    parts[:, donors[donors < k]] = count + merges[::-1][donors < k]
    parts[0, kept] = parts[0, freed] = parts[1, kept] = merges
    parts[1, freed] = count + merges
    parts[:, uses[uses < k]] = count + merges[uses < k]
    is_born = np.isin(np.arange(k + 1), freed[uses >= k])

    dtype, data = problem.source.layout.dtype, problem.data
    readers = [
        data.reader(runner.rule.components(each).rounded(dtype), runner.rule.request)
        for each in (before, after)
    ]
    changes, rows = data.source.total(partial(_changes_in, readers, parts, is_born))
    scale = problem.summary.most_rows[0] / data.weight[0]
    return scale * changes, scale * rows


def _changes_in(
    readers: list[Reader], parts: np.ndarray, is_born: np.ndarray, block: Block
) -> np.ndarray:
    others, place = int(parts[0, -1]), Place.of(block.rows).for_bookkeeping
    if not block.n_rows:
        return np.zeros((2, others + 1))
    xp, weights = place.xp, place.put(weights_of(block), place.wide)[0, :]
    old, new = (reader.score(block, 1).map(place.put) for reader in readers)

    def looked_up(table: np.ndarray, top: Top) -> Array:
        return pick(place.put(table), top.indices[0, :, 0])

    was, now = looked_up(parts[0], old), looked_up(parts[1], new)
    part = xp.where((was == others) | looked_up(is_born, new), now, was)
    change = xp.where(weights > 0, weights * (new.log_density - old.log_density)[0, :], 0.0)
    return HOST.put(sums_by_key(xp.stack([change, weights]), part, others + 1), "float64")
