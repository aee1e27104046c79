"""Bringing as many rows to the host as a picture can show."""

from typing import Any

import numpy as np

from .._arrays.place import HOST, Array, detached
from .._arrays.random import stream
from .._arrays.records import pick
from .._arrays.validation import column_names

_MOST_ROWS = 30_000
_LEAST_OF_A_GROUP = 100


def shown_rows(n_rows: int) -> np.ndarray:
    """Indices in a fixed random order, so that sorted rows do not paint one group over the rest."""
    return stream("plotted rows").choice(n_rows, min(n_rows, _MOST_ROWS), replace=False)


def shown_groups(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `shown_rows`, but no group is thinned away; and how many rows each stands for."""
    _, groups, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    least = min(_LEAST_OF_A_GROUP, _MOST_ROWS / max(len(sizes), 1))
    chances = np.maximum(_MOST_ROWS / max(len(labels), 1), least / sizes).clip(max=1)[groups]
    rng = stream("plotted values")
    shown = rng.permutation(np.flatnonzero(rng.random(len(labels)) < chances))
    return shown, 1 / chances[shown]


def fetched(array: Array, indices: np.ndarray, axis: int = 0) -> np.ndarray:
    return HOST.put(pick(detached(array), indices, axis), "float64")


def column_titles(X: Any, n_features: int) -> list[str]:
    """A data frame's own names, or else numbers from 1, as on the command line."""
    numbered = (f"Column {index + 1}" for index in range(n_features))
    return [str(name) for name in column_names(X) or numbered]
