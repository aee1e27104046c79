"""The search for the best fit: many starts, a short race, and a finish for the leaders."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .._arrays import records
from .._core.parameters import Parameters
from .data import Data
from .floor import collapsed
from .loop import Observer, Run, advance
from .problem import Problem
from .rules import Guarded, Rule
from .starts import Given, Starter
from .step import Step
from .stopping import Stop, stopping_rule

MOST_STARTS, _FEWEST_STARTS = 42, 3
_RACE_PASSES, _FINALISTS = 20, 4
_TWINS = 1e-4  # in log-likelihood per row
_RACE_WORK = 2**26  # products of a row with a second moment, in one pass of all starts
_GROUP_ELEMENTS = 2**18  # second moments of the starts that advance together


@dataclass(frozen=True)
class Plan:
    """How hard to try, in the estimator's terms."""

    tol: float | str
    max_iter: int
    n_init: int | str
    init_params: str
    accelerate: bool
    observe: Observer | None = None


def likelihood_rule(problem: Problem, reg_covar: float | str) -> Rule:
    if isinstance(reg_covar, str):
        return Guarded(problem.kind, 0.0, problem.floor)
    return Rule(problem.kind, float(reg_covar))


@dataclass(frozen=True)
class Search:
    problem: Problem
    rule: Rule
    plan: Plan

    def from_given(self, given: Callable[[], Given]) -> Run:
        """The best run for each data set, from starts that keep whatever parts are given."""
        step, plan = Step(self.problem.data, self.rule), self.plan
        # No name here holds the start, so the loop can free it: a large model's takes much memory.
        run = advance(
            self._finalists(given()), step, self._stop, plan.max_iter, plan.accelerate, plan.observe
        )
        return self._leaders(run, 1)

    def finish(self, run: Run) -> Run:
        return self._advance(run, self.problem.data, self.plan.max_iter)

    def collapsed(self, parameters: Parameters) -> np.ndarray:
        problem, members = self.problem, np.arange(parameters.weights.shape[0])
        if not self.rule.can_collapse:
            return np.zeros(parameters.weights.shape, bool)
        n_rows = problem.census.effective_rows[members % problem.n_sets]
        return collapsed(
            parameters, problem.kind, problem.floor.select(members), self.rule.ridge, n_rows
        )

    def _finalists(self, given: Given) -> Run:
        """The runs that are worth finishing on all the rows."""
        problem, plan = self.problem, self.plan
        if all(part is not None for part in given):
            sets = np.arange(problem.n_sets)
            parts = (p if p.shape[0] == len(sets) else records.pick(p, 0 * sets) for p in given)
            return Run.begin(Parameters(*parts))
        on_sample = Step(problem.sample_data(filled=True), self.rule)
        starter = Starter(
            problem.filled_sample, on_sample, problem.home, problem.n_components,
            plan.init_params, given, problem.rng,
        )  # fmt: skip
        if not isinstance(plan.n_init, str):
            return self._best_of(starter, plan.n_init, 1, problem.data, plan.max_iter)
        if any(part is not None for part in given) or problem.n_components == 1:
            return starter.make(1)
        return self._race(starter)

    def _race(self, starter: Starter) -> Run:
        problem, max_iter = self.problem, self.plan.max_iter
        work = problem.n_sets * problem.sample.rows.shape[1] * problem.matrix_size
        n_starts = int(np.clip(_RACE_WORK // work, _FEWEST_STARTS, MOST_STARTS))
        if not problem.is_subsampled:
            passes = min(_RACE_PASSES, max_iter)
            return self._best_of(starter, n_starts, _FINALISTS, problem.data, passes)
        sample = problem.sample_data(filled=False)
        leaders = self._best_of(starter, n_starts, _FINALISTS, sample, _RACE_PASSES)
        leaders = self._advance(leaders, sample, 3 * _RACE_PASSES)
        # Judged on all the rows, a start cannot win by fitting the sample's accidents.
        hopeless = leaders.failed & ~leaders.failed.all()
        judged = Run.begin(leaders.parameters)._replace(failed=hopeless)
        return self._leaders(self._advance(judged, problem.data, min(2, max_iter)), 1)

    def _best_of(self, starter: Starter, n_starts: int, keep: int, data: Data, passes: int) -> Run:
        size = max(1, _GROUP_ELEMENTS // (self.problem.n_sets * self.problem.matrix_size))
        leaders = None
        for made in range(0, n_starts, size):
            run = self._advance(starter.make(min(size, n_starts - made)), data, passes)
            leaders = self._leaders(run if leaders is None else leaders.join(run), keep)
        assert leaders is not None
        return leaders

    def _advance(self, run: Run, data: Data, passes: int) -> Run:
        step, plan = Step(data, self.rule), self.plan
        return advance(run, step, self._stop, passes, plan.accelerate, plan.observe)

    @property
    def _stop(self) -> Stop:
        layout = self.problem.source.layout
        return stopping_rule(self.plan.tol, layout.dtype, layout.n_features)

    def _leaders(self, run: Run, keep: int) -> Run:
        """The best `keep` runs of each data set. A collapsed one never beats a sound one."""
        n_sets = self.problem.n_sets
        if len(run.passes) <= keep * n_sets:
            return run
        marks = -run.objective, self.collapsed(run.parameters).any(axis=1), run.failed
        loss, flat, failed = (mark.reshape(-1, n_sets) for mark in marks)
        order = np.lexsort([loss, flat, failed], axis=0)
        # A run just behind another is on its way to the same optimum, and would waste a place.
        gaps = np.diff(np.take_along_axis(loss, order, axis=0), axis=0, prepend=-np.inf)
        twin = np.empty_like(flat)
        np.put_along_axis(twin, order, abs(gaps) < _TWINS, axis=0)
        order = np.lexsort([loss, twin, flat, failed], axis=0)
        return run.take((order[:keep] * n_sets + np.arange(n_sets)).ravel())
