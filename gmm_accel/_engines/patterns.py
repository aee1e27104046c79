"""Grouping rows by the columns that they miss."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._arrays import records
from .._arrays.place import Array, Place, namespace
from .._core.block import Block

_ELEMENTS = 2**20  # in the rows, or in the matrices, of one batch of patterns
_SHORTEST_RUN = 32  # patterns with fewer rows all share a batch


class Patterns(NamedTuple):
    """Some patterns, each with a run of its rows, padded to one length by repeating the last."""

    observed: np.ndarray  # (P, D)
    indices: np.ndarray  # (P, length)
    real: np.ndarray  # (P, length): false for padding

    def gather(self, block: Block, dtype: str) -> Block:
        """Each pattern's rows as a data set, with zeros in its gaps and no weight on padding."""
        place = Place.of(block.rows)
        runs = block.map(self._runs)
        weights = place.put(self.real, dtype)
        weights = weights if runs.weights is None else weights * place.put(runs.weights, dtype)
        rows = place.xp.where(place.xp.isnan(runs.rows), 0.0, runs.rows)
        return runs.replace(rows=rows, weights=weights)

    def _runs(self, field: Array) -> Array:
        picked = records.pick(field[0, ...], self.indices.ravel())
        return namespace(field).reshape(picked, (*self.indices.shape, *field.shape[2:]))


def count_patterns(holes: np.ndarray) -> int:
    return int(_sorted(holes)[1].sum())


def group(holes: np.ndarray, matrix_size: int, *, complete: bool) -> Iterator[Patterns]:
    """Batches of patterns whose runs of rows are within a factor of two in length.

    `holes` (N, D) marks the gaps. Rows without any are left out, unless `complete`.
    """
    order, changes = _sorted(holes)
    longest = max(1, _ELEMENTS // holes.shape[1])
    changes[::longest] = True
    starts = np.flatnonzero(changes)
    counts = np.diff(starts, append=len(order))
    if not complete:
        gappy = holes[order[starts]].any(axis=1)
        starts, counts = starts[gappy], counts[gappy]
    octaves = np.ceil(np.log2(np.maximum(counts, _SHORTEST_RUN)))
    for octave in np.unique(octaves):
        members = np.flatnonzero(octaves == octave)
        offsets = np.arange(counts[members].max())
        step = max(1, min(longest // len(offsets), _ELEMENTS // matrix_size))
        for some in np.split(members, range(step, len(members), step)):
            indices = order[starts[some, None] + np.minimum(offsets, counts[some, None] - 1)]
            yield Patterns(~holes[indices[:, 0]], indices, offsets < counts[some, None])


def keys(holes: np.ndarray) -> np.ndarray:
    """Each row's pattern as bytes (bytes, N), which NumPy sorts by radix."""
    padded = np.zeros((len(holes), -(-holes.shape[1] // 8) * 8), bool)
    padded[:, : holes.shape[1]] = holes
    return np.packbits(padded).reshape(len(holes), -1).T


def _sorted(holes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An order of the rows by pattern, and where in it a new pattern begins."""
    packed = keys(holes)
    order = np.lexsort(packed)
    ordered = packed[:, order]
    return order, np.r_[True, (ordered[:, 1:] != ordered[:, :-1]).any(axis=0)]
