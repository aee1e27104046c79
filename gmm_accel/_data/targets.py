"""Inputs and their targets as one source, in whose rows the targets come last."""

from dataclasses import dataclass
from typing import Any

from .._arrays.place import Array, Place, detached, dtype_of
from .._arrays.validation import as_array, as_rows, column_names, working_dtype
from .._model.block import Block
from .batches import Batches
from .dataset import as_source
from .sources import Deferred, Source, Target


@dataclass
class Joined:
    """It joins X and y, or each batch of them, and notes what the first ones were like."""

    inputs: Any = None  # as the user gave them, for their column names
    target_shape: tuple[int, ...] = ()  # of one row's targets

    def source(self, X: Any, y: Any, sample_weight: Any, target: Target) -> Source:
        if isinstance(X, Batches) and y is None:
            return as_source(Block(rows=X.with_targets(self._join), weights=sample_weight), target)
        if isinstance(X, Deferred) or isinstance(y, Deferred):
            raise TypeError("Give X and y as arrays, or both in one batches(..., targets=...).")
        if y is None:
            raise ValueError("MixtureRegressor requires y to be passed, but the target y is None.")
        return as_source(Block(rows=self._join(X, y), weights=sample_weight), target)

    def _join(self, X: Any, y: Any) -> Array:
        rows, targets = detached(as_rows(X)), detached(as_array(y, "y"))
        if targets.ndim not in (1, 2) or 0 in targets.shape[1:]:
            raise ValueError(f"y must have shape (N,) or (N, T); got {tuple(targets.shape)}.")
        if targets.shape[0] != rows.shape[0]:
            raise ValueError(f"y has {targets.shape[0]} rows, but X has {rows.shape[0]}.")
        self._check_like_the_first(X, tuple(targets.shape[1:]))
        with (place := Place.of(rows)).active():
            xp, dtype = place.xp, working_dtype(dtype_of(rows), place)
            targets = place.put(targets if targets.ndim == 2 else targets[:, None], dtype)
            if not xp.all(xp.isfinite(targets)):
                row = int(xp.nonzero(~xp.isfinite(targets))[0][0])
                raise ValueError(f"y has NaN or infinity at row {row}. Leave that row out.")
            return xp.concat([place.put(rows, dtype), targets], axis=1)

    def _check_like_the_first(self, X: Any, target_shape: tuple[int, ...]) -> None:
        if self.inputs is None:
            self.inputs, self.target_shape = X, target_shape
        names, first = column_names(X), column_names(self.inputs)
        if names and first and names != first:
            raise ValueError(f"A batch has the columns {names}, but the first has {first}.")
        if target_shape != self.target_shape:
            raise ValueError("The batches' targets must all have the same number of columns.")
