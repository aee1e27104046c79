"""The search for the best fit: starts, a race where that is cheap, moves, and a finish."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from ..._arrays import records
from ..._core.parameters import Parameters
from ..data import Data
from ..iterating.loop import Watcher, advance
from ..iterating.progress import Observer
from ..iterating.state import Run, State
from ..iterating.step import Step
from ..iterating.stopping import Stop, crawl, stopping_rule
from ..problem import Problem
from ..rules.rule import Rule
from ..rules.variational import Variational
from .moves import SETTLING_PASSES, repaired
from .order import in_order
from .race import FINALISTS, RACE_PASSES, group_size, leaders, starts_worth_racing
from .soundness import collapsed
from .starts import Starter, with_given

_FEWEST_ROWS_TO_REPAIR = 1000  # with a numeric n_init; under this, moves cost as much as a start


@dataclass(frozen=True, kw_only=True)
class Plan:
    """How hard to try, in the estimator's terms."""

    tol: float | str
    max_iter: int
    n_init: int | str
    init_params: str
    accelerate: bool
    observe: Observer | None = None  # sees every pass
    watch: Callable[..., bool] | None = None  # sees the winner's on all the rows, and may end them


@dataclass
class Search:
    problem: Problem
    rule: Rule
    plan: Plan
    passed_over: bool = False  # whether a collapsed fit had a higher likelihood than the winner
    _reorders = False

    def best(self, given: Callable[[], Parameters]) -> Run:
        """The best run for each data set, from starts that keep whatever parts are given."""
        # No name here holds the start, so the loop can free it: a large model's takes much memory.
        return self.finish(State(self._winner(given())))

    def finish(self, state: State) -> Run:
        watch = self.plan.watch and partial(self.plan.watch, arranged=self.arranged)
        return self._advance(state, self.problem.data, self.plan.max_iter, "EM", watch)

    def arranged(self, parameters: Parameters) -> Parameters:
        """Where no start was given and no row is labelled, the result alone decides the order."""
        return in_order(parameters) if self._reorders else parameters

    def collapsed(self, parameters: Parameters) -> np.ndarray:
        return collapsed(self.problem, self.rule, parameters)

    @property
    def _fades(self) -> bool:
        """Whether components are meant to fade, and their order is part of the model."""
        return isinstance(self.rule.prior, Variational)

    def _winner(self, given: Parameters) -> Run:
        problem, plan, family = self.problem, self.plan, self.rule.family
        whole = all(part is not None for part in (given.weights, given.means, given.factors))
        if whole and not family.extra_shapes(1, 1):
            sets = np.arange(problem.n_sets)
            start = given.map(
                lambda part: records.pick(part, sets % part.shape[0]) if len(sets) > 1 else part
            )
            return Run.begin(start if family.kind.linear else with_given(start, given, self.rule))
        self._reorders = not (records.arrays(given) or problem.is_ordered or self._fades)
        # Made where it is used, so that its copies of the rows are freed before the moves.
        starter = partial(Starter, problem, self.rule, plan.init_params, given)
        if isinstance(plan.n_init, str) or plan.n_init == 1:
            run = self._raced(starter())
            run = self._repaired(run) if self._repairs else run
        else:
            run = self._each_to_the_end(starter(), plan.n_init)
        return replace(Run.begin(run.start), failed=run.failed) if run.start else run

    @property
    def _repairs(self) -> bool:
        problem, plan = self.problem, self.plan
        large = plan.init_params == "auto" and problem.census.positive[0] >= _FEWEST_ROWS_TO_REPAIR
        possible = problem.n_sets == 1 < problem.n_components and plan.max_iter > SETTLING_PASSES
        return (
            self._reorders and possible and not self.rule.fixed and (plan.n_init == "auto" or large)
        )

    def _each_to_the_end(self, starter: Starter, n_starts: int) -> Run:
        def finished(starts: range) -> Run:
            run = self._begun(starter.make(starts))
            run = self._repaired(run) if self._repairs else run
            return self._advance(State(run), self.problem.data, self.plan.max_iter, "Starts")

        return self._best_of(
            finished, n_starts, 1 if self._repairs else group_size(self.problem), 1
        )

    def _raced(self, starter: Starter) -> Run:
        problem, max_iter, size = self.problem, self.plan.max_iter, group_size(self.problem)
        single = self.plan.n_init == 1 or starter.is_single
        if single or (n_starts := starts_worth_racing(problem)) == 1:
            return self._begun(starter.make(range(1)))
        whole = problem.sample.share == 1
        data = problem.data if whole else problem.sample.data
        passes = min(RACE_PASSES, max_iter) if whole else RACE_PASSES
        passes = passes if n_starts > FINALISTS else min(passes, SETTLING_PASSES)

        def heat(starts: range) -> Run:
            return self._advance(State(self._begun(starter.make(starts))), data, passes, "Racing")

        finalists = self._best_of(heat, n_starts, size, FINALISTS if n_starts > FINALISTS else 1)
        if n_starts <= FINALISTS:
            return finalists if whole else self._begun(Run.begin(finalists.parameters))

        def final(places: range) -> Run:
            run = finalists.take(
                np.arange(places.start * problem.n_sets, places.stop * problem.n_sets)
            )
            run = self._advance(State(run), data, max_iter if whole else 3 * RACE_PASSES, "Racing")
            if whole:
                return run
            # Judged on all the rows, a start cannot win by fitting the sample's accidents.
            judged = replace(
                self._begun(Run.begin(run.parameters)), failed=run.failed & ~run.failed.all()
            )
            return self._advance(State(judged), problem.data, min(2, max_iter), "Racing")

        return self._best_of(final, FINALISTS, size, 1)

    def _best_of(self, runs: Callable[[range], Run], count: int, size: int, keep: int) -> Run:
        """The best `keep` of each data set, from `count` runs that are made `size` at a time."""
        best: list[Run] = []
        for made in range(0, count, size):
            run = Run.join([*best, runs(range(made, min(made + size, count)))])
            if len(run.passes) > keep * self.problem.n_sets:
                unsound = self.collapsed(run.parameters).sum(axis=1) > 0
                chosen = leaders(run, unsound, self.problem.n_sets, keep)
                self.passed_over |= bool(
                    np.any(run.objective[unsound] > run.objective[chosen].max())
                )
                run = run.take(chosen)
            best = [run]
        return best[0]

    def _repaired(self, run: Run) -> Run:
        def settled(run: Run, passes: int) -> Run:
            run = run if run.passes[0] else self._begun(run)
            return self._advance(State(run), self.problem.data, passes, "Moving components")

        # Loadings begin short. While they grow, no move could outdo one more pass.
        run = settled(run, SETTLING_PASSES * (1 if run.parameters.loadings is None else 2))
        if run.failed[0]:
            return run
        return repaired(self.problem, self.rule, run, settled, self._crawl)

    def _begun(self, run: Run) -> Run:
        """A watcher is shown the winner from its start, once that is known."""
        return replace(run, start=run.parameters) if self.plan.watch else run

    def _advance(
        self, state: State, data: Data, passes: int, stage: str, watch: Watcher | None = None
    ) -> Run:
        observe = self.plan.observe

        def watched(state: State) -> bool | None:
            if observe:
                observe(stage, state)
            return watch and watch(state)

        step, watcher = Step(data, self.rule), watched if observe or watch else None
        return advance(state, step, self._stop, passes, self.plan.accelerate, watcher)

    @property
    def _crawl(self) -> float:
        problem = self.problem
        size = self.rule.family.n_parameters(problem.n_components, problem.n_features)
        return crawl(size, float(problem.census.effective_rows.max()))

    @cached_property
    def _stop(self) -> Stop:
        layout = self.problem.source.layout
        return stopping_rule(self.plan.tol, layout.dtype, layout.n_features, self._crawl)
