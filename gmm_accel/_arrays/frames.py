"""Data frames and series of any library that narwhals knows, such as pandas, polars and Arrow."""

import sys
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import is_pandas_like_dataframe, is_pandas_like_index

from .place import backend_of


def column_names(table: Any) -> list[Any] | None:
    """A data frame's column names, or the name of a series that has one."""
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
    except (TypeError, ValueError):  # some nulls are no floats, and an error must name its column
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
        raise type(error)(f"{title} must hold numbers: {error}. Drop or convert it.") from error


def _wrapped(value: Any) -> Any:
    if value is None or backend_of(value) or is_pandas_like_index(value):
        return None
    if (arrow := sys.modules.get("pyarrow")) and isinstance(value, arrow.RecordBatch):
        value = arrow.table(value)
    if is_pandas_like_dataframe(value):
        value = value.set_axis(range(value.shape[1]), axis=1)
    found = nw.from_native(value, allow_series=True, pass_through=True)
    return found if isinstance(found, nw.DataFrame | nw.LazyFrame | nw.Series) else None
