"""Choosing a table's features and the columns to set aside, and checking their cells."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..messages import counted, listed, note
from .table import Table

_BLOCK_ELEMENTS = 2**22


class Wanted(NamedTuple):
    """Columns are given by name, or by number from 1."""

    columns: Sequence[str] | None = None
    exclude: Sequence[str] = ()
    weights: str | None = None
    allow_missing: bool = False
    fitted_names: Sequence[str] | None = None  # of the model that these rows are for
    fitted_width: int | None = None
    texts: Sequence[str] = ()  # set aside as they are written
    errors: Sequence[str] = ()  # a standard error for each feature


class Rows(NamedTuple):
    values: np.ndarray  # (N, D)
    names: list[str] | None
    weights: np.ndarray | None
    texts: dict[str, np.ndarray]  # (N,) each, by the file's own names
    variances: np.ndarray | None  # (N, D), of the measurement errors
    labels: np.ndarray | None = None  # (N,), the known components

    @property
    def given(self) -> dict[str, Any]:
        """What a fit takes beside the values."""
        names = "sample_weight", "labels", "error_covariance"
        return dict(zip(names, (self.weights, self.labels, self.variances), strict=True))


def choose(table: Table, wanted: Wanted) -> Rows:
    is_vector = len(table.values) == 1 and not (table.names or table.faults or wanted.columns)
    if is_vector and wanted.fitted_width in (None, 1):
        table = Table(table.path, table.values.T)  # MATLAB makes a row of a vector
    weights = _weight_column(table, wanted)
    texts = [_find(table, name) for name in wanted.texts]
    errors = [_find(table, name) for name in wanted.errors]
    features = _features(table, wanted, weights + errors, texts)
    if errors and len(errors) != len(features):
        titles = listed([table.title(column) for column in features])
        raise ValueError(f"--errors must name one column for each of {titles}, in that order.")
    for column in features + weights + errors:
        if column in table.faults:
            raise ValueError(table.faults[column])
    whole = features == list(range(table.values.shape[1]))  # a memory map then stays on disk
    values = table.values if whole else table.values[:, features]
    _check_cells(table, values, features, wanted)
    names = table.names and [table.names[column] for column in features]
    return Rows(
        values,
        names if names and all(names) else None,
        _not_negative(table, weights)[:, 0] if weights else None,
        {table.name(column): table.texts(column) for column in texts},
        _not_negative(table, errors) ** 2 if errors else None,
    )


def _weight_column(table: Table, wanted: Wanted) -> list[int]:
    if wanted.weights is None:
        return []
    if wanted.fitted_width and not _matches(table, wanted.weights):
        note(f"{table.path}: It has no column {wanted.weights!r}, so its rows are not weighted.")
        return []
    return [_find(table, wanted.weights)]


def _features(table: Table, wanted: Wanted, numbers: list[int], texts: list[int]) -> list[int]:
    if wanted.fitted_names and table.names:
        advice = " The model needs it. Rename a column, or choose others with predict --columns."
        return [_find(table, name, advice, by_number=False) for name in wanted.fitted_names]
    aside = numbers + [_find(table, name) for name in wanted.exclude]
    if wanted.columns is not None:
        features = [_find(table, name) for name in wanted.columns]
        features = [column for column in features if column not in aside]
    else:
        features = _numeric_columns(table, aside + texts)
    if not features:
        raise ValueError("It has no column of numbers to use. Check --sep and --decimal.")
    titles = [table.title(column) for column in features]
    if len(set(titles)) < len(titles):
        twice = next(title for title in titles if titles.count(title) > 1)
        raise ValueError(f"Column {twice} occurs twice. Rename one, or choose with --columns.")
    if wanted.fitted_width not in (None, len(features)):
        raise ValueError(
            f"It gives {counted(len(features), 'column')} ({listed(titles)}), and the model has "
            f"{wanted.fitted_width}. Choose them with --columns."
        )
    if wanted.fitted_names and not table.names:
        note(f"{table.path}: Took its unnamed columns as {listed(wanted.fitted_names)}.")
    return features


def _numeric_columns(table: Table, aside: list[int]) -> list[int]:
    columns = [column for column in range(table.values.shape[1]) if column not in aside]
    left_out = [
        f"{table.title(column)} ({table.unused[column]})"
        for column in columns
        if column in table.unused and not _is_trailing_separator(table, column)
    ]
    if left_out and len(left_out) < len(columns):
        note(f"{table.path}: Left out column{'s' * (len(left_out) > 1)} {listed(left_out)}.")
    columns = [column for column in columns if column not in table.unused]
    for column in columns:
        if _counts_rows(table.values[:, column]):
            title = table.title(column)
            note(f"{table.path}: Column {title} only counts the rows. Leave it out with --exclude.")
    return columns


def _counts_rows(column: np.ndarray) -> bool:
    """The first rows are looked at first, so that a memory map is not read for nothing."""
    return len(column) > 3 and all((np.diff(part) == 1).all() for part in (column[:9], column))


def _is_trailing_separator(table: Table, column: int) -> bool:
    named = table.names and table.names[column]
    return table.unused[column] == "empty" and not named and column == table.values.shape[1] - 1


def _matches(table: Table, name: str, *, by_number: bool = True) -> list[int]:
    """Columns of exactly this name; or else of nearly this name; or else of this number."""

    def loosely(text: str) -> str:
        return text.strip().removeprefix("'").casefold()  # the mark that keeps a formula text

    names = table.names or []
    in_range = by_number and name.isdecimal() and 1 <= int(name) <= table.values.shape[1]
    return (
        [column for column, own in enumerate(names) if own == name]
        or [column for column, own in enumerate(names) if loosely(own) == loosely(name)]
        or ([int(name) - 1] if in_range else [])
    )


def _find(table: Table, name: str, advice: str = "", *, by_number: bool = True) -> int:
    found = _matches(table, name, by_number=by_number)
    if len(found) > 1:
        raise ValueError(f"{len(found)} columns are named {name!r}. Rename one, or use its number.")
    if not found:
        titles = listed([table.title(column) for column in range(table.values.shape[1])])
        raise ValueError(f"It has no column {name!r}, only {titles}.{advice}")
    return found[0]


def _check_cells(table: Table, values: np.ndarray, features: list[int], wanted: Wanted) -> None:
    step = max(1, _BLOCK_ELEMENTS // len(features))
    for start in range(0, len(values), step):
        block = values[start : start + step]
        bad = np.isinf(block) if wanted.allow_missing else ~np.isfinite(block)
        if not bad.any():
            continue
        row, place = np.unravel_index(bad.argmax(), bad.shape)
        cell = table.cell(start + int(row), features[place])
        if np.isinf(block[row, place]):
            raise ValueError(f"{cell} is infinite. Correct it, or remove the row.")
        flag = "Fit with --missing" if wanted.fitted_width else "Pass --missing"
        raise ValueError(f"{cell} has no value. {flag} to treat such cells as unobserved.")


def _not_negative(table: Table, columns: list[int]) -> np.ndarray:
    values = table.values[:, columns].astype(float)
    for row, place in np.argwhere(~(np.isfinite(values) & (values >= 0)))[:1]:
        found = "has no value" if np.isnan(value := values[row, place]) else f"holds {value:g}"
        raise ValueError(f"{table.cell(row, columns[place])} {found}. It must be 0 or more.")
    return values
