"""Checks of the types and shapes of what users pass in, and reading data frames.

A data frame or series may be of any library that narwhals knows, such as pandas, polars and Arrow.
"""

import math
import numbers
import sys
from collections.abc import Collection
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import is_pandas_like_dataframe, is_pandas_like_index

from .place import Array, Place, backend_of, cast, dtype_of


def as_array(value: Any, name: str, *, are_rows: bool = False) -> Array:
    """A real array of a known backend, with NaN for what is masked. Frames give NumPy's."""
    if type(value) is np.ndarray and value.dtype.char in "fd":  # by far the commonest
        return value
    # A frame with a column named "nnz" has that attribute too, so the type is checked.
    backend = backend_of(value)
    if hasattr(type(value), "nnz") or (backend == "torch" and "sparse" in str(value.layout)):
        raise TypeError(f"{name} is sparse, and a mixture needs dense rows. Convert it first.")
    if backend in (None, "numpy"):
        of_frame = frame_values(value, name, are_rows=are_rows)
        value = _as_numpy(value if of_frame is None else of_frame, name)
    elif type(value).__name__ == "MaskedTensor":
        data = value.get_data()
        data = cast(data, working_dtype(dtype_of(data), Place.of(data)))
        value = data.where(value.get_mask(), math.nan)
    if dtype_of(value).startswith("complex"):
        raise ValueError(
            f"Complex data not supported: give the real and imaginary parts of {name} as columns."
        )
    return value


def _as_numpy(value: Any, name: str) -> np.ndarray:
    if isinstance(value, np.ma.MaskedArray):
        return np.ma.filled(value.astype(np.result_type(value.dtype, np.float32)), np.nan)
    if (jax := sys.modules.get("jax")) and isinstance(value, jax.core.Tracer):
        raise TypeError(
            f"{name} is a traced JAX array, which has no values yet. JAX arrays are read through "
            "NumPy, so call this outside jit, grad and vmap, or through jax.pure_callback."
        )
    try:
        array = np.asarray(value)
        if array.dtype.kind in "OSU" or array.dtype == np.longdouble:
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise _reworded(error, f"{name} must be a table of numbers: {error}") from error
    if array.dtype.type.__module__ == "ml_dtypes":  # bfloat16 and the other short types of JAX
        return array.astype(np.float32)
    if array.dtype.kind not in "biufc":
        raise TypeError(f"{name} must hold numbers; its dtype is {array.dtype}.")
    return array


def _reworded(error: Exception, message: str) -> Exception:
    """Of the plain class, since another library's subclass may not take a message."""
    return (TypeError if isinstance(error, TypeError) else ValueError)(message)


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


def feature_names(table: Any) -> list[str] | None:
    """Its column names, if all of those are strings."""
    names = column_names(table)
    return names if names and all(isinstance(name, str) for name in names) else None


def column_names(table: Any) -> list[Any] | None:
    """A data frame's column names, or the name of a series that has one."""
    if backend_of(table):
        return None
    if is_pandas_like_dataframe(table):  # narwhals refuses names that repeat
        return list(table.columns)
    if isinstance(found := _wrapped(table), nw.Series):
        return None if found.name in (None, "") else [found.name]
    return None if found is None else list(found.collect_schema())


def is_series(value: Any) -> bool:
    return isinstance(_wrapped(value), nw.Series)


def heading(table: Any) -> Any:
    """A data frame of the table's own library that has its columns, but need not have its rows."""
    if is_pandas_like_dataframe(table):
        return table
    found = _wrapped(table)
    if isinstance(found, nw.LazyFrame):
        found = found.head(0).collect()
    return (found.to_frame() if isinstance(found, nw.Series) else found).to_native()


def frame_values(table: Any, name: str, *, are_rows: bool) -> np.ndarray | None:
    """Its numbers, with NaN for nulls; or None if it is no data frame or series.

    If they `are_rows`, unordered categories are refused, since their codes have no distances.
    """
    if (found := _wrapped(table)) is None:
        return None
    frame = found.to_frame() if isinstance(found, nw.Series) else found
    frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
    titles = [f"Column {own!r} of {name}" for own in column_names(table) or []] or [name]
    for (key, dtype), title in zip(frame.schema.items(), titles, strict=True):
        if not (dtype.is_numeric() or dtype == nw.Boolean):
            _check_kind(frame.get_column(key), title, are_rows)
    try:
        values = np.asarray(frame.to_native())
        values = values if values.dtype.kind in "biufc" else values.astype(float)
    except (TypeError, ValueError):  # some nulls are not floats, and an error must name its column
        values = np.column_stack(list(map(_numbers, frame.iter_columns(), titles)))
    return values[:, 0] if isinstance(found, nw.Series) else values


def _check_kind(column: Any, title: str, are_rows: bool) -> None:
    is_categorical = column.dtype in (nw.Categorical, nw.Enum)
    if are_rows and is_categorical and not nw.is_ordered_categorical(column):
        raise ValueError(
            f"{title} holds unordered categories, which a mixture of normals cannot model. "
            "Drop it, or convert it to numbers if the categories are amounts."
        )
    if column.dtype.is_temporal() or column.dtype.is_nested():
        raise TypeError(f"{title} must hold numbers; its dtype is {column.dtype}. Convert it.")


def _numbers(column: Any, title: str) -> np.ndarray:
    values, is_null = column.to_numpy().astype(object), column.is_null().to_numpy()
    try:
        return np.where(is_null, np.nan, values).astype(float)
    except (TypeError, ValueError) as error:
        message = f"{title} must hold numbers: {error}. Drop or convert it."
        raise _reworded(error, message) from error


def _wrapped(value: Any) -> Any:
    if value is None or backend_of(value) or is_pandas_like_index(value):
        return None
    if (arrow := sys.modules.get("pyarrow")) and isinstance(value, arrow.RecordBatch):
        value = arrow.table(value)
    if is_pandas_like_dataframe(value):
        value = value.set_axis(range(value.shape[1]), axis=1)
    found = nw.from_native(value, allow_series=True, pass_through=True)
    return found if isinstance(found, nw.DataFrame | nw.LazyFrame | nw.Series) else None
