"""The CPU engines' threads, and cutting a pass into tasks for them.

The pool is safe under fork and for concurrent callers. Work is counted in multiply-adds.
"""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple, TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_controller = cache(ThreadpoolController)
_limiting_blas = threading.Lock()

TASK_WORK = 2**22  # what it costs to prepare a task in Python, which one thread does at a time
CALL_WORK = 2**29  # the most for one call, since Python sees Ctrl-C only between calls
MOST_TASKS = 64  # enough for the cores of a large machine
_TILE_ROWS = 256  # the fewest rows in a task
_TOTALS_ROWS = 512  # clearing and adding up a task's own sums costs as much as so many rows
_NEGLIGIBLE = 16  # a task's own cost does not matter beside so many times as much work


def thread_count(n_jobs: int | None) -> int:
    """The threads to use. By default, one for each available core, up to OMP_NUM_THREADS."""
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return max(1, min(_cores(), int(limit))) if limit.isdecimal() else _cores()


@cache
def _cores() -> int:
    from joblib import cpu_count  # it knows of affinity masks and container quotas

    return cpu_count()


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, thread_name_prefix="gmm_accel")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a child has none of the threads


def in_order(
    function: Callable[[Item], Result], tasks: Sequence[Item], n_jobs: int | None
) -> Iterator[Result]:
    """The results in the order of the tasks. The caller is one of the threads."""
    if len(tasks) <= 1 or (threads := thread_count(n_jobs)) == 1:
        yield from map(function, tasks)
        return
    results: deque[Future[Result]] = deque(Future() for _ in tasks)
    waiting = deque(zip(tasks, results, strict=True))

    def run_one() -> bool:
        try:
            task, result = waiting.popleft()
        except IndexError:
            return False
        try:
            result.set_result(function(task))
        except Exception as error:
            result.set_exception(error)
        return True

    def run_all() -> None:
        while run_one():
            pass

    try:
        for _ in range(min(threads, len(tasks)) - 1):
            _pool(threads - 1).submit(run_all)
        while results:
            if results[0].done() or not run_one():
                yield results.popleft().result()
    finally:
        waiting.clear()


@contextmanager
def serial_blas() -> Iterator[None]:
    """A context in which NumPy's BLAS has one thread.

    After a threaded call, however small, its threads spin for about a tenth of a second. An M step
    between two passes would thereby halve the speed of the next pass. The limit is global, so of
    several fits at once, only the first sets and lifts it.
    """
    if not _limiting_blas.acquire(blocking=False):
        yield
        return
    try:
        with _controller().limit(limits=1, user_api="blas"):
            yield
    finally:
        _limiting_blas.release()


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
