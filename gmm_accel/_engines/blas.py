"""Keeping NumPy's BLAS out of the way of the engines' threads.

After a threaded call, however small, its threads spin for about a tenth of a second. An M step
between two passes would thereby halve the speed of the next pass.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_controller = cache(ThreadpoolController)
_owner = threading.Lock()


@contextmanager
def serial_blas() -> Iterator[None]:
    """The limit is global, so of several fits at once, only the first sets and lifts it."""
    if not _owner.acquire(blocking=False):
        yield
        return
    try:
        with _controller().limit(limits=1, user_api="blas"):
            yield
    finally:
        _owner.release()
