"""A Dask array. Dask only schedules: each block is a NumPy or CuPy array, and stays where it is."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any
from uuid import uuid4

import dask.array
import numpy as np

from .._arrays import records
from .._arrays.place import Array
from .._arrays.records import Record
from .._arrays.validation import as_array, check_shape, check_table_shape
from .._core.statistics import Block
from .base import Layout, Source, T, Target

_FAN_IN = 16  # statistics that one task adds up


class DaskSource(Source):
    n_jobs = 1  # Dask already runs a task on each core
    remote = True

    def __init__(self, rows: Any, weights: Any, target: Target) -> None:
        check_table_shape(rows.shape, "X")
        self.rows, self._target = rows.rechunk({1: -1}) if rows.numblocks[1] > 1 else rows, target
        self.layout = Layout.of(as_array(dask.array.utils.meta_from_array(rows), "X"), target)
        self.layout = self.layout._replace(n_features=rows.shape[1])
        self._tables = self.rows.to_delayed().ravel()
        self._weights = [None] * len(self._tables)
        if weights is not None:
            weights = dask.array.asarray(weights)
            check_shape(weights, (rows.shape[0],), "sample_weight")
            self._weights = weights.rechunk((self.rows.chunks[0],)).to_delayed()

    def each(self, function: Callable[[int, Block], T]) -> Sequence[T]:
        return self._compute(self._tasks(function))

    def total(self, function: Callable[[Block], Record]) -> Record:
        level = self._tasks(partial(_ignoring_position, function))
        while len(level) > _FAN_IN:  # a fixed tree, so the order of sums is the same on every run
            starts = range(0, len(level), _FAN_IN)
            level = [dask.delayed(reduce)(records.add, level[at : at + _FAN_IN]) for at in starts]
        return reduce(records.add, self._compute(level))

    def _tasks(self, function: Callable[[int, Block], Any]) -> list[Any]:
        """Each pass is a task group of its own: Dask ignores where a large group's blocks lie."""
        name = f"em-{uuid4().hex}"
        call = dask.delayed(partial(_on_block, function, self._target), name=name)
        blocks = enumerate(zip(self._tables, self._weights, strict=True))
        return [call(index, *block, dask_key_name=(name, index)) for index, block in blocks]

    def _compute(self, tasks: list[Any]) -> Sequence[Any]:
        return dask.compute(*tasks, optimize_graph=False)

    def lazily(self, function: Callable[[Array], Array], dtype: str, width: int | None) -> Any:
        """A Dask array of the function's result on each block: one value a row, or `width`."""
        chunks = (self.rows.chunks[0],) if width is None else (self.rows.chunks[0], (width,))
        meta = self.layout.origin.put(np.empty((0,) * len(chunks), dtype))
        dropped, name = [1] if width is None else [], f"score-{uuid4().hex}"
        return self.rows.map_blocks(
            function, chunks=chunks, drop_axis=dropped, meta=meta, name=name
        )


def _on_block(
    function: Callable[[int, Block], T], target: Target, index: int, rows: Array, weights: Array
) -> T:
    layout = Layout.of(rows, target)
    with layout.place.active():
        block = Block(rows[None, ...], None if weights is None else weights[None, :])
        return function(index, layout.moved(block))


def _ignoring_position(function: Callable[[Block], T], _: int, block: Block) -> T:
    return function(block)
