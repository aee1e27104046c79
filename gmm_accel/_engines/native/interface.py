"""The records of ``kernels/interface.h``, which says what each field means.

The kernels check no bound. So every array crosses through `checked`, with the shape that they
will assume.
"""

import ctypes
from ctypes import c_double, c_int64
from enum import IntEnum
from functools import lru_cache
from typing import Any

import numpy as np

from ..._arrays.place import HOST

Scheme = IntEnum("Scheme", "DENSE DIAGONAL POWERS WHITENED NOISY_DENSE NOISY_DIAGONAL", start=0)
Wanted = IntEnum("Wanted", "LOG_DENSITY LABELS RESPONSIBILITIES SCORES BEST", start=0)
Status = IntEnum("Status", "RUNNING CONVERGED FAILED NEEDS_REPAIR REPAIRED", start=0)


def _fields(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class Array(ctypes.Structure):
    """A pointer and three strides. It keeps the array that it points into alive."""

    _fields_ = (("data", ctypes.c_void_p), *_fields(c_int64, "stride_0 stride_1 stride_2"))
    owner: np.ndarray


_NOTHING = Array()
_DTYPES = {name: np.dtype(name) for name in ("float32", "float64", "int32", "int64")}


def laid_out(array: Any, dtype: str) -> np.ndarray:
    """The array as a contiguous, aligned NumPy one. Those that Dask sends are often unaligned."""
    array = np.ascontiguousarray(HOST.put(array, dtype))
    return array if array.flags.aligned else array.copy()


def checked(
    array: np.ndarray | None, dtype: str, shape: tuple[int, ...], *,
    written: bool = False, strided: bool = False, shared: bool = False,
) -> Array:  # fmt: skip
    """The array as the kernels take it, if it is what they expect.

    Each member of the batch must be contiguous, unless it may be `strided`. If it may be `shared`,
    one entry along the second axis can stand for all the components.
    """
    if array is None:
        return _NOTHING
    if array.dtype != _DTYPES[dtype]:
        raise TypeError(f"A kernel expects {dtype}, but was given {array.dtype}.")
    if array.shape != shape and not (shared and array.shape == (shape[0], 1, *shape[2:])):
        raise ValueError(f"A kernel expects the shape {shape}, but was given {array.shape}.")
    flags = array.flags
    contiguous = flags.c_contiguous or (array.ndim > 1 and array[0].flags.c_contiguous)
    if not (flags.aligned and (strided or contiguous)):
        raise ValueError(f"A kernel cannot read an array with the strides {array.strides}.")
    if written and not flags.writeable:
        raise ValueError("A kernel cannot write to a read-only array.")
    pointer = Array(array.ctypes.data, *_in_elements(array.strides, array.shape, array.itemsize))
    pointer.owner = array
    return pointer


@lru_cache(maxsize=256)
def _in_elements(strides: tuple[int, ...], shape: tuple[int, ...], size: int) -> tuple[int, ...]:
    """An axis of length one gets a stride of zero, so that it broadcasts."""
    return tuple(step // size if n > 1 else 0 for step, n in zip(strides, shape, strict=True))


class _Record(ctypes.Structure):
    """Fields that are left out are zero, or point to nothing."""

    def __init__(self, **fields: Any) -> None:
        super().__init__(**fields)
        self._owners = fields  # ctypes copies each `Array`, without its owner


class Block(_Record):
    _fields_ = (
        *_fields(c_int64, "n_sets n_rows n_errors"),
        *_fields(Array, "rows weights labels errors"),
    )


class Model(_Record):
    _fields_ = (
        *_fields(c_int64, "scheme n_components n_columns n_scores n_features"),
        ("farthest", c_double),
        *_fields(Array, "means centres factors constants dof powers whitening sharpness"),
    )


class Sums(_Record):
    _fields_ = _fields(Array, "counts first second log_likelihood tails squares")


class Results(_Record):
    _fields_ = (*_fields(c_int64, "wanted n_best"), *_fields(Array, "log_density indices values"))


class Pairs(_Record):
    _fields_ = (
        ("n_slots", c_int64),
        *_fields(Array, "candidates values starts sorted log_density"),
    )


class Settings(_Record):
    _fields_ = (
        *_fields(c_int64, "volume shape orientation n_components n_columns accelerate aitken"),
        *_fields(c_double, "tol noise negligible cut farthest safe_shift ridge relative_floor"),
        *_fields(c_double, "enough_rows inflation"),
        *_fields(Array, "floor n_rows weight"),
    )


class Fits(_Record):
    _fields_ = _fields(Array, "parameters path_length max_step trace passes status repair")
