"""Choosing how far to shrink the covariances, by cross-validation within one start's partition."""

from dataclasses import replace
from functools import cache, partial, reduce

import numpy as np

from ..._arrays import records
from ..._arrays.place import namespace, to_numpy
from ..._core.block import Block
from ..._core.parameters import Parameters
from ..._core.statistics import Estimates, Statistics, estimate
from ..data import Reader
from ..problem import Problem
from ..rules.rule import Rule
from .starts import Starter

_FOLDS = 5
_SHARES = (0.0, 0.01, 0.02, 0.04, 0.07, 0.11, 0.16, 0.22, 0.3, 0.4, 0.55, 0.75, 1.0)


def best_shrinkage(problem: Problem, rule: Rule, init_params: str, given: Parameters) -> float:
    """The share under which held-out rows are likeliest. It costs a start and one pass."""
    # Wholly shrunk covariances cannot have learnt which rows are their own.
    start = Starter(problem, replace(rule, shrinkage=1.0), init_params, given).make(range(1))
    components = rule.components(start.parameters).rounded(problem.source.layout.dtype)
    reader = problem.data.reader(components, rule.request())
    folds = problem.data.source.total(partial(_by_fold, reader, problem.data.unit))
    pairs = []
    for index, held in enumerate(folds):
        rest = reduce(records.add, folds[:index] + folds[index + 1 :])
        pairs.append((estimate(rest, components.means), estimate(held, components.means)))

    @cache
    def score(index: int) -> float:
        shrinking = replace(rule, shrinkage=_SHARES[index], fixed=frozenset())
        return sum(_held_out(shrinking, *pair, start.parameters) for pair in pairs)

    low, high = 0, len(_SHARES) - 1
    while low < high:  # the score has one peak, so its slope says on which side that lies
        middle = (low + high) // 2
        low, high = (low, middle) if score(middle) > score(middle + 1) else (middle + 1, high)
    return _SHARES[low]


def _by_fold(reader: Reader, unit: float, block: Block) -> tuple[Statistics, ...]:
    folds = np.random.default_rng(0).permutation(block.n_rows) % _FOLDS
    return tuple(
        reader.accumulate(unit, block.map(partial(records.pick, indices=rows, axis=1)))
        for rows in (np.flatnonzero(folds == fold) for fold in range(_FOLDS))
    )


def _held_out(rule: Rule, trained: Estimates, held: Estimates, start: Parameters) -> float:
    """The mean score of held-out rows under their own components, up to a constant."""
    fitted, failed, _ = rule.repair(trained, start)
    form, xp = fitted.form, namespace(fitted.means)
    distances = form.total(form.precisions(fitted.factors) * held.around(fitted.means).covariances)
    scores = form.log_determinant(fitted.factors) - distances / 2
    each = to_numpy(xp.sum(xp.where(held.shares > 0, held.shares * scores, 0.0), axis=1))
    return -np.inf if failed.any() else float(each.sum())
