"""Choosing an engine, from the place of the work alone."""

import warnings
from functools import cache

from .._arrays.place import Place
from .._arrays.validation import check_choice
from .._model.components import Components, Engine, Pass
from .._model.statistics import Request
from . import cards
from .guarded import Guarded, failure
from .native import Native
from .native.library import why_unavailable
from .portable import Portable

ENGINES = ("portable", "native", "triton")
ENGINE_NAMES = ("auto", *ENGINES)


def obstacle(name: str, place: Place) -> str | None:
    """Why the named engine cannot run at a place, or None if it can."""
    if name == "native":
        return why_unavailable() if place.is_cpu else "it needs NumPy arrays or CPU tensors"
    return cards.cannot_run(place) if name == "triton" else None


def why_not_triton(place: Place) -> str | None:
    """Why "auto" does not take Triton on a device, or None if it does."""
    if reason := cards.cannot_run(place) or cards.would_fail(place):
        return reason
    return (cause := failure(place)) and f"it failed earlier ({cause})"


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
    return Choice(_engine(name, n_jobs), None)


@cache
def _has_native() -> bool:
    """It is cached, so that a process is warned once."""
    if reason := why_unavailable():
        message = f"The native engine cannot run: {reason}. The slower portable one takes over."
        warnings.warn(message, stacklevel=2)
    return reason is None


def _engine(name: str, n_jobs: int | None) -> Engine:
    if name == "native":
        return Native(n_jobs)
    if name == "triton":
        from .triton import Triton

        return Triton()
    return Portable(n_jobs)


class Choice:
    """An engine, and one to take over what it does not support. One that was named has none."""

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
