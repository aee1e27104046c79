"""Drawing rows from a mixture, on its own device and with no loop over components."""

import numpy as np

from .._arrays.linalg import transposed
from .._arrays.place import HOST, Array, Place, dtype_of, widened
from .._arrays.random import normal
from .._arrays.records import pick
from .forms import form_of


def sample(
    weights: Array, means: Array, factors: Array, n_rows: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Rows (B, N, D) and their labels (B, N), in mixed order.

    Each component fills whole tiles of equal size, so one batched product colours them all.
    """
    place, dtype, form = Place.of(means), dtype_of(means), form_of(factors, means)
    xp, (batch, n_components, n_features) = place.xp, means.shape
    shares = HOST.put(weights, "float64")
    counts = rng.multinomial(n_rows, shares / shares.sum(axis=1, keepdims=True)).ravel()
    size = -(-n_rows // (4 * n_components))
    tiles = -(-counts // size)
    owners = np.repeat(np.arange(counts.size), tiles)

    roots = place.put(form.transpose(form.invert(widened(factors))), dtype)
    roots = xp.reshape(roots, (-1, *roots.shape[2:]))
    roots = pick(roots, owners if factors.shape[1] > 1 else owners // n_components)
    noise = normal(rng, (owners.size, n_features, size), place, dtype)
    centres = pick(xp.reshape(means, (-1, n_features)), owners)
    drawn = xp.reshape(transposed(form.apply(roots, noise) + centres[..., None]), (-1, n_features))

    ranks = xp.argsort(normal(rng, (batch, n_rows), place, place.wide), axis=1, stable=False)
    ranks = xp.reshape(ranks + place.put(np.arange(batch)[:, None] * n_rows), (-1,))
    owner = xp.searchsorted(place.put(np.cumsum(counts)), ranks, side="right")
    unused = tiles * size - counts
    rows = pick(drawn, ranks + pick(place.put(np.cumsum(unused) - unused), owner))
    labels = xp.reshape(owner % n_components, (batch, n_rows))
    return xp.reshape(rows, (batch, n_rows, n_features)), labels
