"""Choosing an engine for a device, and falling back to the portable one."""

import sys
import warnings
from collections.abc import Callable
from functools import cache, cached_property
from typing import TypeVar

from .._arrays.backends import device_name
from .._arrays.place import Array, Place
from .._arrays.validation import check_choice
from .._model.block import Block
from .._model.components import Components, Engine, Pass, Wanted
from .._model.statistics import Request, Statistics
from . import cards
from .native import Native
from .native.library import why_unavailable
from .portable import Portable

ENGINES = ("portable", "native", "triton")
ENGINE_NAMES = ("auto", *ENGINES)

T = TypeVar("T")

_failures: dict[str, str] = {}  # by device: how Triton failed there, earlier in this process


def obstacle(name: str, place: Place) -> str | None:
    """Why the named engine cannot run at a place, or None if it can."""
    if name == "native":
        return why_unavailable() if place.is_cpu else "it needs NumPy arrays or CPU tensors"
    return cards.cannot_run(place) if name == "triton" else None


def why_not_triton(place: Place) -> str | None:
    """Why "auto" does not take Triton on a device, or None if it does."""
    if reason := cards.cannot_run(place) or cards.would_fail(place):
        return reason
    return (cause := _failure(place)) and f"it failed earlier ({cause})"


def choose_engine(name: str, place: Place, n_jobs: int | None = None) -> "Choice":
    """The named engine, or for "auto" the fastest."""
    check_choice("engine", name, ENGINE_NAMES)
    if name == "auto":
        portable = Portable(n_jobs)
        if place.is_cuda and not why_not_triton(place):
            return Choice(Guarded(place, portable), portable)
        return Choice(Native(n_jobs) if place.is_cpu and _has_native() else portable, portable)
    if reason := obstacle(name, place):
        raise ValueError(f"engine={name!r} cannot run on {place}: {reason}. Use engine='auto'.")
    if name == "triton":
        from .triton import Triton

        return Choice(Triton(), None)
    return Choice(Native(n_jobs) if name == "native" else Portable(n_jobs), None)


@cache
def _has_native() -> bool:
    """Cached, so that a process is warned only once."""
    if reason := why_unavailable():
        message = f"The native engine cannot run: {reason}. The slower portable one takes over."
        warnings.warn(message, stacklevel=2)
    return reason is None


class Choice:
    """An engine, and a second for what it does not support, unless the user named the first."""

    def __init__(self, first: Engine, second: Engine | None) -> None:
        self.first, self.second = first, second

    @property
    def name(self) -> str:
        return self.first.name

    def supports(self, components: Components, request: Request) -> bool:
        """Whether the first engine does."""
        return self.first.supports(components, request)

    def prepare(self, components: Components, request: Request, place: Place) -> Pass:
        if self.supports(components, request):
            return self.first.prepare(components, request, place)
        if self.second is None:
            work = "each row's own error_covariance" if request.observation == "noisy" else ""
            raise ValueError(
                f"engine={self.name!r} has no kernel for {work or components.description}. "
                "Use engine='auto'."
            )
        return self.second.prepare(components, request, place)


class Guarded:
    """Triton as "auto" uses it: checked at first use, and given up for the process if it fails."""

    def __init__(self, place: Place, fallback: Engine) -> None:
        self._place, self.fallback = place, fallback

    @property
    def name(self) -> str:
        return self.fallback.name if _failure(self._place) else "triton"

    @cached_property
    def triton(self) -> Engine:
        from .triton.trial import CheckedTriton  # a broken install may fail even here

        return CheckedTriton()

    def supports(self, components: Components, request: Request) -> bool:
        return bool(attempt(self._place, lambda: self.triton.supports(components, request)))

    def prepare(self, components: Components, request: Request, place: Place) -> Pass:
        return _GuardedPass(self, components, request, place)


class _GuardedPass:
    """A pass that gives a block to the fallback if Triton fails on it."""

    def __init__(
        self, engine: Guarded, components: Components, request: Request, place: Place
    ) -> None:
        self._engine, self._place, self._given = engine, place, (components, request, place)

    def accumulate(self, block: Block) -> Statistics:
        found = attempt(self._place, lambda: self._fused.accumulate(block))
        return self._fallback.accumulate(block) if found is None else found

    def score(self, block: Block, wanted: Wanted) -> Array:
        found = attempt(self._place, lambda: self._fused.score(block, wanted))
        return self._fallback.score(block, wanted) if found is None else found

    @cached_property
    def _fused(self) -> Pass:
        return self._engine.triton.prepare(*self._given)

    @cached_property
    def _fallback(self) -> Pass:
        return self._engine.fallback.prepare(*self._given)


def _failure(place: Place) -> str | None:
    return _failures.get(device_name(place.device))


def attempt(place: Place, work: Callable[[], T]) -> T | None:
    """The result of some work with Triton, or None if Triton has been given up here."""
    if _failure(place):
        return None
    try:
        return work()
    except Exception as error:  # compilers, drivers and imports share no narrower class
        if not _is_tritons_fault(error):
            raise
        cause = f"{type(error).__name__}: {error}"
        if _failures.setdefault(device_name(place.device), cause) is cause:  # once among threads
            warnings.warn(
                f"The Triton kernels failed ({cause}), so the portable engine takes over for the "
                "rest of this process. Pass engine='portable' to silence this.",
                stacklevel=2,
            )
    return None


def _is_tritons_fault(error: Exception) -> bool:
    """Running out of memory is not."""
    torch = sys.modules.get("torch")
    return not isinstance(error, (MemoryError, torch.OutOfMemoryError) if torch else MemoryError)
