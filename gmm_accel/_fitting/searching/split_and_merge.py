"""Escaping a local optimum by split and merge (Ueda et al., 2000), with many moves at once.

With many groups, more starts do not help, since each start misses some of them. A miss shows as one
component on two groups, as two components on one, or as rows that no component fits.

A round makes all the moves that are estimated to gain, and runs a few passes of EM. It then
measures what each move gained on its own rows, and undoes those that lost.
"""

import numpy as np

from ..iterating.sparse import short_round
from ..iterating.state import Run, State
from ..iterating.step import Step
from ..iterating.stopping import SmallChange
from .candidates import Candidates
from .moves import Measured, Move
from .outcomes import outcomes
from .runner import Runner

_STAGE = "Split and merge"


def split_and_merge(runner: Runner, run: Run) -> Run:
    """One member's run after the moves that gain."""
    problem, tuning = runner.problem, runner.problem.tuning
    # While EM still gains much, no move could outdo one more pass.
    passes = tuning.settling_passes * (2 if runner.rule.family.starts_slowly else 1)
    run = _after_passes(runner, run, passes)
    moved = _rounds(runner, run)
    if moved is run:
        return moved
    # A start that missed groups may have missed others, which show only once EM has settled.
    passes, stop = min(tuning.short_passes, runner.max_iter), SmallChange(runner.short_tol)
    run = runner.iterate(State(moved), problem.data, passes, _STAGE, stop)
    return _rounds(runner, runner.resumed(run))


def _after_passes(runner: Runner, run: Run, passes: int) -> Run:
    """The run after a few passes on all the rows. Sparse ones are left out of its trace."""
    data = runner.problem.data
    may_be_sparse = runner.accelerate and not (run.passes[0] or run.failed[0])
    if may_be_sparse and (sparse := short_round(Step(data, runner.rule), run.parameters, passes)):
        return runner.begun(sparse)
    return runner.iterate(State(run), data, passes, _STAGE)


def _rounds(runner: Runner, run: Run) -> Run:
    if run.failed[0]:
        return run
    problem, tuning = runner.problem, runner.problem.tuning
    least = _least_gain(runner)
    candidates, measured, failures = Candidates(problem, runner.rule, run.parameters), Measured(), 0
    for _ in range(tuning.most_rounds):
        if failures > tuning.second_chances or not (moves := candidates.best(least, measured)):
            break
        if better := _tried(runner, run, candidates, moves, measured):
            run, failures = better, 0
            candidates = Candidates(problem, runner.rule, run.parameters)
        else:
            failures += 1
    return run


def _tried(
    runner: Runner, run: Run, candidates: Candidates, moves: list[Move], measured: Measured
) -> Run | None:
    """The run with those of the moves that gain, or None if none does. It updates `measured`."""
    problem, k = runner.problem, runner.problem.n_components
    moved = runner.begun(candidates.applied(moves))
    trial = _after_passes(runner, moved, problem.tuning.settling_passes)
    if trial.failed[0]:
        measured.gains[moves[0].use] = -np.inf
        return None
    losses, gains, elsewhere = outcomes(runner, run, trial.parameters, moves)
    measured.record(moves, losses, gains)
    is_kept = gains - losses > _least_gain(runner)
    if not is_kept.any() or (gains - losses)[is_kept].sum() + elsewhere < 0:
        return None

    is_changed, is_undone = np.zeros((2, k), bool)
    for move, keep in zip(moves, is_kept, strict=True):
        (is_changed if keep else is_undone)[move.components(k)] = True
    measured.forget(is_changed)
    if not is_undone.any():
        return trial
    mixed = trial.parameters.with_components(is_undone, run.parameters)
    return runner.begun(Run.begin(runner.rule.within_constraints(mixed, trial.parameters)[0]))


def _least_gain(runner: Runner) -> float:
    n_rows = float(runner.problem.summary.most_rows[0])
    return max(runner.problem.tuning.least_gain, runner.negligible * n_rows)
