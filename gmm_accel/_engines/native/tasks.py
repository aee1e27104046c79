"""Cutting a pass into tasks for the threads. Work is counted in multiply-adds."""

import math
from typing import NamedTuple

TASK_WORK = 2**22  # what it costs to prepare a task in Python, which one thread does at a time
CALL_WORK = 2**29  # the most for one call, since Python sees Ctrl-C only between calls
MOST_TASKS = 64  # enough for the cores of a large machine
_TILE_ROWS = 256  # the fewest rows in a task
_TOTALS_ROWS = 512  # clearing and adding up a task's own sums costs as much as so many rows
_NEGLIGIBLE = 16  # a task's own cost does not matter beside so many times as much work


class Task(NamedTuple):
    members: slice
    spans: list[slice]  # of the rows, one for each call

    @property
    def n_members(self) -> int:
        return self.members.stop - self.members.start


def cut(batch: int, n_rows: int, row_work: int, totals: bool = True) -> list[Task]:
    """Equal tasks, cut by the sizes alone, so that the threads never change the order of sums."""
    work = batch * n_rows * row_work
    if work < 4 * TASK_WORK:
        return [Task(slice(0, batch), [slice(0, n_rows)])]
    across = count_tasks(n_rows * row_work, TASK_WORK + totals * _TOTALS_ROWS * row_work)
    across = min(across, pieces(n_rows / _TILE_ROWS))
    down = min(batch, pieces(count_tasks(work) / across))
    n_calls = 1 + min(work // (down * across * CALL_WORK), n_rows // (across * _TILE_ROWS))
    spans = split(n_rows, across * n_calls)
    return [
        Task(members, spans[first : first + n_calls])
        for members in split(batch, down)
        for first in range(0, len(spans), n_calls)
    ]


def count_tasks(work: int, cost: int = TASK_WORK) -> int:
    """On as many threads, t tasks take work / t + t · cost, which is least at the square root."""
    return pieces(max(math.sqrt(work / cost), work / (_NEGLIGIBLE * cost)))


def split(count: int, n_parts: int) -> list[slice]:
    return [slice(count * i // n_parts, count * (i + 1) // n_parts) for i in range(n_parts)]


def pieces(most: float) -> int:
    """A power of two, which threads share evenly."""
    return 1 << (int(min(max(most, 1), MOST_TASKS)).bit_length() - 1)


def pair_work(n_columns: int, dense: bool) -> int:
    """What one row and one component cost in a pass."""
    return n_columns * (n_columns + 4 if dense else 4) + 32
