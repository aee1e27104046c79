"""Making a table of the rows of a text file or a spreadsheet."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from statistics import mode

import numpy as np

from ..messages import counted, note
from .cells import SIGNS, TEXT
from .header import Header, Row
from .table import Dialect, Table

HEAD = 1000  # the rows that decide the layout, and that are held as Python objects at one time
_POINT = re.compile(r"[-+−]?\d*\.\d+([eE][-+−]?\d+)?")
_COMMA = re.compile(r"[-+−]?(?![1-9]\d{0,2},\d{3}$)\d*,\d+([eE][-+−]?\d+)?")  # unlike 1,234


def tabulate(rows: Iterable[Row], dialect: Dialect, *, quoted: bool = False) -> Table:
    """The table in a file's rows. `quoted` says that they begin with a cell in quotes."""
    filled = (row for row in rows if any(row.cells))
    header, body = Header(list(islice(filled, HEAD)), dialect, quoted).split()
    if not body:
        raise ValueError("It has no rows of data.")
    width = len(header.cells) if header else mode(len(row.cells) for row in body)
    even = _evened(chain(body, filled), width, header, is_spaced=dialect.sep == " ")
    blocks = [np.array(block, TEXT) for block in iter(lambda: list(islice(even, HEAD)), [])]
    dialect = dialect._replace(decimal=dialect.decimal or _decimal_mark(body, dialect))
    return Table.of(header and header.cells, list(np.concatenate(blocks).T), dialect)


def _evened(
    rows: Iterable[Row], width: int, header: Row | None, *, is_spaced: bool
) -> Iterator[list[str]]:
    """Rows of `width` cells. Between spaces there is no telling which cell a short row lacks."""
    skipped = last = 0
    for place, (line, cells) in enumerate(rows):
        if any(cells[width:]) or (is_spaced and len(cells) < width):
            advice = "Write NA in an empty cell." if len(cells) < width else "Correct it."
            if header and not place:
                advice += f" If line {header.line} is a title, pass --skip {header.line}."
            usual = "the header has" if header else "most lines have"
            found = counted(len(cells), "cell")
            raise ValueError(f"Line {line} has {found}, and {usual} {width}. {advice}")
        skipped, last = skipped + (place and line - last - 1), line
        yield cells if len(cells) == width else (cells + [""] * width)[:width]
    if skipped:
        note(f"Found no new row in {counted(skipped, 'line')} among the data.")


def _decimal_mark(rows: list[Row], dialect: Dialect) -> str:
    """A comma only if some number needs it, and no number has a point."""
    cells = [cell.lstrip(SIGNS) for row in rows for cell in row.cells if cell not in dialect.na]
    if any(map(_POINT.fullmatch, cells)) or not any(map(_COMMA.fullmatch, cells)):
        return "."
    note("Read commas as decimal marks.")
    return ","
