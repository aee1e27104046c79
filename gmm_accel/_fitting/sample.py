"""Rows in memory that stand for a source, for starts, short runs, splits and the floor."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from .._arrays import records
from .._arrays.place import HOST, Array, Place, namespace, to_numpy, widened
from .._arrays.random import stream
from .._core.block import Block, weights_of
from .._engines.selection import Choice
from .._sources.array import ArraySource
from .._sources.base import Source
from .._sources.data_summary import DataSummary
from .._sources.drawing import by_strata, draw, gathered, with_every_label
from .data import Data, observation_of
from .unknown_values import (
    beyond_limits,
    error_limits,
    filled_in,
    known_values,
    without_vague_values,
)

_THIN_ELEMENTS, _FEWEST_THIN_ROWS = 2**20, 1000
_LEAST_DISTINCT = 0.05  # of a thinned sample's rows


@dataclass(frozen=True)
class Sample:
    block: Block  # its weights average one
    n_whole: int  # the rows with weight that it stands for
    engine: Choice
    marginalize: bool
    common_error: Array

    @staticmethod
    def of(
        source: Source, summary: DataSummary, engine: Choice, n_rows: int, rng: np.random.Generator
    ) -> "Sample":
        n_whole, block = int(summary.positive.max()), draw(source, summary, n_rows, rng)
        if summary.n_labels and n_rows < n_whole:
            block = with_every_label(block, source, float(summary.weight[0]))
        return Sample(block, n_whole, engine, summary.has_missing, source.common_error)

    @property
    def fraction(self) -> float:
        """Of the source's rows."""
        return min(self.block.n_rows / self.n_whole, 1.0)

    def thinned(self, n_rows: int | None = None) -> "Sample":
        """A random part that is drawn by weight, by default of about a million numbers.

        The sample stays whole if that part would be mostly repeats of a few rows, and so might lack
        all the others. So does a stack with weights, whose padding differs from set to set.
        """
        block, (n_sets, count, width) = self.block, self.block.rows.shape
        n_rows = n_rows or max(_THIN_ELEMENTS // width, _FEWEST_THIN_ROWS)
        if count <= n_rows or (n_sets > 1 and block.weights is not None):
            return self
        if n_rows not in self._thinned:
            self._thinned[n_rows] = self._thinned_to(n_rows)
        return self._thinned[n_rows] or self

    @cached_property
    def _thinned(self) -> "dict[int, Sample | None]":
        return {}

    def _thinned_to(self, n_rows: int) -> "Sample | None":
        block, count, weight = self.block, self.block.n_rows, float(_weight(self.block)[0])
        if block.weights is None:
            kept = np.sort(stream("thinning").choice(count, n_rows, replace=False))
            part = block.map(lambda field: records.pick(field, kept, axis=1))
        else:
            seed = int(stream("thinning").integers(2**63))
            part = gathered(ArraySource(block), partial(by_strata, n_rows / weight, seed))
        if to_numpy(count_distinct(part.rows)).min() < _LEAST_DISTINCT * n_rows:
            return None
        if block.labels is not None:
            part = with_every_label(part, ArraySource(block), weight)
        return replace(self, block=part)

    @cached_property
    def error_limits(self) -> Array:
        """The error variances (G, 1, D) above which values say nothing, or None if all do."""
        return error_limits(self.block)

    @cached_property
    def known_values(self) -> np.ndarray:
        return known_values(self.block, self.error_limits)

    @cached_property
    def filled(self) -> Block:
        """The rows without errors, and with stand-ins for missing, vague and censored values."""
        block = without_vague_values(self.block, self.error_limits)
        is_complete = not self.marginalize and self.error_limits is None
        block = block if is_complete else block.replace(rows=filled_in(block.rows))
        return block if block.censored is None else beyond_limits(block)

    @cached_property
    def data(self) -> Data:
        source = ArraySource(self.block)
        source.common_error = self.common_error
        observation = observation_of(source, self.marginalize)
        data = Data(source, self.engine, _weight(self.block), observation)
        return replace(data, sampled_rows=self.block.n_rows) if self.fraction < 1 else data


def count_distinct(rows: Array) -> Array:
    """In each data set (G,). A weighted sum of its values identifies a row."""
    place, xp = Place.of(rows), namespace(rows)
    multiples = place.put(np.sqrt(np.arange(2, rows.shape[-1] + 2)), place.wide)
    keys = xp.sort(xp.sum(widened(rows) * multiples, axis=-1), axis=1)
    return 1 + xp.count_nonzero(keys[:, 1:] != keys[:, :-1], axis=1)


def _weight(block: Block) -> np.ndarray:
    if block.weights is None:
        return np.full(block.rows.shape[0], float(block.n_rows))
    return HOST.put(namespace(block.rows).sum(weights_of(block), axis=1), "float64")
