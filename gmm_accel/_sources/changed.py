"""A source whose blocks are changed as they are read, as when only some columns are kept."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from .._arrays.backends import total_memory
from .._arrays.place import Place
from .._arrays.records import Tree, columns_of
from .._core.block import Block
from .array import ArraySource
from .base import Source, T

_COPIED = 1 / 8  # of the memory


def changed(source: Source, change: Callable[[Block], Block]) -> Source:
    """An array is changed once. Any other source changes each block on every pass."""
    if isinstance(source, ArraySource):
        return source.holding(change(source.whole))
    return _Changed(source, change)


def of_columns(source: Source, columns: np.ndarray) -> Source:
    """An array's columns are copied once, if they fit. Otherwise each pass picks them anew."""
    is_too_large = isinstance(source, ArraySource) and not _fits(source)
    narrow = (_Changed if is_too_large else changed)(source, partial(_picked, columns))
    narrow.layout = source.layout._replace(n_features=len(columns))
    narrow.common_error = columns_of(source.common_error, columns)
    return narrow


class _Changed(Source):
    def __init__(self, whole: Source, change: Callable[[Block], Block]) -> None:
        self._whole, self._change = whole, change
        self.layout, self.common_error = whole.layout, whole.common_error
        self.n_jobs, self.remote, self.first_table = whole.n_jobs, whole.remote, whole.first_table

    def each(self, function: Callable[[int, Block], T]) -> Iterable[T]:
        return self._whole.each(partial(_on_changed, function, self._change))

    def total(self, function: Callable[[Block], Tree]) -> Tree:
        return self._whole.total(partial(_on_changed, function, self._change))

    def agree(self, value: T) -> T:
        return self._whole.agree(value)

    def select(self, sets: np.ndarray) -> Source:
        part = changed(self._whole.select(sets), self._change)
        part.layout, part.common_error = self.layout, self.common_error
        return part


def _fits(source: ArraySource) -> bool:
    rows = source.whole.rows
    size = math.prod(rows.shape) * np.dtype(source.layout.dtype).itemsize
    return size < _COPIED * total_memory(Place.of(rows))


def _on_changed(function: Callable[..., T], change: Callable[[Block], Block], *arguments: Any) -> T:
    """The block is the last argument."""
    return function(*arguments[:-1], change(arguments[-1]))


def _picked(columns: np.ndarray, block: Block) -> Block:
    by_column = Block(rows=block.rows, errors=block.errors, censored=block.censored)
    picked = by_column.map(partial(columns_of, columns=columns))
    return block.replace(rows=picked.rows, errors=picked.errors, censored=picked.censored)
