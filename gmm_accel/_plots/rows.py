"""Bringing as many rows to the host as a picture can show."""

from typing import Any

import numpy as np

from .._arrays.place import HOST, Array, detached
from .._arrays.records import pick

_MOST_ROWS = 30_000


def shown_rows(n_rows: int) -> np.ndarray:
    """Indices in a fixed random order, so that sorted rows do not paint one group over the rest."""
    return np.random.default_rng(0).choice(n_rows, min(n_rows, _MOST_ROWS), replace=False)


def fetched(array: Array, indices: np.ndarray, axis: int = 0) -> np.ndarray:
    return HOST.put(pick(detached(array), indices, axis), "float64")


def column_names(X: Any, n_features: int) -> list[str]:
    """A data frame's own names, or else numbered ones."""
    numbered = (f"Column {index}" for index in range(n_features))
    return [str(name) for name in getattr(X, "columns", numbered)]
