"""Checks of the types and shapes of what users pass in. None of them reads a whole table."""

import math
import numbers
from collections.abc import Collection
from typing import Any

import numpy as np

from .frames import frame_values, is_series
from .place import Array, Place, backend_of, cast, dtype_of


def as_array(value: Any, name: str, *, are_rows: bool = False) -> Array:
    """A real array of a known backend, with NaN for what is masked. Frames give NumPy's."""
    if type(value) is np.ndarray and value.dtype.char in "fd":  # by far the commonest
        return value
    # A frame's columns pass for attributes, so only its type is asked.
    backend = backend_of(value)
    if hasattr(type(value), "nnz") or (backend == "torch" and "sparse" in str(value.layout)):
        raise TypeError(f"{name} is sparse, and a mixture needs dense rows. Convert it first.")
    if backend in (None, "numpy"):
        of_frame = frame_values(value, name, are_rows=are_rows)
        value = _as_numpy(value if of_frame is None else of_frame, name)
    elif type(value).__name__ == "MaskedTensor":
        data = value.get_data()
        value = cast(data, working_dtype(dtype_of(data), Place.of(data))).where(
            value.get_mask(), math.nan
        )
    if dtype_of(value).startswith("complex"):
        raise ValueError(
            f"Complex data not supported: give the real and imaginary parts of {name} as columns."
        )
    return value


def _as_numpy(value: Any, name: str) -> np.ndarray:
    if isinstance(value, np.ma.MaskedArray):
        return np.ma.filled(value.astype(np.result_type(value.dtype, np.float32)), np.nan)
    try:
        array = np.asarray(value)
        if array.dtype.kind in "OSU" or array.dtype == np.longdouble:
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name} must be a table of numbers: {error}") from error
    if array.dtype.kind not in "biufc":
        raise TypeError(f"{name} must hold numbers; its dtype is {array.dtype}.")
    return array


def as_rows(value: Any, name: str = "X", *, ndim: Collection[int] = (2,)) -> Array:
    """An array of rows by columns, or a stack of them, that has columns. A series is one."""
    rows = as_array(value, name, are_rows=True)
    rows = rows[:, None] if rows.ndim == 1 and is_series(value) else rows
    check_table_shape(tuple(rows.shape), name, ndim)
    return rows


def check_table_shape(shape: tuple[int, ...], name: str, ndim: Collection[int] = (2,)) -> None:
    if len(shape) not in ndim:
        layouts = {2: "(rows, columns)", 3: "(data sets, rows, columns)"}
        hint = f" Reshape your data: {name}.reshape(-1, 1) is one column." * (len(shape) == 1)
        wanted = " or ".join(layouts[count] for count in ndim)
        raise ValueError(f"{name} must have shape {wanted}; got {shape}.{hint}")
    if shape[-1] == 0:
        raise ValueError(
            f"{name} has 0 feature(s) (shape={shape}) while a minimum of 1 is required."
        )


def one_for_each_row(value: Any, shape: tuple[int, ...], name: str) -> Array | None:
    """One number for each row of a table whose leading axes have `shape`."""
    if value is None:
        return None
    values = as_array(value, name)
    if values.ndim == 0:
        return Place.of(values).xp.broadcast_to(values, shape)
    check_shape(values, shape, name)
    return values


def check_shape(array: Array, shape: tuple[int, ...], name: str) -> None:
    if tuple(array.shape) != shape:
        raise ValueError(f"{name} must have shape {shape}; got {tuple(array.shape)}.")


def check_width(found: int, expected: int, owner: str) -> None:
    if found != expected:
        raise ValueError(
            f"X has {found} features, but {owner} is expecting {expected} features as input."
        )


def working_dtype(dtype: str, place: Place) -> str:
    """The dtype in which values of `dtype` are computed on, and results returned, at a place."""
    return "float32" if dtype in ("float16", "bfloat16", "float32") else place.wide


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if not isinstance(value, str | bool | np.bool_) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def check_number(
    name: str, value: Any, lowest: float, *, whole: bool = False, auto: bool = False
) -> None:
    """Refuse all but a finite number of at least `lowest`, or "auto" where that is allowed."""
    if auto and isinstance(value, str) and value == "auto":
        return
    number: Any = value
    known = isinstance(value, numbers.Integral if whole else numbers.Real)
    if not known or isinstance(value, bool) or not lowest <= number < math.inf:
        wanted = "'auto' or " * auto + ("an integer" if whole else "a number")
        raise ValueError(f"{name} must be {wanted} of at least {lowest}; got {value!r}.")
