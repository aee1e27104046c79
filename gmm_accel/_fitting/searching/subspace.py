"""A component's rows in their principal subspace, where two groups can be told apart cheaply.

The rows (K, m, D) are centred, and their weights (K, 1, m) sum to one for each component.
"""

from ..._arrays.linalg import at_least, eigh, identity, matmul, transposed
from ..._arrays.place import Array, namespace
from ..._core.forms import DENSE

_MOST_DIRECTIONS = 16  # a few hundred rows can give two covariances of this size
_RIDGE = 1e-5  # of the mean variance; whitening does not enlarge a direction thinner than this
THINNEST = 1e-3  # of the whole's variance: a half gains nothing by being thinner


def principal(rows: Array, weights: Array) -> Array:
    """Centred rows (K, m, D), whitened. Of many columns, only a principal subspace is kept."""
    weights = transposed(weights)
    if rows.shape[-1] <= _MOST_DIRECTIONS:
        return _whitened(rows, weights)
    white = matmul(rows, transposed(rows[:, :_MOST_DIRECTIONS, :]))
    # One step of subspace iteration, from the span of a few rows.
    white = matmul(rows, matmul(transposed(rows), _whitened(white, weights) * weights))
    return _whitened(white, weights)


def gain_of_own_shapes(white: Array, side: Array, weights: Array, n_rows: Array) -> Array:
    """The gain (K, ways) if each half has a covariance of its own, less what chance would give."""
    xp, width = namespace(white), white.shape[-1]
    each = xp.stack([1 - side, side]) * weights  # (2, K, ways, m)
    parts = at_least(xp.sum(each, axis=-1), 1e-9)
    weighted = transposed(white)[:, None, ...] * (each / parts[..., None])[..., None, :]
    means = xp.sum(weighted, axis=-1)
    covariances = matmul(weighted, white[:, None, ...]) - DENSE.outer(means, means)
    absent = identity(covariances) - matmul(transposed(white) * weights, white)[:, None, ...]
    lower, _ = DENSE.cholesky(covariances + absent + THINNEST * identity(covariances))
    gains = xp.sum(parts * (xp.log(parts) - DENSE.log_determinant(lower)), axis=0)
    has_enough = xp.min(parts, axis=0) * n_rows > 2 * width + 2
    return xp.where(has_enough, gains - width * (width + 3) / (2 * n_rows), 0.0)


def least_kurtosis(white: Array, weights: Array) -> Array:
    """Whitened rows (K, m, D) along their direction (K, 1, m) of least kurtosis.

    Two groups of like size have less than a normal, however wide they are in other directions
    (Peña, Prieto and Viladomat, 2010).
    """
    xp, weights = namespace(white), transposed(weights)
    weighted = transposed(white * weights)
    fourth = matmul(weighted, white * xp.sum(white * white, axis=-1, keepdims=True))
    # Directions in which the rows do not vary have no fourth moment either, and must not win.
    absent = identity(fourth) - matmul(weighted, white)
    _, directions = eigh(fourth + 10 * _MOST_DIRECTIONS * absent)
    return transposed(matmul(white, directions[..., :1]))


def _whitened(rows: Array, weights: Array) -> Array:
    xp, covariances = namespace(rows), matmul(transposed(rows * weights), rows)
    ridge = _RIDGE * at_least(xp.mean(DENSE.diagonal(covariances), axis=-1), 1e-30)
    factors, _ = DENSE.factorise(covariances + DENSE.broadcast(ridge) * identity(covariances))
    return matmul(rows, factors)
