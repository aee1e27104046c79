"""Grouping a block's rows by the columns that they miss, or by how many. Only indices are kept."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..._arrays import records
from ..._arrays.place import Array, Place, namespace, to_numpy
from ..block import Block

_FEW_ROWS = 32  # patterns with up to this many rows all share one batch
_FEW_COMPLETE = 0.7  # of the rows


@dataclass(frozen=True)
class Group:
    """Some of a block's rows, as data sets that are padded to one length."""

    indices: Array  # (sets, length), on the rows' device
    real: Array  # (sets, length): false for padding; or None if there is none

    def gather(self, block: Block, dtype: str) -> Block:
        """The group's rows. Any padding gets a weight of zero, in this dtype."""
        rows = block.map(self._picked)
        return rows if self.real is None else weighted_only(rows, self.real, dtype)

    def _picked(self, field: Array) -> Array:
        if field.shape[0] > 1:
            return records.gather(field, self.indices)
        xp = namespace(field)
        picked = records.pick(field[0, ...], xp.reshape(self.indices, (-1,)))
        return xp.reshape(picked, (*self.indices.shape, *field.shape[2:]))


@dataclass(frozen=True)
class Patterns(Group):
    """A data set for each of several patterns of missing values."""

    observed: np.ndarray  # (sets, D)


@dataclass(frozen=True)
class Alike(Group):
    """Each data set's rows that have the same number of unknown values."""

    n_unknown: int


class Limits(NamedTuple):
    most_patterns: int  # in one batch
    most_rows: int  # of one pattern in a batch, or in all of a batch's patterns
    rare_under: tuple[int, ...]  # by the number of missing values: the rows of a frequent pattern


@dataclass(frozen=True)
class Grouping:
    """The rows of one data set: complete ones, those of frequent patterns, and the rest."""

    place: Place  # of the rows
    is_complete: Array  # (1, N), or None if every row is
    frequent: list[Patterns]
    rare: list[Alike]

    @staticmethod
    def of(rows: Array, limits: Limits) -> "Grouping":
        """From rows (1, N, D). A GPU sends the host only the incomplete rows' masks."""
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
            Alike(place.put(indices[None, is_rare & (n_missing == count)]), None, int(count))
            for count in np.unique(n_missing[is_rare])
        ]
        frequent = _batches(masks[~is_rare], indices[~is_rare], changes[~is_rare], limits, place)
        return Grouping(place, ~is_incomplete[None, :], list(frequent), rare)

    @cached_property
    def few_complete(self) -> Group | None:
        """The complete rows, if they are so few that a copy costs less than reading all."""
        (indices,) = self.place.xp.nonzero(self.is_complete[0, :])
        are_few = 0 < indices.shape[0] < _FEW_COMPLETE * self.is_complete.shape[1]
        return Group(indices[None, :], None) if are_few else None

    @cached_property
    def slots(self) -> Array:
        """Each row's index (N,) in the joined results of all rows, `frequent` and `rare`."""
        slots = np.arange(filled := self.is_complete.shape[1])
        for group in [*self.frequent, *self.rare]:
            indices = to_numpy(group.indices)
            real = np.ones(indices.shape, bool) if group.real is None else to_numpy(group.real)
            slots[indices[real]] = filled + np.flatnonzero(real)
            filled += real.size
        return self.place.put(slots)


def by_count(is_unknown: Array) -> list[Alike]:
    """All the rows, grouped by how many of their values (G, N, D) are unknown."""
    place, groups = Place.of(is_unknown), []
    counts = to_numpy(place.xp.count_nonzero(is_unknown, axis=2))
    for count in np.unique(counts):
        is_other = counts != count
        length = (~is_other).sum(axis=1).max()
        indices = np.argsort(is_other, axis=1, kind="stable")[:, :length]
        real: Array = ~np.take_along_axis(is_other, indices, axis=1)
        real = None if real.all() else place.put(real)
        groups.append(Alike(place.put(indices), real, int(count)))
    return groups


def weighted_only(block: Block, mask: Array, dtype: str) -> Block:
    """The block with a weight of zero for the rows outside a mask (G, N)."""
    place = Place.of(block.rows)
    if block.weights is None:
        return block.replace(weights=place.put(mask, dtype))
    return block.replace(weights=place.xp.where(mask, place.put(block.weights, dtype), 0))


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
            yield Patterns(place.put(own), place.put(real), ~masks[starts[some]])


def _sorted(missing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An order of the rows by pattern, and where in it a new pattern begins."""
    packed = np.packbits(missing, axis=1).T  # NumPy sorts bytes by radix
    order = np.lexsort(packed)
    ordered = packed[:, order]
    return order, np.r_[True, (ordered[:, 1:] != ordered[:, :-1]).any(axis=0)]
