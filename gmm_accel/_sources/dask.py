"""A Dask array. Dask only schedules: each block is a NumPy or CuPy array, and stays where it is."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any
from uuid import uuid4

import dask.array
import numpy as np
from dask.base import get_scheduler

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
        tables = [key for (key,) in self.rows.__dask_keys__()]
        self._graph = dict(self.rows.__dask_optimize__(self.rows.__dask_graph__(), tables))
        self._keys = [(key, None) for key in tables]
        if weights is not None:
            weights = dask.array.asarray(weights)
            check_shape(weights, (rows.shape[0],), "sample_weight")
            weights = weights.rechunk((self.rows.chunks[0],))
            self._graph.update(weights.__dask_graph__())
            self._keys = list(zip(tables, weights.__dask_keys__(), strict=True))

    def each(self, function: Callable[[int, Block], T]) -> list[T]:
        tasks = self._tasks(function)
        return self._compute(tasks, list(tasks))

    def total(self, function: Callable[[Block], Record]) -> Record:
        tasks = self._tasks(lambda _, block: function(block))
        level = list(tasks)
        while len(level) > 1:  # a fixed tree, so that the order of sums is the same on every run
            name = f"add-{uuid4().hex}"
            sums = {
                (name, start): (partial(reduce, records.add), level[start : start + _FAN_IN])
                for start in range(0, len(level), _FAN_IN)
            }
            tasks.update(sums)
            level = list(sums)
        return self._compute(tasks, level)[0]

    def _tasks(self, function: Callable[[int, Block], Any]) -> dict[Any, Any]:
        name, call = f"pass-{uuid4().hex}", partial(_on_block, function, self._target)
        return {(name, index): (call, index, *keys) for index, keys in enumerate(self._keys)}

    def _compute(self, tasks: dict[Any, Any], keys: list[Any]) -> list[Any]:
        return list(get_scheduler(collections=[self.rows])({**self._graph, **tasks}, keys))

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
