"""Grouping a block's rows by the columns that they miss, or by how many. Only indices are kept."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..._arrays import records
from ..._arrays.place import Array, Place, namespace, to_numpy, widened
from ..block import Block

_FEW_ROWS = 32  # patterns with up to so many all share a batch


class Patterns(NamedTuple):
    """Some patterns, each with its rows, padded to one length by repeating the last."""

    observed: np.ndarray  # (P, D)
    indices: Array  # (P, length), with the rows
    real: Array  # (P, length), with the rows: false for padding

    def gather(self, block: Block, dtype: str) -> Block:
        """Each pattern's rows as a data set, with zeros for NaN and no weight on padding."""
        place = Place.of(block.rows)
        own = block.map(self._picked)
        weights = place.put(self.real, dtype)
        weights = weights if own.weights is None else weights * place.put(own.weights, dtype)
        rows = place.xp.where(place.xp.isnan(own.rows), 0.0, own.rows)
        return own.replace(rows=rows, weights=weights)

    def _picked(self, field: Array) -> Array:
        xp = namespace(field)
        picked = records.pick(field[0, ...], xp.reshape(self.indices, (-1,)))
        return xp.reshape(picked, (*self.indices.shape, *field.shape[2:]))


class Rare(NamedTuple):
    """Rows of rare patterns that all miss the same number of values."""

    n_missing: int
    indices: Array  # (rows,), with the rows


class Alike(NamedTuple):
    """Each data set's rows that have one count of unknown values, padded with other rows."""

    n_unknown: int
    indices: Array  # (G, length), with the rows
    real: Array  # (G, length): false for padding; or None if there is none

    @staticmethod
    def groups(counts: Array) -> "list[Alike]":
        """All the rows, by their counts (G, N)."""
        place, counts, groups = Place.of(counts), to_numpy(counts), []
        for count in np.unique(counts):
            is_other = counts != count
            length = (~is_other).sum(axis=1).max()
            indices = np.argsort(is_other, axis=1, kind="stable")[:, :length]
            real = ~np.take_along_axis(is_other, indices, axis=1)
            groups.append(
                Alike(int(count), place.put(indices), None if real.all() else place.put(real))
            )
        return groups

    def gather(self, block: Block) -> Block:
        own = block.map(lambda field: records.gather(field, self.indices))
        if self.real is None:
            return own
        xp, real = namespace(own.rows), self.real
        return own.replace(
            weights=widened(real) if own.weights is None else xp.where(real, own.weights, 0)
        )


class Limits(NamedTuple):
    most_patterns: int  # in one batch
    most_rows: int  # of one pattern in a batch, or in all of a batch's patterns
    rare_under: tuple[int, ...]  # by the number of missing values: a pattern's fewest rows


@dataclass(frozen=True)
class Grouping:
    place: Place  # of the rows
    is_complete: Array  # (1, N), or None if every row is
    frequent: list[Patterns]
    rare: list[Rare]

    @staticmethod
    def of(rows: Array, limits: Limits) -> "Grouping":
        """Of one data set (1, N, D). A GPU sends the host only the incomplete rows' masks."""
        place, xp = Place.of(rows), namespace(rows)
        missing = xp.isnan(rows[0, ...])
        is_incomplete = xp.any(missing, axis=1)
        (incomplete,) = xp.nonzero(is_incomplete)
        if not incomplete.shape[0]:
            return Grouping(place, None, [], [])
        masks = to_numpy(records.pick(missing, incomplete))
        order, changes = _sorted(masks)
        masks, indices = masks[order], to_numpy(incomplete)[order]
        n_missing, pattern = masks.sum(axis=1), np.cumsum(changes) - 1
        is_rare = np.bincount(pattern)[pattern] < np.take(limits.rare_under, n_missing)
        rare = [
            Rare(int(count), place.put(indices[is_rare & (n_missing == count)]))
            for count in np.unique(n_missing[is_rare])
        ]
        frequent = _batches(masks[~is_rare], indices[~is_rare], changes[~is_rare], limits, place)
        return Grouping(place, ~is_incomplete[None, :], list(frequent), rare)

    @cached_property
    def slots(self) -> Array:
        """Each row's place (N,) among results for all the rows, the frequent ones and the rare."""
        slots = np.arange(filled := self.is_complete.shape[1])
        for patterns in self.frequent:
            indices, real = to_numpy(patterns.indices), to_numpy(patterns.real)
            slots[indices[real]] = filled + np.flatnonzero(real)
            filled += real.size
        for rare in self.rare:
            indices = to_numpy(rare.indices)
            slots[indices] = filled + np.arange(len(indices))
            filled += len(indices)
        return self.place.put(slots)


def count_patterns(missing: np.ndarray) -> int:
    return int(_sorted(missing)[1].sum())


def _batches(
    masks: np.ndarray, indices: np.ndarray, changes: np.ndarray, limits: Limits, place: Place
) -> Iterator[Patterns]:
    """Batches of patterns whose numbers of rows are within a factor of two of each other."""
    changes[:: limits.most_rows] = True
    starts = np.flatnonzero(changes)
    counts = np.diff(starts, append=len(indices))
    octaves = np.ceil(np.log2(np.maximum(counts, _FEW_ROWS)))
    for octave in np.unique(octaves):
        members = np.flatnonzero(octaves == octave)
        offsets = np.arange(counts[members].max())
        step = max(1, min(limits.most_rows // len(offsets), limits.most_patterns))
        for some in np.split(members, range(step, len(members), step)):
            own = indices[starts[some, None] + np.minimum(offsets, counts[some, None] - 1)]
            real = offsets < counts[some, None]
            yield Patterns(~masks[starts[some]], place.put(own), place.put(real))


def _sorted(missing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An order of the rows by pattern, and where in it a new pattern begins."""
    packed = np.packbits(missing, axis=1).T  # NumPy sorts bytes by radix
    order = np.lexsort(packed)
    ordered = packed[:, order]
    return order, np.r_[True, (ordered[:, 1:] != ordered[:, :-1]).any(axis=0)]
