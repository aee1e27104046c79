"""The table in a text file or a spreadsheet: its cells, its title, its header and its data."""

import csv
import gzip
import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, dropwhile, filterfalse, islice, zip_longest
from pathlib import Path
from statistics import mode
from typing import NamedTuple

import numpy as np

from ..messages import counted, note
from .table import SIGNS, TEXT, Dialect, Table, is_censored, is_missing, is_number, is_numeric

# "# text" is a comment, and so is "#text" without a digit. "#N/A" and "#12" are cells.
_COMMENT = re.compile(r"\s*#([ #]|(?!N/A|[A-Z]+[!?])\D*$)")
# What SQL shells and catalogue servers write around a table: rules, and a count of the rows.
_RULE = re.compile(r"[-=+|:,;\s]*(---|===)[-=+|:,;\s]*$")
_FOOTER = r"\(\d+ rows?( affected)?\)$|\d+ rows? (in set|selected)|Time: [\d.]+ ms"
_NO_CELLS = re.compile(rf"\s*$|{_COMMENT.pattern}|{_RULE.pattern}|{_FOOTER}")
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
_HEAD = 1000  # the rows that decide the layout, and that are held as Python objects at one time
_DECIMAL = re.compile(r"[-+−]?\d*([.,])\d+([eE][-+−]?\d+)?")
_AMBIGUOUS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")  # its mark may separate thousands
_HUNDREDS = re.compile(r"[-+−]?\d{3}")
_UNIT = re.compile(
    r"[(\[].*[)\]]|.*[/%°µμ^²³:].*|[kcmun]?(m|g|s|l|mol|pc|hz|pa|jy|w|v|j)|[kchd-]+|"
    r"(min(ute)?|sec(ond)?|hour|day|month|year|yr|deg(ree)?|count|unit)s?|mag|mas|arcsec|pp[mb]|",
    re.IGNORECASE,
)


class Row(NamedTuple):
    line: int
    cells: list[str]


def read_text(path: Path, dialect: Dialect) -> Table:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding=dialect.encoding) as file:
            lines = [file.readline().removeprefix("\ufeff"), *file]
        return _table(lines[dialect.skip :], dialect)
    except UnicodeError as error:
        advice = "Name its encoding, as in --encoding cp1252 or --encoding utf-16."
        raise ValueError(f"It is not {dialect.encoding} text. {advice}") from error
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"This is not a whole .gz file ({error}).") from error
    except csv.Error as error:
        raise ValueError(f"A cell is too long: look for a stray quote ({error}).") from error


def _table(lines: list[str], dialect: Dialect) -> Table:
    if lines and (hint := _EXCEL_HINT.fullmatch(lines[0])):
        lines[0], dialect = "", replace(dialect, sep=dialect.sep or hint[1])
    _drop_preamble(lines)
    if not (head := list(islice(filterfalse(_NO_CELLS.match, lines), _HEAD))):
        raise ValueError("It has no rows of data.")
    sep, first = dialect.sep or _separator(head, dialect.decimal), lines.index(head[0])
    if dialect.header is not False:
        _uncomment_header(lines, first, sep)
    _drop_units(lines, first, sep)
    return tabulate(_rows(lines, sep, dialect.skip), replace(dialect, sep=sep), head[-1][0] == '"')


def _has_number(line: str) -> bool:
    return any(map(is_number, re.split(r'[\s,;|"]+', line)))


def _drop_preamble(lines: list[str]) -> None:
    """Above a line without numbers, those that begin with # are comments. The last may be names."""
    first = next((at for at, line in enumerate(lines) if line.strip() and line[0] != "#"), 0)
    if first and not _has_number(lines[first]):
        lines[: first - 1] = [""] * (first - 1)


def _drop_units(lines: list[str], first: int, sep: str) -> None:
    """Drop a line of units between the names and a rule. A title would have fewer cells."""
    if len(top := lines[first : first + 3]) < 3 or not _RULE.match(top[2]) or _has_number(top[0]):
        return
    names, units = (len(list(filter(None, _split(line, sep)))) for line in top[:2])
    if units and not _has_number(top[1]) and (names > units or (names == units and sep != " ")):
        note(f"Skipped {top[1].strip()!r}, as the units of the names above it.")
        lines[first + 1] = ""


def _split(line: str, sep: str) -> list[str]:
    return next(_rows([line], sep)).cells


def _rows(lines: Iterable[str], sep: str, skipped: int = 0) -> Iterator[Row]:
    lines = ("" if _NO_CELLS.match(line) else line for line in lines)
    if sep == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader, first = csv.reader(lines, delimiter=sep, skipinitialspace=True), skipped + 1
    for cells in reader:
        if (last := skipped + reader.line_num) > first:
            span = f"Lines {first} to {last} are one row, because a quoted cell spans them."
            note(f"{span} If they are not, remove the stray quote.")
        yield Row(first, list(map(str.strip, cells)))
        first = last + 1


