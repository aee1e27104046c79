"""Data frames and series of any library that narwhals knows, such as pandas, polars and Arrow."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from .place import backend_of


def column_names(table: Any) -> list[Any] | None:
    """A data frame's column names, or the name of a series that has one."""
    if nw.dependencies.is_pandas_like_dataframe(table):  # narwhals refuses names that repeat
        return list(table.columns)
    if isinstance(found := _wrapped(table), nw.Series):
        return None if found.name in (None, "") else [found.name]
    return None if found is None else list(found.collect_schema())


def is_series(value: Any) -> bool:
    return isinstance(_wrapped(value), nw.Series)


def heading(table: Any) -> Any:
    """A data frame of the table's own library that has its columns, but need not have its rows."""
    found = _wrapped(table)
    if isinstance(found, nw.LazyFrame):
        return found.head(0).collect().to_native()
    return found.to_frame().to_native() if isinstance(found, nw.Series) else table


def frame_values(table: Any, name: str, *, are_rows: bool) -> np.ndarray | None:
    """Its numbers, with NaN for nulls; or None if it is no data frame or series.

    If they `are_rows`, unordered categories are refused, since their codes have no distances.
    """
    if (found := _wrapped(table)) is None:
        return None
    frame = found.to_frame() if isinstance(found, nw.Series) else found
    frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
    if all(dtype.is_float() or dtype.is_integer() for dtype in frame.schema.values()):
        values = frame.to_numpy()
    else:
        titles = [f"Column {own!r} of {name}" for own in column_names(table) or []] or [name]
        columns = zip(frame.iter_columns(), titles, strict=True)
        values = np.column_stack([_numbers(column, title, are_rows) for column, title in columns])
    return values[:, 0] if isinstance(found, nw.Series) else values


def _numbers(column: Any, title: str, are_rows: bool) -> np.ndarray:
    is_categorical = column.dtype in (nw.Categorical, nw.Enum)
    if are_rows and is_categorical and not nw.is_ordered_categorical(column):
        raise ValueError(
            f"{title} holds unordered categories, which a mixture of normals cannot model. "
            "Drop it, or convert it to numbers if the categories are amounts."
        )
    if column.dtype.is_temporal() or column.dtype.is_nested():
        raise TypeError(
            f"{title} must hold numbers; its dtype is {column.dtype}. Drop or convert it."
        )
    values, is_null = column.to_numpy(), column.is_null().to_numpy()
    if values.dtype.kind in "biufc":
        return values
    try:
        return np.where(is_null, np.nan, values.astype(object)).astype(float)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{title} must hold numbers: {error}. Drop or convert it.") from error


def _wrapped(value: Any) -> Any:
    if value is None or backend_of(value):
        return None
    if nw.dependencies.is_pandas_like_dataframe(value):
        value = value.set_axis(range(value.shape[1]), axis=1)
    found = nw.from_native(value, allow_series=True, pass_through=True)
    return found if isinstance(found, nw.DataFrame | nw.LazyFrame | nw.Series) else None
