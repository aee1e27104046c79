"""Choosing how far to shrink the covariances, by cross-validation within one start's partition."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial, reduce

import numpy as np

from .._arrays import records
from .._arrays.place import Array, to_numpy
from .._arrays.random import stream
from .._em.fixed import NOTHING_FIXED
from .._em.passes import Reader
from .._model.block import Block
from .._model.parameters import Parameters
from .._model.statistics import Statistics
from .posing import as_start, given_start
from .problem import Problem
from .starts import Starter

_FOLDS = 5
_SHRINKAGES = (0.0, 0.01, 0.02, 0.04, 0.07, 0.11, 0.16, 0.22, 0.3, 0.4, 0.55, 0.75, 1.0)


def with_chosen_shrinkage(problems: Sequence[Problem], together: bool = False) -> list[Problem]:
    """The problems with the shrinkage that suits held-out rows best, in the place of "auto".

    Each data set gets its own, unless they choose `together`, as the classes of one table must.
    It costs a start and 8 passes.
    """
    parts, candidates = [_Folds(problem) for problem in problems], np.array(_SHRINKAGES)

    @cache
    def scores(indices: tuple[int, ...]) -> np.ndarray:
        each = np.concatenate([part.scores(candidates[list(indices)]) for part in parts])
        return each.sum(keepdims=True) if together else each

    n_choices = 1 if together else problems[0].n_sets
    low, high = np.zeros(n_choices, int), np.full(n_choices, len(candidates) - 1)
    while (low < high).any():  # a score has one peak, so its slope says on which side that lies
        middle = (low + high) // 2
        above = np.minimum(middle + 1, high)
        falls = scores(tuple(middle)) > scores(tuple(above))
        low, high = np.where(falls, low, above), np.where(falls, middle, high)
    # The target counts as so many rows, which weigh less beside all the folds than beside four.
    best, trained_on = candidates[low], 1 - 1 / _FOLDS
    best = best * trained_on / (best * trained_on + 1 - best)
    place = problems[0].parameter_place
    shrinkage = float(best[0]) if len(best) == 1 else place.put(best[:, None], place.wide)
    return [
        replace(
            problem,
            spec=replace(problem.spec, shrinkage=shrinkage),
            rule=replace(problem.rule, shrinkage=shrinkage),
        )
        for problem in problems
    ]


class _Folds:
    """One problem's estimates with each fold in turn left out."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.trained = problem, []
        if previous := problem.options.previous:
            known = Parameters(weights=None, means=as_start(previous, problem).means)
        else:
            known = given_start(problem)
        # Wholly shrunk covariances cannot have learnt which rows are their own.
        shrunk = replace(problem, rule=replace(problem.rule, shrinkage=1.0))
        self.start = Starter(shrunk, known).make(range(1)).parameters
        first, data = self._reader(self.start), problem.data
        folds, means = (
            data.source.total(partial(_by_fold, first, data.unit)),
            first.components.means,
        )
        for index in range(_FOLDS):
            rest = reduce(records.add, folds[:index] + folds[index + 1 :])
            self.trained.append(rest.estimates(means))

    def scores(self, shrinkages: np.ndarray) -> np.ndarray:
        """Each data set's held-out log-likelihood, under one shrinkage or its own."""
        place, data = self.problem.parameter_place, self.problem.data
        fractions = place.put(shrinkages[:, None], place.wide)
        rule = replace(self.problem.rule, shrinkage=fractions, fixed=NOTHING_FIXED)
        fits, failed, _ = zip(
            *[rule.repair(rest, self.start) for rest in self.trained], strict=True
        )
        held_out = partial(_held_out, [self._reader(fit) for fit in fits], data.unit)
        totals = data.unit * to_numpy(data.source.total(held_out))
        return np.where(np.any(failed, axis=0), -np.inf, totals)

    def _reader(self, parameters: Parameters) -> Reader:
        problem = self.problem
        return problem.data.reader(problem.components(parameters), problem.rule.request)


def _folds(block: Block) -> Iterator[Block]:
    folds = stream("folds").permutation(block.n_rows) % _FOLDS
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
