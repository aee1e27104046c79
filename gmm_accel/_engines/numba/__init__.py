"""The numba engine: one fused, vectorised pass on the CPU's threads."""

from collections.abc import Callable
from functools import cache
from threading import get_ident
from typing import NamedTuple

import numpy as np

from ..._arrays import records
from ..._arrays.place import HOST, Array, Place, dtype_of
from ..._core.expectation import FARTHEST, FITTING_CUT, SCORING_CUT
from ..._core.forms import DENSE
from ..._core.parameters import Components
from ..._core.statistics import Block, Statistics
from ..base import Wanted
from ..threads import in_order, thread_count
from .arrangement import arrange
from .kernels import kernel, scratch
from .vectors import DEPTH, REGISTER_BYTES

_TASK_WORK = 2**23  # the least that is worth handing to a thread, in multiply-adds
_MOST_TASKS = 64
_TASK_ROWS = 4096  # the fewest that pay for a task's own totals


class _Task(NamedTuple):
    members: slice
    span: slice

    def part_of(self, values: Array, dtype: str) -> np.ndarray:
        """This task's rows or weights; they are copied only if they have another dtype."""
        return HOST.put(values[self.members if values.shape[0] > 1 else slice(1), self.span], dtype)


class Numba(NamedTuple):
    n_jobs: int | None = None

    @property
    def name(self) -> str:
        return "numba"

    def accumulate(
        self, block: Block, components: Components, centres: Array = None, hard: bool = False
    ) -> Statistics:
        dtype, model = dtype_of(components.means), arrange(components, centres, hard)
        limits = np.array([[FITTING_CUT[dtype], FARTHEST[dtype]]], dtype)
        run, workspace = kernel("accumulate", dtype), _workspace(components)

        def work(task: _Task) -> Statistics:
            members, rows = task.members, task.part_of(block.rows, dtype)
            weights = limits[:0] if block.weights is None else task.part_of(block.weights, dtype)
            sums = model.no_sums(members.stop - members.start)
            own = [part[members] for part in (*model.arrays, model.centres)]
            run(rows, weights, *own, limits, model.scheme, hard, workspace(get_ident()), *sums)
            return sums

        tasks, groups = _tasks(block.rows, components), []
        for task, sums in zip(tasks, in_order(work, tasks, thread_count(self.n_jobs)), strict=True):
            if task.span.start == 0:
                groups.append(sums)
            else:
                records.apply(np.ndarray.__iadd__, groups[-1], sums)
        total = model.statistics(records.concatenate(groups))
        return records.transfer(total, Place.of(components.means))

    def score(self, rows: Array, components: Components, wanted: Wanted) -> Array:
        dtype, model = dtype_of(components.means), arrange(components)
        (batch, n_components), n_rows = components.constants.shape, rows.shape[1]
        limits = np.array([[SCORING_CUT[dtype], FARTHEST[dtype]]], dtype)
        run, workspace = kernel("score", dtype), _workspace(components)
        results = {  # the kernel skips those that are empty
            "log_density": np.empty((batch, n_rows * (wanted == "log_density")), dtype),
            "labels": np.empty((batch, n_rows * (wanted == "labels")), np.int64),
            "responsibilities": np.empty(
                (batch, n_rows * (wanted == "responsibilities"), n_components), dtype
            ),
        }

        def work(task: _Task) -> None:
            outputs = [result[task] for result in results.values()]
            own = [part[task.members] for part in model.arrays]
            block = task.part_of(rows, dtype)
            run(block, *own, limits, model.scheme, workspace(get_ident()), *outputs)

        list(in_order(work, _tasks(rows, components), thread_count(self.n_jobs)))
        return Place.of(rows).put(results[wanted])


def _workspace(components: Components) -> Callable[[int], tuple[np.ndarray, ...]]:
    """Gives each thread its scratch matrices.

    A tile has enough rows to repay the sums across lanes, and few enough to stay in the cache.
    """
    (_, n_components, n_features), dtype = components.means.shape, dtype_of(components.means)
    pack_bytes = DEPTH * REGISTER_BYTES
    row_bytes = min(2048, max(1024, 2**20 // (n_components + 2 * n_features)))
    size = round(row_bytes / pack_bytes) * pack_bytes // np.dtype(dtype).itemsize
    return cache(lambda thread: scratch(n_components, n_features, size, dtype))


def _tasks(rows: Array, components: Components) -> list[_Task]:
    """Equal tasks, cut by the sizes alone, so that the threads never change the order of sums."""
    (batch, n_components, n_features), n_rows = components.means.shape, rows.shape[1]
    column_work = n_features + 4 if components.form is DENSE else 4
    row_work = n_components * (n_features * column_work + 32)

    def pieces(most: float) -> int:
        return 1 << (int(min(max(most, 1), _MOST_TASKS)).bit_length() - 1)

    across = pieces(min(n_rows * row_work / _TASK_WORK, n_rows / _TASK_ROWS))
    down = min(batch, pieces(min(batch * n_rows * row_work / _TASK_WORK, _MOST_TASKS) / across))
    return [
        _Task(
            slice(batch * i // down, batch * (i + 1) // down),
            slice(n_rows * j // across, n_rows * (j + 1) // across),
        )
        for i in range(down)
        for j in range(across)
    ]
