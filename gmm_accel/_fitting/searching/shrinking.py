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
from ..problem import Problem
from ..rules.rule import Rule
from .starts import Starter

_FOLDS = 5
_FEWEST_ROWS, _FAR_OUT = 8, 3.0  # the latter in the usual column's deviations
_SHRINKAGES = (0.0, 0.01, 0.02, 0.04, 0.07, 0.11, 0.16, 0.22, 0.3, 0.4, 0.55, 0.75, 1.0)


def best_shrunk(problem: Problem, rule: Rule, init_params: str, given: Parameters) -> Rule:
    """The rule with the shrinkage that suits held-out rows best. It costs a start and 8 passes."""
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
    rule = replace(rule, allowance=_allowance(problem, pairs))

    @cache
    def score(index: int) -> float:
        shrinking = replace(rule, shrinkage=_SHRINKAGES[index], fixed=frozenset())
        fits, failed, _ = zip(
            *[shrinking.repair(rest, start.parameters) for rest, _ in pairs], strict=True
        )
        if np.any(failed):
            return -np.inf
        held_out = partial(_held_out, [reader(fit) for fit in fits], data.unit)
        return float(to_numpy(data.source.total(held_out)).sum())

    low, high = 0, len(_SHRINKAGES) - 1
    while low < high:  # the score has one peak, so its slope says on which side that lies
        middle = (low + high) // 2
        low, high = (low, middle) if score(middle) > score(middle + 1) else (middle + 1, high)
    # The target counts as so many rows, which weigh less beside all the folds than beside four.
    shrinkage, trained_on = _SHRINKAGES[low], 1 - 1 / _FOLDS
    return replace(
        rule, shrinkage=shrinkage * trained_on / (shrinkage * trained_on + 1 - shrinkage)
    )


def _allowance(problem: Problem, pairs: list[tuple[Estimates, Estimates]]) -> Array:
    """Variances (G, 1, D) for columns that are nearly always constant, as an image's edges are.

    No shrinkage gives those any spread, and a new row that differs there would score as impossible.
    So once a held-out row does, each counts as having had one more row, far out. Otherwise None.
    """

    def flat(estimates: Estimates, part: float) -> np.ndarray:
        """(G, K or 1, D), where there are too many rows for that to be chance."""
        n_rows = part * problem.summary.positive[:, None]
        n_rows = n_rows if estimates.is_pooled else n_rows * to_numpy(estimates.weights)
        return (_variances(estimates) < floor) & (n_rows >= _FEWEST_ROWS)[..., None]

    floor, rare, surprised = to_numpy(problem.floor.absolute), False, False
    for trained, held in pairs:
        never, differs = (
            flat(trained, 1 - 1 / _FOLDS),
            _variances(held.around(trained.means)) > floor,
        )
        surprised |= (never & differs).any()
        rare = rare | (never | flat(held, 1 / _FOLDS)).any(axis=1)
    if not surprised:
        return None
    usual = to_numpy(trained.form.diagonal(trained.average_covariance()))[:, 0]
    usual = np.ma.median(np.ma.array(usual, mask=usual < floor[:, 0]), axis=1).filled(0)
    n_rows = problem.summary.effective_rows / problem.n_components
    return problem.parameter_place.put((rare * (_FAR_OUT**2 * usual / n_rows)[:, None])[:, None, :])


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
