"""Choosing an engine, from the place and the size of the work alone."""

import os
from importlib.util import find_spec

from .._arrays.place import Place
from .._arrays.validation import check_choice
from .._core.parameters import Components
from .._core.statistics import Request
from .base import Engine, Pass
from .portable import Portable

ENGINES = ("portable", "numba", "triton")

# Under this many products of a row, a column and a component, loading Numba would not pay.
_TINY = 20_000


def obstacle(name: str, place: Place) -> str | None:
    """Why the named engine cannot run at a place, or None if it can."""
    if name == "numba" and not place.is_cpu:
        return "it needs NumPy arrays or CPU tensors"
    if name == "triton":
        if not (find_spec("torch") and find_spec("triton")):
            return "it needs torch and Triton, which come together in torch's CUDA builds"
        if not (place.is_cuda or (place.is_cpu and os.environ.get("TRITON_INTERPRET") == "1")):
            return "it needs CuPy arrays or CUDA tensors"
    return None


def choose_engine(name: str, place: Place, size: float, n_jobs: int | None = None) -> "Choice":
    """The named engine, or for "auto" the fastest on `size` = rows × columns × components."""
    check_choice("engine", name, ("auto", *ENGINES))
    if name == "auto":
        fused = "numba" if place.is_cpu else "triton"
        suits = size >= _TINY if place.is_cpu else not obstacle(fused, place)
        return Choice(_engine(fused if suits else "portable", n_jobs), Portable(n_jobs))
    if reason := obstacle(name, place):
        raise ValueError(f"engine={name!r} cannot run on {place}: {reason}. Use engine='auto'.")
    return Choice(_engine(name, n_jobs), None)


def _engine(name: str, n_jobs: int | None) -> Engine:
    if name == "numba":
        from .numba import Numba

        return Numba(n_jobs)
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
            work = "each row's own error_covariance" if request.noisy else "low-rank covariances"
            raise ValueError(f"engine={self.name!r} has no kernel for {work}. Use engine='auto'.")
        return self.second.prepare(components, request, place)
