"""The interface of a source of rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .._arrays import records
from .._arrays.backends import choose_place
from .._arrays.place import Array, Place, dtype_of
from .._arrays.records import Tree
from .._arrays.validation import as_rows, working_dtype
from .._core.block import Block
from .._core.forms import Form, form_of
from .limits import are_common

T = TypeVar("T")


class Target(NamedTuple):
    """The user's ``backend=`` and ``device=``."""

    backend: str | None = None
    device: Any = None

    def place_for(self, origin: Place) -> Place:
        return choose_place(self.backend, self.device, origin)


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
        """Wide rows get larger blocks, whose rows can repay their statistics and fill threads."""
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
