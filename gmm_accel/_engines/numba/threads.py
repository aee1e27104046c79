"""A thread pool for serial kernels. Numba's own is unsafe under fork and concurrent callers."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")


def thread_count(n_jobs: int | None) -> int:
    """The threads to use. By default, all that the process may, within OMP_NUM_THREADS."""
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
    function: Callable[[Task], Result], tasks: Sequence[Task], threads: int
) -> Iterator[Result]:
    """The results in the order of the tasks, with only a few held at any time."""
    if threads == 1 or len(tasks) == 1:
        yield from map(function, tasks)
        return
    running: deque[Future[Result]] = deque()
    try:
        for task in tasks:
            running.append(_pool(threads).submit(function, task))
            if len(running) > 2 * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        for future in running:
            future.cancel()
