"""The search for the best fit. EM only finds a local optimum, so the start matters.

Short runs from several starts come first. Unless they settle the matter, split and merge then finds
the groups that the best one missed. EM finishes on all the rows.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._arrays import records
from .._arrays.place import HOST, Place
from .._em.state import Run, State
from .._em.variational import Variational
from .._model.parameters import Parameters
from .runner import Runner
from .short_runs import batch_size, best_short_run
from .split_and_merge import split_and_merge
from .starts import Starter, with_given
from .surplus import without_surplus

_TIE = 1e-2  # of a column's spread within components; means closer than this may swap by chance


@dataclass(kw_only=True)
class Search(Runner):
    n_init: int | str
    init_params: str

    _may_move = False  # no start, prior or setting gives the components their places

    def run(self, start: Callable[[], Run]) -> Run:
        """EM on all the rows, to the end.

        The start is made here, so that only the loop holds it: a large model's takes much memory.
        """
        watch = self.watch and partial(self.watch, arranged=self.arranged)
        return self.iterate(State(start()), self.problem.data, self.max_iter, "EM", watch=watch)

    def resume(self, start: Callable[[], Parameters], before: float) -> Run:
        """EM from an earlier fit, whose objective was `before`.

        The rows or the settings may have changed, so a first pass with that objective proves no
        convergence. Only where a fit may make no second pass is it taken as a reason to test that.
        """
        run = self.run(lambda: Run.begin(start()))
        first = run.trace[:, 1:]
        if self.max_iter == 1 and self.stop(np.column_stack([[before], first]))[0]:
            trace = np.column_stack([first, [self.objective_of(run.parameters)]])
            return replace(run, converged=self.stop(trace))
        return run

    def best_start(self, given: Parameters) -> Run:
        """For each data set, a run to go on with. Starts keep whatever parts are given."""
        problem, family = self.problem, self.rule.family
        is_whole = all(part is not None for part in (given.weights, given.means, given.factors))
        if is_whole and not family.extra_shapes(1, 1):
            start = records.repeated(given, problem.n_sets) if problem.n_sets > 1 else given
            return Run.begin(start if family.kind.linear else with_given(start, given, self.rule))
        is_ordered = family.is_ordered or bool(self.rule.fixed.partly)
        self._may_move = not (records.arrays(given) or is_ordered or self._is_variational)

        # Made where it is used, so that its copies of the rows are freed before split and merge.
        def starter_for(runner: Runner) -> Starter:
            return Starter(runner.problem, runner.rule, self.init_params, given)

        if isinstance(self.n_init, str):
            run = self._improved(*best_short_run(self, starter_for))
        elif self.n_init == 1:
            run = self._improved(self.begun(starter_for(self).make(range(1))))
        else:
            run = self._best_long_run(starter_for(self), self.n_init)
        return Run.begin(run.start, failed=run.failed) if run.start else run

    def arranged(self, parameters: Parameters) -> Parameters:
        """The components in an order that does not depend on the start, if theirs is free."""
        is_free = self._may_move and not self.problem.is_ordered
        return in_order(parameters) if is_free else parameters

    def _best_long_run(self, starter: Starter, n_starts: int) -> Run:
        size = 1 if self._splits_and_merges or self._removes_surplus else batch_size(self.problem)
        best: list[Run] = []
        for made in range(0, n_starts, size):
            run = self._improved(self.begun(starter.make(range(made, n_starts)[:size])))
            run = self.iterate(State(run), self.problem.data, self.max_iter, "Starts")
            best = [self.best(Run.join([*best, run]))[0]]
        return best[0]

    @property
    def _is_variational(self) -> bool:
        return isinstance(self.rule.prior, Variational)

    @property
    def _splits_and_merges(self) -> bool:
        problem, tuning = self.problem, self.problem.tuning
        is_large = (
            problem.n_sets == 1 and problem.summary.positive[0] >= tuning.fewest_rows_to_split
        )
        is_wanted = self.n_init == "auto" or (self.init_params == "auto" and is_large)
        is_possible = problem.n_components > 1 and self.max_iter > tuning.settling_passes
        return is_wanted and is_possible and self._may_move and not self.rule.fixed

    @property
    def _removes_surplus(self) -> bool:
        """A numeric `tol` asks for scikit-learn's plain iteration."""
        is_possible = self.max_iter > self.problem.tuning.settling_passes
        return self._is_variational and isinstance(self.tol, str) and is_possible

    def _improved(self, run: Run, is_settled: np.ndarray | None = None) -> Run:
        """The run after split and merge, where the settings ask for that and it may still gain."""
        if self._removes_surplus:
            return without_surplus(self, run)
        sets = np.flatnonzero(~run.failed if is_settled is None else ~run.failed & ~is_settled)
        if not (self._splits_and_merges and sets.size):
            return run
        if self.problem.n_sets == 1:
            return split_and_merge(self, run)
        each = [split_and_merge(self.of_sets(one), run.take(one)) for one in sets[:, None]]
        return run.with_members(sets, self.begun(Run.join(each)))


def in_order(parameters: Parameters) -> Parameters:
    """Rising by the means' first column, then by their second, and last by their spreads."""
    means, variances = HOST.put(parameters.means), HOST.put(parameters.variances)
    middle = np.sort(variances, axis=1)[:, (variances.shape[1] - 1) // 2, None]
    keys = np.round(means / (_TIE * np.sqrt(middle)))
    sizes = np.broadcast_to(variances.sum(axis=-1), means.shape[:2])
    order = np.lexsort([sizes, *keys.transpose(2, 0, 1)[::-1]], axis=-1)
    return parameters.of_components(Place.of(parameters.means).put(order))
