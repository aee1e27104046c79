"""What every reader is told, and what it returns."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

TEXT = np.dtypes.StringDType()


class Dialect(NamedTuple):
    """The flags that say how a file is laid out. None leaves the choice to the reader."""

    sep: str | None = None
    decimal: str | None = None
    skip: int = 0
    header: bool | None = None
    encoding: str = "utf-8"
    variable: str | None = None
    transpose: bool = False

    @staticmethod
    def of(arguments: Namespace) -> "Dialect":
        return Dialect(*[getattr(arguments, name) for name in Dialect._fields])


@dataclass(frozen=True)
class Table:
    """Every column of a file. Rows and columns count from 0 here, and from 1 for the user."""

    path: Path
    values: np.ndarray  # (N, C), with NaN wherever there is no number
    names: list[str] | None = None
    written: Sequence[np.ndarray] = ()  # C columns (N,), as the file has them
    unused: dict[int, str] = field(default_factory=dict)  # why a column is no feature by default
    faults: dict[int, str] = field(default_factory=dict)  # the error if a column is used

    def name(self, column: int) -> str:
        return (self.names and self.names[column]) or f"column_{column + 1}"

    def texts(self, column: int) -> np.ndarray:
        return (self.written[column] if self.written else self.values[:, column]).astype(TEXT)

    def title(self, column: int) -> str:
        """What to call a column in a message."""
        return repr(self.names[column]) if self.names and self.names[column] else str(column + 1)

    def cell(self, row: int, column: int) -> str:
        below = " below the header" * bool(self.names)
        return f"Row {row + 1}{below}, column {self.title(column)},"
