"""Reading the rows to fit or to label from a file."""

from pathlib import Path

from .cells import read_parquet, read_text
from .choosing import Rows, Wanted, choose
from .matrices import read_mat, read_npy
from .table import Dialect

__all__ = ["Dialect", "Rows", "Wanted", "read"]

_READERS = {
    ".csv": read_text,
    ".tsv": read_text,
    ".txt": read_text,
    ".parquet": read_parquet,
    ".npy": read_npy,
    ".mat": read_mat,
}


def read(path: Path, dialect: Dialect, wanted: Wanted) -> Rows:
    """The wanted columns of a file, whose extension gives its format."""
    with path.open("rb") as file:
        empty = not file.read(1)
    try:
        if path.suffix.lower() not in _READERS:
            raise ValueError(f"The name must end in one of {', '.join(_READERS)}.")
        if empty:
            raise ValueError("The file is empty.")
        return choose(_READERS[path.suffix.lower()](path, dialect), wanted)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
