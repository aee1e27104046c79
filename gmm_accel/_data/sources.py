"""Sources of rows. Each sums a function over its blocks, wherever those are kept.

Here are the interface, the source for arrays, and one that changes another's blocks as they are
read. Batches, Dask arrays and shards have files of their own.
"""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from copy import copy
from functools import partial, reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .._arrays import records
from .._arrays.backends import choose_place, total_memory
from .._arrays.place import Array, Place, detached, dtype_of
from .._arrays.records import Memo, Tree, columns_of
from .._arrays.validation import as_array, as_rows, column_names, one_for_each_row, working_dtype
from .._model.block import Block
from .._model.forms import Form, form_of
from .limits import are_common, censored_at, check_order

T = TypeVar("T")
_COPIED = 1 / 8  # of the memory


class Target(NamedTuple):
    """The user's ``backend=`` and ``device=``."""

    backend: str | None = None
    device: Any = None

    def place_for(self, origin: Place) -> Place:
        return choose_place(self.backend, self.device, origin)


WITH_THE_ROWS = Target()


class Layout(NamedTuple):
    """What is known of a source without reading it."""

    n_features: int
    origin: Place  # of the rows as given, and so of the results
    place: Place  # of the work
    dtype: str  # of the work and of the results
    labelled: bool = False
    error_form: Form | None = None  # of the measurement errors that the blocks hold
    censored: bool = False
    has_large_blocks: bool = False  # as a GPU always has

    @staticmethod
    def of(block: Block, target: Target) -> "Layout":
        rows, origin = block.rows, Place.of(block.rows)
        place = target.place_for(origin)
        dtype = working_dtype(dtype_of(rows), origin if place.wide == "float64" else place)
        error_form = None if block.errors is None else form_of(block.errors, rows)
        labelled, censored = block.labels is not None, block.censored is not None
        return Layout(rows.shape[-1], origin, place, dtype, labelled, error_form, censored)

    @property
    def block_elements(self) -> int:
        """Wide rows get larger blocks, to amortise their statistics and to use every thread."""
        if self.place.is_gpu or self.has_large_blocks:
            return 2**26
        return min(max(2**15 * self.n_features, 2**22), 2**24)

    def blocks(self, whole: Block) -> Iterator[Block]:
        """Rows (G, N, D) in pieces of bounded size, each moved to the place of the work.

        The pieces are equal, because a short last one would leave threads idle.
        """
        n_sets, n_rows, n_features = whole.rows.shape
        width = n_features ** (self.error_form.axes if self.error_form else 1)
        count = -(-n_rows // max(1, self.block_elements // (n_sets * width)))
        for piece in range(count):
            span = slice(n_rows * piece // count, n_rows * (piece + 1) // count)
            yield self.moved(whole if count == 1 else whole.span(span))

    def moved(self, block: Block) -> Block:
        return block.map(self.place.put)


class Source(ABC):
    layout: Layout
    n_jobs: int | None = None  # threads for each block, where something else runs blocks at once
    remote = False  # whether parameters must travel to the blocks
    first_table: Any = None  # as the user gave it, for its column names
    common_error: Array = None  # (1, 1, D[, D]): the measurement error of every row
    limits: Any = None  # the censoring, as the user gave it for all the rows

    @property
    def has_errors(self) -> bool:
        return self.layout.error_form is not None or self.common_error is not None

    @property
    def is_inexact(self) -> bool:
        """Whether a value that is given may differ from the true one."""
        return self.has_errors or self.layout.censored

    @abstractmethod
    def each(self, function: Callable[[int, Block], T]) -> Iterable[T]:
        """The function's result on every block and its position, in order."""

    def total(self, function: Callable[[Block], Tree]) -> Tree:
        return reduce(records.add, self.each(lambda _, block: function(block)))

    def lazily(self, function: Callable[[Block], Array], dtype: str, width: int | None) -> Any:
        """For a remote source, the function's result on each block: a value a row, or `width`."""
        raise NotImplementedError

    def agree(self, value: T) -> T:
        """The one value that every process which reads this source goes on with."""
        return value

    def select(self, sets: np.ndarray) -> "Source":
        """The source with only these of its data sets, if it holds several."""
        return self

    def own_rows(self) -> "Source":
        """The part of the source for whose rows this process wants results."""
        return self

    def in_large_blocks(self) -> "Source":
        """The source in few blocks, if it can choose them, for a pass that pays much for each."""
        return self

    def settled(self) -> "Source":
        """The source in the form that is quickest to read many times."""
        return self


class Deferred(ABC):
    """What `batches` and `sharded` return: rows that are not looked at until they are used."""

    @abstractmethod
    def open_source(self, target: Target, limits: Any) -> Source:
        """Any `limits` are for every row."""


def validated(given: Block, name: str = "X", ndim: Collection[int] = (2,)) -> Block:
    """A block of arrays whose shapes agree, from whatever a user passed.

    No value is read, unless there are limits to compare it with.
    """
    rows, censored = as_rows(given.rows, name, ndim=ndim), None
    if given.limits is not None:
        check_order(given.limits, column_names(given.rows) or [])
        rows, censored = censored_at(given.limits, rows)
    leading = tuple(rows.shape[:-1])
    block = Block(
        rows=rows,
        weights=one_for_each_row(given.weights, leading, "sample_weight"),
        labels=one_for_each_row(given.labels, leading, "labels"),
        errors=None if given.errors is None else _errors(given.errors, tuple(rows.shape)),
        censored=censored,
    )
    return block if rows.ndim == 3 else block.map(lambda field: field[None, ...])


def _errors(value: Any, shape: tuple[int, ...]) -> Array:
    errors, (n_rows, width) = as_array(value, "error_covariance"), shape
    found = tuple(errors.shape)
    if found[1:] not in ((width,), (width, width)) or found[0] not in (1, n_rows):
        raise ValueError(
            f"error_covariance must hold variances ({n_rows}, {width}) or matrices ({n_rows}, "
            f"{width}, {width}), or have a leading 1 for all rows; got {found}."
        )
    return Place.of(errors).xp.broadcast_to(errors, (n_rows, *found[1:]))


def with_limits(given: Block, limits: Any) -> Block:
    """A batch or a shard, with the limits that were given for all the rows."""
    if limits is None:
        return given
    if given.limits is not None:
        raise ValueError("censoring is given twice: beside the rows, and for all of them.")
    if not are_common(limits, as_rows(given.rows).shape[1]):
        raise ValueError(
            "Limits for all batches or shards must be numbers, or one for each column. Give each "
            "row's own to batches() or sharded(), beside the rows."
        )
    return given.replace(limits=limits)


class ArraySource(Source):
    """One block (G, N, D), read in views so that nothing is copied whole."""

    def __init__(self, whole: Block, target: Target = WITH_THE_ROWS) -> None:
        self.layout, self.whole = Layout.of(whole, target), whole
        self._memos: dict[tuple[bool, int], Memo] = defaultdict(
            Memo
        )  # of each block, in either size

    @staticmethod
    def of(
        given: Block, target: Target = WITH_THE_ROWS, ndim: Collection[int] = (2,)
    ) -> "ArraySource":
        source = ArraySource(validated(given, ndim=ndim), target)
        source.first_table = given.rows
        return source

    def detached(self) -> "ArraySource":
        """The source without autograd's graph."""
        return self.holding(self.whole.map(detached))

    def each(self, function: Callable[[int, Block], T]) -> Iterator[T]:
        for position, block in enumerate(self.layout.blocks(self.whole)):
            memo = self._memos[self.layout.has_large_blocks, position]
            yield function(position, block.replace(memo=memo))

    def select(self, sets: np.ndarray) -> "ArraySource":
        return self.holding(records.for_members(self.whole, sets))

    def in_large_blocks(self) -> "ArraySource":
        source = copy(self)
        source.layout = self.layout._replace(has_large_blocks=True)
        return source

    def settled(self) -> "ArraySource":
        """Rows that take under a quarter of a GPU move there once; more are streamed."""
        layout = self.layout
        size = math.prod(self.whole.rows.shape) * np.dtype(layout.dtype).itemsize
        if layout.place.is_gpu and (layout.origin.is_gpu or size < total_memory(layout.place) / 4):
            return self.holding(layout.moved(self.whole))
        return self

    def holding(self, whole: Block) -> "ArraySource":
        source = copy(self)
        source.whole, source._memos = whole, defaultdict(Memo)
        return source


def changed(source: Source, change: Callable[[Block], Block]) -> Source:
    """An array is changed once. Any other source changes each block on every pass."""
    if isinstance(source, ArraySource):
        return source.holding(change(source.whole))
    return _Changed(source, change)


def of_columns(source: Source, columns: np.ndarray) -> Source:
    """An array's columns are copied once, if they fit. Otherwise each pass picks them anew."""
    is_too_large = isinstance(source, ArraySource) and not is_in_memory(source)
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


def is_in_memory(source: Source) -> bool:
    """Whether it is an array so small that it can be copied, or read in any order."""
    if not isinstance(source, ArraySource):
        return False
    rows = source.whole.rows
    size = math.prod(rows.shape) * np.dtype(source.layout.dtype).itemsize
    return size < _COPIED * total_memory(Place.of(rows))


def _on_changed(function: Callable[..., T], change: Callable[[Block], Block], *arguments: Any) -> T:
    """The block is the last argument."""
    return function(*arguments[:-1], change(arguments[-1]))


def _picked(columns: np.ndarray, block: Block) -> Block:
    by_column = {name: part for name, part in vars(block).items() if getattr(part, "ndim", 0) > 2}
    return block.replace(**{name: columns_of(part, columns) for name, part in by_column.items()})
