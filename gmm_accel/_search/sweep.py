"""Sharing a search among the fits of `select_model`, which differ in K or in covariance type.

A fit starts from its neighbours: the fit of its type with one component fewer, with each in turn
split, and the partitions that other types have found with its K. Only the first type of each K
makes starts of its own.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from .._arrays import records
from .._arrays.place import HOST, to_numpy
from .._arrays.random import stream
from .._em.state import Run, SmallChange
from .._model.covariance import CovarianceType, unconstrained
from .._model.families.gaussian import Gaussian
from .._model.forms import DENSE
from .._model.parameters import Parameters
from .._model.statistics import Estimates, Request
from .problem import Problem
from .short_runs import best_finalist
from .starts import Starter, count_starts, with_borrowed

_NOTHING_GIVEN = Parameters(weights=None, means=None)
_SAME = 0.02  # partitions whose means differ by fewer deviations lead to the same fit
_HALVES = np.sqrt(2 / np.pi)  # the mean of each half of a standard normal


@dataclass
class Sweep:
    """It is given the fits in the order of their K, and keeps their groups' moments on the host."""

    dense: bool  # whether any of the types needs whole matrices
    latest: dict[CovarianceType, Estimates] = field(default_factory=dict)
    sizes: set[int] = field(default_factory=set)  # the K of all its fits

    def can_start(self, n_components: int) -> bool:
        """Whether it has come up to this K one component at a time."""
        return n_components - 1 in self.sizes

    def fit(self, problem: Problem) -> Run:
        """A run that stops by a loose rule. That is enough to tell whether it may be the best."""
        tuning, sample = problem.tuning, problem.start_sample
        stop = SmallChange(max(tuning.sweep_tol, problem.negligible))
        data = problem.data if sample.fraction == 1 else problem.data_of(sample)
        runs = problem.iterate(self._starts(problem), "Starts", tuning.sweep_passes, stop, data)
        if sample.fraction == 1:
            best = problem.best(runs)
        else:
            best = best_finalist(problem, problem.best(runs, tuning.finalists))
        if best.converged.all():
            return best
        best = best if problem.n_sets == 1 else problem.begun(best)
        return problem.iterate(best, "EM", stop=stop)

    def add(self, problem: Problem, parameters: Parameters) -> np.ndarray:
        """Keep the moments of the groups that a fit makes. Gives its log-likelihood (G,)."""
        components = problem.components(parameters)
        if self.dense and components.form is not DENSE:
            components = components.replace(factors=DENSE.from_diagonal(components.factors))
        found, total = problem.data.estimates(components, Request())
        self.latest[problem.family.kind] = records.transfer(found.moments(), HOST)
        self.sizes.add(problem.n_components)
        return problem.data.unit * to_numpy(total)

    def _starts(self, problem: Problem) -> Run:
        tuning, k = problem.tuning, problem.n_components
        _, affordable = count_starts(problem)
        others = [each for each in self.latest.values() if each.weights.shape[1] == k]
        groups = [_distinct(records.concatenate(others))] if others else []
        fewer = self.latest.get(problem.family.kind)
        if fewer and fewer.weights.shape[1] == k - 1:
            directions = tuning.sweep_directions if problem.n_features > 1 else 1
            n_splits = min(affordable, tuning.sweep_splits, directions * (k - 1))
            groups.append(_splits(fewer, n_splits))
        starts = [_from_groups(problem, records.concatenate(groups))] if groups else []
        if not groups or (tuning.sweep_starts and not others):
            own = range(min(affordable, tuning.sweep_starts or 1))
            starts.append(Starter(problem, _NOTHING_GIVEN).make(own))
        return Run.join(starts)


def _distinct(groups: Estimates) -> Estimates:
    """The members whose means differ from every earlier one's, in whatever order."""
    spreads = np.sqrt(abs(groups.form.diagonal(groups.average_covariance())))
    means = np.sort(groups.means, axis=1)
    are_alike = (abs(means[:, None] - means) <= _SAME * spreads).all(axis=(2, 3))
    return records.take(groups, np.flatnonzero(~np.tril(are_alike, -1).any(axis=1)))


def _splits(fewer: Estimates, n_splits: int) -> Estimates:
    """For each data set, members with one group cut in two, of which the widest come first.

    A group's first cut is across its principal axis, and any later ones across random directions.
    """
    form, (n_sets, count, width) = fewer.form, fewer.means.shape
    scales = np.sqrt(abs(form.diagonal(fewer.average_covariance()))) + 1e-150
    values, vectors = np.linalg.eigh(form.dense(fewer.covariances / form.outer(scales, scales)))
    order = np.argsort(-fewer.weights * values[..., -1])
    parents = order[:, np.arange(n_splits) % count].T.reshape(-1, 1)
    sets = np.arange(len(parents))[:, None] % n_sets

    # Unit vectors in the parents' whitened coordinates, of which the last is the principal axis.
    directions = np.tile(np.eye(1, width, width - 1), (n_splits, 1))
    if n_splits > count:
        drawn = stream("directions of splits").normal(size=(n_splits - count, width))
        directions[count:] = drawn / np.linalg.norm(drawn, axis=1, keepdims=True)
    lengths = np.sqrt(abs(values[sets, parents])) * np.repeat(directions, n_sets, axis=0)[:, None]
    axes = (vectors[sets, parents] @ lengths[..., None])[..., 0] * scales[sets[:, 0]]

    # The parent appears twice: in its own place, and as the last component.
    origins = np.hstack([np.tile(np.arange(count), (len(parents), 1)), parents])
    sides = np.where(np.arange(count + 1) == count, 1.0, -1.0) * (origins == parents)
    whole = fewer.map(lambda part: part[sets, origins])
    shifts = _HALVES * sides[..., None] * axes
    return Estimates(
        weights=whole.weights * (1 - abs(sides) / 2),
        means=whole.means + shifts,
        covariances=whole.covariances - form.outer(shifts, shifts),
    )


def _from_groups(problem: Problem, groups: Estimates) -> Run:
    rule, family = problem.rule, problem.rule.family
    own = records.transfer(groups, problem.parameter_place)
    if family.form is not DENSE:
        own = own.replace(covariances=own.form.diagonal(own.covariances))
    own = with_borrowed(own, float(problem.summary.most_rows.max()), family)
    if rule.is_plain:  # the loop's first M step imposes a constraint much faster than Python would
        rule = replace(rule, family=Gaussian(unconstrained(family.kind)))
    parameters, failed, _ = rule.select(np.arange(own.weights.shape[0])).repair(own, None)
    return Run.begin(parameters, failed=failed)
