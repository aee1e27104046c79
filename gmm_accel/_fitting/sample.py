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
from .._sources.drawing import draw
from .data import Data, observation_of

_FEWEST_ROWS = 10_000
_ROWS_PER_COMPONENT = 100  # so that a group of a tenth of the usual size still has a few
_ROWS_PER_PARAMETER = 40  # of one column, so that covariances are not noise
_USUAL_ELEMENTS, _MOST_ELEMENTS = 2**22, 2**25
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
        source: Source, summary: DataSummary, engine: Choice,
        n_components: int, fewest_rows: int, rng: np.random.Generator,
    ) -> "Sample":  # fmt: skip
        width, n_whole = source.layout.n_features, int(summary.positive.max())
        for_spreads = min(
            _ROWS_PER_PARAMETER * n_components * fewest_rows, _USUAL_ELEMENTS // width
        )
        wanted = max(_FEWEST_ROWS, _ROWS_PER_COMPONENT * n_components, for_spreads)
        wanted = max(min(wanted, _MOST_ELEMENTS // width), 16 * n_components)
        block = draw(source, summary, wanted, rng)
        return Sample(block, n_whole, engine, summary.has_missing, source.common_error)

    @property
    def fraction(self) -> float:
        """Of the source's rows."""
        return min(self.block.n_rows / self.n_whole, 1.0)

    def thinned(self, n_rows: int | None = None) -> "Sample":
        """A random part, by default of about a million numbers. A stack stays whole."""
        n_sets, count, width = self.block.rows.shape
        n_rows = n_rows or max(_THIN_ELEMENTS // width, _FEWEST_THIN_ROWS)
        if n_sets > 1 or count <= n_rows:
            return self
        kept = np.sort(np.random.default_rng(0).choice(count, n_rows, replace=False))
        return replace(self, block=self.block.map(lambda field: records.pick(field, kept, axis=1)))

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

    @property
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
