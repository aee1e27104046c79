"""Finding the rows of totals that reports put among their data."""

import re
from typing import Any

import numpy as np

from ..messages import note
from .table import Table

_LABEL = re.compile(r"total|\bsum\b|summe\b", re.IGNORECASE)
_ROUNDING = 1e-3
# The values that a total must add up, lest it be chance: with a label, and without one.
_FEWEST_LABELLED, _FEWEST = 2, 8


def without_totals(table: Table) -> Any:
    """An index of the other rows."""
    if not (table.written and (totals := _totals(table))):
        return slice(None)
    label = next(filter(None, (str(cells[totals[0]]) for cells in table.written)))
    more = f", and {len(totals) - 1} more such" * (len(totals) > 1)
    note(f"{table.row(totals[0])} ({label!r}) is the total of other rows. Left it out{more}.")
    return np.delete(np.arange(len(table.values)), totals)


def _totals(table: Table) -> list[int]:
    """Those that sum the rows above them, those since the last total, or all the others.

    A row with a label such as "Total" needs that in one column. The first or the last row is a
    total without a label too, if it holds in all its columns.
    """
    n_rows, labelled = len(table.values), set()
    for column in np.flatnonzero(np.isinf(table.values).any(axis=0)).tolist():
        cells = table.texts(column).tolist()
        labelled |= {row for row, cell in enumerate(cells) if _LABEL.search(cell)}

    def tally(rows: slice) -> np.ndarray:
        """Each column's sum, and how many values went into it (2, C)."""
        values = np.nan_to_num(table.values[rows], posinf=0, neginf=0)
        return np.array([values.sum(axis=0), np.count_nonzero(values, axis=0)])

    found: list[int] = []
    everything, start = tally(slice(None)), 0
    above = since = 0 * everything
    for row in sorted({0, n_rows - 1, *labelled}):
        new, own = tally(slice(start, row)), tally(slice(row, row + 1))
        above, since = above + new, since + new
        sums, counts = np.stack([above, since, everything - own], axis=1)
        matches = np.isclose(sums, own[0], _ROUNDING, 0) & (own[0] != 0)
        is_whole = (matches | (own[0] == 0)).all(axis=1) & (
            (counts * matches).sum(axis=1) >= _FEWEST
        )
        is_partly = row in labelled and (matches & (counts >= _FEWEST_LABELLED)).any()
        start = row
        if is_whole.any() or is_partly:
            found, start, since = [*found, row], row + 1, 0 * since
    return found
