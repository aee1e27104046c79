"""Telling a table's title, its header and its first row of data apart."""

import re
from itertools import dropwhile, zip_longest
from statistics import mode
from typing import NamedTuple

from ..messages import note
from .cells import is_censored, is_missing, is_number, is_numeric, is_text
from .table import Dialect

_UNIT = re.compile(
    r"[(\[].*[)\]]|.*[/%°µμ^²³:].*|[kcmun]?(m|g|s|l|mol|pc|hz|pa|jy|w|v|j)|[kchd-]+|"
    r"(min(ute)?|sec(ond)?|hour|day|month|year|yr|deg(ree)?|count|unit)s?|mag|mas|arcsec|pp[mb]|",
    re.IGNORECASE,
)


class Row(NamedTuple):
    line: int
    cells: list[str]


class Header:
    """Judges a file's first rows by the columns of those well below any title."""

    def __init__(self, head: list[Row], dialect: Dialect, quoted: bool) -> None:
        lower = [row.cells for row in head[len(head) // 2 :][:100]]
        columns = list(zip_longest(*lower, fillvalue=""))
        self.head, self.dialect, self.quoted = head, dialect, quoted
        known = [[cell for cell in cells if cell not in dialect.na] for cells in columns]
        self.numeric = [place for place, cells in enumerate(known) if is_numeric(cells)]
        if not self.numeric:
            raise ValueError("It has no rows of numbers. Check --sep and --encoding.")
        used = max(place for place, cells in enumerate(columns) if any(cells)) + 1
        self.width = min(mode(map(len, lower)), used)

    def split(self) -> tuple[Row | None, list[Row]]:
        """The header and the data."""
        titles, header, body = self._parts()
        if titles:
            note(f"Skipped the title {' '.join(titles[0].cells).strip()!r}.")
        if not header and self.dialect.header is None:
            self._check_is_data(body[0])
            note("Found no header, so the first row is data. If it is not, pass --header.")
        return header, body

    def _parts(self) -> tuple[list[Row], Row | None, list[Row]]:
        head, stated = self.head, self.dialect.header
        start = next((place for place, row in enumerate(head) if self._is_data(row)), 0)
        if start and stated is not False and self._has_row_names(head[start - 1], head[start:]):
            line, cells = head[start - 1]
            return head[: start - 1], Row(line, ["", *cells]), head[start:]
        named = [place for place in range(start) if self._is_names(head[place], head[place + 1])]
        if named and stated is not False:
            last = named[-1]
            first = last - (last - 1 in named and self._has_units(head[last - 1], head[last]))
            return head[:first], head[first], head[last + 1 :]
        rest = [*dropwhile(self._is_title, head[:start]), *head[start:]]
        titles = head[: len(head) - len(rest)]
        return (titles, rest[0], rest[1:]) if stated else (titles, None, rest)

    def _has_units(self, row: Row, below: Row) -> bool:
        """Of two rows of text, whether the upper holds the names. If not, it is a title."""
        if (row.line + 1, len(row.cells)) != (below.line, len(below.cells)):
            return False
        if not (self.dialect.header or all(map(_UNIT.fullmatch, self._above_numbers(below)))):
            raise ValueError(
                f"Lines {row.line} and {below.line} both have text above the numbers. If the names "
                f"are in line {below.line}, pass --skip {row.line}. If that holds their units, "
                "pass --header."
            )
        note(f"Skipped line {below.line}, as the units of the names above it.")
        return True

    def _above_numbers(self, row: Row) -> list[str]:
        cells = [row.cells[place] for place in self.numeric if place < len(row.cells)]
        if row is self.head[0] and not self.dialect.censored:  # names such as <18 and >65
            cells = [f"'{cell}" if is_censored(cell) else cell for cell in cells]
        return ["NA" if cell in self.dialect.na else cell for cell in cells]

    def _is_data(self, row: Row) -> bool:
        cells = [cell for cell in self._above_numbers(row) if not is_missing(cell)]
        return 2 * len(cells) > len(self.numeric) and not any(map(is_text, cells))

    def _is_title(self, row: Row) -> bool:
        """Text with nothing beside it, or with too few or too many words."""
        is_alone = self.width > 1 and not any(row.cells[1:])
        misfits = self.dialect.sep == " " and len(row.cells) != self.width
        return is_text(row.cells[0]) and (is_alone or misfits)

    def _is_names(self, row: Row, below: Row) -> bool:
        cells = self._above_numbers(row)
        stands_apart = len(row.cells) < self.width and below.line > row.line + 1
        is_textual = any(map(is_text, cells)) and not any(map(is_number, cells))
        return is_textual and not stands_apart and not self._is_title(row)

    def _has_row_names(self, row: Row, data: list[Row]) -> bool:
        """R writes each row's name before it, and nothing above those names."""
        if len(row.cells) != self.width - 1 or not any(map(is_text, row.cells)):
            return False
        if data[0].line > row.line + 1 or any(map(is_number, row.cells)):
            return False
        firsts = [cells[0] for _, cells in data]
        may_be_one = self.dialect.sep == "," and self.width == 2  # as 1,5 may be
        counts = (_counts_up(firsts, 0) or _counts_up(firsts, 1)) and not may_be_one
        if self.quoted or counts or self.dialect.header or not is_numeric(firsts):
            return True
        if all(map(str.isdecimal, firsts)):
            commas = " If its commas are decimal marks, pass --decimal ','." * may_be_one
            raise ValueError(
                f"Line {row.line} has one cell fewer than the rows. If it is a title, pass --skip "
                f"{row.line}. If the rows begin with their names, pass --header.{commas}"
            )
        return False

    def _check_is_data(self, row: Row) -> None:
        cells = [cell for cell in self._above_numbers(row) if cell in row.cells and cell]
        if any(map(is_text, cells)) or _counts_up(cells, 0):  # pandas names columns 0, 1, 2
            cell = next(filter(is_text, cells), cells[0])
            raise ValueError(
                f"Line {row.line}, column {row.cells.index(cell) + 1}, holds {cell!r} in a row "
                "that could be data or column names. Pass --header or --no-header."
            )


def _counts_up(cells: list[str], first: int) -> bool:
    return len(cells) > 1 and cells == list(map(str, range(first, first + len(cells))))
