"""Sources sum a function over their blocks of rows, wherever those are kept."""

import sys
from typing import Any

import numpy as np

from .._model.block import Block
from .sources import ArraySource, Deferred, Source, Target
from .summary import summarise_data
from .validation import limit_pair

_WITH_THE_ROWS = Target()


def as_given(X: Any, sample_weight: Any, labels: Any, errors: Any, censoring: Any) -> Block:
    """The arguments of `fit`, unchecked."""
    return Block(rows=X, weights=sample_weight, labels=labels, errors=errors, limits=censoring)


def as_source(given: Block, target: Target = _WITH_THE_ROWS) -> Source:
    """Whatever a user passed as rows and beside them, ready to be read at the target."""
    common = given.errors is not None and np.shape(given.errors)[:1] == (1,)
    source = _opened(given.replace(errors=None) if common else given, target)
    if common:
        row = Block(rows=np.zeros((1, source.layout.n_features)), errors=given.errors)
        alone = ArraySource.of(row).detached()
        with alone.layout.place.active():
            summarise_data(alone, fitting=False)
        source.common_error = alone.layout.moved(alone.whole).errors
    return source


def _opened(given: Block, target: Target) -> Source:
    X, given = given.rows, given.replace(limits=limit_pair(given.limits))
    if isinstance(X, Deferred):
        if any(part is not None for part in (given.weights, given.labels, given.errors)):
            raise ValueError(
                "Give the weights, labels or errors to batches() or sharded(), beside their rows."
            )
        return X.open_source(target, given.limits)
    if is_dask_array(X):
        from .dask import DaskSource

        return DaskSource(given, target)
    if hasattr(type(X), "__next__") or type(X).__name__ == "DataLoader":
        raise TypeError("X is an iterator, not an array. Wrap it in gmm_accel.batches(...).")
    return ArraySource.of(given, target).detached()


def is_dask_array(value: Any) -> bool:
    return "dask.array" in sys.modules and isinstance(value, sys.modules["dask.array"].Array)
