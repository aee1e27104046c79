"""What a cell holds, and the table that columns of cells make."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from .table import TEXT, Table

_MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", "none"}
# With fewer numbers than this share, a column is text in which some codes happen to be digits.
_NUMERIC_FRACTION = 0.1
_INDEX_NAME = re.compile(r"Unnamed: 0|__index_level_\d+__")  # as pandas writes them
_NUMBER = re.compile(
    r"\(?[-+−]?[$€£]?\s?-?"  # sign and currency
    r"((\d{1,3}([,.'’\s]\d{3})+|\d+)(\.|[.,]\d+)?|[.,]\d+|inf(inity)?)"  # perhaps in groups
    r"(e[-+−]?\d+|d[-+]\d+)?\s?[-%$€£]?\)?",
    re.IGNORECASE,
)


def is_number(cell: str) -> bool:
    """Whether a cell is meant as a number, whatever its decimal mark, groups of digits or unit."""
    return bool(_NUMBER.fullmatch(cell))


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING


def is_text(cell: str) -> bool:
    return not is_missing(cell) and not is_number(cell)


def is_numeric(cells: Iterable[str]) -> bool:
    """Whether a column is meant to hold numbers, whatever its worst cells are."""
    numbers = [is_number(cell) for cell in cells if not is_missing(cell)]
    return any(numbers) and sum(numbers) >= _NUMERIC_FRACTION * len(numbers)


def from_columns(
    path: Path, names: list[str] | None, columns: Sequence[np.ndarray], decimal: str = "."
) -> Table:
    """The table of columns (N,) of any dtype, with the reasons not to use each."""
    if not len(columns[0]):
        raise ValueError("It has no rows of data.")
    table = Table(path, np.empty((len(columns[0]), len(columns))), names, columns)
    for column, cells in enumerate(columns):
        if cells.dtype.kind in "iuf":
            table.values[:, column] = cells
        else:
            _parse(table, column, cells.astype(TEXT), decimal)
        if np.isnan(table.values[:, column]).all() and column not in table.faults:
            table.unused[column] = "empty"
        elif names and (_INDEX_NAME.fullmatch(names[column]) or not (column or names[0])):
            table.unused[column] = "a row index"
    return table


def _parse(table: Table, column: int, cells: np.ndarray, decimal: str) -> None:
    # float() would take a point whatever the mark is, and would read the code 1_2 as twelve.
    marks = str.maketrans(",._−", ".xx-") if decimal == "," else str.maketrans("_−", "x-")
    plain = texts = cells.tolist()
    joined = "".join(texts)
    if any(chr(mark) in joined for mark in marks):
        plain = [text.translate(marks) for text in texts]
    try:
        table.values[:, column] = np.array(plain, float)
    except ValueError:
        table.values[:, column] = list(map(_number, plain))
    missing = np.flatnonzero(np.isnan(table.values[:, column])).tolist()
    row = next((row for row in missing if not is_missing(texts[row])), None)
    if row is None:
        return
    if not is_numeric(texts):
        table.unused[column] = "text"
    other, advice = ".,".replace(decimal, ""), "Correct it, or leave the column out with --exclude."
    if is_number(texts[row]) and other in texts[row]:
        advice = f"If {other!r} is the decimal mark, pass --decimal {other!r}. "
        advice += "Remove thousands separators and units."
    fault = f"holds {texts[row]!r}, which is not a number. {advice}"
    table.faults[column] = f"{table.cell(row, column)} {fault}"


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return np.nan
