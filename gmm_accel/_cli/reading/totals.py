"""Finding the rows of totals that reports put among their data."""

import re
from typing import Any

import numpy as np

from ..messages import note
from .table import Table

_LABEL = re.compile(r"\b(sub)?totals?\b|\bsum\b|summe\b|^(mean|average)$", re.IGNORECASE)
_ROUNDING, _EXACT = 0.02, 1e-3  # the tolerance of a total with a label, and without one
_FEWEST_VALUES = 8  # that a total without a label must add up, lest it be chance


def without_totals(table: Table) -> Any:
    """An index of the other rows."""
    if not table.written:
        return slice(None)
    labels = np.full(len(table.values), "", object)
    for column in np.flatnonzero(np.isinf(table.values).any(axis=0)).tolist():
        cells = table.texts(column).tolist()
        found = set(filter(_LABEL.search, set(cells)))
        labels = np.where([cell in found for cell in cells], np.array(cells, object), labels)
    values, rows = np.nan_to_num(table.values, posinf=0, neginf=0), np.flatnonzero(labels)
    own, values[rows] = values[rows], 0
    totals = _ends_that_sum(values)
    # A label that most of its rows do not bear out is a category, such as "total eclipse".
    names, groups, sizes = np.unique(labels[rows], return_inverse=True, return_counts=True)
    is_total = 2 * np.bincount(groups, _are_sums(own, values, rows), len(names)) > sizes
    for row in rows[(~is_total & (sizes == 1))[groups]][:1]:
        note(f"{table.row(row)} is labelled {labels[row]!r}, but is no total. Used it as data.")
    if not (totals := sorted([*totals, *rows[is_total[groups]]])):
        return slice(None)
    label = next(filter(None, (str(cells[totals[0]]) for cells in table.written)))
    more = f", and {len(totals) - 1} more such" * (len(totals) > 1)
    note(f"{table.row(totals[0])} ({label!r}) is the total of other rows. Left it out{more}.")
    return np.delete(np.arange(len(values)), totals)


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
