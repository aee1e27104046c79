"""Cutting a pass into tasks, and giving each thread its scratch memory."""

import math
from collections.abc import Callable, Iterator, Sequence
from threading import get_ident
from typing import Any, NamedTuple

import numpy as np

from ..._arrays.place import HOST, Array
from ..threads import Result, in_order, thread_count
from .tiles import Scratch, scratch

TASK_WORK = 2**23  # the least that is worth handing to a thread, in multiply-adds
MOST_TASKS = 64
_TILE_ROWS = 256
# A task's own totals cost as much as so many rows, and one thread adds them all. So t tasks on t
# threads take N / t + t times this, which is least at the root. Past 4,096 rows a task it is noise.
_TOTALS_ROWS, _AMPLE_ROWS = 512, 4096


class Task(NamedTuple):
    members: slice
    span: slice

    def part_of(self, values: Array, dtype: str) -> np.ndarray:
        """This task's part of a block's field; it is copied only if it has another dtype."""
        if values is None:
            return np.empty((0, 0), dtype)
        return HOST.put(values[self.members if values.shape[0] > 1 else slice(1), self.span], dtype)


class Workers:
    """The threads of one engine, each with scratch memory that lasts as long as the engine."""

    def __init__(self, n_jobs: int | None) -> None:
        self.n_jobs = n_jobs
        self._scratch: dict[int, tuple[Any, Scratch]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Workers, (self.n_jobs,)

    @property
    def count(self) -> int:
        return thread_count(self.n_jobs)

    def run(self, work: Callable[[Any], Result], tasks: Sequence[Any]) -> Iterator[Result]:
        return in_order(work, tasks, self.count)

    def scratch(self, use: Any, *sizes: Any) -> Scratch:
        """The calling thread's. Stages rely on its zeros, so each `use` begins with new ones."""
        key, held = self._scratch.get(get_ident(), (None, None))
        if held is None or key != (use, sizes):
            held = scratch(*sizes)
            self._scratch[get_ident()] = (use, sizes), held
        return held


def cut(batch: int, n_rows: int, row_work: int, totals: bool = True) -> list[Task]:
    """Equal tasks, cut by the sizes alone, so that the threads never change the order of sums."""
    affordable = max(math.sqrt(n_rows / _TOTALS_ROWS), n_rows / _AMPLE_ROWS)
    most = affordable if totals else n_rows / _TILE_ROWS
    across = pieces(min(n_rows * row_work / TASK_WORK, most))
    down = min(batch, pieces(min(batch * n_rows * row_work / TASK_WORK, MOST_TASKS) / across))
    return [
        Task(
            slice(batch * i // down, batch * (i + 1) // down),
            slice(n_rows * j // across, n_rows * (j + 1) // across),
        )
        for i in range(down)
        for j in range(across)
    ]


def pieces(most: float) -> int:
    """A power of two, which threads share evenly."""
    return 1 << (int(min(max(most, 1), MOST_TASKS)).bit_length() - 1)
