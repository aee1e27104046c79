"""Repairing a fit by split and merge moves (Ueda et al., 2000), many at once.

More starts do not help with many groups, since each start misses some. What it misses shows as
one component on two groups, two on one, or rows that none fits.
"""

from collections.abc import Callable

import numpy as np

from ..iterating.state import Run
from ..problem import Problem
from ..rules.rule import Rule
from .proposals import Survey

SETTLING_PASSES = 4  # before a fit is judged
_MOST_ROUNDS = 12
_RETRY = 4  # when moves lose together, this part of the best ones is tried again
_LEAST_GAIN = 2.0  # in total log-likelihood, under which a move is not worth its passes


def repaired(
    problem: Problem, rule: Rule, run: Run, advance: Callable[[Run, int], Run],
    is_sound: Callable[[Run], bool], tolerance: float,
) -> Run:  # fmt: skip
    """One member's run after the moves that gain. `tolerance` is a negligible gain per row."""
    least = max(_LEAST_GAIN, tolerance * float(problem.census.effective_rows[0]))
    for _ in range(_MOST_ROUNDS):
        survey, must_be_sound = Survey(problem, rule, run.parameters), is_sound(run)
        proposals = survey.proposals(least)
        # The same passes would have improved the fit as it is.
        gains = np.diff(run.trace[0, 1 : run.passes[0] + 1])[-1:]
        to_beat = run.objective[0] + gains.sum() + tolerance - survey.inflation
        while proposals:
            if moved := survey.moved(proposals):
                trial = advance(Run.begin(moved), SETTLING_PASSES)
                gained = (
                    not trial.failed[0]
                    and trial.objective[0] - Survey(problem, rule, trial.parameters).inflation
                    > to_beat
                )
                if gained and (is_sound(trial) or not must_be_sound):
                    break
            proposals = proposals[: len(proposals) // _RETRY + (1 < len(proposals) < _RETRY)]
        else:
            break
        run = trial
    return run
