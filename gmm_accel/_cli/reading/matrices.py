"""NumPy and MATLAB files, which hold bare matrices."""

import zlib
from pathlib import Path

import numpy as np
import scipy.io

from ..._extras import require
from ..messages import listed
from .table import Dialect, Table

_MATLAB_NUMBERS = {"double", "single", "logical"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
_HDF5_VERSION = 2


def read_npy(path: Path, dialect: Dialect) -> Table:
    try:
        matrix = np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise ValueError(f"This is not a whole .npy file of numbers ({error}).") from error
    return _table(path, matrix, dialect)


def read_mat(path: Path, dialect: Dialect) -> Table:
    try:
        is_hdf5 = scipy.io.matlab.matfile_version(path)[0] == _HDF5_VERSION
        matrix = (_from_hdf5 if is_hdf5 else _from_v5)(path, dialect.variable)
    except _NoChoice:
        raise
    except (scipy.io.matlab.MatReadError, IndexError, OSError, ValueError, zlib.error) as error:
        raise ValueError(f"This is not a whole MATLAB file ({error}).") from error
    return _table(path, matrix, dialect)


class _NoChoice(ValueError):
    """The file is sound, but which of its variables to take is not clear."""


def _from_v5(path: Path, variable: str | None) -> np.ndarray:
    contents = scipy.io.whosmat(str(path))
    shapes = {name: shape for name, shape, kind in contents if kind in _MATLAB_NUMBERS}
    name = _chosen(shapes, variable)
    return scipy.io.loadmat(str(path), variable_names=[name])[name]


def _from_hdf5(path: Path, variable: str | None) -> np.ndarray:
    """MATLAB stores columns first, so HDF5 sees every matrix transposed."""
    h5py = require("h5py", "cli", "A MATLAB 7.3 file")
    with h5py.File(path, "r") as file:
        shapes = {
            name: item.shape[::-1]
            for name, item in file.items()
            if isinstance(item, h5py.Dataset)
            and np.bytes_(item.attrs.get("MATLAB_class", "double")).decode() in _MATLAB_NUMBERS
            and not item.attrs.get("MATLAB_empty")
        }
        return file[_chosen(shapes, variable)][...].T


def _chosen(shapes: dict[str, tuple[int, ...]], variable: str | None) -> str:
    """The named variable, or else X, or else the only one that is more than a scalar."""
    if (variable or "X") in shapes:
        return variable or "X"
    matrices = [name for name, shape in shapes.items() if np.prod(shape) > 1]
    if not matrices:
        raise _NoChoice("It holds no dense numeric matrix. Structs and cells are not searched.")
    if len(matrices) == 1 and variable is None:
        return matrices[0]
    found = listed([f"{name} ({'x'.join(map(str, shapes[name]))})" for name in matrices])
    raise _NoChoice(
        f"It has no matrix {variable or 'X'}. Choose from {found} with --variable "
        "(or --test-variable, for --test)."
    )


def _table(path: Path, matrix: np.ndarray, dialect: Dialect) -> Table:
    if matrix.dtype.kind not in "biuf":
        raise ValueError(f"It must hold real numbers, not {matrix.dtype}.")
    if matrix.ndim not in (1, 2) or matrix.size == 0:
        raise ValueError(f"It must hold rows by columns, but its shape is {matrix.shape}.")
    if matrix.ndim == 1:
        return Table(path, matrix[:, None])
    return Table(path, matrix.T if dialect.transpose else matrix)
