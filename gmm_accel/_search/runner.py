"""Running EM on one problem with a user's settings, and ranking the runs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np

from .._em.loop import iterate
from .._em.passes import Data
from .._em.rule import Rule
from .._em.state import Run, SmallChange, State, Stop, Watch, negligible_gain, stopping_rule
from .._em.step import Step
from .._model.parameters import Parameters
from .problem import Problem

# It is told the stage of the search, and the state after a pass.
Observer: TypeAlias = Callable[[str, State], None]


@dataclass(kw_only=True)
class Runner:
    problem: Problem
    rule: Rule
    # These three are the estimator's settings.
    tol: float | str
    max_iter: int
    accelerate: bool
    observe: Observer | None = None  # sees every pass
    watch: Callable[..., bool] | None = None  # sees the winner's on all the rows, and may end them

    def of_sets(self, sets: np.ndarray) -> Self:
        """The same for some of the data sets."""
        if len(sets) == self.problem.n_sets:
            return self
        return replace(self, problem=self.problem.of_sets(sets), rule=self.rule.select(sets))

    def iterate(
        self, state: State, data: Data, passes: int, stage: str,
        stop: Stop | None = None, watch: Watch | None = None,
    ) -> Run:  # fmt: skip
        """EM up to so many passes in all, by the user's stopping rule unless another is given."""

        def watch_both(state: State) -> bool | None:
            if self.observe:
                self.observe(stage, state)
            return watch and watch(state)

        step = Step(data, self.rule.on_at_most(data.sampled_rows))
        each_pass = watch_both if self.observe or watch else None
        return iterate(state, step, stop or self.stop, passes, self.accelerate, each_pass)

    def short_run(self, run: Run, data: Data, resolution: float) -> Run:
        """EM until the runs can be ranked to within this difference in objective."""
        passes = min(self.problem.tuning.short_passes, self.max_iter)
        stop = SmallChange(resolution / self.problem.tuning.same_optimum)
        return self.iterate(State(run), data, passes, "Short runs", stop)

    def begun(self, run: Run) -> Run:
        """A run with no passes behind it, from where this one ended.

        Its start is kept if `watch` is to be shown the winner from there.
        """
        start = run.parameters if self.watch else None
        return replace(Run.begin(run.parameters, failed=run.failed), start=start)

    def resumed(self, run: Run) -> Run:
        """A run on all the rows that a looser rule has stopped, to go on under the user's."""
        if len(run.passes) > 1:  # the loop needs members that have all made as many passes
            return self.begun(run)
        trace = run.trace[:, : run.passes[0] + 1]
        return replace(run, converged=self.stop(trace)) if run.converged[0] else run

    def objective_of(self, parameters: Parameters) -> float:
        """Of one member, on all the rows. It costs a pass."""
        return float(Step(self.problem.data, self.rule)(parameters).objective[0])

    def collapsed(self, parameters: Parameters, data: Data | None = None) -> np.ndarray:
        return self.problem.collapsed(self.rule, parameters, data)

    def best(self, run: Run, keep: int = 1) -> tuple[Run, np.ndarray]:
        """The best `keep` members for each data set.

        Also gives every member's objective, with minus infinity where it failed.
        """
        n_sets, objectives = self.problem.n_sets, np.where(run.failed, -np.inf, run.objective)
        loss = -objectives.reshape(-1, n_sets)
        order = np.lexsort([loss, run.failed.reshape(-1, n_sets)], axis=0)
        if keep > 1:  # a run just behind another has the same optimum, and would waste a place
            behind = np.diff(np.take_along_axis(loss, order, axis=0), axis=0, prepend=-np.inf)
            order = order[
                ~(abs(behind) < self.problem.tuning.same_optimum * self.short_tol).all(axis=1)
            ]
        chosen = (order[:keep] * n_sets + np.arange(n_sets)).ravel()
        return run.take(chosen), objectives

    @cached_property
    def stop(self) -> Stop:
        layout = self.problem.source.layout
        return stopping_rule(self.tol, layout.dtype, layout.n_features, self._slow_gain)

    @property
    def negligible(self) -> float:
        """The gain per row that is not worth a pass."""
        return self._slow_gain if isinstance(self.tol, str) else max(self.tol, self._slow_gain)

    @property
    def short_tol(self) -> float:
        return max(self.problem.tuning.short_tol, self.negligible)

    @cached_property
    def _slow_gain(self) -> float:
        problem = self.problem
        return negligible_gain(problem.n_parameters, float(problem.summary.most_rows.max()))
