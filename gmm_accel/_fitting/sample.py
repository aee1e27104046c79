"""Rows in memory that stand for a source, for starts, short runs, splits and the floor."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._arrays import records
from .._arrays.place import HOST, Array, namespace, widened
from .._core.block import Block
from .._engines.selection import Choice
from .._sources.array import ArraySource
from .._sources.base import Source
from .._sources.data_summary import DataSummary
from .._sources.drawing import draw, with_every_label
from .data import Data, observation_of

_THIN_ELEMENTS, _FEWEST_THIN_ROWS = 2**20, 1000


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
        """A random part, by default of about a million numbers. A padded stack stays whole."""
        n_sets, count, width = self.block.rows.shape
        n_rows = n_rows or max(_THIN_ELEMENTS // width, _FEWEST_THIN_ROWS)
        if (n_sets > 1 and self.block.weights is not None) or count <= n_rows:
            return self
        kept = np.sort(np.random.default_rng(0).choice(count, n_rows, replace=False))
        block = self.block.map(lambda field: records.pick(field, kept, axis=1))
        if block.labels is not None:
            block = with_every_label(block, ArraySource(self.block), float(_weight(self.block)[0]))
        return replace(self, block=block)

    @cached_property
    def filled(self) -> Block:
        """The rows without their errors, and with each column's mean for its missing values."""
        rows, block = self.block.rows, self.block.replace(errors=None)
        if not self.marginalize:
            return block
        xp, missing = namespace(rows), namespace(rows).isnan(rows)
        highest = xp.max(xp.where(missing, -math.inf, rows), axis=1, keepdims=True)
        highest = xp.where(xp.isinf(highest), 0.0, highest)  # from here, constants stay exact
        sums = xp.sum(widened(xp.where(missing, 0.0, rows - highest)), axis=1, keepdims=True)
        counts = xp.sum(widened(~missing), axis=1, keepdims=True)
        means = highest + xp.astype(sums / xp.where(counts > 0, counts, 1.0), rows.dtype)
        return block.replace(rows=xp.where(missing, means, rows))

    @cached_property
    def data(self) -> Data:
        source = ArraySource(self.block)
        source.common_error = self.common_error
        return Data(
            source, self.engine, _weight(self.block), observation_of(source, self.marginalize)
        )


def weights_of(block: Block) -> Array:
    """The rows' weights (G, N), in the widest dtype."""
    ones = block.weights is None
    return widened(namespace(block.rows).ones_like(block.rows[..., 0]) if ones else block.weights)


def _weight(block: Block) -> np.ndarray:
    return HOST.put(namespace(block.rows).sum(weights_of(block), axis=1), "float64")
