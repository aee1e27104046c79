"""Text and Parquet files, through DuckDB. Every cell is kept, with its number and its kind."""

import glob
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ..._extras import require
from ..messages import note
from .grid import Grid, Kind, tabulate
from .layout import layout_fault
from .table import Dialect, Table

_NUMERIC_TYPES = ("INT", "INTEGER", "FLOAT", "DOUBLE", "DECIMAL")
_MISSING = "('na', 'n/a', '#n/a', '<na>', 'null', 'none')"
_FORMATTED = (
    r"\(?[-+−]?[$€£]?\pZ?-?"  # sign and currency
    r"(\d{1,3}([,.'’\pZ]\d{3})+|\d+)([.,]\d+)?([eE][-+−]?\d+)?"  # digits, perhaps in groups
    r"\pZ?[-%$€£]?\)?"
)
_COMMA_NUMBER, _POINT_NUMBER = r"[-+]?\d*,\d+([eE][-+]?\d+)?", r"[-+]?\d*\.\d+([eE][-+]?\d+)?"
_THOUSANDS = r"[-+]?[1-9]\d{0,2},\d{3}"


def read_text(path: Path, dialect: Dialect) -> Table:
    # Left to itself the reader would drop ragged first rows, and take '#N/A' for a comment.
    options = {
        "header": False, "all_varchar": True, "skip": dialect.skip, "comment": "",
        "quote": '"', "escape": '"', "null_padding": True, "parallel": False,
        "encoding": dialect.encoding,
    } | ({"delim": dialect.sep} if dialect.sep else {})  # fmt: skip
    try:
        with _loaded(path, "read_csv", options) as database:
            grid = _grid(database, dialect.decimal or _decimal_mark(database))
            if grid.is_misread(dialect) and (fault := layout_fault(path, dialect)):
                raise ValueError(fault)
            if grid.decimal == "," and not dialect.decimal:
                note(f"{path}: Read commas as decimal marks.")
            return tabulate(path, grid, dialect.header)
    except _Unreadable as error:
        advice = "Check --sep, --skip and --encoding."
        raise ValueError(layout_fault(path, dialect) or f"{error} {advice}") from error


def read_parquet(path: Path, dialect: Dialect) -> Table:
    with _loaded(path, "read_parquet", {}) as database:
        names = [name.strip() for name in database.table("cells").columns]
        return tabulate(path, _grid(database, dialect.decimal or "."), False, names)


class _Unreadable(ValueError):
    """DuckDB could not make a table of the file."""


@contextmanager
def _loaded(path: Path, reader: str, options: dict[str, Any]) -> Iterator[Any]:
    """A database whose table `cells` holds the file."""
    duckdb = require("duckdb", "cli", f"Reading a {path.suffix} file")
    # A path is one file: not a pattern, and not a source of columns through folders named a=b.
    file, options = glob.escape(str(path.resolve())), options | {"hive_partitioning": False}
    call = f"{reader}($file, {', '.join(f'{key} = ${key}' for key in options)})"
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        try:
            database.execute("SET enable_progress_bar = false")  # it prints among the results
            database.execute(f"CREATE TABLE cells AS FROM {call}", options | {"file": file})
        except duckdb.Error as error:
            reason = str(error).splitlines()[0].partition("Error: ")[2] or str(error)
            raise _Unreadable(f"It cannot be read as a table: {reason.rstrip('.')}.") from error
        yield database


def _decimal_mark(database: Any) -> str:
    """A comma only if some number needs it, as 1,234 does not, and no number has a point."""

    def any_cell(mark: str, pattern: str, unless: str = "") -> bool:
        query = """SELECT bool_or(CASE WHEN contains(COLUMNS(*), $1) THEN
            regexp_full_match(trim(COLUMNS(*)), $2) AND NOT regexp_full_match(trim(COLUMNS(*)), $3)
        END) FROM cells"""
        return any(database.execute(query, [mark, pattern, unless]).fetchall()[0])

    if not any_cell(",", _COMMA_NUMBER, _THOUSANDS) or any_cell(".", _POINT_NUMBER):
        return "."
    return ","


def _grid(database: Any, decimal: str) -> Grid:
    cells = database.table("cells")
    shape = cells.shape
    values, kinds = np.empty(shape), np.empty(shape, np.int8)
    for column, dtype in enumerate(cells.types):
        is_numeric = str(dtype).partition("(")[0].endswith(_NUMERIC_TYPES)
        query = _parsing(f"#{column + 1}", is_numeric, decimal)
        values[:, column], kinds[:, column] = database.execute(query).fetchnumpy().values()

    def texts(row: int) -> list[str]:
        query = "SELECT trim(COLUMNS(*)::VARCHAR) FROM cells LIMIT 1 OFFSET ?"
        return [text or "" for text in database.execute(query, [int(row)]).fetchall()[0]]

    return Grid(values, kinds, decimal, texts)


def _parsing(column: str, is_numeric: bool, decimal: str) -> str:
    """The query for a column's numbers and kinds."""
    text = "''" if is_numeric else f"trim({column}::VARCHAR)"
    # The cast would take a point whatever the mark is, and would read the code 1_2 as twelve.
    marks = "',._−', '.xx-'" if decimal == "," else "'_−', 'x-'"
    number = column if is_numeric else f"translate({text}, {marks})"
    blank = Kind.MISSING if is_numeric else Kind.EMPTY
    return f"""
        SELECT coalesce(number, 'NaN') AS value, CASE
            WHEN isnan(number) THEN {Kind.MISSING}
            WHEN number IS NOT NULL THEN {Kind.NUMBER}
            WHEN coalesce(text, '') = '' THEN {blank}
            WHEN lower(text) IN {_MISSING} THEN {Kind.MISSING}
            WHEN regexp_full_match(text, $${_FORMATTED}$$) THEN {Kind.FORMATTED}
            ELSE {Kind.TEXT} END AS kind
        FROM (SELECT TRY_CAST({number} AS DOUBLE) AS number, {text} AS text FROM cells)"""
