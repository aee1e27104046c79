"""Choosing a table's features and the columns to set aside."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..messages import counted, listed, note
from .cells import ABOVE, BELOW, is_numeric
from .checking import features_of, not_negative
from .table import Table
from .totals import without_totals

_INDEX_NAME = re.compile(r"Unnamed: 0|__index_level_\d+__")  # as pandas writes them
_ID_NAME = re.compile(r"(?i:(^|[\W_])id)$|[a-z]I[Dd]$")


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
    known: str | None = None  # the classes


class Rows(NamedTuple):
    values: np.ndarray  # (N, D)
    names: list[str] | None
    weights: np.ndarray | None
    texts: dict[str, np.ndarray]  # (N,) each, by the file's own names
    variances: np.ndarray | None  # (N, D), of the measurement errors
    limits: tuple[np.ndarray, ...] | None  # lower and upper (N, D), finite in censored cells
    labels: np.ndarray | None  # (N,), the known classes as they are written, or their components

    def seen(self, rows: Any = slice(None)) -> dict[str, Any]:
        """What scoring takes beside the values of these rows."""
        return {
            "error_covariance": None if self.variances is None else self.variances[rows],
            "censoring": self.limits and tuple(limit[rows] for limit in self.limits),
        }

    @property
    def given(self) -> dict[str, Any]:
        """What a fit takes beside the values."""
        return {"sample_weight": self.weights, "labels": self.labels, **self.seen()}


def choose(table: Table, wanted: Wanted, censored: bool) -> Rows:
    is_vector = len(table.values) == 1 and not (table.names or wanted.columns)
    if is_vector and wanted.fitted_width in (None, 1) and not np.isinf(table.values).any():
        table = Table(table.values.T)  # MATLAB makes a row of a vector
    weights = _weight_column(table, wanted)
    texts = [_found(table, name) for name in wanted.texts]
    errors = [_found(table, name) for name in wanted.errors]
    known = [_found(table, wanted.known)] if wanted.known else []
    features = _features(table, wanted, weights + errors, texts + known)
    if errors and len(errors) != len(features):
        titles = listed([table.title(column) for column in features])
        raise ValueError(f"--errors must name one column for each of {titles}, in that order.")
    rows = without_totals(table)
    names = table.names and [table.names[column] for column in features]
    values = features_of(table, rows, features, wanted.allow_missing, bool(wanted.fitted_width))
    return Rows(
        values,
        names if names and all(names) else None,
        not_negative(table, rows, weights)[:, 0] if weights else None,
        {table.name(column): table.texts(column)[rows] for column in texts},
        not_negative(table, rows, errors) ** 2 if errors else None,
        _limits(values, [table.texts(column)[rows] for column in features]) if censored else None,
        table.texts(known[0])[rows] if known else None,
    )


def _found(table: Table, name: str, advice: str = "", *, by_number: bool = True) -> int:
    if (column := table.find(name, by_number=by_number)) is None:
        titles = listed([table.title(column) for column in range(table.values.shape[1])])
        raise ValueError(f"It has no column {name!r}, only {titles}.{advice}")
    return column


def _weight_column(table: Table, wanted: Wanted) -> list[int]:
    if wanted.weights and wanted.fitted_width and table.find(wanted.weights) is None:
        note(f"It has no column {wanted.weights!r}, so its rows are not weighted.")
        return []
    return [] if wanted.weights is None else [_found(table, wanted.weights)]


def _features(table: Table, wanted: Wanted, numbers: list[int], texts: list[int]) -> list[int]:
    if wanted.fitted_names and table.names:
        advice = " The model needs it. Rename a column, or choose others with predict --columns."
        return [_found(table, name, advice, by_number=False) for name in wanted.fitted_names]
    aside = numbers + [_found(table, name) for name in wanted.exclude]
    if wanted.columns is not None:
        features = [_found(table, name) for name in wanted.columns]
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
        note(f"Took its unnamed columns as {listed(wanted.fitted_names)}.")
    return features


def _numeric_columns(table: Table, aside: list[int]) -> list[int]:
    reasons = {at: _why_not(table, at) for at in range(table.values.shape[1]) if at not in aside}
    columns = [column for column, reason in reasons.items() if reason is None]
    left_out = [f"{table.title(column)} ({reason})" for column, reason in reasons.items() if reason]
    if left_out and columns:
        note(f"Left out column{'s' * (len(left_out) > 1)} {listed(left_out)}.")
    if ids := [table.title(column) for column in columns if _is_like_an_id(table, column)]:
        note(f"Used {listed(ids)}, which may be an ID or a count. Leave it out with --exclude.")
    return columns


def _why_not(table: Table, column: int) -> str | None:
    """Why a column is no feature. The reason is empty if only a spare separator made the column."""
    if not table.written:
        return None
    values, name = table.values[:, column], table.names[column] if table.names else None
    if np.isnan(values).all():
        return "empty" if name or 0 < column < table.values.shape[1] - 1 else ""
    if name is not None and (_INDEX_NAME.fullmatch(name) or not (column or name)):
        return "a row index"
    is_text = np.isinf(values).any() and not is_numeric(table.texts(column).tolist())
    return "text" if is_text else None


def _is_like_an_id(table: Table, column: int) -> bool:
    """Whole numbers that are named so, that mostly count up, or that never repeat."""
    values = table.values[:1000, column]  # a memory map is not read whole for this
    if len(values := values[np.isfinite(values)]) < 4 or (values % 1).any():
        return False
    never_repeats = len(np.unique(values)) == len(values) >= 20
    counts_up = np.mean(np.diff(values) == 1) >= 0.5
    return bool(never_repeats or counts_up or _ID_NAME.search(table.name(column)))


def _limits(values: np.ndarray, columns: list[np.ndarray]) -> tuple[np.ndarray, ...]:
    signs = np.column_stack([cells.astype("U1") for cells in columns])
    return tuple(
        np.where(np.isin(signs, list(own)) & ~np.isnan(values), values, none)
        for own, none in ((BELOW, -np.inf), (ABOVE, np.inf))
    )
