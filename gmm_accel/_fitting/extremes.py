"""The least and the greatest value in each column of a source."""

import math
from functools import partial

import numpy as np

from .._arrays.place import HOST, Array, dtype_of, namespace, widened
from .._core.block import Block
from .._sources.base import Source
from .unknown_values import without_vague_values


def extremes(source: Source, error_limits: Array) -> tuple[np.ndarray, np.ndarray]:
    """Both (G, D), among the rows that have weight, and without missing or vague values."""
    corners = np.stack(list(source.each(partial(_of_block, error_limits))))
    return corners[:, 0].min(axis=0), corners[:, 1].max(axis=0)


def _of_block(error_limits: Array, _: int, block: Block) -> np.ndarray:
    xp, (n_sets, n_rows, width) = namespace(block.rows), block.rows.shape
    if n_rows == 0:
        return np.array([math.inf, -math.inf])[:, None, None] * np.ones((n_sets, width))
    rows = without_vague_values(block, error_limits).rows
    rows = rows if dtype_of(rows) == "float32" else widened(rows)
    ignored = xp.isnan(rows)
    if block.weights is not None:
        ignored = ignored | (block.weights[..., None] == 0)
    low = xp.min(xp.where(ignored, math.inf, rows), axis=1)
    high = xp.max(xp.where(ignored, -math.inf, rows), axis=1)
    return HOST.put(xp.stack([low, high]), "float64")
