"""What every reader is told, and what it returns."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .cells import TEXT, numbers


class Dialect(NamedTuple):
    """The flags that say how a file is laid out. None leaves the choice to the reader."""

    sep: str | None = None
    decimal: str | None = None
    skip: int = 0
    header: bool | None = None
    encoding: str = "utf-8"
    variable: str | None = None
    transpose: bool = False
    na: Sequence[str] = ()
    censored: bool = False

    @staticmethod
    def of(arguments: Namespace) -> "Dialect":
        return Dialect(*[getattr(arguments, name) for name in Dialect._fields])


@dataclass(frozen=True)
class Table:
    """Every column of a file. Rows and columns count from 0 here, and from 1 for the user."""

    values: np.ndarray  # (N, C): NaN in a missing cell, and infinity in one that is no number
    names: list[str] | None = None
    written: Sequence[np.ndarray] = ()  # C columns (N,) as the file has them, unless it is a matrix

    @staticmethod
    def of(names: list[str] | None, columns: Sequence[np.ndarray], dialect: Dialect) -> "Table":
        if not len(columns[0]):
            raise ValueError("It has no rows of data.")
        each = [numbers(cells, dialect.decimal, dialect.na, dialect.censored) for cells in columns]
        return Table(np.stack(each, axis=1, dtype=float), names, columns)

    def name(self, column: int) -> str:
        return (self.names and self.names[column]) or f"column_{column + 1}"

    def texts(self, column: int) -> np.ndarray:
        return (self.written or self.values.T)[column].astype(TEXT, copy=False)

    def title(self, column: int) -> str:
        """What to call a column in a message."""
        return repr(self.names[column]) if self.names and self.names[column] else str(column + 1)

    def row(self, row: int) -> str:
        return f"Row {row + 1}" + " below the header" * bool(self.names)

    def find(self, name: str, *, by_number: bool = True) -> int | None:
        """The column of exactly this name; or else of nearly this name; or else of this number."""

        def loosely(text: str) -> str:
            return text.strip().removeprefix("'").casefold()  # the mark that keeps a formula text

        for spelling in (str, loosely):
            found = [
                at for at, own in enumerate(self.names or []) if spelling(own) == spelling(name)
            ]
            if len(found) > 1:
                raise ValueError(
                    f"{len(found)} columns are named {name!r}. Rename one, or use its number."
                )
            if found:
                return found[0]
        in_range = by_number and name.isdecimal() and 1 <= int(name) <= self.values.shape[1]
        return int(name) - 1 if in_range else None
