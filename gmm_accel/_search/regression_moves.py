"""Split and merge for a mixture of regressions, whose components do not lie apart in space.

The usual moves judge a component by its rows' positions, which such a model ignores. Here a move
removes a component that the others can best do without, and gives the freed one half of another's
rows. No estimate could say which move gains, so several make short runs on the sample.
"""

from itertools import product

import numpy as np
from scipy.special import logsumexp, softmax

from .._arrays import records
from .._arrays.place import HOST, Array, cast
from .._data.sample import Sample
from .._em.state import Run, SmallChange
from .._engines.portable import given_responsibilities
from .._model.block import weights_of
from .._model.forms import DENSE
from .._model.parameters import Parameters
from .problem import Problem


def regression_moves(problem: Problem, run: Run) -> Run:
    """One member's run after the moves that gain."""
    tuning = problem.tuning
    sample = problem.dataset.sample.thinned(tuning.regression_rows * problem.n_components)
    data, stop = problem.data_of(sample), SmallChange(tuning.short_tol)
    least = tuning.least_gain / min(sample.block.n_rows, float(problem.summary.most_rows[0]))

    def best_of(starts: Run) -> Run:
        return problem.best(
            problem.iterate(starts, "Split and merge", tuning.short_passes, stop, data)
        )

    best = best_of(Run.begin(run.parameters))
    for _ in range(tuning.most_rounds):
        if best.failed[0]:
            return run
        moved = best_of(_moved(problem, sample, best.parameters))
        if moved.failed[0] or not moved.objective[0] > best.objective[0] + least:
            break
        best = moved
    return problem.begun(best)


def _moved(problem: Problem, sample: Sample, parameters: Parameters) -> Run:
    """A start for each move."""
    block, tuning, t = sample.block, problem.tuning, problem.spec.n_targets
    reader = problem.data_of(sample).reader(problem.components(parameters), problem.rule.request)
    scores, rows, weights = (
        HOST.put(part, "float64")[0]
        for part in (reader.score(block, "scores"), block.rows, weights_of(block))
    )
    own = records.transfer(parameters, HOST)
    others = [np.delete(scores, k, axis=1) for k in range(problem.n_components)]
    left = [weights @ logsumexp(rest, axis=1) for rest in others]
    left -= weights.sum() * np.log(np.maximum(1 - own.weights[0], 1e-9))
    # A component on two lines has wider residuals than its neighbours.
    widest = np.argsort(DENSE.log_determinant(own.factors[0, :, -t:, -t:]))

    starts = []
    for freed in np.argsort(-left)[: tuning.regressions_freed]:
        shared = np.insert(softmax(others[freed], axis=1), freed, 0, axis=1).T * weights
        parents = widest[widest != freed][: tuning.regressions_split]
        for parent, cut in product(parents, (_by_level, _by_slope)):
            white = (rows - own.means[0, parent]) @ own.factors[0, parent]
            side, start = cut(white[:, :-t], white[:, -t:], shared[parent]), shared.copy()
            start[freed], start[parent] = shared[parent] * side, shared[parent] * ~side
            starts.append(_from_responsibilities(problem, block.rows, parameters, start))
    return Run.join(starts)


def _by_level(inputs: np.ndarray, residuals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The rows above the line, which parts parallel lines."""
    return residuals.sum(axis=1) > 0


def _by_slope(inputs: np.ndarray, residuals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Which way each row pulls the coefficients, along the direction in which they differ most."""
    design = np.column_stack([np.ones(len(inputs)), inputs])
    gradients = (residuals[:, :, None] * design[:, None, :]).reshape(len(inputs), -1)
    return gradients @ np.linalg.eigh((gradients.T * weights) @ gradients)[1][:, -1] > 0


def _from_responsibilities(
    problem: Problem, rows: Array, near: Parameters, weighted: np.ndarray
) -> Run:
    """The M step for responsibilities (K, N) of rows (1, N, D)."""
    place = problem.source.layout.place
    centres = cast(place.put(near.means), problem.source.layout.dtype)
    sums = given_responsibilities(DENSE, rows, place.put(weighted[None]), centres)
    estimates = records.transfer(sums.estimates(centres), problem.parameter_place, "float64")
    parameters, failed, _ = problem.rule.repair(estimates, None)
    return Run.begin(parameters, failed=failed)