def _separator(lines: list[str], decimal: str | None) -> str:
    """The separator that puts the most digits in numeric cells. Ties go to the earlier one."""
    body = lines[len(lines) // 2 :][:50]  # below any title

    def digits(sep: str) -> int:
        rows = [cells for line in body if len(cells := _split(line, sep)) > 1]
        numbers = [cell for cell in chain(*rows) if is_number(cell) or is_censored(cell)]
        return sum(map(len, numbers)) * (2 * len(rows) >= len(body))

    commas_part = decimal != "," or '"' in body[-1]
    is_plain = any(re.search(r"\D,|,\D", line) for line in lines)  # so it is no decimal mark
    is_regular = all("," in line and not re.search(r"\d\s+[-+]?\d", line) for line in lines)
    if commas_part and digits(",") and (is_plain or is_regular):
        return max("\t;|,", key=digits)  # the spaces lie within its cells
    return max("\t;|, " if commas_part else "\t;| ", key=digits)


def _uncomment_header(head: list[str], first: int, sep: str) -> None:
    """NumPy writes the names as a comment just above the numbers."""
    comment, cells = head[max(first - 1, 0)].strip(), _split(head[first], sep)
    if _COMMENT.match(comment) and any(map(is_number, cells)):
        for own in (sep, ",", " "):
            names = _split(comment.lstrip("# "), own)
            if len(names) == len(cells) and not any(map(is_number, names)):
                head[first - 1] = sep.join(f'"{name}"' for name in names) + "\n"
                return


def tabulate(rows: Iterable[Row], dialect: Dialect, quoted: bool = False) -> Table:
    """The table in a file's rows. `quoted` says that they begin with a cell in quotes."""
    filled = (row for row in rows if any(row.cells))
    header, body = _Header(list(islice(filled, _HEAD)), dialect, quoted).split()
    if not body:
        raise ValueError("It has no rows of data.")
    width = len(header.cells) if header else mode(len(row.cells) for row in body)
    even = _evened(chain(body, filled), width, header, is_spaced=dialect.sep == " ")
    blocks = [np.array(block, TEXT) for block in iter(lambda: list(islice(even, _HEAD)), [])]
    table = np.concatenate(blocks)
    dialect = replace(dialect, decimal=dialect.decimal or _decimal_mark(table, dialect))
    return Table.of(header and header.cells, list(table.T), dialect)


def _evened(
    rows: Iterable[Row], width: int, header: Row | None, *, is_spaced: bool
) -> Iterator[list[str]]:
    """Rows of `width` cells. With spaces as separators, a short row is ambiguous, so refused."""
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


def _decimal_mark(table: np.ndarray, dialect: Dialect) -> str | None:
    """A comma if some number needs it and none needs a point. Otherwise None, read as a point."""
    head = [cell.lstrip(SIGNS) for cell in table[:_HEAD].ravel() if cell not in dialect.na]
    certain = filterfalse(_AMBIGUOUS.fullmatch, head)
    if (marks := {found[1] for found in map(_DECIMAL.fullmatch, certain) if found}) == {","}:
        note("Read commas as decimal marks.")
        return ","
    # Beside 950, or with a separator that suits decimal commas, 1.200 may mean 1200.
    suits = dialect.sep == ";" or (dialect.sep == "\t" and any(map(str.isdecimal, head)))
    for cells in table.T:
        pointed = cells[np.strings.find(cells, ".") >= 0]
        is_ambiguous = len(pointed) and all(map(_AMBIGUOUS.fullmatch, pointed))
        if is_ambiguous and ((suits and not marks) or any(map(_HUNDREDS.fullmatch, cells))):
            raise ValueError(
                f"The point in {pointed[0]!r} may separate thousands. If it does, pass --decimal "
                f"','{' --sep ,' * (dialect.sep == ',')}. If it is decimal, pass --decimal '.'."
            )
    return None


class _Header:
    """Tells titles, names and data apart, by comparing the first rows with some further down."""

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
        return 2 * len(cells) > len(self.numeric) and not any(map(_is_text, cells))

    def _is_title(self, row: Row) -> bool:
        """Text with nothing beside it, or with too few or too many words."""
        is_alone = self.width > 1 and not any(row.cells[1:])
        misfits = self.dialect.sep == " " and len(row.cells) != self.width
        return _is_text(row.cells[0]) and (is_alone or misfits)

    def _is_names(self, row: Row, below: Row) -> bool:
        cells = self._above_numbers(row)
        stands_apart = len(row.cells) < self.width and below.line > row.line + 1
        is_textual = any(map(_is_text, cells)) and not any(map(is_number, cells))
        return is_textual and not stands_apart and not self._is_title(row)

    def _has_row_names(self, row: Row, data: list[Row]) -> bool:
        """R writes each row's name before it, and nothing above those names."""
        if len(row.cells) != self.width - 1 or not any(map(_is_text, row.cells)):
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
        if any(map(_is_text, cells)) or _counts_up(cells, 0):  # pandas names columns 0, 1, 2
            cell = next(filter(_is_text, cells), cells[0])
            raise ValueError(
                f"Line {row.line}, column {row.cells.index(cell) + 1}, holds {cell!r} in a row "
                "that could be data or column names. Pass --header or --no-header."
            )


def _counts_up(cells: list[str], first: int) -> bool:
    return len(cells) > 1 and cells == list(map(str, range(first, first + len(cells))))


def _is_text(cell: str) -> bool:
    return not (is_missing(cell) or is_number(cell) or is_censored(cell))
