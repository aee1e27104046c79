"""Emptying the surplus components of a variational fit.

Where several components share one group, each pass moves only a few rows between them, so the
surplus would take thousands of passes to fade. Merging gets there at once. One merge may lower the
bound until the group's other components have joined too. So each round tries a series of fits with
fewer and fewer components, and keeps the one with the highest bound.

Components that lie apart are never merged, although on few rows the bound may favour that: the
usual prior expects each to be as wide as all the rows together. A poor start may cut across the
groups, and its merged components then cover several. So splits are tried when no merge gains.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from .._arrays import records
from .._arrays.place import HOST
from .._em.state import Run, SmallChange
from .._em.step import Step
from .._model.parameters import Parameters
from .._model.statistics import Estimates
from .k_means import neighbours
from .moves import Measured, Moves, merged
from .problem import Problem
from .starts import batch_size

_STAGE = "Merging"
_FADED = 0.5  # rows
_LEAST_GAIN = 0.5  # in the lower bound; with less, a fit is the same as the one that it came from
# In standard deviations between two means. Neighbouring slices of one group are at most 3.5 apart.
_SEPARATE = 4.5
_STEPS = 4  # of n components, one step of a series merges at most n / 4 pairs


def without_surplus(problem: Problem, run: Run) -> Run:
    """A run from the best fit that merges and splits lead to. Heavy components come first."""
    run = problem.begun(run)
    while not run.failed[0]:
        unchanged, run = _after_merges(problem, run.parameters)
        if not _gains(problem, run, unchanged):
            run = _after_splits(problem, unchanged)
        if not _gains(problem, run, unchanged):
            return problem.begun(unchanged)
    return run


def _gains(problem: Problem, run: Run, other: Run) -> bool:
    gain = (run.objective[0] - other.objective[0]) * problem.summary.size[0]
    return bool(gain > _LEAST_GAIN and not run.failed[0])


def _after_merges(problem: Problem, parameters: Parameters) -> tuple[Run, Run]:
    """The run without merges, and the best of the series. Both have had a few more passes."""
    series, runs = _series(problem, parameters), []
    while some := list(islice(series, batch_size(problem))):
        groups = records.transfer(records.concatenate(some), problem.parameter_place)
        starts, failed, _ = problem.rule.repair(groups, None)
        tried = _settled(problem, Run.begin(starts, failed=failed))
        runs.append((tried.take(np.arange(1)), problem.best(tried)))
    return runs[0][0], problem.best(Run.join([best for _, best in runs]))


def _after_splits(problem: Problem, run: Run) -> Run:
    """The run after the moves of split and merge that should repay a component's parameters."""
    if run.failed[0] or problem.n_components == 1:
        return run
    cost = problem.n_parameters / problem.n_components * math.log(problem.summary.size[0]) / 2
    possible = Moves(problem, run.parameters)
    if not (moves := possible.best(cost, Measured())):
        return run
    moved = possible.applied(moves)
    order = np.argsort(-HOST.put(moved.parameters.weights), axis=1, kind="stable")
    return _settled(problem, replace(moved, parameters=moved.parameters.of_components(order)))


def _settled(problem: Problem, run: Run) -> Run:
    stop = SmallChange(_LEAST_GAIN / 10 / float(problem.summary.size[0]))
    return problem.iterate(run, _STAGE, problem.tuning.settling_passes, stop)


def _series(problem: Problem, parameters: Parameters) -> Iterator[Estimates]:
    """The groups that the parameters make of the rows, and then with more and more merged."""
    family = problem.rule.family
    found = Step(problem.data, problem.rule).e_step(parameters).estimates
    groups, usual = records.transfer((found, family.as_estimates(parameters)), HOST)
    factor, n_merged = usual.form.factorise(usual.average_covariance())[0], 0
    while True:
        # The stick-breaking prior favours this order, and leaves the least to the last components.
        yield (groups := groups.of_components(np.argsort(-groups.weights, axis=1, kind="stable")))
        counts = groups.weights[0] * problem.summary.size[0]
        counts = counts[counts > _FADED]
        if len(counts) < 2:
            return
        pairs = _overlapping(groups, counts, factor, problem.tuning.neighbours)
        if not len(pairs := pairs[: max(min(n_merged, len(counts) // _STEPS), 1)]):
            return
        groups = _with_merged(groups, merged(family, groups, pairs), pairs)
        n_merged += len(pairs)


def _overlapping(
    groups: Estimates, counts: np.ndarray, factor: np.ndarray, n_neighbours: int
) -> np.ndarray:
    """Pairs (M, 2) of the first groups, which have these counts, that are not separate.

    The closest come first, and no two share a group. A pair is measured along Fisher's discriminant
    under a usual covariance, whose precision has this factor.
    """
    form, means = groups.form, groups.means[0, : len(counts)]
    white = form.apply(form.transpose(factor), (means - means[0]).T[None, None])[0, 0].T
    pairs = neighbours(white, n_neighbours)
    gaps = white[pairs[:, 0]] - white[pairs[:, 1]]
    directions = form.apply(factor, gaps[None, :, :, None])  # (1, M, D, 1)

    def variances(covariances: np.ndarray) -> np.ndarray:
        return np.sum(directions * form.apply(covariances, directions), axis=(0, 2, 3))

    # The pooled covariance counts as one more row, since a group may have a single one.
    scatter = variances(groups.average_covariance()) + sum(
        counts[side] * variances(groups.of_components(side[None]).covariances) for side in pairs.T
    )
    distances = np.sum(gaps**2, axis=1) ** 2 * (counts[pairs].sum(axis=1) + 1) / scatter
    distances -= means.shape[1] * np.sum(1 / counts[pairs], axis=1)  # what chance adds to a square
    found: list[list[int]] = []
    for pair in pairs[np.argsort(distances)[: np.count_nonzero(distances < _SEPARATE**2)]].tolist():
        if not any(set(pair) & set(other) for other in found):
            found.append(pair)
    return np.array(found, int).reshape(-1, 2)


def _with_merged(groups: Estimates, together: Estimates, pairs: np.ndarray) -> Estimates:
    """The first of each pair has the rows of both, and the second has none."""
    (first, second), groups = pairs.T, groups.map(np.copy)
    if groups.is_pooled:  # it gains the spread between each pair's means
        gaps = groups.means[:, first] - groups.means[:, second]
        shares = groups.weights[:, first] * groups.weights[:, second] / together.weights
        groups.covariances[:] += groups.form.summed_outer(shares[..., None] * gaps, gaps)
    else:
        groups.covariances[:, first] = together.covariances
    groups.weights[:, first], groups.weights[:, second] = together.weights, 0
    groups.means[:, first] = together.means
    return groups
