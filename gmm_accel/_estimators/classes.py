"""Rows sorted into classes, and stacked as data sets in little more memory than they had."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._arrays import records
from .._arrays.place import HOST, Place
from .._data.sources import ArraySource
from .._model.block import Block


@dataclass(frozen=True)
class Classes:
    """Each has some weight."""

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

    def sample_sizes(self, weighting: str) -> np.ndarray:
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
