"""Choosing the columns and the rows of a table that are data, and checking their cells."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..._model.block import spans
from ..messages import counted, listed, note
from .table import ABOVE, BELOW, NOT_DETECTED, Dialect, Table, is_censored, is_number, is_numeric

_INDEX_NAME = re.compile(r"Unnamed: 0|__index_level_\d+__")  # as pandas writes them
_ID_NAME = re.compile(r"(?i:(^|[\W_])id)$|[a-z]I[Dd]$")
_BLOCK_ELEMENTS = 2**22
# Usual codes for a missing value in surveys and instruments. All but two may have either sign.
_CODES = [-7, -8, 9, 77, 88, 97, 98, 99, 99.9, 99.99, 777, 888, 999.25, 999.9, 999.99, 7777, 8888]
_CODES += [9999.9, 32767, 32768, 65535]
_CODES += [10**power - at for power in range(3, 10) for at in range(1, 5)]
_HOLDS_NUMBERS = re.compile(
    r"(?!\(.*\]$|(\d\d|\S* \d+|\d+:\d\d):[0-5]\d|\S*T\d\d:)"  # no interval or time of day, but
    r"(.*(?<![\w.])\d+[.,]\d+(?![.\d])"  # a decimal number,
    r"|(\w+[=:]|\d+[;|])-?\d|\d+ ?[kcmµ]?[gmsl]$)"  # or a whole one after a name or with a unit
)
_TOTAL = re.compile(r"\b(sub)?totals?\b|\bsum\b|summe\b", re.IGNORECASE)
_STATISTIC = re.compile(
    r"((grand )?mean|average|avg|mittelwert|median|(standard|std?)[. ]*(dev|err)\w*|variance|"
    r"(?P<short>n|count|s\.?d|std|s\.?e\.?m?|var|min(imum)?|max(imum)?|\d\d%))[.:]?",
    re.IGNORECASE,
)
_ROUNDING, _EXACT = 0.02, 1e-3  # the tolerance of a total with a label, and without one
_FEWEST_VALUES = 8  # an unlabelled total or mean of fewer values could match by chance
_LAST_ROWS, _LAST_BY_VALUE = 10, 4  # rows searched for a statistic by label, and by value
_ALIKE = 0.003  # how near to a statistic those values must be, in standard deviations


@dataclass(frozen=True)
class Roles:
    """What each column is used for. Columns are given by name, or by number from 1."""

    columns: Sequence[str] | None = None
    exclude: Sequence[str] = ()
    weights: str | None = None
    allow_missing: bool = False
    fitted_names: Sequence[str] | None = None  # of the model that these rows are for
    fitted_width: int | None = None
    texts: Sequence[str] = ()  # copied to the output as they are written
    errors: Sequence[str] = ()  # a standard error for each feature
    known: str | None = None  # the classes


@dataclass(frozen=True)
class Rows:
    values: np.ndarray  # (N, D)
    names: list[str] | None
    weights: np.ndarray | None
    texts: dict[str, np.ndarray]  # (N,) each, by the file's own names
    variances: np.ndarray | None  # (N, D), of the measurement errors
    limits: tuple[np.ndarray, ...] | None  # lower and upper (N, D), finite in censored cells
    labels: np.ndarray | None  # (N,), the known classes as they are written, or their components

    def for_fitting(self) -> dict[str, Any]:
        """The keyword arguments for a fit of these rows."""
        return {"sample_weight": self.weights, "labels": self.labels, **self.seen()}

    def seen(self, rows: Any = slice(None)) -> dict[str, Any]:
        """The keyword arguments for scoring these rows."""
        return {
            "error_covariance": None if self.variances is None else self.variances[rows],
            "censoring": self.limits and tuple(limit[rows] for limit in self.limits),
        }


def choose(table: Table, roles: Roles, dialect: Dialect) -> Rows:
    is_vector = len(table.values) == 1 and not (table.names or roles.columns)
    if is_vector and roles.fitted_width in (None, 1) and not np.isinf(table.values).any():
        table = Table(table.values.T)  # MATLAB saves a vector as one row
    weights = _weight_column(table, roles)
    texts = table.columns(roles.texts)
    errors = table.columns(roles.errors)
    known = [table.column(roles.known)] if roles.known else []
    features = _features(table, roles, weights + errors, texts + known)
    if errors and len(errors) != len(features):
        titles = listed([table.title(column) for column in features])
        raise ValueError(f"--errors must name one column for each of {titles}, in that order.")
    rows: Any = _without_totals(table) if table.written else slice(None)
    if table.written and dialect.skip_last != 0:
        _check_last_rows(table, rows, dialect.skip_last or 0)
    names = table.names and [table.names[column] for column in features]
    advice = f"{'Fit with' if roles.fitted_width else 'Pass'} --missing to treat it as unobserved."
    values = _checked(table, rows, features, advice, -np.inf, roles.allow_missing)
    for column in features + weights + errors if table.written else []:
        if "none" not in table.codes(column, dialect):
            _check_no_code(table.values[rows, column], table.title(column))
    labels = [np.where(np.isnan(table.values[:, at]), "", table.texts(at))[rows] for at in known]
    not_negative = partial(_checked, table, rows, advice="It must be 0 or more.", least=0)
    return Rows(
        values,
        names if names and all(names) else None,
        not_negative(weights)[:, 0] if weights else None,
        {table.name(column): table.texts(column)[rows] for column in texts},
        not_negative(errors) ** 2.0 if errors else None,
        _limits(table, rows, features, values) if dialect.censored else None,
        labels[0] if known else None,
    )


def _weight_column(table: Table, roles: Roles) -> list[int]:
    try:
        return [table.column(roles.weights)] if roles.weights else []
    except ValueError:
        if not roles.fitted_width:
            raise
        note(f"It has no column {roles.weights!r}, so its rows are not weighted.")
        return []


def _features(table: Table, roles: Roles, numbers: list[int], texts: list[int]) -> list[int]:
    if roles.fitted_names and table.names:
        advice = " The model needs it. Rename a column, or choose others with predict --columns."
        return [table.column(name, advice, by_number=False) for name in roles.fitted_names]
    aside = numbers + table.columns(roles.exclude)
    if roles.columns is not None:
        features = [column for column in table.columns(roles.columns) if column not in aside]
    else:
        features = _numeric_columns(table, aside + texts)
    if not features:
        raise ValueError("It has no column of numbers to use. Check --sep and --decimal.")
    titles = [table.title(column) for column in features]
    if len(set(titles)) < len(titles):
        twice = next(title for title in titles if titles.count(title) > 1)
        raise ValueError(f"Column {twice} occurs twice. Rename one, or choose with --columns.")
    if roles.fitted_width not in (None, len(features)):
        raise ValueError(
            f"It gives {counted(len(features), 'column')} ({listed(titles)}), and the model has "
            f"{roles.fitted_width}. Choose them with --columns."
        )
    if roles.fitted_names and not table.names:
        note(f"Took its unnamed columns as {listed(roles.fitted_names)}.")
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
    """Why a column is not a feature, or None. It is "" if a spare separator made the column."""
    if not table.written:
        return None
    values, name = table.values[:, column], table.names[column] if table.names else None
    if np.isnan(values).all():
        return "empty" if name or 0 < column < table.values.shape[1] - 1 else ""
    if name is not None and (_INDEX_NAME.fullmatch(name) or not (column or name)):
        return "a row index"
    if not np.isinf(values).any() or is_numeric(cells := table.texts(column).tolist()):
        return None
    if len(found := list(filter(_HOLDS_NUMBERS.match, cells))) > np.isinf(values).sum() / 4:
        raise ValueError(
            f"Column {table.title(column)} has numbers in cells such as {found[0]!r}. Write one "
            "bare number in each. If it is text, leave it out with --exclude."
        )
    return "text"


def _is_like_an_id(table: Table, column: int) -> bool:
    """Whole numbers that are named like an ID, that mostly count up, or that never repeat."""
    values = table.values[:1000, column]  # a memory map is not read whole for this
    if len(values := values[np.isfinite(values)]) < 4 or (values % 1).any():
        return False
    never_repeats = len(np.unique(values)) == len(values) >= 20
    counts_up = np.mean(np.diff(values) == 1) >= 0.5
    return bool(never_repeats or counts_up or _ID_NAME.search(table.name(column)))


def _limits(table: Table, rows: Any, columns: list[int], values: Any) -> tuple[np.ndarray, ...]:
    signs = np.column_stack([table.texts(column)[rows].astype("U1") for column in columns])
    return tuple(
        np.where(np.isin(signs, list(own)) & ~np.isnan(values), values, none)
        for own, none in ((BELOW, -np.inf), (ABOVE, np.inf))
    )


def _checked(
    table: Table, rows: Any, columns: list[int], advice: str, least: float, allow_nan: bool = False
) -> np.ndarray:
    """The values of these columns. It raises if a cell has no number, or one under `least`."""
    is_whole = columns == list(range(table.values.shape[1]))  # a memory map then stays on disk
    values = table.values[rows] if is_whole else table.values[:, columns][rows]
    for span in spans(len(values), max(1, _BLOCK_ELEMENTS // len(columns))):
        is_bad = np.isinf(values[span]) if allow_nan else ~np.isfinite(values[span])
        for row, place in np.argwhere(is_bad | (values[span] < least)):
            row, column = np.arange(len(table.values))[rows][span][row], columns[place]
            fault = _fault(table.values[row, column], table.texts(column)[row], advice)
            raise ValueError(f"{table.row(row)}, column {table.title(column)}, {fault}")
    return values


def _check_no_code(values: np.ndarray, title: str) -> None:
    """Refuse a usual missing-value code that is far from the rest, or the only negative value."""
    is_code = np.isin(values, _CODES) | np.isin(-values, _CODES[2:])
    if len(others := values[~is_code & ~np.isnan(values)]) < 10:
        return
    for code, count in zip(*np.unique_counts(values[is_code]), strict=True):
        gap = max(others.min() - code, code - others.max())
        # A gap is less likely to be chance if the value repeats, or has many digits.
        is_far = gap * min(count, 8) > np.ptp(others) * (2 if -10 < code < 100 else 0.5)
        if is_far or code < 0 <= others.min():
            raise ValueError(
                f"Column {title} holds {code:.9g}, far from its other values. If that means no "
                f"value, pass --missing --na={title}={code:.9g}. If not, pass --na={title}=none."
            )


def _fault(value: float, cell: str, advice: str) -> str:
    if not np.isinf(value):
        return f"has no value. {advice}" if np.isnan(value) else f"holds {value:g}. {advice}"
    if cell.lower().lstrip("+-") in ("inf", "infinity"):
        return "is infinite. Correct it, or remove the row."
    if NOT_DETECTED.fullmatch(cell):
        advice = "If it lies under a detection limit, write that, as in <0.5, and pass --censored."
    elif is_censored(cell):
        advice = "If true values lie beyond such limits, pass --censored. If not, use --exclude."
    elif is_number(cell):
        advice = "Name the decimal mark, as in --decimal ','. Remove other separators and units."
    else:
        advice = f"Correct it, or --exclude the column. If it means no value, pass --na={cell!r}."
    return f"holds {cell!r}, which is not a number. {advice}"


def _without_totals(table: Table) -> np.ndarray:
    """The indices of the rows that are not totals of others."""
    labels = np.full(len(table.values), "", object)
    for cells in _with_text(table):
        found = set(filter(_TOTAL.search, set(cells)))
        labels = np.where([cell in found for cell in cells], np.array(cells, object), labels)
    values, rows = np.nan_to_num(table.values, posinf=0, neginf=0), np.flatnonzero(labels)
    own, values[rows] = values[rows], 0
    # If most rows with a label are not sums, it is a category, such as "total eclipse".
    names, groups, sizes = np.unique(labels[rows], return_inverse=True, return_counts=True)
    is_total = 2 * np.bincount(groups, _are_sums(own, values, rows), len(names)) > sizes
    for row in rows[(~is_total & (sizes == 1))[groups]][:1]:
        note(f"{table.row(row)} is labelled {labels[row]!r}, but is no total. Used it as data.")
    if totals := sorted([*_ends_that_sum(values), *rows[is_total[groups]]]):
        more = f", and {len(totals) - 1} more such" * (len(totals) > 1)
        note(f"{_named(table, totals[0])} is the total of other rows. Left it out{more}.")
    return np.delete(np.arange(len(values)), totals)


def _check_last_rows(table: Table, rows: np.ndarray, skipped: int) -> None:
    """Refuse last rows with a statistic's label, or the mean, SD or count of the rows above."""
    columns, first = _with_text(table), len(rows)
    values = np.ma.masked_invalid(table.values[rows][:, np.isfinite(table.values[rows[-1]])])
    for at in range(len(rows))[: -_LAST_ROWS - 1 : -1]:
        above = values[:at]
        if at >= max(_FEWEST_VALUES, len(rows) - _LAST_BY_VALUE) and above.shape[1] > 1:
            statistics = np.ma.stack([above.mean(0), above.std(0, ddof=1), above.count(0)])
            is_alike = (abs(statistics - values[at]) < _ALIKE * statistics[1]).filled(False)
            first = at if is_alike.all(axis=1).any() else first
        for cells in columns:
            # A short label counts only just above other such rows. One that repeats is a category.
            label = _STATISTIC.fullmatch(cells[rows[at]])
            if label and (at + 1 >= first or not label["short"]):
                most = max(len(cells) / 4, 1) if label[0].lower() == "mean" else 1
                first = at if cells.count(label[0]) <= most else first
    if first < len(rows):
        row = rows[first]
        raise ValueError(
            f"{_named(table, row)} seems to be a statistic of other rows, such as Mean, SD or N. "
            f"Pass --skip-last {skipped + len(table.values) - row} to end above it, or 0 to use it."
        )


