"""Measuring what each of several simultaneous moves has gained, on the rows that it concerns."""

from functools import partial

import numpy as np

from ..._arrays.place import HOST, to_numpy
from ..._core.block import Block
from ..._core.parameters import Parameters
from ..data import Reader
from ..iterating.state import Run
from ..sample import weights_of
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
    # A collapsed component raises the likelihood without describing the data.
    was_collapsed, is_collapsed = (runner.collapsed(each)[0] for each in (before.parameters, after))
    own = [move.components(runner.problem.n_components) for move in moves]
    gains[[is_collapsed[some].sum() > was_collapsed[some].sum() for some in own]] = -np.inf
    return np.minimum(-of_merges, [move.most_loss for move in moves]), gains, float(changes[-1])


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
    scale = problem.summary.effective_rows[0] / data.weight[0]
    return scale * changes, scale * rows


def _changes_in(
    readers: list[Reader], parts: np.ndarray, is_born: np.ndarray, block: Block
) -> tuple[np.ndarray, np.ndarray]:
    others, weights = parts[0, -1], HOST.put(weights_of(block), "float64")[0]
    if not block.n_rows:
        return np.zeros(others + 1), np.zeros(others + 1)
    old, new = (reader.score(block, 1) for reader in readers)
    was, now = (to_numpy(top.indices)[0, :, 0] for top in (old, new))
    part = np.where((parts[0, was] == others) | is_born[now], parts[1, now], parts[0, was])
    change = np.where(weights > 0, weights * to_numpy(new.log_density - old.log_density)[0], 0)
    return np.bincount(part, change, others + 1), np.bincount(part, weights, others + 1)
