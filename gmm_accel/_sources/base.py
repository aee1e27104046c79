"""What every source does."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .._arrays import records
from .._arrays.backends import choose_place
from .._arrays.place import Array, Place, dtype_of
from .._arrays.records import Record
from .._arrays.validation import working_dtype
from .._core.statistics import Block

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

    @staticmethod
    def of(rows: Array, target: Target) -> "Layout":
        origin = Place.of(rows)
        place = target.place_for(origin)
        dtype = working_dtype(dtype_of(rows), origin if place.wide == "float64" else place)
        return Layout(rows.shape[-1], origin, place, dtype)

    @property
    def block_elements(self) -> int:
        return 2**26 if self.place.is_gpu else 2**22

    def blocks(self, rows: Array, weights: Array | None) -> Iterator[Block]:
        """Rows (G, N, D) in pieces of bounded size, each moved to the place of the work.

        The pieces are equal, because a short last one would leave threads idle.
        """
        n_sets, n_rows, n_features = rows.shape
        count = -(-n_rows // max(1, self.block_elements // (n_sets * n_features)))
        for piece in range(count):
            span = slice(n_rows * piece // count, n_rows * (piece + 1) // count)
            yield self.moved(Block(rows[:, span, :], None if weights is None else weights[:, span]))

    def moved(self, block: Block) -> Block:
        weights = None if block.weights is None else self.place.put(block.weights)
        return Block(self.place.put(block.rows), weights)


class Source(ABC):
    layout: Layout
    n_jobs: int | None = None  # threads for each block, where something else runs blocks at once
    remote = False  # whether parameters must travel to the blocks

    @abstractmethod
    def each(self, function: Callable[[int, Block], T]) -> Iterable[T]:
        """The function's result on every block and its position, in order."""

    def total(self, function: Callable[[Block], Record]) -> Record:
        return reduce(records.add, self.each(lambda _, block: function(block)))

    def agree(self, value: T) -> T:
        """The one value that every process which reads this source goes on with."""
        return value

    def select(self, sets: np.ndarray) -> "Source":
        """The source with only these of its data sets, if it holds several."""
        return self

    def own_rows(self) -> "Source":
        """The part of the source for whose rows this process wants results."""
        return self

    def settled(self) -> "Source":
        """The source in the form that is quickest to read many times."""
        return self
