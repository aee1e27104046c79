"""What can be known of Triton without importing it.

That is whether its kernels can run on a device, and when a user is about to wait for its compiler.
"""

import os
import shutil
import sysconfig
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from .._arrays.backends import capability
from .._arrays.place import Place

_OLDEST = 80  # the first compute capability that Triton supports

_listener: ContextVar[Callable[[], None] | None] = ContextVar("listener", default=None)
_launched: set[Hashable] = set()


def cannot_run(place: Place) -> str | None:
    """Why the kernels cannot even be tried at a place."""
    if not _installed():
        return "it needs torch and Triton, also for CuPy arrays: pip install torch triton"
    if not (place.is_cuda or (place.is_cpu and os.environ.get("TRITON_INTERPRET") == "1")):
        return "it needs CuPy arrays or CUDA tensors"
    return None


def would_fail(place: Place) -> str | None:
    """Why trying them on this card would only end in an error."""
    torch = import_module("torch")
    if not torch.cuda.is_available():
        return "it needs a build of torch for the GPU"
    return (None if torch.version.hip else too_old(capability(place))) or missing_tools()


def too_old(capability: int) -> str | None:
    if capability >= _OLDEST:
        return None
    return f"it needs a card of sm_{_OLDEST} or later, and this is sm_{capability}"


@cache
def missing_tools() -> str | None:
    """What is missing to build Triton's launchers, which it compiles from C."""
    named = os.environ.get("CC")
    if not any(map(shutil.which, [named] if named else ["gcc", "clang"])):
        return "it needs a C compiler: install gcc or clang, or name one in CC"
    scheme = sysconfig.get_default_scheme().replace("posix_local", "posix_prefix")  # Debian's
    if not (Path(sysconfig.get_path("include", scheme)) / "Python.h").exists():
        return "it needs Python's C headers, which are in a package such as python3-dev"
    return None


@cache
def _installed() -> bool:
    return bool(find_spec("torch") and find_spec("triton"))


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
