"""Telling whoever waits for a fit that kernels are being compiled."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_listener: ContextVar[Callable[[], None] | None] = ContextVar("listener", default=None)
_launched: set[Hashable] = set()


@contextmanager
def on_first_compile(listener: Callable[[], None] | None) -> Iterator[None]:
    """A context in which the listener is called once, before the first new kernel is compiled."""
    token = _listener.set(listener or _listener.get())
    try:
        yield
    finally:
        _listener.reset(token)


def before_launch(variant: Hashable) -> None:
    if variant not in _launched:
        _launched.add(variant)
        if listener := _listener.get():
            _listener.set(None)
            listener()
