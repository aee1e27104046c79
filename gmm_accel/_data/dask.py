"""A Dask array. Dask only schedules: each block is a NumPy or CuPy array, and stays where it is."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import itemgetter
from typing import Any
from uuid import uuid4

import dask.array
import numpy as np

from .._arrays import records
from .._arrays.place import HOST, Array
from .._arrays.records import Tree
from .._arrays.validation import as_array, check_table_shape
from .._model.block import Block
from .limits import shaped
from .sources import Layout, Source, T, Target, validated

_FAN_IN = 16  # statistics that one task adds up


class DaskSource(Source):
    n_jobs = 1  # Dask already runs a task on each core
    remote = True

    def __init__(self, given: Block, target: Target) -> None:
        rows, self._target = given.rows, target
        check_table_shape(rows.shape, "X")
        self.rows = rows.rechunk({1: -1}) if rows.numblocks[1] > 1 else rows
        beside = given.replace(rows=None, limits=records.apply(self._in_full, given.limits))
        self.arrays = beside.map(self._aligned).replace(rows=self.rows)
        meta = dask.array.utils.meta_from_array(rows)
        one_row = self.arrays.map(lambda field: np.zeros((1, *field.shape[1:])))
        layout = Layout.of(validated(one_row).replace(rows=as_array(meta, "X")[None, ...]), target)
        error_form = Layout.of(validated(one_row), Target()).error_form
        self.layout = layout._replace(n_features=rows.shape[1], error_form=error_form)
        self._chunks = self.arrays.map(lambda field: field.to_delayed().ravel())

    def _in_full(self, limit: Any) -> Any:
        """A censoring limit for every value."""
        limit = (
            limit if isinstance(limit, dask.array.Array) else HOST.put(as_array(limit, "A limit"))
        )
        return dask.array.broadcast_to(shaped(limit, self.rows.shape), self.rows.shape)

    def _aligned(self, beside: Any) -> Any:
        """What is given beside the rows, in their chunks."""
        array, n_rows = dask.array.asarray(beside), self.rows.shape[0]
        if array.ndim == 0:
            array = dask.array.broadcast_to(array, (n_rows,))
        if array.shape[0] != n_rows:
            raise ValueError(
                "sample_weight, labels and error_covariance must have an entry for each of the "
                f"{n_rows} rows; got shape {array.shape}."
            )
        return array.rechunk((self.rows.chunks[0], *array.shape[1:]))

    def each(self, function: Callable[[int, Block], T]) -> Sequence[T]:
        return self._compute(self._tasks(function))

    def total(self, function: Callable[[Block], Tree]) -> Tree:
        level = self._tasks(partial(_ignoring_position, function))
        while len(level) > _FAN_IN:  # a fixed tree, so the order of sums is the same on every run
            starts = range(0, len(level), _FAN_IN)
            level = [dask.delayed(reduce)(records.add, level[at : at + _FAN_IN]) for at in starts]
        return reduce(records.add, self._compute(level))

    def _tasks(self, function: Callable[[int, Block], Any]) -> list[Any]:
        """Each pass is a task group of its own: Dask ignores where a large group's blocks lie."""
        name = f"em-{uuid4().hex}"
        call = dask.delayed(partial(_on_block, function, self._target), name=name)
        blocks = (self._chunks.map(itemgetter(index)) for index in range(self.rows.numblocks[0]))
        return [call(i, **vars(block), dask_key_name=(name, i)) for i, block in enumerate(blocks)]

    def _compute(self, tasks: list[Any]) -> Sequence[Any]:
        return dask.compute(*tasks, optimize_graph=False)

    def lazily(self, function: Callable[[Block], Array], dtype: str, width: int | None) -> Any:
        meta = self.layout.origin.put(np.empty((0,) if width is None else (0, 0), dtype))
        given = self.arrays.replace(weights=None, labels=None)
        indexed = [part for array in records.arrays(given) for part in (array, "nde"[: array.ndim])]
        of_arrays = partial(_of_arrays, function, given.map(np.ndim))
        return dask.array.blockwise(
            of_arrays, "n" if width is None else "nk", *indexed,
            new_axes={} if width is None else {"k": width}, concatenate=True, meta=meta,
            name=f"score-{uuid4().hex}",
        )  # fmt: skip


def _on_block(function: Callable[[int, Block], T], target: Target, index: int, **given: Any) -> T:
    block = validated(Block(**given))
    layout = Layout.of(block, target)
    with layout.place.active():
        return function(index, layout.moved(block))


def _of_arrays(function: Callable[[Block], Array], like: Block, *arrays: Array) -> Array:
    """The function of a block that has these arrays in the fields that `like` has."""
    remaining = iter(arrays)
    return function(like.map(lambda _: next(remaining)))


def _ignoring_position(function: Callable[[Block], T], _: int, block: Block) -> T:
    return function(block)
