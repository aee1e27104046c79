"""Choosing an engine, from the place and the size of the work alone."""

import os
import warnings
from importlib.util import find_spec
from typing import Any

from .._arrays.place import Array, Place
from .._arrays.validation import check_choice
from .._core.parameters import Components
from .._core.statistics import Block, Statistics
from .base import Engine, Wanted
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


def choose_engine(name: str, place: Place, size: float, n_jobs: int | None = None) -> Engine:
    """The named engine, or for "auto" the fastest on `size` = rows × columns × components."""
    check_choice("engine", name, ("auto", *ENGINES))
    if name == "auto":
        if place.is_cuda and not obstacle("triton", place):
            return _TritonOrPortable()
        name = "numba" if place.is_cpu and size >= _TINY else "portable"
    if reason := obstacle(name, place):
        raise ValueError(f"engine={name!r} cannot run on {place}: {reason}. Use engine='auto'.")
    if name == "numba":
        from .numba import Numba

        return Numba(n_jobs)
    return _triton() if name == "triton" else Portable(n_jobs)


def _triton() -> Engine:
    from .triton import Triton

    return Triton()


class _TritonOrPortable:
    """Triton, until a kernel fails to compile or launch."""

    name = "triton"

    def accumulate(
        self, block: Block, components: Components, centres: Array = None, hard: bool = False
    ) -> Statistics:
        return self._call("accumulate", block, components, centres, hard)

    def score(self, rows: Array, components: Components, wanted: Wanted) -> Array:
        return self._call("score", rows, components, wanted)

    def _call(self, method: str, *arguments: Any) -> Any:
        if self.name == "triton":
            try:
                return getattr(_triton(), method)(*arguments)
            except Exception as error:  # compilers, drivers and imports share no narrower class
                self.name = "portable"
                warnings.warn(
                    f"The Triton kernels failed ({type(error).__name__}: {error}), so the "
                    "portable engine takes over. Pass engine='portable' to silence this.",
                    stacklevel=2,
                )
        return getattr(Portable(), method)(*arguments)
