"""Escaping a local optimum by split and merge (Ueda et al., 2000), with many moves at once.

With many groups, more starts do not help, since each start misses some of them. A miss shows as one
component on two groups, as two components on one, or as rows that no component fits.

A round makes all the moves that are estimated to gain, and runs a few passes of EM. It then
measures what each move gained on its own rows, and undoes those that lost.
"""

from functools import partial

import numpy as np

from .._arrays.linalg import sums_by_key
from .._arrays.place import HOST, Array, Place
from .._arrays.records import pick
from .._em.passes import Reader
from .._em.state import Run
from .._model.block import Block, weights_of
from .._model.components import Top
from .._model.parameters import Parameters
from .moves import Measured, Move, Moves
from .problem import Problem

_STAGE = "Split and merge"


def split_and_merge(problem: Problem, run: Run) -> Run:
    """One member's run after the moves that gain."""
    tuning = problem.tuning
    # While EM still gains much, no move could outdo one more pass.
    passes = tuning.settling_passes * (2 if problem.rule.family.starts_slowly else 1)
    run = problem.iterate(run, _STAGE, passes)
    if run.failed[0]:
        return run
    possible, measured, failures = Moves(problem, run.parameters), Measured(), 0
    for _ in range(tuning.most_rounds):
        if not (moves := possible.best(_least_gain(problem), measured)):
            break
        if better := _tried(problem, possible, moves, measured):
            run, failures = better, 0
            possible = Moves(problem, run.parameters)
        elif (failures := failures + 1) > tuning.second_chances:
            break
    return run


def _tried(problem: Problem, possible: Moves, moves: list[Move], measured: Measured) -> Run | None:
    """The run with those of the moves that gain, or None if none does. It updates `measured`."""
    k = problem.n_components
    moved = problem.begun(possible.applied(moves))
    trial = problem.iterate(moved, _STAGE, problem.tuning.settling_passes)
    if trial.failed[0]:
        measured.gains[moves[0].use] = -np.inf
        return None
    losses, gains, elsewhere = _outcomes(problem, possible.parameters, trial.parameters, moves)
    measured.record(moves, losses, gains)
    is_kept = gains - losses > _least_gain(problem)
    if not is_kept.any() or (gains - losses)[is_kept].sum() + elsewhere < 0:
        return None

    is_changed, is_undone = np.zeros((2, k), bool)
    for move, keep in zip(moves, is_kept, strict=True):
        (is_changed if keep else is_undone)[move.components(k)] = True
    measured.forget(is_changed)
    if not is_undone.any():
        return trial
    mixed = trial.parameters.with_components(is_undone, possible.parameters)
    return problem.begun(Run.begin(problem.rule.within_constraints(mixed, trial.parameters)[0]))


def _least_gain(problem: Problem) -> float:
    n_rows = float(problem.summary.most_rows[0])
    return max(problem.tuning.least_gain, problem.negligible * n_rows)


def _outcomes(
    problem: Problem, before: Parameters, after: Parameters, moves: list[Move]
) -> tuple[np.ndarray, np.ndarray, float]:
    """The log-likelihood that each merge lost, that each use gained, and that the other rows did.

    The rows fall into parts: one for each merge, then one for each use, and last all the others.
    """
    count = len(moves)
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

    data, request = problem.data, problem.rule.request
    readers = [data.reader(problem.components(each), request) for each in (before, after)]
    changes = data.source.total(partial(_changes_in, readers, parts, is_born))
    changes = changes * (problem.summary.most_rows[0] / data.weight[0])
    return -changes[:count], changes[count:-1], float(changes[-1])


def _changes_in(
    readers: list[Reader], parts: np.ndarray, is_born: np.ndarray, block: Block
) -> np.ndarray:
    others, place = int(parts[0, -1]), Place.of(block.rows).for_bookkeeping
    if not block.n_rows:
        return np.zeros(others + 1)
    xp, weights = place.xp, place.put(weights_of(block), place.wide)[0, :]
    old, new = (reader.score(block, 1).map(place.put) for reader in readers)

    def looked_up(table: np.ndarray, top: Top) -> Array:
        return pick(place.put(table), top.indices[0, :, 0])

    was, now = looked_up(parts[0], old), looked_up(parts[1], new)
    part = xp.where((was == others) | looked_up(is_born, new), now, was)
    change = xp.where(weights > 0, weights * (new.log_density - old.log_density)[0, :], 0.0)
    return HOST.put(sums_by_key(change, part, others + 1), "float64")
