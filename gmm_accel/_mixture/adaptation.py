"""MAP adaptation of a mixture to a set of rows, and the set's Fisher vector.

Both take one mixture, or one for each set, and the sets' statistics around its means.
"""

import math
from collections.abc import Collection

from .._arrays import records
from .._arrays.linalg import at_least
from .._arrays.place import Array, namespace
from .._model.covariance import CovarianceType
from .._model.parameters import Parameters
from .._model.statistics import NO_ROWS, Statistics


def adapted(
    kind: CovarianceType,
    prior: Parameters,
    sums: Statistics,
    relevance: float,
    parts: Collection[str],
) -> Parameters:
    """Reynolds, Quatieri and Dunn (2000): each component's prior counts as `relevance` rows."""
    xp, form, pool = namespace(sums.counts), prior.form, sums.counts + relevance
    result = records.repeated(prior, pool.shape[0])
    shift = sums.first / pool[..., None]
    total = at_least(xp.sum(sums.counts, axis=1, keepdims=True), NO_ROWS)
    blended = (sums.counts * (sums.counts / total) + relevance * prior.weights) / pool
    weights = blended / xp.sum(blended, axis=1, keepdims=True)
    if "weights" in parts:
        result = result.with_weights(weights)
    if "means" in parts:
        result = result.replace(means=prior.means + shift)
    if "covariances" in parts:
        own = (sums.second + relevance * prior.covariances) / form.broadcast(pool)
        own = own - form.outer(shift, shift) if "means" in parts else own
        result = result.replace(covariances=kind.constrain(own, weights), factors=None)
    return result


def fisher_vectors(mixture: Parameters, sums: Statistics) -> Array:
    """Whitened mean gradients (B, K + 2 K D) in the weights, the means and the deviations.

    The order and the signs are scikit-image's. No rows, or a component of no weight, give zeros.
    """
    xp, weights, variances = namespace(sums.counts), mixture.weights, mixture.covariances
    total = xp.sum(sums.counts, axis=1, keepdims=True)
    scale = 1 / (at_least(total, NO_ROWS**0.5) * xp.sqrt(xp.where(weights > 0, weights, 1.0)))
    parts = (
        (sums.counts - total * weights) * scale,
        sums.first / xp.sqrt(variances) * scale[..., None],
        (sums.counts[..., None] - sums.second / variances) * (scale[..., None] / math.sqrt(2)),
    )
    return xp.concat([xp.reshape(part, (total.shape[0], -1)) for part in parts], axis=1)


def improved(vectors: Array) -> Array:
    """Signed square roots, scaled to unit length. At zero their gradient is zero, not infinite."""
    xp, sizes = namespace(vectors), abs(vectors)
    length = xp.sqrt(at_least(xp.sum(sizes, axis=1, keepdims=True), NO_ROWS))
    return vectors / (xp.sqrt(xp.where(sizes > NO_ROWS, sizes, 1.0)) * length)
