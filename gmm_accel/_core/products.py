"""Diagonal components as matrix products of ``[x, x²]`` around one centre that all share.

That is many times faster than centring on each mean, but cancels when a mean lies many of its
standard deviations from the centre. `as_products` therefore picks a dtype that can bear it.
"""

from typing import NamedTuple

import numpy as np

from .._arrays.place import Array, cast, detached, dtype_of, namespace, widened
from .forms import DIAGONAL
from .parameters import Components
from .statistics import SAFE_SHIFT, Statistics


class Products(NamedTuple):
    """With z = x − origin, a row scores ``constants + coefficients · [z, z²]``."""

    origin: Array  # (B, D)
    coefficients: Array  # (B, K, 2D)
    constants: Array  # (B, K)


def as_products(components: Components, widest: str, *, tight: bool = False) -> Products | None:
    """The components in the narrowest dtype that keeps their accuracy, or None if none does.

    With `tight`, the rows may lie much closer together than the factors say, so only a dtype
    wider than theirs will do.
    """
    if components.form is not DIAGONAL:
        return None
    xp, dtype = namespace(components.means), dtype_of(components.means)
    origin = detached(xp.mean(components.means, axis=1))
    offsets = widened(components.means) - widened(origin)[:, None, :]
    precisions = xp.broadcast_to(widened(components.factors) ** 2, offsets.shape)
    distances = offsets * offsets * precisions
    reach = float(xp.max(detached(distances)))
    for candidate in (dtype, widest):
        gain = float(np.finfo(dtype).eps / np.finfo(candidate).eps)
        if reach <= SAFE_SHIFT[dtype] * gain and (gain > 1 or not tight):
            coefficients = xp.concat([offsets * precisions, -0.5 * precisions], axis=-1)
            constants = widened(components.constants) - 0.5 * xp.sum(distances, axis=-1)
            return Products(*[cast(part, candidate) for part in (origin, coefficients, constants)])
    return None


def around_centres(statistics: Statistics, products: Products, centres: Array) -> Statistics:
    """Move statistics from the shared origin to the components' own centres."""
    return statistics.moved(widened(centres) - widened(products.origin)[:, None, :])
