"""Repairing a fit by split and merge moves (Ueda et al., 2000), many at once.

More starts do not help with many groups, since each start misses some. What it misses shows as
one component on two groups, two on one, or rows that none fits.
"""

from collections.abc import Callable, Iterator

import numpy as np

from ..iterating.state import Run
from ..problem import Problem
from ..rules.rule import Rule
from .proposals import Proposal, Survey
from .soundness import collapsed

SETTLING_PASSES = 4  # before a fit is judged
_MOST_ROUNDS = 12
_RETRY = 4  # when moves lose together, this part of the best ones is tried again
_SECOND_CHANCES = 2  # when the best move loses alone, it is barred and the rest are priced anew
_LEAST_GAIN = 2.0  # in total log-likelihood, under which a move is not worth its passes


def repaired(
    problem: Problem, rule: Rule, run: Run, advance: Callable[[Run, int], Run], negligible: float
) -> Run:  # fmt: skip
    """One member's run after the moves that gain more than what is `negligible` for each row."""
    least = max(_LEAST_GAIN, negligible * float(problem.census.effective_rows[0]))

    def improved(run: Run) -> Run | None:
        survey = Survey(problem, rule, run.parameters)
        was_sound = not collapsed(problem, rule, run.parameters).any()
        # The same passes would have improved the fit as it is.
        last_gain = np.diff(run.trace[0, 1 : run.passes[0] + 1])[-1:].sum()
        to_beat = run.objective[0] + last_gain + negligible - survey.inflation
        for proposals in _attempts(survey, least):
            if not (moved := survey.moved(proposals)):
                continue
            trial = advance(Run.begin(moved), SETTLING_PASSES)
            if trial.failed[0] or (was_sound and collapsed(problem, rule, trial.parameters).any()):
                continue
            if trial.objective[0] - Survey(problem, rule, trial.parameters).inflation > to_beat:
                return trial
        return None

    for _ in range(_MOST_ROUNDS):
        if not (better := improved(run)):
            break
        run = better
    return run


def _attempts(survey: Survey, least_gain: float) -> Iterator[list[Proposal]]:
    """Sets of moves, each to be tried if those before it lost."""
    barred: set[int] = set()
    while len(barred) <= _SECOND_CHANCES and (proposals := survey.proposals(least_gain, barred)):
        yield proposals
        while len(proposals) > 1:
            yield (proposals := proposals[: max(len(proposals) // _RETRY, 1)])
        barred.add(proposals[0].use)
