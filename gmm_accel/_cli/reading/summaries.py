"""Finding the rows of totals, means and the like that reports put among their data."""

import re

import numpy as np

from ..messages import note
from .table import Table

_TOTAL = re.compile(r"\b(sub)?totals?\b|\bsum\b|summe\b", re.IGNORECASE)
_STATISTIC = re.compile(
    r"((grand )?mean|average|avg|mittelwert|median|(standard|std?)[. ]*(dev|err)\w*|variance|"
    r"(?P<short>n|count|s\.?d|std|s\.?e\.?m?|var|min(imum)?|max(imum)?))[.:]?",
    re.IGNORECASE,
)
_ROUNDING, _EXACT = 0.02, 1e-3  # the tolerance of a total with a label, and without one
_FEWEST_VALUES = 8  # that a row without a label must summarise, lest it be chance
_LAST_ROWS, _ALIKE = 10, 0.005  # among them, one so many deviations from the mean of those above


def without_totals(table: Table) -> np.ndarray:
    """The indices of the other rows."""
    labels = np.full(len(table.values), "", object)
    for cells in _with_text(table):
        found = set(filter(_TOTAL.search, set(cells)))
        labels = np.where([cell in found for cell in cells], np.array(cells, object), labels)
    values, rows = np.nan_to_num(table.values, posinf=0, neginf=0), np.flatnonzero(labels)
    own, values[rows] = values[rows], 0
    # A label that most of its rows do not bear out is a category, such as "total eclipse".
    names, groups, sizes = np.unique(labels[rows], return_inverse=True, return_counts=True)
    is_total = 2 * np.bincount(groups, _are_sums(own, values, rows), len(names)) > sizes
    for row in rows[(~is_total & (sizes == 1))[groups]][:1]:
        note(f"{table.row(row)} is labelled {labels[row]!r}, but is no total. Used it as data.")
    if totals := sorted([*_ends_that_sum(values), *rows[is_total[groups]]]):
        more = f", and {len(totals) - 1} more such" * (len(totals) > 1)
        note(f"{_named(table, totals[0])} is the total of other rows. Left it out{more}.")
    return np.delete(np.arange(len(values)), totals)


def check_last_rows(table: Table, rows: np.ndarray) -> None:
    """Refuse one that has a statistic's label, or the mean of the rows above it."""
    columns = _with_text(table)
    values = np.ma.masked_invalid(table.values[rows][:, np.isfinite(table.values[rows[-1]])])
    for place, row in list(enumerate(rows[-_LAST_ROWS:], max(len(rows) - _LAST_ROWS, 0))):
        if is_summary := place >= _FEWEST_VALUES and values.shape[1] > 1:
            gaps = abs(values[place] - values[:place].mean(axis=0))
            is_summary = (gaps < _ALIKE * values[:place].std(axis=0)).filled(False).all()
        for cells in columns:
            # Elsewhere, a short label may be a name or a code. One that repeats is a category.
            label = _STATISTIC.fullmatch(cells[row])
            if label and (row == rows[-1] or not label["short"]):
                is_summary |= cells.count(label[0]) == 1 or label[0].lower() == "mean"
        if is_summary:
            raise ValueError(
                f"{_named(table, row)} seems to be a statistic of other rows, such as their Mean. "
                f"Pass --skip-last {len(table.values) - row} to end above it, or 0 if it is data."
            )


def _with_text(table: Table) -> list[list[str]]:
    return [table.texts(at).tolist() for at, own in enumerate(table.values.T) if np.inf in own]


def _named(table: Table, row: int) -> str:
    return f"{table.row(row)} ({next(filter(None, (str(own[row]) for own in table.written)))!r})"


def _are_sums(own: np.ndarray, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Whether half of each row's values sum its group above or below, all above, or all others."""
    running = values.cumsum(axis=0)
    above, whole = running[rows], running[-1:]
    groups = np.diff(above, axis=0, prepend=0, append=whole)
    sums = np.stack(np.broadcast_arrays(groups[:-1], groups[1:], above, whole))
    matches = (np.isclose(sums, own, _ROUNDING, 0) & (own != 0)).sum(axis=2).max(axis=0)
    return (matches > 0) & (2 * matches >= np.count_nonzero(own, axis=1))


def _ends_that_sum(values: np.ndarray) -> list[int]:
    """The first or the last row, if half of its values sum the others and exceed them all."""
    for row, others in ((len(values) - 1, values[:-1]), (0, values[1:])):
        own, largest = values[row], abs(others).max(axis=0, initial=0)
        matches = np.isclose(others.sum(axis=0), own, _EXACT, 0) & (abs(own) > largest)
        is_enough = np.count_nonzero(others[:, matches]) >= _FEWEST_VALUES
        if is_enough and 2 * matches.sum() >= np.count_nonzero(own):
            return [row]
    return []
