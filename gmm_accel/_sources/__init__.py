"""Sources sum a function over their blocks of rows, wherever those are kept."""

import sys
from typing import Any

from .array import ArraySource
from .base import Source, Target


def as_source(X: Any, sample_weight: Any = None, target: Target | None = None) -> Source:
    """Whatever a user passed as rows, ready to be read at the target."""
    target = target or Target()
    if hasattr(X, "open_source"):
        if sample_weight is not None:
            raise ValueError("Give the weights to batches() or sharded(), beside their rows.")
        return X.open_source(target)
    if is_dask_array(X):
        from .dask import DaskSource

        return DaskSource(X, sample_weight, target)
    if hasattr(X, "__next__") or type(X).__name__ == "DataLoader":
        raise TypeError("X is an iterator, not an array. Wrap it in gmm_accel.batches(...).")
    return ArraySource.of(X, sample_weight, target).detached()


def is_dask_array(value: Any) -> bool:
    return "dask.array" in sys.modules and isinstance(value, sys.modules["dask.array"].Array)
