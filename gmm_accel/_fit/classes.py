"""Fitting a mixture to each class of rows, and joining those into one.

Classes of a similar size are stacked as the data sets of one batch, in little more memory than the
rows had.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._arrays import records
from .._arrays.place import HOST, Place
from .._data.dataset import Dataset
from .._data.sources import ArraySource, Source, of_columns
from .._data.summary import summarise_data
from .._em.floor import enough_rows
from .._model.block import Block
from .._model.observations.by_class import ByClass, together
from .._model.parameters import Parameters
from .._search.posing import pose
from .._search.problem import Problem, with_sampling
from .._search.shrinking import with_chosen_shrinkage
from .._search.spec import FitOptions, GivenStart, ModelSpec
from . import Fit, solve
from .selection import criterion

AUTO = 0  # as a class's count of components: BIC chooses
_FIRST_PASSES = 20  # of each class alone, where that only starts a fit of all together
_MOST_COMPONENTS = 20  # that BIC may give a class
_PATIENCE = 3  # larger counts that are tried beyond the best


@dataclass(frozen=True)
class Classes:
    """Rows sorted into classes, each of which has some weight."""

    source: ArraySource  # as the user gave them
    names: np.ndarray  # (C,)
    indices: np.ndarray  # (N,) into the names, or -1 for a row without weight
    weights: np.ndarray  # (N,)

    @staticmethod
    def of(source: ArraySource, labels: np.ndarray) -> "Classes":
        given = source.whole.weights
        weights = np.ones(len(labels)) if given is None else HOST.put(given, "float64")[0]
        indices = np.full(len(labels), -1)
        names, indices[weights > 0] = np.unique(labels[weights > 0], return_inverse=True)
        return Classes(source, names, indices, weights)

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.indices + 1)[1:]

    @cached_property
    def priors(self) -> np.ndarray:
        return np.bincount(self.indices + 1, self.weights)[1:] / self.weights.sum()

    def check(self, counts: np.ndarray, has_missing: bool) -> None:
        """Refuse a class that has too few rows for its count of components, or an empty column."""
        names, sizes = self.names, self.sizes
        if (short := np.flatnonzero(sizes < counts)).size:
            index = short[sizes[short].argmin()]
            raise ValueError(
                f"Class {names[index]} has {sizes[index]} sample(s), fewer than "
                f"n_components={counts[index]}. Use fewer components or more rows."
            )
        for group, stack in self.stacks(np.ones_like(sizes)) if has_missing else ():
            if empty := summarise_data(stack, fitting=True, allow_nan=True).empty_columns:
                index, column = empty[0]
                raise ValueError(
                    f"Class {names[group[index]]} has only NaN in column {column}, so its mean "
                    "there is unknown. Drop that column, or fill it in."
                )

    def sample_sizes(self, weighting: str | None) -> np.ndarray:
        """Each class's: Kish's size under sampling weights, and otherwise the sum of its counts."""
        if weighting != "sampling":
            return self.priors * self.weights.sum()
        shares = self.weights / self.weights.sum()
        return self.priors**2 / np.bincount(self.indices + 1, shares**2)[1:]

    def stacks(self, counts: np.ndarray) -> Iterator[tuple[np.ndarray, ArraySource]]:
        """Groups of classes, each with a data set for every class in it.

        A group's classes have the same count of components, and sizes within a factor of two.
        A class with no components is left out.
        """
        keys = np.column_stack([counts, np.log2(self.sizes.max() / self.sizes).astype(int)])
        for key in np.unique(keys[counts > 0], axis=0):
            members = np.flatnonzero((keys == key).all(axis=1))
            yield members, self._stacked(self._starts[members], self.sizes[members])

    def pieces(self) -> tuple[np.ndarray, ArraySource]:
        """All the rows as one stack, and each data set's class. A large class has several."""
        length = min(self.sizes.max(), 2 * int(self.sizes.mean()))
        classes = np.repeat(np.arange(len(self.names)), -(-self.sizes // length))
        skipped = length * (np.arange(len(classes)) - np.searchsorted(classes, classes))
        lengths = np.minimum(self.sizes[classes] - skipped, length)
        return classes, self._stacked(self._starts[classes] + skipped, lengths)

    @cached_property
    def _order(self) -> np.ndarray:
        """The rows with weight, by class."""
        return np.argsort(self.indices, kind="stable")[-self.sizes.sum() :]

    @property
    def _starts(self) -> np.ndarray:
        return np.cumsum(self.sizes) - self.sizes

    def _stacked(self, starts: np.ndarray, lengths: np.ndarray) -> ArraySource:
        """Stretches of that order. The shorter ones repeat their last row, without weight."""
        places, lengths = np.arange(max(2, lengths.max())), lengths[:, None]
        chosen = self._order[starts[:, None] + np.minimum(places, lengths - 1)]
        rows = self.source.whole.rows
        place, picked = Place.of(rows), records.pick(rows[0, ...], chosen.ravel())
        weights = place.put(self.weights[chosen] * (places < lengths), place.wide)
        stack = Block(rows=place.xp.reshape(picked, (*chosen.shape, -1)), weights=weights)
        return self.source.holding(stack)


@dataclass(frozen=True)
class ClassFit:
    classes: np.ndarray  # (B, K): that of each component
    fit: Fit


@dataclass(frozen=True)
class ClassProblem:
    """The model of one class, and the table of all the classes, `prepared` for it."""

    spec: ModelSpec
    dataset: Dataset
    options: FitOptions
    classes: Classes

    def chosen(self, given: np.ndarray) -> np.ndarray:
        """The counts of components, with the best by BIC in the place of AUTO."""
        if self.spec.chooses_shrinkage:
            return replace(self, spec=replace(self.spec, shrinkage=0.0)).chosen(given)
        best, lowest = np.maximum(given, 1), np.full(len(given), np.inf)
        for count in range(1, _MOST_COMPONENTS + 1):
            is_open = (given == AUTO) & (count <= best + _PATIENCE)
            is_open &= 2 * count <= self.classes.sizes
            if not is_open.any():
                break
            for each in self.apart(count * is_open):
                group, bics = each.classes[:, 0], _bics(each.fit)
                is_better = bics < lowest[group]
                best[group[is_better]], lowest[group[is_better]] = count, bics[is_better]
        return best

    def are_coupled(self, counts: np.ndarray) -> bool:
        """Whether the classes need one M step for all.

        What a type holds equal, it holds across the classes too (Bensmail and Celeux, 1996). And a
        class with few rows borrows from the other classes' covariances.
        """
        spec = self.spec
        if spec.kind.shared or not spec.kind.linear:
            return True
        if not spec.uses_floor or spec.prior or spec.shrinkage != 0:
            return False
        enough = enough_rows(spec.family.fewest_rows(self.dataset.n_features))
        sizes = self.classes.sample_sizes(self.dataset.summary.weighting)
        return bool(np.any(sizes < enough * counts))

    def apart(self, counts: np.ndarray) -> list[ClassFit]:
        """A fit of each class alone, but all with one shrinkage, since their densities compete."""
        groups, problems = [], []
        for group, stack in self.classes.stacks(counts):
            spec = replace(self.spec, n_components=int(counts[group[0]]))
            # Each class has a sample of its own size, and the whole table's resolutions.
            own = with_sampling(spec, self.dataset.as_given.parts(stack), self.options)
            own = own.without(self.dataset.redundancy).with_resolutions_of(self.dataset)
            groups.append(np.repeat(group[:, None], spec.n_components, axis=1))
            problems.append(pose(spec, own, self.options))
        if self.spec.chooses_shrinkage:
            problems = with_chosen_shrinkage(problems, together=True)
        return list(map(ClassFit, groups, map(solve, problems)))

    def joined(self, fits: Sequence[ClassFit]) -> Parameters:
        """One mixture of the fits apart, in the order of the classes."""
        place = fits[0].fit.problem.parameter_place
        parts = [records.transfer(each.fit.run.parameters, place).map(together) for each in fits]
        owners = np.concatenate([each.classes.ravel() for each in fits])
        whole = records.concatenate(parts, axis=1)
        priors = place.put(self.classes.priors[owners], place.wide)
        whole = whole.replace(weights=whole.weights * priors)
        return whole.of_components(place.put(np.argsort(owners, kind="stable")[None]))

    def together(self, joint: ModelSpec, counts: np.ndarray) -> ClassFit:
        """A fit of the `joint` model of all the classes, in which each row keeps to its own class.

        It starts from the weights and the means that each class finds alone.
        """
        dataset, options = self.dataset, self.options
        alone = replace(
            self,
            spec=replace(self.spec, reg_covar="auto", shrinkage=0.0, prior=None),
            options=replace(options, max_iter=min(options.max_iter, _FIRST_PASSES)),
        )
        start = dataset.embedded(joint.family, self.joined(alone.apart(counts)))
        options = replace(options, start=GivenStart(start.weights, start.means), n_init=1)
        owners, stack = self.classes.pieces()
        source: Source = stack.settled()
        source = of_columns(source, dataset.columns) if dataset.redundancy else source
        data = Problem.of(joint, dataset, options).data
        observation = ByClass(data.observation, tuple(counts), tuple(owners))
        data = replace(data, source=source, observation=observation)
        result = solve(pose(joint, dataset, options, data))
        return ClassFit(np.repeat(range(len(counts)), counts)[None], result)


def _bics(result: Fit) -> np.ndarray:
    """Each data set's."""
    problem, sizes = result.problem, result.problem.summary.size
    totals = problem.mean_log_likelihood(result.run.parameters) * sizes
    bics = [
        criterion("bic", total, problem.n_parameters, size)
        for total, size in zip(totals, sizes, strict=True)
    ]
    return np.where(result.run.failed, np.inf, bics)
