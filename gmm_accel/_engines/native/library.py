"""Loading the widest build of the kernels that this processor can run."""

import ctypes
from ctypes import POINTER, c_bool, c_double, c_int64
from functools import cache
from typing import Any

from .builds import INSTRUCTION_SETS, LIBRARIES, library_name
from .interface import Array, Block, Fits, Model, Pairs, Results, Settings, Sums

_PASS = POINTER(Block), POINTER(Model), c_int64, c_int64, c_double
_FITS = POINTER(Block), POINTER(Settings), POINTER(Fits)
_SPARSE = POINTER(Block), POINTER(Model), POINTER(Pairs)
_SPARSE_RANGE = *_SPARSE, c_int64, c_int64
# The arguments of each function in kernels.cpp.
_SIGNATURES = {
    "gmm_accumulate": (*_PASS, c_bool, POINTER(Sums)),
    "gmm_score": (*_PASS, POINTER(Results)),
    "gmm_iterate": (*_FITS, POINTER(Array), c_int64, c_int64),
    "gmm_add_diagonal_pairs": (*_SPARSE_RANGE, c_double, POINTER(Array), POINTER(Array)),
    "gmm_sort_pairs": _SPARSE,
    "gmm_score_dense_pairs": _SPARSE_RANGE,
    "gmm_normalise_dense_pairs": (*_SPARSE_RANGE, c_double),
    "gmm_add_dense_pairs": (*_SPARSE_RANGE, POINTER(Sums)),
}


@cache
def why_unavailable() -> str | None:
    """Why the kernels cannot be loaded, or None if they can."""
    if not (LIBRARIES / library_name("baseline", "float64")).exists():
        return "this checkout's kernels are not built (run `pip install -e .` in it to build them)"
    try:
        for dtype in ("float64", "float32"):
            kernels(dtype)
    except (OSError, AttributeError) as error:  # the second: a library lacks a function
        return f"its kernels failed to load ({error}; install gmm-accel again to rebuild them)"
    return None


@cache
def runnable() -> tuple[str, ...]:
    """The instruction sets whose builds this processor can run, with the widest last."""
    count = _load("baseline", "float64").gmm_runnable_builds
    count.restype = c_int64
    return INSTRUCTION_SETS[: count()]


def kernels(dtype: str) -> ctypes.CDLL:
    """The functions for one dtype. ctypes releases the GIL around each call."""
    return _load(runnable()[-1], dtype)


@cache
def _load(instructions: str, dtype: str) -> ctypes.CDLL:
    library = ctypes.CDLL(str(LIBRARIES / library_name(instructions, dtype)))
    for name, arguments in _SIGNATURES.items():
        function = getattr(library, name)
        function.argtypes, function.restype, function.errcheck = arguments, c_bool, _check_memory
    return library


def _check_memory(succeeded: Any, *_: Any) -> Any:
    if not succeeded:
        raise MemoryError("There is no memory left for the native engine's scratch space.")
    return succeeded
