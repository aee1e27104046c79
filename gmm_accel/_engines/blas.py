"""Keeping NumPy's BLAS out of the way of the numba engine's threads.

After a threaded call, however small, its threads spin for about a tenth of a second. An M step
between two passes would thereby halve the speed of the next pass.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_controller = cache(ThreadpoolController)


class _Limit:
    """The limit is global, so the first fit to begin sets it and the last to end lifts it."""

    def __init__(self) -> None:
        self._lock, self._stack, self._users = threading.Lock(), ExitStack(), 0

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._stack.enter_context(_controller().limit(limits=1, user_api="blas"))
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._stack.close()

    def unlock(self) -> None:
        self._lock = threading.Lock()


serial_blas = _Limit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=serial_blas.unlock)
