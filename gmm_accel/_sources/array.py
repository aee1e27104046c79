"""An array, a memory map, or a stack of data sets."""

import math
from collections.abc import Callable, Collection, Iterator
from copy import copy
from typing import Any

import numpy as np

from .._arrays.backends import total_memory
from .._arrays.place import Array, detached
from .._arrays.records import pick
from .._arrays.validation import as_rows, as_weights
from .._core.statistics import Block
from .base import Layout, Source, T, Target


class ArraySource(Source):
    """Rows (G, N, D) and weights (G, N). Blocks are views, so nothing is copied whole."""

    def __init__(self, rows: Array, weights: Array | None, target: Target) -> None:
        self.layout = Layout.of(rows, target)
        self.whole = Block(rows, weights)

    @staticmethod
    def of(
        X: Any, sample_weight: Any, target: Target, ndim: Collection[int] = (2,)
    ) -> "ArraySource":
        rows = as_rows(X, ndim=ndim)
        weights = as_weights(sample_weight, tuple(rows.shape[:-1]))
        if rows.ndim == 3:
            return ArraySource(rows, weights, target)
        return ArraySource(rows[None, ...], None if weights is None else weights[None, :], target)

    def detached(self) -> "ArraySource":
        """The source without autograd's graph."""
        return self._with(Block(*map(detached, self.whole)))

    def each(self, function: Callable[[int, Block], T]) -> Iterator[T]:
        for position, block in enumerate(self.layout.blocks(*self.whole)):
            yield function(position, block)

    def select(self, sets: np.ndarray) -> "ArraySource":
        rows, weights = self.whole
        if rows.shape[0] == 1:
            return self
        return self._with(Block(pick(rows, sets), None if weights is None else pick(weights, sets)))

    def settled(self) -> "ArraySource":
        """Rows that take under a quarter of a GPU move there once; more are streamed."""
        layout = self.layout
        size = math.prod(self.whole.rows.shape) * np.dtype(layout.dtype).itemsize
        if layout.place.is_gpu and (layout.origin.is_gpu or size < total_memory(layout.place) / 4):
            return self._with(layout.moved(self.whole))
        return self

    def _with(self, whole: Block) -> "ArraySource":
        source = copy(self)
        source.whole = whole
        return source
