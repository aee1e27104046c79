"""Reading the rows to fit or to label from a file."""

from pathlib import Path

from ..messages import about
from .binary import read_mat, read_npy, read_npz, read_parquet, read_xlsx
from .choosing import Rows, Wanted, choose
from .table import Dialect
from .text import read_text

__all__ = ["Dialect", "Rows", "Wanted", "read"]

_TEXT = (".csv", ".tsv", ".txt", ".dat", ".gz")
_READERS = dict.fromkeys(_TEXT, read_text) | {
    ".xlsx": read_xlsx, ".parquet": read_parquet, ".npy": read_npy, ".npz": read_npz,
    ".mat": read_mat,
}  # fmt: skip


def read(path: Path, dialect: Dialect, wanted: Wanted) -> Rows:
    """The wanted columns of a file, whose extension gives its format."""
    with about(path):
        if not path.stat().st_size:
            raise ValueError("The file is empty.")
        if path.suffix.lower() not in _READERS:
            raise ValueError(f"The name must end in one of {', '.join(_READERS)}.")
        return choose(_READERS[path.suffix.lower()](path, dialect), wanted, dialect.censored)
