"""The rows that seeds are chosen among, and the ways to measure distance between them."""

from functools import cached_property

from ..._arrays.linalg import at_least, matmul, transposed
from ..._arrays.place import Array, Place, namespace, widened
from ..._arrays.random import stream
from ..._arrays.records import pick, repeated
from ..._core.block import Block, weights_of
from ..._core.forms import DENSE, DIAGONAL
from ..resolution import vary
from ..rules.floor import relative_floor

_REFERENCES, _MOST_DISTANCES = 256, 2**22


class Scalings:
    def __init__(self, block: Block, dtype: str) -> None:
        self.rows, weights = widened(block.rows), weights_of(block)
        self.weights = weights / namespace(weights).sum(weights, axis=1, keepdims=True)
        self.mean = matmul(self.weights[:, None, :], self.rows)
        self.centred = self.rows - self.mean
        self._dtype = dtype

    @cached_property
    def standardised(self) -> Array:
        """Factors (G, D) that give each column the variance one."""
        return self._scales(self._variances)

    @cached_property
    def raw(self) -> Array:
        """Factors (G, D) that are the same for all columns."""
        return self._scales(namespace(self.rows).mean(self._variances, axis=1, keepdims=True))

    @cached_property
    def whitened(self) -> Array:
        """Factors (G, D, D) that also remove the columns' correlations."""
        scaled = self.centred * self.standardised[:, None, :]
        correlations = matmul(transposed(scaled * self.weights[..., None]), scaled)
        rounding = relative_floor(self._dtype, scaled.shape[-1])  # which must not be enlarged
        factors, _ = DENSE.factorise(DENSE.with_ridge(correlations[:, None, ...], rounding))
        return self.standardised[..., None] * factors[:, 0, ...]

    def scaled(self, rows: Array, metrics: Array) -> Array:
        """Rows (G or B, N, D) as points (B, N, D), under a batch of those factors."""
        mean, metrics = map(Place.of(rows).put, (self.mean, metrics))
        centred = repeated(rows - repeated(mean, rows.shape[0]), metrics.shape[0])
        return matmul(centred, metrics) if metrics.ndim == 3 else centred * metrics[:, None, :]

    def unscaled(self, points: Array, metrics: Array) -> Array:
        """The inverse of `scaled`."""
        form, xp = DENSE if metrics.ndim == 3 else DIAGONAL, namespace(points)
        is_constant = xp.astype(form.diagonal(metrics) == 0, metrics.dtype)
        inverse = form.invert(metrics + form.from_diagonal(is_constant))
        centred = matmul(points, inverse) if form is DENSE else points * inverse[:, None, :]
        return centred + repeated(self.mean, points.shape[0])

    def _scales(self, variances: Array) -> Array:
        xp = namespace(variances)
        return xp.where(self._varies, 1 / xp.sqrt(at_least(variances, 1e-300)), 0.0)

    @cached_property
    def _variances(self) -> Array:
        return matmul(self.weights[:, None, :], self.centred * self.centred)[:, 0, :]

    @cached_property
    def _varies(self) -> Array:
        """Of a constant column's variance, only rounding is left."""
        xp = namespace(self.rows)
        return vary(xp.max(self.rows, axis=1) - xp.min(self.rows, axis=1), self._dtype)


def without_outliers(block: Block, fraction: float) -> Block:
    """The block with no weight on this fraction of its rows: those farthest from some others.

    Labelled rows keep theirs.
    """
    xp, rows, (n_sets, n_rows, _) = namespace(block.rows), widened(block.rows), block.rows.shape
    rows = rows - xp.sort(rows, axis=1)[:, n_rows // 2 : n_rows // 2 + 1, :]
    points = rows / at_least(xp.mean(abs(rows), axis=1, keepdims=True), 1e-300)
    count = min(max(_MOST_DISTANCES // (n_sets * n_rows), 8), _REFERENCES, n_rows)
    others = pick(points, stream("neighbours").choice(n_rows, count, replace=False), axis=1)
    distances = xp.sum(others * others, axis=-1)[:, None, :] - 2 * matmul(
        points, transposed(others)
    )
    # The second nearest, since the nearest may be the row itself.
    lonely = xp.sort(distances, axis=-1)[..., 1] + DIAGONAL.total(points * points)
    limit = xp.sort(lonely, axis=1)[:, n_rows - 1 - int(fraction * n_rows)]
    is_kept = lonely <= limit[:, None]
    is_kept = is_kept if block.labels is None else is_kept | (block.labels >= 0)
    weights = xp.where(is_kept, weights_of(block), 0.0)
    return block.replace(weights=xp.astype(weights, block.rows.dtype))
