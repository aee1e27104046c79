"""Choosing how far to shrink the covariances, by cross-validation within one start's partition."""

import operator
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial, reduce

import numpy as np

from ..._arrays import records
from ..._arrays.place import Array, to_numpy
from ..._core.block import Block
from ..._core.parameters import Parameters
from ..._core.statistics import Estimates, Statistics
from ..data import Reader
from ..nearly_constant import rare_deviations
from ..problem import Problem
from ..rules.fixed import NOTHING_FIXED
from ..rules.rule import Rule
from .starts import Starter

_FOLDS = 5
_FEWEST_ROWS, _FAR_OUT = 8, 3.0  # the latter in the usual column's deviations
_SHRINKAGES = (0.0, 0.01, 0.02, 0.04, 0.07, 0.11, 0.16, 0.22, 0.3, 0.4, 0.55, 0.75, 1.0)


def best_shrunk(problem: Problem, rule: Rule, init_params: str, given: Parameters) -> Rule:
    """The rule with the shrinkage that suits each data set's held-out rows best.

    It costs a start and 8 passes.
    """
    # Wholly shrunk covariances cannot have learnt which rows are their own.
    start = Starter(problem, replace(rule, shrinkage=1.0), init_params, given).make(range(1))
    data = problem.data

    def reader(parameters: Parameters) -> Reader:
        return data.reader(
            rule.components(parameters).rounded(data.source.layout.dtype), rule.request
        )

    first = reader(start.parameters)
    folds, means = data.source.total(partial(_by_fold, first, data.unit)), first.components.means
    pairs = []
    for index, held in enumerate(folds):
        rest = reduce(records.add, folds[:index] + folds[index + 1 :])
        pairs.append((rest.estimates(means), held.estimates(means)))
    # No shrinkage gives spread to a column that lacks it in every component. This puts a nearly
    # constant column's rare values so few deviations out that they do not claim a component.
    allowance = np.maximum(rare_deviations(problem) / _FAR_OUT**2, _for_surprises(problem, pairs))
    if allowance.any():
        rule = replace(rule, allowance=problem.parameter_place.put(allowance[:, None, :]))

    place, candidates = problem.parameter_place, np.array(_SHRINKAGES)

    @cache
    def scores(indices: tuple[int, ...]) -> np.ndarray:
        """Each data set's, under its own candidate."""
        fractions = place.put(candidates[list(indices), None], place.wide)
        shrinking = replace(rule, shrinkage=fractions, fixed=NOTHING_FIXED)
        fits, failed, _ = zip(
            *[shrinking.repair(rest, start.parameters) for rest, _ in pairs], strict=True
        )
        held_out = partial(_held_out, [reader(fit) for fit in fits], data.unit)
        each = np.where(np.any(failed, axis=0), -np.inf, to_numpy(data.source.total(held_out)))
        return each.sum(keepdims=True) if problem.is_one_table else each

    n_choices = 1 if problem.is_one_table else problem.n_sets
    # Where values repeat, a component can collapse onto them, and held-out rows would reward that.
    repeats = allowance.any(axis=1)
    low = np.atleast_1d(repeats.any() if problem.is_one_table else repeats).astype(int)
    high = np.full(n_choices, len(candidates) - 1)
    while (low < high).any():  # a score has one peak, so its slope says on which side that lies
        middle = (low + high) // 2
        above = np.minimum(middle + 1, high)
        falls = scores(tuple(middle)) > scores(tuple(above))
        low, high = np.where(falls, low, above), np.where(falls, middle, high)
    # The target counts as so many rows, which weigh less beside all the folds than beside four.
    best, trained_on = candidates[low], 1 - 1 / _FOLDS
    best = best * trained_on / (best * trained_on + 1 - best)
    shrinkage = float(best[0]) if n_choices == 1 else place.put(best[:, None], place.wide)
    return replace(rule, shrinkage=shrinkage)


def _for_surprises(problem: Problem, pairs: list[tuple[Estimates, Estimates]]) -> np.ndarray:
    """Variances (G, D) for the columns in which some component has no spread.

    A new row that differs there would score as impossible. So once a held-out row does, each such
    column counts as having had one more row, far out.
    """

    def flat(estimates: Estimates, part: float) -> np.ndarray:
        """(G, K or 1, D), where there are too many rows for that to be chance."""
        n_rows = part * problem.summary.positive[:, None]
        n_rows = n_rows if estimates.is_pooled else n_rows * to_numpy(estimates.weights)
        return (_variances(estimates) < floor) & (n_rows >= _FEWEST_ROWS)[..., None]

    floor, surprised = to_numpy(problem.floor.absolute), np.zeros(problem.n_sets, bool)
    rare = np.zeros((problem.n_sets, problem.n_features), bool)
    for trained, held in pairs:
        never, differs = (
            flat(trained, 1 - 1 / _FOLDS),
            _variances(held.around(trained.means)) > floor,
        )
        surprised |= (never & differs).any(axis=(1, 2))
        rare = rare | (never | flat(held, 1 / _FOLDS)).any(axis=1)
    if not surprised.any():
        return np.zeros(rare.shape)
    rare = rare & (surprised | problem.is_one_table)[:, None]
    usual = to_numpy(trained.form.diagonal(trained.average_covariance()))[:, 0]
    usual = np.ma.median(np.ma.array(usual, mask=usual < floor[:, 0]), axis=1).filled(0)
    n_rows = problem.summary.effective_rows / problem.n_components
    return rare * (_FAR_OUT**2 * usual / n_rows)[:, None]


def _variances(estimates: Estimates) -> np.ndarray:
    return to_numpy(estimates.form.diagonal(estimates.covariances))


def _folds(block: Block) -> Iterator[Block]:
    folds = np.random.default_rng(0).permutation(block.n_rows) % _FOLDS
    for fold in range(_FOLDS):
        yield block.map(partial(records.pick, indices=np.flatnonzero(folds == fold), axis=1))


def _by_fold(reader: Reader, unit: float, block: Block) -> tuple[Statistics, ...]:
    return tuple(reader.accumulate(unit, fold) for fold in _folds(block))


def _held_out(readers: list[Reader], unit: float, block: Block) -> Array:
    """Each fold's log-likelihood under the mixture of the other folds, summed.

    Scoring a row by its own component alone would ask for too much shrinkage, since in a mixture
    another component can take it.
    """
    pairs = zip(readers, _folds(block), strict=True)
    return reduce(operator.add, (one.accumulate(unit, fold).log_likelihood for one, fold in pairs))
