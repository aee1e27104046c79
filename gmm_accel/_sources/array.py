"""An array, a memory map, or a stack of data sets."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from copy import copy

import numpy as np

from .._arrays import records
from .._arrays.backends import total_memory
from .._arrays.place import detached
from .._arrays.records import Memo
from .._core.block import Block
from .base import Layout, Source, T, Target
from .validation import validated

_WITH_THE_ROWS = Target()


class ArraySource(Source):
    """One block (G, N, D), read in views so that nothing is copied whole."""

    def __init__(self, whole: Block, target: Target = _WITH_THE_ROWS) -> None:
        self.layout, self.whole = Layout.of(whole, target), whole
        self._memos: dict[tuple[bool, int], Memo] = defaultdict(
            Memo
        )  # of each block, in either size

    @staticmethod
    def of(
        given: Block, target: Target = _WITH_THE_ROWS, ndim: Collection[int] = (2,)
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
