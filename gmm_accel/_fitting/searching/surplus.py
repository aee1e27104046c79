"""Emptying the surplus components of a variational fit.

Where several components share one group, each pass moves only a few rows between them, so the
surplus would take thousands of passes to fade. Merging gets there at once. One merge may lower the
bound until the group's other components have joined too. So each round tries a series of fits with
fewer and fewer components, and keeps the one with the highest bound.

Separate groups are never merged, although on few rows the bound may favour that. The usual prior
expects each component to be as wide as all the rows together.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from ..._arrays import records
from ..._arrays.place import HOST
from ..._core.parameters import Parameters
from ..._core.statistics import Estimates
from ..iterating.state import Run, State
from ..iterating.step import Step
from ..iterating.stopping import SmallChange
from .merges import merged, neighbours
from .runner import Runner
from .short_runs import batch_size

_STAGE = "Merging"
_FADED = 0.5  # rows
_LEAST_GAIN = 0.5  # in the lower bound; with less, a fit is the same as the one that it came from
# In standard deviations between two means. Neighbouring slices of one group are at most 3.5 apart.
_SEPARATE = 4.5
_STEPS = 4  # one step of a series merges at most one in so many components, or else one pair


def without_surplus(runner: Runner, run: Run) -> Run:
    """A run from the best fit that merges lead to, with its heaviest components first."""
    problem, run = runner.problem, runner.begun(run)
    least = _LEAST_GAIN / float(problem.summary.size[0])
    while not run.failed[0]:
        series, runs = _series(runner, run.parameters), list[Run]()
        while some := list(islice(series, batch_size(problem))):
            tried = _settled(runner, records.concatenate(some), least)
            # The first has no merge. It is kept beside the best so far.
            runs = [runs[0] if runs else tried.take(np.arange(1)), *runs[1:], tried]
            runs[1:] = [runner.best(Run.join(runs[1:]))[0]]
        unmerged, run = runs
        if not run.objective[0] > unmerged.objective[0] + least:
            return runner.begun(unmerged)
    return run


def _settled(runner: Runner, groups: Estimates, least: float) -> Run:
    """A few passes from each member's groups."""
    problem = runner.problem
    parameters, failed, _ = runner.rule.repair(
        records.transfer(groups, problem.parameter_place), None
    )
    state, passes = State(Run.begin(parameters, failed=failed)), problem.tuning.settling_passes
    return runner.iterate(state, problem.data, passes, _STAGE, SmallChange(least / 10))


def _series(runner: Runner, parameters: Parameters) -> Iterator[Estimates]:
    """The groups that the parameters make of the rows, and then with more and more merged."""
    problem, family = runner.problem, runner.rule.family
    found = Step(problem.data, runner.rule).e_step(parameters).estimates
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
