"""Splitting a text file into rows of cells."""

import csv
import gzip
import re
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain, filterfalse, islice
from pathlib import Path

from ..messages import note
from .cells import is_censored, is_number
from .grid import HEAD, tabulate
from .header import Row
from .table import Dialect, Table

# "# text" is a comment, and so is "#text" without a digit. "#N/A" and "#12" are cells.
_COMMENT = re.compile(r"\s*#([ #]|(?!N/A|[A-Z]+[!?])\D*$)")
# What SQL shells and catalogue servers write around a table: rules, and a count of the rows.
_RULE = re.compile(r"[-=+|:,;\s]*(---|===)[-=+|:,;\s]*$")
_FOOTER = r"\(\d+ rows?( affected)?\)$|\d+ rows? (in set|selected)|Time: [\d.]+ ms"
_NO_CELLS = re.compile(rf"\s*$|{_COMMENT.pattern}|{_RULE.pattern}|{_FOOTER}")
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)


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
        lines[0], dialect = "", dialect._replace(sep=dialect.sep or hint[1])
    _drop_preamble(lines)
    if not (head := list(islice(filterfalse(_NO_CELLS.match, lines), HEAD))):
        raise ValueError("It has no rows of data.")
    sep, first = dialect.sep or _separator(head, dialect.decimal), lines.index(head[0])
    if dialect.header is not False:
        _uncomment_header(lines, first, sep)
    _drop_units(lines, first, sep)
    if sep == " " and _has_empty_cells(head):
        sep, lines = "\t", [line.replace(" ", "\t") for line in lines]
    rows = _rows(lines, sep, dialect.skip)
    return tabulate(rows, dialect._replace(sep=sep), quoted=head[-1].startswith('"'))


def _has_number(line: str) -> bool:
    return any(map(is_number, re.split(r'[\s,;|"]+', line)))


def _drop_preamble(lines: list[str]) -> None:
    """Above a line without numbers, those that begin with # are comments. The last may be names."""
    first = next((at for at, line in enumerate(lines) if line.strip() and line[0] != "#"), 0)
    if first and not _has_number(lines[first]):
        lines[: first - 1] = [""] * (first - 1)


def _drop_units(lines: list[str], first: int, sep: str) -> None:
    """They stand between the names and a rule. A title above the names has fewer cells."""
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
    """The separator that sets the most digits apart as numbers. Ties go to the rarest in cells."""
    body = lines[len(lines) // 2 :][:50]  # below any title

    def digits(sep: str) -> int:
        rows = [cells for line in body if len(cells := _split(line, sep)) > 1]
        numbers = [cell for cell in chain(*rows) if is_number(cell) or is_censored(cell)]
        return sum(map(len, numbers)) * (2 * len(rows) >= len(body))

    commas_part = decimal != "," or '"' in body[-1]
    is_plain = any(re.search(r"\D,|,\D", line) for line in lines)  # no decimal mark, then
    is_regular = all("," in line and not re.search(r"\d\s+[-+]?\d", line) for line in lines)
    if commas_part and digits(",") and (is_plain or is_regular):
        return max("\t;|,", key=digits)  # the spaces lie within its cells
    return max("\t;|, " if commas_part else "\t;| ", key=digits)


def _has_empty_cells(lines: list[str]) -> bool:
    """Whether single spaces part the cells, so that two of them hold an empty one."""
    return len({line.count(" ") for line in lines}) == 1 < len({len(own.split()) for own in lines})


def _uncomment_header(head: list[str], first: int, sep: str) -> None:
    """NumPy writes the names as a comment just above the numbers."""
    comment, cells = head[max(first - 1, 0)].strip(), _split(head[first], sep)
    if _COMMENT.match(comment) and any(map(is_number, cells)):
        for own in (sep, ",", " "):
            names = _split(comment.lstrip("# "), own)
            if len(names) == len(cells) and not any(map(is_number, names)):
                head[first - 1] = sep.join(f'"{name}"' for name in names) + "\n"
                return
