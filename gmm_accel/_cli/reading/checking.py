"""Checking the cells of the chosen columns, and saying what is wrong with a bad one."""

import re
from typing import Any

import numpy as np

from .cells import is_censored, is_number
from .table import Table

_BLOCK_ELEMENTS = 2**22


def features_of(
    table: Table, rows: Any, columns: list[int], allow_missing: bool, is_fitted: bool
) -> np.ndarray:
    is_whole = columns == list(range(table.values.shape[1]))  # a memory map then stays on disk
    values = table.values[rows] if is_whole else table.values[:, columns][rows]
    advice = f"{'Fit with' if is_fitted else 'Pass'} --missing to treat such cells as unobserved."
    step = max(1, _BLOCK_ELEMENTS // len(columns))
    for start in range(0, len(values), step):
        block = values[start : start + step]
        for row, place in np.argwhere(np.isinf(block) if allow_missing else ~np.isfinite(block)):
            raise _fault(table, rows, start + row, columns[place], advice)
    return values


def not_negative(table: Table, rows: Any, columns: list[int]) -> np.ndarray:
    values = table.values[:, columns][rows].astype(float)
    for row, place in np.argwhere(~np.isfinite(values) | (values < 0)):
        raise _fault(table, rows, row, columns[place], "It must be 0 or more.")
    return values


def _fault(table: Table, rows: Any, place: int, column: int, advice: str) -> ValueError:
    row = np.arange(len(table.values))[rows][place]
    value = table.values[row, column]
    if np.isinf(value):
        fault = _why_no_number(table.texts(column)[row])
    else:
        fault = f"has no value. {advice}" if np.isnan(value) else f"holds {value:g}. {advice}"
    return ValueError(f"{table.row(row)}, column {table.title(column)}, {fault}")


def _why_no_number(cell: str) -> str:
    if cell.lower().lstrip("+-") in ("inf", "infinity"):
        return "is infinite. Correct it, or remove the row."
    if is_censored(cell):
        advice = (
            "If the true values lie beyond such limits, pass --censored. If not, use --exclude."
        )
    elif is_number(cell):
        marks = re.findall("[.,]", cell)
        advice = (
            f"If {marks[0]!r} is the decimal mark, pass --decimal {marks[0]!r}. " if marks else ""
        )
        advice += "Remove thousands separators and units."
    else:
        advice = f"Correct it, or --exclude the column. If it means no value, pass --na={cell!r}."
    return f"holds {cell!r}, which is not a number. {advice}"
