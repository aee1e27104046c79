"""The rows that seeds are chosen among, and the ways to measure distance between them."""

from functools import cached_property

import numpy as np

from ..._arrays.linalg import at_least, matmul, transposed
from ..._arrays.place import Array, namespace, widened
from ..._arrays.records import pick
from ..._core.block import Block
from ..._core.forms import DENSE, DIAGONAL
from ..rules.floor import vary
from ..sample import weights_of

_LEAST_CORRELATION = 1e-4  # whitening does not blow up a direction thinner than this
_TRIMMED, _REFERENCES, _MOST_DISTANCES = 0.05, 256, 2**22


class Scalings:
    def __init__(self, block: Block, dtype: str) -> None:
        self.rows, weights = widened(block.rows), weights_of(block)
        self.weights = weights / namespace(weights).sum(weights, axis=1, keepdims=True)
        self.mean = matmul(self.weights[:, None, :], self.rows)
        self.centred = self.rows - self.mean
        self._dtype = dtype

    def metric(self, scaling: str) -> Array:
        """Factors (G, D[, D]) under which the rows are "raw", "standardised" or "whitened"."""
        xp, variances = namespace(self.rows), self._variances
        if scaling == "raw":
            variances = xp.broadcast_to(xp.mean(variances, axis=1, keepdims=True), variances.shape)
        scales = xp.where(self._varies, 1 / xp.sqrt(at_least(variances, 1e-300)), 0.0)
        if scaling != "whitened":
            return scales
        scaled = self.centred * scales[:, None, :]
        correlations = matmul(transposed(scaled * self.weights[..., None]), scaled)
        factors, _ = DENSE.factorise(
            DENSE.with_ridge(correlations[:, None, ...], _LEAST_CORRELATION)
        )
        return scales[..., None] * factors[:, 0, ...]

    def points(self, metric: Array) -> Array:
        return (
            matmul(self.centred, metric) if metric.ndim == 3 else self.centred * metric[:, None, :]
        )

    @cached_property
    def _variances(self) -> Array:
        return matmul(self.weights[:, None, :], self.centred * self.centred)[:, 0, :]

    @cached_property
    def _varies(self) -> Array:
        """Of a constant column's variance, only rounding is left."""
        xp = namespace(self.rows)
        return vary(xp.max(self.rows, axis=1) - xp.min(self.rows, axis=1), self._dtype)


def without_outliers(block: Block) -> Block:
    """The block with no weight on its loneliest rows: those farthest from some of the others."""
    xp, rows, (n_sets, n_rows, _) = namespace(block.rows), widened(block.rows), block.rows.shape
    rows = rows - xp.sort(rows, axis=1)[:, n_rows // 2 : n_rows // 2 + 1, :]
    points = rows / at_least(xp.mean(abs(rows), axis=1, keepdims=True), 1e-300)
    count = min(max(_MOST_DISTANCES // (n_sets * n_rows), 8), _REFERENCES, n_rows)
    others = pick(points, np.random.default_rng(0).choice(n_rows, count, replace=False), axis=1)
    distances = xp.sum(others * others, axis=-1)[:, None, :] - 2 * matmul(
        points, transposed(others)
    )
    # The second nearest, since the nearest may be the row itself.
    lonely = xp.sort(distances, axis=-1)[..., 1] + DIAGONAL.total(points * points)
    limit = xp.sort(lonely, axis=1)[:, n_rows - 1 - int(_TRIMMED * n_rows)]
    weights = xp.where(lonely <= limit[:, None], weights_of(block), 0.0)
    return block.replace(weights=xp.astype(weights, block.rows.dtype))