def _with_text(table: Table) -> list[list[str]]:
    return [table.texts(at).tolist() for at, own in enumerate(table.values.T) if np.inf in own]


def _named(table: Table, row: int) -> str:
    return f"{table.row(row)} ({next(filter(None, (str(own[row]) for own in table.written)))!r})"


def _are_sums(own: np.ndarray, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Whether half a row's values are sums: of the group above or below, all above, or all."""
    running = values.cumsum(axis=0)
    above, whole = running[rows], running[-1:]
    groups = np.diff(above, axis=0, prepend=0, append=whole)
    sums = np.stack(np.broadcast_arrays(groups[:-1], groups[1:], above, whole))
    matches = (np.isclose(sums, own, _ROUNDING, 0) & (own != 0)).sum(axis=2).max(axis=0)
    return (matches > 0) & (2 * matches >= np.count_nonzero(own, axis=1))


def _ends_that_sum(values: np.ndarray) -> list[int]:
    """The first or the last row, if half its values are the others' sums and exceed them all."""
    for row, others in ((len(values) - 1, values[:-1]), (0, values[1:])):
        own, largest = values[row], abs(others).max(axis=0, initial=0)
        matches = np.isclose(others.sum(axis=0), own, _EXACT, 0) & (abs(own) > largest)
        is_enough = np.count_nonzero(others[:, matches]) >= _FEWEST_VALUES
        if is_enough and 2 * matches.sum() >= np.count_nonzero(own):
            return [row]
    return []
