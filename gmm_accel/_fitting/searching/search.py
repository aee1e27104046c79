"""The search for the best fit. EM only finds a local optimum, so the start matters.

Where that is cheap, many starts each get a short run of EM, and the best goes on (Biernacki et al.,
2003). Split and merge then finds groups that it missed, and EM finishes on all the rows.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np

from ..._arrays import records
from ..._arrays.place import HOST, Place
from ..._core.parameters import Parameters
from ..data import Data
from ..iterating.loop import iterate
from ..iterating.state import Run, State, Watch
from ..iterating.step import Step
from ..iterating.stopping import Stop, negligible_gain, stopping_rule
from ..problem import Problem
from ..rules.rule import Rule
from ..rules.variational import Variational
from .collapse import collapsed
from .short_runs import FINALISTS, SHORT_PASSES, affordable_starts, batch_size, best_members
from .split_and_merge import SETTLING_PASSES, split_and_merge
from .starts import Starter, with_given

# It is told the stage of the search, and the state after a pass.
Observer: TypeAlias = Callable[[str, State], None]

_FEWEST_ROWS_TO_SPLIT = 1000  # with a numeric n_init; under this, the moves cost as much as a start
_TIE = 1e-2  # of a column's spread within components; means closer than this may swap by chance


@dataclass(kw_only=True)
class Search:
    problem: Problem
    rule: Rule
    # These five are the estimator's settings.
    tol: float | str
    max_iter: int
    n_init: int | str
    init_params: str
    accelerate: bool
    observe: Observer | None = None  # sees every pass
    watch: Callable[..., bool] | None = None  # sees the winner's on all the rows, and may end them

    passed_over: bool = False  # whether a collapsed fit had a higher likelihood than the winner
    _order_is_free = False  # no start, label or prior tells the components apart

    def run(self, start: Callable[[], Run]) -> Run:
        """EM on all the rows, to the end.

        The start is made here, so that only the loop holds it: a large model's takes much memory.
        """
        watch = self.watch and partial(self.watch, arranged=self.arranged)
        return self._iterate(State(start()), self.problem.data, self.max_iter, "EM", watch)

    def best_start(self, given: Parameters) -> Run:
        """For each data set, a run to go on with. Starts keep whatever parts are given."""
        problem, family = self.problem, self.rule.family
        is_whole = all(part is not None for part in (given.weights, given.means, given.factors))
        if is_whole and not family.extra_shapes(1, 1):
            start = records.repeated(given, problem.n_sets) if problem.n_sets > 1 else given
            return Run.begin(start if family.kind.linear else with_given(start, given, self.rule))
        is_variational = isinstance(self.rule.prior, Variational)
        self._order_is_free = not (records.arrays(given) or problem.is_ordered or is_variational)
        # Made where it is used, so that its copies of the rows are freed before split and merge.
        starter = partial(Starter, problem, self.rule, self.init_params, given)
        if isinstance(self.n_init, str) or self.n_init == 1:
            run = self._improved(self._best_short_run(starter()))
        else:
            run = self._best_long_run(starter(), self.n_init)
        return replace(Run.begin(run.start), failed=run.failed) if run.start else run

    def arranged(self, parameters: Parameters) -> Parameters:
        """The components in an order that does not depend on the start, if theirs is free."""
        return in_order(parameters) if self._order_is_free else parameters

    def collapsed(self, parameters: Parameters) -> np.ndarray:
        return collapsed(self.problem, self.rule, parameters)

    def _best_long_run(self, starter: Starter, n_starts: int) -> Run:
        def finished(starts: range) -> Run:
            run = self._improved(self._remembering(starter.make(starts)))
            return self._iterate(State(run), self.problem.data, self.max_iter, "Starts")

        size = 1 if self._splits_and_merges else batch_size(self.problem)
        return self._best_of(finished, n_starts, size, keep=1)

    def _best_short_run(self, starter: Starter) -> Run:
        """The short runs are made on the problem's sample, unless that is all the rows."""
        problem = self.problem
        n_starts = 1 if self.n_init == 1 or starter.is_single else affordable_starts(problem)
        if n_starts == 1:
            return self._remembering(starter.make(range(1)))
        is_sampled, has_final = problem.sample.fraction < 1, n_starts > FINALISTS
        data = problem.sample.data if is_sampled else problem.data
        passes = SHORT_PASSES if has_final else SETTLING_PASSES
        passes = passes if is_sampled else min(passes, self.max_iter)

        def short_runs(starts: range) -> Run:
            state = State(self._remembering(starter.make(starts)))
            return self._iterate(state, data, passes, "Short runs")

        best = self._best_of(
            short_runs, n_starts, batch_size(problem), keep=FINALISTS if has_final else 1
        )
        if has_final:
            return self._best_finalist(best, data)
        return self._remembering(Run.begin(best.parameters)) if is_sampled else best

    def _best_finalist(self, finalists: Run, data: Data) -> Run:
        """The best short runs go on for longer, since the fastest to rise may not end highest."""
        problem, n_sets = self.problem, self.problem.n_sets

        def longer_runs(ranks: range) -> Run:
            state = State(finalists.take(np.arange(ranks.start * n_sets, ranks.stop * n_sets)))
            if data is problem.data:
                return self._iterate(state, data, self.max_iter, "Finalists")
            return self._on_all_rows(self._iterate(state, data, 3 * SHORT_PASSES, "Finalists"))

        return self._best_of(longer_runs, FINALISTS, batch_size(problem), keep=1)

    def _on_all_rows(self, run: Run) -> Run:
        """Two passes on all the rows, so that no finalist wins by overfitting the sample."""
        start = replace(Run.begin(run.parameters), failed=run.failed & ~run.failed.all())
        state = State(self._remembering(start))
        return self._iterate(state, self.problem.data, min(2, self.max_iter), "Finalists")

    def _best_of(self, runs: Callable[[range], Run], count: int, size: int, keep: int) -> Run:
        """The best `keep` of each data set, from `count` runs that are made `size` at a time."""
        best: list[Run] = []
        for made in range(0, count, size):
            run = Run.join([*best, runs(range(made, min(made + size, count)))])
            if len(run.passes) > keep * self.problem.n_sets:
                is_collapsed = self.collapsed(run.parameters).sum(axis=1) > 0
                chosen = best_members(run, is_collapsed, self.problem.n_sets, keep)
                is_higher = run.objective > run.objective[chosen].max()
                self.passed_over |= bool(np.any(is_collapsed & is_higher))
                run = run.take(chosen)
            best = [run]
        return best[0]

    @property
    def _splits_and_merges(self) -> bool:
        problem = self.problem
        is_large = problem.summary.positive[0] >= _FEWEST_ROWS_TO_SPLIT
        is_wanted = self.n_init == "auto" or (self.init_params == "auto" and is_large)
        is_possible = problem.n_sets == 1 < problem.n_components and self.max_iter > SETTLING_PASSES
        return is_wanted and is_possible and self._order_is_free and not self.rule.fixed

    def _improved(self, run: Run) -> Run:
        """The run after split and merge, where the settings ask for that."""

        def continued(run: Run, passes: int) -> Run:
            state = State(run if run.passes[0] else self._remembering(run))
            return self._iterate(state, self.problem.data, passes, "Split and merge")

        if not self._splits_and_merges:
            return run
        # While EM still gains much, no move could outdo one more pass.
        run = continued(run, SETTLING_PASSES * (2 if self.rule.family.starts_slowly else 1))
        if run.failed[0]:
            return run
        return split_and_merge(self.problem, self.rule, run, continued, self._negligible)

    def _remembering(self, run: Run) -> Run:
        """The run with its start kept, if `watch` is to be shown the winner from there."""
        return replace(run, start=run.parameters) if self.watch else run

    def _iterate(
        self, state: State, data: Data, passes: int, stage: str, watch: Watch | None = None
    ) -> Run:
        def watch_both(state: State) -> bool | None:
            if self.observe:
                self.observe(stage, state)
            return watch and watch(state)

        step, each_pass = Step(data, self.rule), watch_both if self.observe or watch else None
        return iterate(state, step, self._stop, passes, self.accelerate, each_pass)

    @property
    def _negligible(self) -> float:
        problem = self.problem
        size = self.rule.family.n_parameters(problem.n_components, problem.n_features)
        return negligible_gain(size, float(problem.summary.effective_rows.max()))

    @cached_property
    def _stop(self) -> Stop:
        layout = self.problem.source.layout
        return stopping_rule(self.tol, layout.dtype, layout.n_features, self._negligible)


def in_order(parameters: Parameters) -> Parameters:
    """Rising by the means' first column, then by their second, and last by their spreads."""
    means, variances = HOST.put(parameters.means), HOST.put(parameters.variances)
    keys = np.round(means / (_TIE * np.sqrt(np.median(variances, axis=1, keepdims=True))))
    sizes = np.broadcast_to(variances.sum(axis=-1), means.shape[:2])
    order = np.lexsort([sizes, *keys.transpose(2, 0, 1)[::-1]], axis=-1)
    return parameters.of_components(Place.of(parameters.means).put(order))
