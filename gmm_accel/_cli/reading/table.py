"""What all readers share: the file's dialect, the kinds of cell, and the table they return."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields

import numpy as np

from ..messages import listed

TEXT = np.dtypes.StringDType()
BELOW, ABOVE = "<≤", ">≥"  # the signs of a censored value
SIGNS = BELOW + ABOVE + "= "
NOT_DETECTED = re.compile(
    r"n[./]?d\.?|(non|not)[- ]?detect(ed)?|[<b]? ?(lo[dq]|m?dl|lq)|trace", re.I
)
_MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", "none"}
# A column with a smaller share of numbers is text, in which some cells happen to be digits.
_NUMERIC_FRACTION = 0.1
_NUMBER = re.compile(
    r"\(?[-+−]?[$€£]?\s?-?"  # sign and currency
    r"((\d{1,3}([,.'’\s]\d{3})+|\d+)(\.|[.,]\d+)?|[.,]\d+|inf(inity)?)"  # perhaps in groups
    r"(e[-+−]?\d+|d[-+]\d+)?\s?[-%$€£]?\)?",
    re.IGNORECASE,
)
_IN_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(_\d{3})+(\.\d*)?")


@dataclass(frozen=True)
class Dialect:
    """The flags that say how a file is laid out. None leaves the choice to the reader."""

    sep: str | None = None
    decimal: str | None = None
    skip: int = 0
    skip_last: int | None = None
    header: bool | None = None
    encoding: str = "utf-8"
    variable: str | None = None
    transpose: bool = False
    na: Sequence[str] = ()  # each is CODE, or COLUMN=CODE
    censored: bool = False

    @staticmethod
    def of(arguments: object) -> "Dialect":
        return Dialect(*[getattr(arguments, field.name) for field in fields(Dialect)])


def is_number(cell: str) -> bool:
    """Whether a cell is meant as a number, whatever its decimal mark, groups of digits or unit."""
    return bool(_NUMBER.fullmatch(cell))


def is_censored(cell: str) -> bool:
    return cell.startswith(tuple(BELOW + ABOVE)) and is_number(cell.lstrip(SIGNS))


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING


def is_numeric(cells: Iterable[str]) -> bool:
    """Whether a column is meant to hold numbers, even if some of its cells are text."""
    present = [cell for cell in cells if not (is_missing(cell) or NOT_DETECTED.fullmatch(cell))]
    count = sum(is_number(cell) or is_censored(cell) for cell in present)
    return any(map(is_number, present)) and count >= _NUMERIC_FRACTION * len(present)


def _numbers(cells: np.ndarray, codes: Sequence[str], dialect: Dialect) -> np.ndarray:
    """A column's values: NaN where they are missing, and infinity where they are no numbers."""
    if cells.dtype.kind not in "iuf":
        texts = ["" if text in codes else text for text in cells.astype(TEXT).tolist()]
        if dialect.censored:
            texts = [text.lstrip(SIGNS) if is_censored(text) else text for text in texts]
        # Where the decimal mark is known, the other one separates thousands, as float()'s _ does.
        marks = {",": (",.", "._"), ".": (",", "_"), None: ("", "")}[dialect.decimal]
        changes = str.maketrans(marks[0] + "_−", marks[1] + "x-")
        if set(map(chr, changes)) & set("".join(texts)):
            texts = [text.translate(changes) for text in texts]
        cells = np.fromiter(map(_number, texts), float)
    for code in filter(np.isfinite, [_number(code.replace(",", ".")) for code in codes]):
        cells = np.where(cells == code, np.nan, cells)  # so that -99 stands for -99.00 too
    return cells


def _number(text: str) -> float:
    try:
        return np.inf if "_" in text and not _IN_THOUSANDS.fullmatch(text) else float(text)
    except ValueError:
        return np.nan if is_missing(text) else np.inf


@dataclass(frozen=True)
class Table:
    """Every column of a file. Rows and columns count from 0 here, and from 1 for the user."""

    values: np.ndarray  # (N, C): NaN in a missing cell, and infinity in one that is no number
    names: list[str] | None = None
    written: Sequence[np.ndarray] = ()  # C columns (N,) as the file has them, unless it is a matrix

    @staticmethod
    def of(names: list[str] | None, columns: Sequence[np.ndarray], dialect: Dialect) -> "Table":
        columns = [cells[: -(dialect.skip_last or 0) or None] for cells in columns]
        if not len(columns[0]):
            raise ValueError("It has no rows of data.")
        table = Table(np.empty((len(columns[0]), len(columns))), names, columns)
        for at, cells in enumerate(columns):
            table.values[:, at] = _numbers(cells, table.codes(at, dialect), dialect)
        return table

    def codes(self, column: int, dialect: Dialect) -> list[str]:
        named = [each.rpartition("=") for each in dialect.na]
        return [code for name, _, code in named if not name or self.column(name) == column]

    def name(self, column: int) -> str:
        return (self.names and self.names[column]) or f"column_{column + 1}"

    def texts(self, column: int) -> np.ndarray:
        return (self.written or self.values.T)[column].astype(TEXT, copy=False)

    def title(self, column: int) -> str:
        """What to call a column in a message."""
        return repr(self.names[column]) if self.names and self.names[column] else str(column + 1)

    def row(self, row: int) -> str:
        return f"Row {row + 1}" + " below the header" * bool(self.names)

    def columns(self, names: Sequence[str]) -> list[int]:
        """As `column` for each. One such as 2-5 is a range of numbers, unless it is a name."""
        found: list[int] = []
        width = self.values.shape[1]
        for name in names:
            ends = re.fullmatch(r"(\d+)\s*-\s*(\d+)", name)
            if not ends or name in (self.names or []):
                found.append(self.column(name))
            elif 1 <= int(ends[1]) <= int(ends[2]) <= width:
                found += range(int(ends[1]) - 1, int(ends[2]))
            else:
                raise ValueError(f"The range {name} must rise, within its columns 1 to {width}.")
        return found

    def column(self, name: str, advice: str = "", *, by_number: bool = True) -> int:
        """The column of exactly this name; or else of nearly this name; or else of this number."""

        def loosely(text: str) -> str:
            return text.strip().removeprefix("'").casefold()  # `write_csv` adds this apostrophe

        for spelling in (str, loosely):
            found = [
                at for at, own in enumerate(self.names or []) if spelling(own) == spelling(name)
            ]
            if len(found) > 1:
                raise ValueError(
                    f"{len(found)} columns are named {name!r}. Rename one, or use its number."
                )
            if found:
                return found[0]
        if by_number and name.isdecimal() and 1 <= int(name) <= self.values.shape[1]:
            return int(name) - 1
        titles = listed([self.title(column) for column in range(self.values.shape[1])])
        raise ValueError(f"It has no column {name!r}, only {titles}.{advice}")
