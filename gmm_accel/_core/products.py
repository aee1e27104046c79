"""Diagonal components as matrix products of ``[x, x²]`` around one centre that all share.

That is many times faster than centring on each mean, but cancels when a mean lies many of its
standard deviations from the centre. `as_products` therefore picks a dtype that can bear it.
"""

from typing import NamedTuple

import numpy as np

from .._arrays.place import Array, cast, detached, dtype_of, namespace, widened
from .forms import DIAGONAL
from .parameters import Components, Parameters
from .statistics import SAFE_SHIFT, Statistics

_SLACK = 4  # a variance that only drifts over the limit is not worth a second pass


class Products(NamedTuple):
    """With z = x − origin, a row scores ``constants + coefficients · [z, z²]``."""

    origin: Array  # (B, D)
    coefficients: Array  # (B, K, 2D)
    constants: Array  # (B, K)


def as_products(
    components: Components, widest: str, centres: Array = None, hard: bool = False
) -> Products | None:
    """The components in the narrowest dtype that keeps their accuracy, or None if none does.

    A pass with `centres` of its own must be centred on them. In a `hard` one the rows may lie much
    closer together than the factors say, so only a dtype wider than theirs will do.
    """
    if components.form is not DIAGONAL or centres is not None:
        return None
    xp, dtype = namespace(components.means), dtype_of(components.means)
    origin = _origin(components.means)
    offsets = widened(components.means) - widened(origin)[:, None, :]
    precisions = xp.broadcast_to(widened(components.factors) ** 2, offsets.shape)
    distances = offsets * offsets * precisions
    reach = float(xp.max(detached(distances)))
    for candidate in (dtype, widest):
        gain = float(np.finfo(dtype).eps / np.finfo(candidate).eps)
        if reach <= SAFE_SHIFT[dtype] * gain and (gain > 1 or not hard):
            coefficients = xp.concat([offsets * precisions, -0.5 * precisions], axis=-1)
            constants = widened(components.constants) - 0.5 * xp.sum(distances, axis=-1)
            return Products(*[cast(part, candidate) for part in (origin, coefficients, constants)])
    return None


def around_means(statistics: Statistics, products: Products, means: Array) -> Statistics:
    """Move statistics from the shared origin to the components' own means."""
    return statistics.moved(widened(means) - widened(products.origin)[:, None, :])


def shrunk(components: Components, updated: Parameters) -> Array:
    """Members (B,) that were safe as products, but whose new variances are too small for that."""
    xp, limit = namespace(updated.means), SAFE_SHIFT[dtype_of(components.means)]
    origin = widened(_origin(components.means))[:, None, :]
    before = ((widened(components.means) - origin) * components.factors) ** 2 <= limit
    after = (updated.means - origin) ** 2 > _SLACK * limit * updated.covariances
    return xp.all(before, axis=(1, 2)) & xp.any(after, axis=(1, 2))


def _origin(means: Array) -> Array:
    """The middle of the means' range, which in a constant column is exactly that constant."""
    xp = namespace(means)
    return detached(xp.min(means, axis=1) + xp.max(means, axis=1)) / 2
