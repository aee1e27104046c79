"""The CPU engines' threads: a pool that is safe under fork and for concurrent callers."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

Task = TypeVar("Task")
Result = TypeVar("Result")

_controller = cache(ThreadpoolController)
_limiting_blas = threading.Lock()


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
    function: Callable[[Task], Result], tasks: Sequence[Task], n_jobs: int | None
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
