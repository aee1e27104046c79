"""Finding the table in a grid of cells: its title, its header, and which columns hold numbers."""

import re
from collections.abc import Callable
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..messages import counted, note
from .table import Dialect, Table

# With fewer numbers than this share, a column is text in which some codes happen to be digits.
_NUMERIC_SHARE = 0.1
_UNSPLIT = re.compile(r"\d[;\t|]\s*[-+]?\d")
_INDEX_NAME = re.compile(r"Unnamed: 0|__index_level_\d+__")  # as pandas writes them


class Kind(IntEnum):
    EMPTY = 0
    MISSING = 1  # NA and its like
    NUMBER = 2
    FORMATTED = 3  # a number with a currency, groups of digits or the other decimal mark
    TEXT = 4


class Grid(NamedTuple):
    values: np.ndarray  # (rows, C)
    kinds: np.ndarray  # (rows, C)
    decimal: str
    texts: Callable[[int], list[str]]  # one row as it was written

    def is_misread(self, dialect: Dialect) -> bool:
        """Whether the lines seem to be split in the wrong places, or not at all."""
        filled = np.flatnonzero(self.kinds.any(axis=1))
        if not filled.size or not _numeric(self.kinds[filled]).any():
            return True
        if dialect.sep is not None:
            return False
        # A line such as 3,5 may be one number or two, so neither reading passes unchecked.
        last, width = self.texts(filled[-1]), self.kinds.shape[1]
        joined = width == 1 and not dialect.decimal and (self.decimal == "," or "," in last[0])
        halved = width == 2 and dialect.decimal == "," and not (np.modf(self.values)[0] > 0).any()
        return joined or halved or any(map(_UNSPLIT.search, last))


def tabulate(path: Path, grid: Grid, header: bool | None, names: list[str] | None = None) -> Table:
    """The table in a grid. With `names`, every row of the grid is data."""
    rows = np.arange(len(grid.kinds))
    if names is None:
        rows = _without_title(path, grid, rows[grid.kinds.any(axis=1)])
        if rows.size and (_is_header(path, grid, rows) if header is None else header):
            names, rows = grid.texts(rows[0]), rows[1:]
    if not rows.size:
        raise ValueError("It has no rows of data.")
    if skipped := int(rows[-1] - rows[0]) + 1 - len(rows):
        note(f"{path}: Skipped {counted(skipped, 'empty row')}.")
    table, kinds = Table(path, grid.values[rows], names), grid.kinds[rows]
    numeric = _numeric(kinds)
    for column, own in enumerate(kinds.T):
        if not numeric[column]:
            table.unused[column] = "text" if (own == Kind.TEXT).any() else "empty"
        elif names and (_INDEX_NAME.fullmatch(names[column]) or not (column or names[0])):
            table.unused[column] = "a row index"
        if (own > Kind.NUMBER).any():
            row = int(np.argmax(own > Kind.NUMBER))
            table.faults[column] = f"{table.cell(row, column)} {_fault(grid, rows, row, column)}"
    return table


def _numeric(kinds: np.ndarray) -> np.ndarray:
    """The columns (C,) that are meant to hold numbers, whatever their worst cells are."""
    numbers = ((kinds == Kind.NUMBER) | (kinds == Kind.FORMATTED)).sum(axis=0)
    return (numbers > 0) & (numbers >= _NUMERIC_SHARE * (kinds > Kind.MISSING).sum(axis=0))


def _without_title(path: Path, grid: Grid, rows: np.ndarray) -> np.ndarray:
    """Above a table of several columns, a title is text in the first cell and nothing beside it."""
    is_title = (grid.kinds[rows, 0] == Kind.TEXT) & ~grid.kinds[rows, 1:].any(axis=1)
    if not rows.size or not is_title[0] or is_title.all() or not grid.kinds[:, 1:].any():
        return rows
    note(f"{path}: Skipped the title {grid.texts(rows[0])[0]!r}.")
    return rows[np.argmin(is_title) :]


def _is_header(path: Path, grid: Grid, rows: np.ndarray) -> bool:
    """Whether the first row has text above the columns of numbers."""
    numeric = _numeric(grid.kinds[rows[1:]])
    if not numeric.any():
        return not (grid.kinds[rows[0]] == Kind.NUMBER).any()
    first, texts = grid.kinds[rows[0], numeric], np.array(grid.texts(rows[0]))[numeric]
    has_text, has_numbers = Kind.TEXT in first, Kind.NUMBER in first
    named = [text for text in texts if text]
    counts_up = len(named) > 1 and named == [str(index) for index in range(len(named))]
    if (has_text and has_numbers) or counts_up:  # pandas names unnamed columns 0, 1, 2
        column = int(np.argmax(first == Kind.TEXT))
        raise ValueError(
            f"Row 1, column {np.flatnonzero(numeric)[column] + 1}, holds {str(texts[column])!r} "
            "in a row that could be data or column names. Pass --header or --no-header."
        )
    if not has_text:
        note(f"{path}: Found no header, so the first row is data. If it is not, pass --header.")
    return has_text


def _fault(grid: Grid, rows: np.ndarray, row: int, column: int) -> str:
    text, kinds = grid.texts(rows[row])[column], grid.kinds[rows[row]]
    other_mark = "," if grid.decimal == "." else "."
    if kinds[column] == Kind.FORMATTED and other_mark in text:
        advice = (
            f"If {other_mark!r} is the decimal mark, pass --decimal {other_mark!r}. "
            "Remove thousands separators and units."
        )
    elif row < 10 and not (grid.kinds[rows[: row + 1]] == Kind.NUMBER).any():
        advice = "Pass --skip N for a title of N lines, or remove a row of units."
    else:
        advice = "Correct it, or leave the column out with --exclude."
    return f"holds {text!r}, which is not a number. {advice}"
