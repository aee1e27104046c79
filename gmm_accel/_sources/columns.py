"""Some of a source's columns."""

import math
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from .._arrays.backends import total_memory
from .._arrays.place import Place
from .._arrays.records import Tree, columns_of
from .._core.block import Block
from .array import ArraySource
from .base import Source, T

_COPIED = 1 / 8  # of the memory


def of_columns(source: Source, columns: np.ndarray) -> Source:
    """An array's columns are copied once, if they fit. Otherwise each pass picks them anew."""
    narrow: Source
    if isinstance(source, ArraySource) and _fits(source):
        narrow = source.holding(_picked(source.whole, columns))
    else:
        narrow = _Columns(source, columns)
    narrow.layout = source.layout._replace(n_features=len(columns))
    narrow.common_error = columns_of(source.common_error, columns)
    return narrow


class _Columns(Source):
    def __init__(self, whole: Source, columns: np.ndarray) -> None:
        self._whole, self._columns = whole, columns
        self.n_jobs, self.remote, self.first_table = whole.n_jobs, whole.remote, whole.first_table

    def each(self, function: Callable[[int, Block], T]) -> Iterable[T]:
        return self._whole.each(partial(_on_columns, function, self._columns))

    def total(self, function: Callable[[Block], Tree]) -> Tree:
        return self._whole.total(partial(_on_columns, function, self._columns))

    def agree(self, value: T) -> T:
        return self._whole.agree(value)

    def select(self, sets: np.ndarray) -> Source:
        return of_columns(self._whole.select(sets), self._columns)


def _fits(source: ArraySource) -> bool:
    rows = source.whole.rows
    size = math.prod(rows.shape) * np.dtype(source.layout.dtype).itemsize
    return size < _COPIED * total_memory(Place.of(rows))


def _on_columns(function: Callable[..., T], columns: np.ndarray, *arguments: Block) -> T:
    """The block is the last argument."""
    return function(*arguments[:-1], _picked(arguments[-1], columns))


def _picked(block: Block, columns: np.ndarray) -> Block:
    by_column = Block(rows=block.rows, errors=block.errors, censored=block.censored)
    picked = by_column.map(partial(columns_of, columns=columns))
    return block.replace(rows=picked.rows, errors=picked.errors, censored=picked.censored)
