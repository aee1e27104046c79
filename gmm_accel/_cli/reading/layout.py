"""Saying why a text file did not read as a table, and which flag would help."""

import csv
from collections import Counter
from itertools import islice
from pathlib import Path
from statistics import fmean

from ..messages import counted
from .table import Dialect

_MOST_LINES = 1_000_000
_SEPARATORS = ("\t", ";", "|", ",", " ")  # those that are rarest inside a cell come first


def layout_fault(path: Path, dialect: Dialect) -> str | None:
    """The first thing wrong with the file's lines, if it can be named."""
    try:
        with path.open(encoding=dialect.encoding, newline="") as file:
            lines = list(islice(file, dialect.skip, dialect.skip + _MOST_LINES))
    except UnicodeError:
        return (
            f"It is not {dialect.encoding} text. Pass --encoding latin-1 or --encoding utf-16, "
            "or save it as UTF-8."
        )
    filled = {number: line for number, line in enumerate(lines, dialect.skip + 1) if line.strip()}
    if not filled:
        return "It has no rows of data."
    if len({line[len(line.rstrip("\r\n")) :] for line in lines} - {""}) > 1:
        return "Its lines end in a mixture of LF and CRLF. Save it with one kind of line ending."
    shares = {sep: fmean(sep in line for line in filled.values()) for sep in _SEPARATORS}
    sep = next((sep for sep, share in shares.items() if share > 0.5), None)
    if sep is None:
        return None
    return _uneven(filled, dialect.sep or sep, dialect) or _unsplit(filled, sep, dialect)


def _uneven(lines: dict[int, str], sep: str, dialect: Dialect) -> str | None:
    widths = {number: len(_split(line, sep)) for number, line in lines.items()}
    usual = Counter(widths.values()).most_common(1)[0][0]
    odd = next((number for number, width in widths.items() if width != usual), None)
    if odd is None or sep == " ":
        return None
    start = next(number for number, width in widths.items() if width == usual)
    fault = f"Line {odd} has {counted(widths[odd], 'cell')}, and most lines have {usual}."
    if odd > start:
        return f"{fault} Correct it, or name the separator with --sep."
    if sep == "," and (widths[odd], usual) == (1, 2):
        fault += " If this is one column with decimal commas, pass --sep ';' --decimal ','."
    return f"{fault} If the table begins at line {start}, below a title, pass --skip {start - 1}."


def _unsplit(lines: dict[int, str], sep: str, dialect: Dialect) -> str | None:
    last = _split(lines[max(lines)], sep)
    if sep == dialect.sep or not any(cell.strip(" +-.")[:1].isdigit() for cell in last):
        return None
    if sep == ",":
        return "Pass --sep ',' if commas separate its columns, or --sep ';' if it has just one."
    flag = "tab" if sep == "\t" else repr(sep)
    return f"Its columns seem to be separated by {flag}. Pass --sep {flag}."


def _split(line: str, sep: str) -> list[str]:
    return next(csv.reader([line[: csv.field_size_limit()]], delimiter=sep))
