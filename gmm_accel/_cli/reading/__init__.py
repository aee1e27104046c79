"""Reading the rows to fit or to label from a file. Libraries read every format but text."""

import glob
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io

from ..._arrays.backends import require
from ..messages import about, listed, note
from .choosing import Roles, Rows, choose
from .table import Dialect, Table
from .text import Row, read_text, tabulate

_NUMBERS = ("double", "single", "logical", "int", "uint")  # MATLAB's classes


def read(path: Path, dialect: Dialect, roles: Roles) -> Rows:
    """The chosen columns of a file, whose extension gives its format."""
    with about(path):
        if not path.stat().st_size:
            raise ValueError("The file is empty.")
        if path.suffix.lower() not in _READERS:
            raise ValueError(f"The name must end in one of {', '.join(_READERS)}.")
        return choose(_READERS[path.suffix.lower()](path, dialect), roles, dialect)


def read_xlsx(path: Path, dialect: Dialect) -> Table:
    openpyxl = require("openpyxl", "An Excel file")
    with _decoding(path), path.open("rb") as file:
        sheets = {own.title: own for own in openpyxl.load_workbook(file, data_only=True).worksheets}
    name, titles = dialect.variable or next(iter(sheets)), listed(list(map(repr, sheets)))
    if name not in sheets:
        raise ValueError(f"It has no sheet {name!r}. Choose from {titles} with --sheet.")
    if len(sheets) > 1 and not dialect.variable:
        note(f"Read the first of the sheets {titles}. Choose another with --sheet.")

    def text(value: object) -> str:
        mark = (dialect.decimal or ".") if isinstance(value, float) else "."
        return "" if value is None else str(value).strip().replace(".", mark)

    rows = [Row(line, list(map(text, row))) for line, row in enumerate(sheets[name].values, 1)]
    return tabulate(rows[dialect.skip :], replace(dialect, sep=None))


def read_parquet(path: Path, dialect: Dialect) -> Table:
    duckdb = require("duckdb", "A Parquet file")
    with _decoding(path), duckdb.connect(config={"autoinstall_known_extensions": False}) as base:
        base.execute("SET enable_progress_bar = false")  # it would print to standard output
        # Stop DuckDB from reading the path as a pattern, or a folder named a=b as a column.
        table = base.read_parquet(glob.escape(str(path.resolve())), hive_partitioning=False)
        found = table.fetchnumpy()
    columns = list(map(np.asarray, found.values()))
    for place, cells in enumerate(found.values()):
        if cells.dtype.kind == "f":
            columns[place] = np.ma.filled(cells, np.nan)
        elif np.ma.is_masked(cells) or cells.dtype.kind not in "iu":
            columns[place] = np.ma.filled(cells.astype(object), "")
    return Table.of([name.strip() for name in found], columns, dialect)


def read_npy(path: Path, dialect: Dialect) -> Table:
    with _decoding(path):
        array = np.lib.format.open_memmap(path, mode="r")
    return _table(array, dialect)


def read_npz(path: Path, dialect: Dialect) -> Table:
    with _decoding(path), path.open("rb") as file:
        archive, name = np.lib.npyio.NpzFile(file), dialect.variable or "X"
        arrays = {name: archive[name]} if name in archive else dict(archive)
    return _table(_chosen(arrays, dialect.variable), dialect)


def read_mat(path: Path, dialect: Dialect) -> Table:
    with _decoding(path):
        if scipy.io.matlab.matfile_version(path)[0] != 2:  # 2 is MATLAB 7.3, which is HDF5
            names = [name for name, _, kind in scipy.io.whosmat(path) if kind.startswith(_NUMBERS)]
            loaded = scipy.io.loadmat(path, variable_names=names)
            arrays = {name: loaded[name] for name in names}
        else:
            with require("h5py", "A MATLAB 7.3 file").File(path, "r") as file:
                # MATLAB stores columns first, so HDF5 sees every matrix transposed.
                arrays = {name: own[...].T for name, own in file.items() if _is_matrix(own)}
    return _table(_chosen(arrays, dialect.variable), dialect)


def _is_matrix(item: Any) -> bool:
    kind = np.bytes_(item.attrs.get("MATLAB_class", "int")).decode()
    return hasattr(item, "shape") and kind.startswith(_NUMBERS) and "MATLAB_empty" not in item.attrs


@contextmanager
def _decoding(path: Path) -> Iterator[None]:
    """Each library has errors of its own for a damaged file, and they share no base class."""
    try:
        yield
    except (ImportError, MemoryError, PermissionError):
        raise
    except Exception as error:
        raise ValueError(f"This is not a whole {path.suffix} file of numbers ({error}).") from error


def _chosen(arrays: dict[str, np.ndarray], variable: str | None) -> np.ndarray:
    """The named variable, or else X, or else the only one that is more than a scalar."""
    arrays = {name: own for name, own in arrays.items() if own.dtype.kind in "biufV"}
    if (variable or "X") in arrays:
        return arrays[variable or "X"]
    matrices = [name for name, own in arrays.items() if own.size > 1]
    if not matrices:
        raise ValueError("It holds no dense numeric matrix. Structs and cells are not searched.")
    if len(matrices) == 1 and variable is None:
        return arrays[matrices[0]]
    found = listed([f"{name} ({'x'.join(map(str, arrays[name].shape))})" for name in matrices])
    raise ValueError(
        f"It has no matrix {variable or 'X'}. Choose from {found} with --variable "
        "(or --test-variable, for --test)."
    )


def _table(array: np.ndarray, dialect: Dialect) -> Table:
    names = list(array.dtype.names or ())
    if names and all(array[name].ndim == 1 for name in names):
        return Table.of(names, [array[name] for name in names], dialect)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"It must hold real numbers, not {array.dtype}.")
    if array.ndim not in (1, 2) or array.size == 0:
        raise ValueError(f"It must hold rows by columns, but its shape is {array.shape}.")
    array = array[:, None] if array.ndim == 1 else array.T if dialect.transpose else array
    is_changed = dialect.na or dialect.skip_last  # if not, a memory map stays on disk
    return Table.of(None, list(array.T), dialect) if is_changed else Table(array)


_READERS = dict.fromkeys((".csv", ".tsv", ".txt", ".dat", ".gz"), read_text) | {
    ".xlsx": read_xlsx, ".parquet": read_parquet, ".npy": read_npy, ".npz": read_npz,
    ".mat": read_mat,
}  # fmt: skip
