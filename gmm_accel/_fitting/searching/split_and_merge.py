"""Escaping a local optimum by split and merge (Ueda et al., 2000), with many moves at once.

With many groups, more starts do not help, since each start misses some of them. A miss shows as one
component on two groups, as two components on one, or as rows that no component fits.
"""

from collections.abc import Callable, Iterator

import numpy as np

from ..iterating.state import Run
from ..problem import Problem
from ..rules.rule import Rule
from .candidates import Candidates, Move
from .collapse import collapsed

SETTLING_PASSES = 4  # of EM after a set of moves, before it is judged
_MOST_ROUNDS = 12
_RETRY = 4  # when a set of moves loses, the best quarter of it is tried again
_SECOND_CHANCES = 2  # when the best move loses alone, it is excluded and new sets are made
_LEAST_GAIN = 2.0  # in total log-likelihood, under which a move is not worth its passes


def split_and_merge(
    problem: Problem, rule: Rule, run: Run, advance: Callable[[Run, int], Run], negligible: float
) -> Run:
    """One member's run after the moves that gain more than what is `negligible` for each row.

    `advance` continues a run by EM, up to a number of passes.
    """
    least = max(_LEAST_GAIN, negligible * float(problem.summary.effective_rows[0]))

    def improved(run: Run) -> Run | None:
        candidates = Candidates(problem, rule, run.parameters)
        was_valid = not collapsed(problem, rule, run.parameters).any()
        # The same passes would have improved the fit as it is.
        last_gain = np.diff(run.trace[0, 1 : run.passes[0] + 1])[-1:].sum()
        to_beat = run.objective[0] + last_gain + negligible - candidates.inflation
        for moves in _sets_of_moves(candidates, least):
            if not (moved := candidates.applied(moves)):
                continue
            trial = advance(Run.begin(moved), SETTLING_PASSES)
            # A collapsed component raises the likelihood without describing the data.
            if trial.failed[0] or (was_valid and collapsed(problem, rule, trial.parameters).any()):
                continue
            if trial.objective[0] - Candidates(problem, rule, trial.parameters).inflation > to_beat:
                return trial
        return None

    for _ in range(_MOST_ROUNDS):
        if not (better := improved(run)):
            break
        run = better
    return run


def _sets_of_moves(candidates: Candidates, least_gain: float) -> Iterator[list[Move]]:
    """Each is to be tried if those before it lost."""
    excluded: set[int] = set()
    while len(excluded) <= _SECOND_CHANCES and (moves := candidates.best(least_gain, excluded)):
        yield moves
        while len(moves) > 1:
            yield (moves := moves[: max(len(moves) // _RETRY, 1)])
        excluded.add(moves[0].use)
