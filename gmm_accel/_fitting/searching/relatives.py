"""Sharing a search among the fits of one K that differ only in their covariance type.

The first few types each get a full search. The partitions of the rows that they find are the starts
of every later type, whose own partition then joins them.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from ..._arrays import records
from ..._arrays.place import HOST
from ..._core.covariance import LOW_RANK
from ..._core.forms import DENSE
from ..._core.parameters import Parameters
from ..._core.statistics import Estimates, Request
from ..iterating.loop import iterate
from ..iterating.state import Run, State
from ..iterating.step import Step
from ..iterating.stopping import SmallChange
from .search import Search, in_order
from .short_runs import batch_size, best_members
from .starts import borrowing

SEARCHED = 4  # types that get a search of their own
_PASSES, _TOL = 9, 1e-4  # these starts are fits already, so they soon show their worth
_PATIENCE = 45  # passes for a collapsed fit, which may gain for ever and will not be chosen
_SAME = 0.02  # partitions whose means differ by fewer deviations lead to the same fit


@dataclass
class Relatives:
    dense: bool  # whether any of the types needs whole matrices
    n_fits: int = 0
    partitions: list[Estimates] = field(default_factory=list)

    def can_start(self, search: Search) -> bool:
        return self.n_fits >= SEARCHED and search.rule.family.kind is not LOW_RANK

    def add(self, search: Search, parameters: Parameters) -> None:
        """Keep the moments of the groups that a fit makes of the rows."""
        problem, components = search.problem, search.rule.components(parameters)
        if search.rule.family.kind is LOW_RANK:  # its pass yields no whole matrices
            return
        if self.dense:
            components = components.replace(factors=components.form.dense(components.factors))
        rounded = components.rounded(problem.source.layout.dtype)
        found, _ = problem.data.estimates(rounded, Request())
        found, self.n_fits = records.transfer(found, HOST), self.n_fits + 1
        if not any(_are_alike(found, known) for known in self.partitions):
            self.partitions.append(found)

    def best(self, search: Search) -> Run:
        """The finished run from the partition that suits this search's type best."""
        problem, size = search.problem, batch_size(search.problem)
        step, stop = Step(problem.sample.data, search.rule), SmallChange(_TOL)
        passes = min(_PASSES, search.max_iter)
        batches = [
            iterate(State(self._starts(search, first, size)), step, stop, passes, True)
            for first in range(0, len(self.partitions), size)
        ]
        run = Run.join(batches)
        run = run.take(best_members(run, search.collapsed(run.parameters).sum(axis=1) > 0, 1, 1))
        start = replace(Run.begin(run.parameters), failed=run.failed)
        run = brief = replace(search, max_iter=min(_PATIENCE, search.max_iter)).run(lambda: start)
        if not (brief.converged[0] or search.collapsed(brief.parameters).any()):
            run = search.run(lambda: brief)
        return run if problem.is_ordered else replace(run, parameters=in_order(run.parameters))

    def _starts(self, search: Search, first: int, count: int) -> Run:
        problem, family = search.problem, search.rule.family
        own = records.transfer(
            records.concatenate(self.partitions[first:][:count]), problem.parameter_place
        )
        if family.form is not DENSE:
            own = own.replace(covariances=own.form.diagonal(own.covariances))
        counts = own.weights * float(problem.summary.effective_rows[0])
        own = own.replace(covariances=borrowing(own, counts, family))
        parameters, failed, _ = search.rule.repair(own, None)
        return replace(Run.begin(parameters), failed=failed)


def _are_alike(left: Estimates, right: Estimates) -> bool:
    deviations = np.sqrt(abs(left.form.diagonal(left.average_covariance())))
    return bool(np.all(abs(left.means - right.means) <= _SAME * deviations))
