"""The kernels' C interface: its structures, the checks on the arrays in them, and loading it.

``kernels/interface.h`` says what each field means. A field that is left out is zero, or points to
nothing. The kernels check no bounds, so every array reaches them through `checked`, with the shape
that they will assume.
"""

import ctypes
from ctypes import POINTER, Structure, c_bool, c_double, c_int64
from enum import IntEnum
from functools import cache, lru_cache
from typing import Any

import numpy as np

from ..._arrays.place import HOST
from ..._model import block as blocks
from .builds import INSTRUCTION_SETS, LIBRARIES, library_name

Scheme = IntEnum("Scheme", "DENSE DIAGONAL POWERS WHITENED NOISY_DENSE NOISY_DIAGONAL", start=0)
Output = IntEnum("Output", "LOG_DENSITY LABELS RESPONSIBILITIES SCORES BEST", start=0)
# A member's `Status`. NumPy compares plain integers much faster than an enum's members.
RUNNING, CONVERGED, FAILED, NEEDS_REPAIR, REPAIRED = range(5)


def _fields(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class Array(Structure):
    """A pointer and three strides. `owner` keeps the NumPy array alive, in any copy of this too."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("owner", ctypes.py_object),
        *_fields(c_int64, "stride_0 stride_1 stride_2"),
    )


class Block(Structure):
    _fields_ = (
        *_fields(c_int64, "n_sets n_rows n_errors"),
        *_fields(Array, "rows weights labels errors censored"),
    )


class Incomplete(Structure):
    _fields_ = (
        *_fields(Array, "means precisions mills_terms"),
        *_fields(c_int64, "n_mills_terms n_sweeps"),
        *_fields(c_double, "mills_centre far_tail"),
    )


class Model(Structure):
    _fields_ = (
        *_fields(c_int64, "scheme n_components n_columns n_scores n_features"),
        ("farthest", c_double),
        *_fields(Array, "means centres factors constants dof powers whitening sharpness"),
        ("incomplete", Incomplete),
    )


class Sums(Structure):
    _fields_ = _fields(Array, "counts first second log_likelihood tails squares")


class Results(Structure):
    _fields_ = (*_fields(c_int64, "output n_best"), *_fields(Array, "log_density indices values"))


class Pairs(Structure):
    _fields_ = (
        ("n_slots", c_int64),
        *_fields(Array, "candidates values starts sorted log_density"),
    )


class Tuning(Structure):
    _fields_ = (
        *_fields(c_int64, "cycle windows"),
        *_fields(c_double, "no_gain recent earlier last falling net_gain noisy_step"),
        *_fields(c_double, "least_max_step growth retreat empty admitted rows_for_a_size no_rows"),
        *_fields(c_int64, "measured_columns inner_rounds inner_rotations n_angle_fractions"),
        ("angle_fractions", Array),
    )


class Settings(Structure):
    _fields_ = (
        *_fields(c_int64, "volume shape orientation n_components n_columns accelerate aitken"),
        *_fields(c_double, "tol noise negligible cut farthest safe_shift ridge relative_floor"),
        *_fields(c_double, "enough_rows inflation"),
        *_fields(Array, "floor n_rows weight"),
        ("tuning", Tuning),
    )


class Progress(Structure):
    _fields_ = (
        *_fields(c_int64, "status passes path_length"),
        *_fields(c_double, "max_step objective"),
        *_fields(c_int64, "failed restarted"),
    )


class Fits(Structure):
    _fields_ = _fields(Array, "parameters trace progress")


DTYPES = {name: np.dtype(name) for name in ("float32", "float64", "int32", "int64")}
DTYPES["progress"] = np.dtype(Progress)

_PASS = POINTER(Block), POINTER(Model), c_int64, c_int64, c_double
_SPARSE = POINTER(Block), POINTER(Model), POINTER(Pairs)
_SPARSE_RANGE = *_SPARSE, c_int64, c_int64
# The arguments of each function in kernels.cpp.
_SIGNATURES = {
    "gmm_accumulate": (*_PASS, c_bool, POINTER(Sums)),
    "gmm_score": (*_PASS, POINTER(Results)),
    "gmm_iterate": (POINTER(Block), POINTER(Settings), POINTER(Fits), c_int64, c_int64, c_int64),
    "gmm_list_pairs": (*_SPARSE_RANGE, POINTER(Array)),
    "gmm_add_diagonal_pairs": (*_SPARSE_RANGE, c_double, POINTER(Sums)),
    "gmm_score_diagonal_pairs": _SPARSE_RANGE,
    "gmm_rank_pairs": (*_SPARSE_RANGE, c_double, POINTER(Results)),
    "gmm_sort_pairs": _SPARSE,
    "gmm_score_dense_pairs": _SPARSE_RANGE,
    "gmm_normalise_dense_pairs": (*_SPARSE_RANGE, c_double),
    "gmm_add_dense_pairs": (*_SPARSE_RANGE, POINTER(Sums)),
}


def checked(
    array: np.ndarray, dtype: str, shape: tuple[int, ...], *,
    written: bool = False, strided: bool = False, shared: int | None = None,
) -> Array:  # fmt: skip
    """The array as the kernels take it, if it is what they expect.

    Each member of the batch must be contiguous, unless it may be `strided`. Along the axis
    `shared`, one entry may stand for all.
    """
    if array.dtype != DTYPES[dtype]:
        raise TypeError(f"A kernel expects {dtype}, but was given {array.dtype}.")
    if array.shape != shape and (
        shared is None or array.shape != (*shape[:shared], 1, *shape[shared + 1 :])
    ):
        raise ValueError(f"A kernel expects the shape {shape}, but was given {array.shape}.")
    flags = array.flags
    contiguous = flags.c_contiguous or (array.ndim > 1 and array[0].flags.c_contiguous)
    if not (flags.aligned and (strided or contiguous)):
        raise ValueError(f"A kernel cannot read an array with the strides {array.strides}.")
    if written and not flags.writeable:
        raise ValueError("A kernel cannot write to a read-only array.")
    strides = _in_elements(array.strides, array.shape, array.itemsize)
    return Array(array.ctypes.data, array, *strides)


@lru_cache(maxsize=256)
def _in_elements(strides: tuple[int, ...], shape: tuple[int, ...], size: int) -> tuple[int, ...]:
    """An axis of length one gets a stride of zero, so that it broadcasts."""
    return tuple(step // size if n > 1 else 0 for step, n in zip(strides, shape, strict=True))


def laid_out(array: Any, dtype: str) -> np.ndarray:
    """The array as a contiguous, aligned NumPy one. Those that Dask sends are often unaligned."""
    array = np.ascontiguousarray(HOST.put(array, dtype))
    return array if array.flags.aligned else array.copy()


def checked_block(block: blocks.Block, dtype: str, n_columns: int) -> Block:
    """The block as the kernels take it. It is copied only if unaligned or of another dtype."""
    n_sets, n_rows = block.rows.shape[:2]

    def field(values: Any, *shape: int) -> Array:
        values = HOST.put(values, dtype)
        values = values if values.flags.aligned else values.copy()
        return checked(values, dtype, (n_sets, n_rows, *shape), strided=True)

    found = Block(n_sets=n_sets, n_rows=n_rows, rows=field(block.rows, n_columns))
    if block.weights is not None:
        found.weights = field(block.weights)
    if block.labels is not None:
        found.labels = field(block.labels)
    if block.censored is not None:
        found.censored = field(block.censored, n_columns)
    if block.errors is not None:
        found.n_errors = n_columns ** (block.errors.ndim - 2)
        found.errors = field(HOST.put(block.errors).reshape(n_sets, n_rows, -1), found.n_errors)
    return found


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
