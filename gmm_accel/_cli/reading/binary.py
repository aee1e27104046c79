"""The formats that a library reads for us: Excel, Parquet, NumPy and MATLAB."""

import glob
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import scipy.io

from ..._extras import require
from ..messages import listed, note
from .cells import from_columns
from .grid import tabulate
from .header import Row
from .table import Dialect, Table

_MATLAB_NUMBERS = ("double", "single", "logical", "int", "uint")
_HDF5_VERSION = 2


def read_xlsx(path: Path, dialect: Dialect) -> Table:
    openpyxl = require("openpyxl", "cli", "An Excel file")
    with _decoding(path), path.open("rb") as file:
        sheets = {own.title: own for own in openpyxl.load_workbook(file, data_only=True).worksheets}
    name, titles = dialect.variable or next(iter(sheets)), listed(list(map(repr, sheets)))
    if name not in sheets:
        raise ValueError(f"It has no sheet {name!r}. Choose from {titles} with --sheet.")
    if len(sheets) > 1 and not dialect.variable:
        note(f"{path}: Read the first of the sheets {titles}. Choose another with --sheet.")

    def text(value: object) -> str:
        mark = dialect.decimal or "." if isinstance(value, float) else "."
        return "" if value is None else str(value).strip().replace(".", mark)

    rows = [Row(line, list(map(text, row))) for line, row in enumerate(sheets[name].values, 1)]
    return tabulate(path, rows[dialect.skip :], dialect._replace(sep=None))


def read_parquet(path: Path, dialect: Dialect) -> Table:
    duckdb = require("duckdb", "cli", "A Parquet file")
    with _decoding(path), duckdb.connect(config={"autoinstall_known_extensions": False}) as base:
        base.execute("SET enable_progress_bar = false")  # it prints among the results
        # A path is one file: not a pattern, and not a source of columns through folders named a=b.
        table = base.read_parquet(glob.escape(str(path.resolve())), hive_partitioning=False)
        found = table.fetchnumpy()
    columns = list(map(np.asarray, found.values()))
    for place, cells in enumerate(found.values()):
        if np.ma.is_masked(cells) or cells.dtype.kind not in "iuf":
            columns[place] = np.ma.filled(cells.astype(object), "")
    return from_columns(path, [name.strip() for name in found], columns, dialect.decimal or ".")


def read_npy(path: Path, dialect: Dialect) -> Table:
    with _decoding(path):
        array = np.lib.format.open_memmap(path, mode="r")
    return _table(path, array, dialect)


def read_npz(path: Path, dialect: Dialect) -> Table:
    with _decoding(path), path.open("rb") as file:
        archive, name = np.lib.npyio.NpzFile(file), dialect.variable or "X"
        arrays = {name: archive[name]} if name in archive else dict(archive)
    shapes = {name: own.shape for name, own in arrays.items() if own.dtype.kind in "biufV"}
    return _table(path, arrays[_chosen(shapes, dialect.variable)], dialect)


def read_mat(path: Path, dialect: Dialect) -> Table:
    with _decoding(path):
        is_hdf5 = scipy.io.matlab.matfile_version(path)[0] == _HDF5_VERSION
        contents = [] if is_hdf5 else scipy.io.whosmat(str(path))
    if is_hdf5:
        return _table(path, _from_hdf5(path, dialect.variable), dialect)
    shapes = {name: shape for name, shape, kind in contents if kind.startswith(_MATLAB_NUMBERS)}
    name = _chosen(shapes, dialect.variable)
    with _decoding(path):
        matrix = scipy.io.loadmat(str(path), variable_names=[name])[name]
    return _table(path, np.asarray(matrix), dialect)


def _from_hdf5(path: Path, variable: str | None) -> np.ndarray:
    """MATLAB stores columns first, so HDF5 sees every matrix transposed."""
    h5py = require("h5py", "cli", "A MATLAB 7.3 file")
    with _decoding(path):
        file = h5py.File(path, "r")
    with file:
        shapes = {
            name: item.shape[::-1]
            for name, item in file.items()
            if isinstance(item, h5py.Dataset)
            and not item.attrs.get("MATLAB_empty")
            and np.bytes_(item.attrs.get("MATLAB_class", "int"))
            .decode()
            .startswith(_MATLAB_NUMBERS)
        }
        return file[_chosen(shapes, variable)][...].T


@contextmanager
def _decoding(path: Path) -> Iterator[None]:
    """Each library has errors of its own for a damaged file, and they share no base class."""
    try:
        yield
    except (MemoryError, PermissionError):
        raise
    except Exception as error:
        raise ValueError(f"This is not a whole {path.suffix} file of numbers ({error}).") from error


def _chosen(shapes: dict[str, tuple[int, ...]], variable: str | None) -> str:
    """The named variable, or else X, or else the only one that is more than a scalar."""
    if (variable or "X") in shapes:
        return variable or "X"
    matrices = [name for name, shape in shapes.items() if np.prod(shape) > 1]
    if not matrices:
        raise ValueError("It holds no dense numeric matrix. Structs and cells are not searched.")
    if len(matrices) == 1 and variable is None:
        return matrices[0]
    found = listed([f"{name} ({'x'.join(map(str, shapes[name]))})" for name in matrices])
    raise ValueError(
        f"It has no matrix {variable or 'X'}. Choose from {found} with --variable "
        "(or --test-variable, for --test)."
    )


def _table(path: Path, array: np.ndarray, dialect: Dialect) -> Table:
    names = list(array.dtype.names or ())
    if names and all(array[name].ndim == 1 for name in names):
        return from_columns(path, names, [array[name] for name in names])
    if array.dtype.kind not in "biuf":
        raise ValueError(f"It must hold real numbers, not {array.dtype}.")
    if array.ndim not in (1, 2) or array.size == 0:
        raise ValueError(f"It must hold rows by columns, but its shape is {array.shape}.")
    if array.ndim == 1:
        return Table(path, array[:, None])
    return Table(path, array.T if dialect.transpose else array)
