"""Drawing rows from a mixture, on its own device and with no loop over components."""

import numpy as np

from .._arrays import records
from .._arrays.linalg import transposed
from .._arrays.place import HOST, Array, Place, dtype_of, widened
from .._arrays.random import normal
from .._arrays.records import pick
from .block import UNKNOWN
from .parameters import Parameters

_TILES_PER_COMPONENT = 4  # on average; the last tile of each is partly wasted


def sample(parameters: Parameters, n_rows: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Rows (B, N, D) and their labels (B, N), in mixed order.

    Each component fills whole tiles of equal size, so one batched product colours them all. Rows
    are a mean plus coloured noise, so gradients reach the means and the covariances without bias.
    """
    place, (batch, n_components, n_features) = Place.of(parameters.means), parameters.means.shape
    xp, shares = place.xp, HOST.put(parameters.weights, "float64")
    counts = rng.multinomial(n_rows, shares / shares.sum(axis=1, keepdims=True)).ravel()
    size = -(-n_rows // (_TILES_PER_COMPONENT * n_components))
    tiles = -(-counts // size)
    drawn = _tiles(parameters, np.repeat(np.arange(counts.size), tiles), size, rng)
    drawn = xp.reshape(transposed(drawn), (-1, n_features))

    ranks = xp.argsort(normal(rng, (batch, n_rows), place, place.wide), axis=1, stable=False)
    ranks = xp.reshape(ranks + place.put(np.arange(batch)[:, None] * n_rows), (-1,))
    owner = xp.searchsorted(place.put(np.cumsum(counts)), ranks, side="right")
    unused = tiles * size - counts
    rows = pick(drawn, ranks + pick(place.put(np.cumsum(unused) - unused), owner))
    rows = xp.reshape(rows, (batch, n_rows, n_features))
    labels = xp.reshape(owner % n_components, (batch, n_rows))
    if not (uniform := parameters.background):
        return rows, labels
    stray = place.put(rng.random((batch, n_rows)) < HOST.put(uniform.weight)[:, None])
    low, high = uniform.bounds[:, :1, :], uniform.bounds[:, 1:, :]
    anywhere = low + (high - low) * place.put(rng.random(rows.shape), dtype_of(rows))
    return records.where(stray, anywhere, rows), xp.where(stray, UNKNOWN, labels)


def _tiles(
    parameters: Parameters, owners: np.ndarray, size: int, rng: np.random.Generator
) -> Array:
    """Columns (tiles, D, size), each tile from the component that `owners` names in the batch."""
    place, dtype, form = Place.of(parameters.means), dtype_of(parameters.means), parameters.form
    _, n_components, n_features = parameters.means.shape

    def owned(field: Array) -> Array:
        merged = place.xp.reshape(place.put(field, dtype), (-1, *field.shape[2:]))
        if merged.shape[0] == 1:
            return merged
        return pick(merged, owners if field.shape[1] > 1 else owners // n_components)

    def noise(height: int) -> Array:
        return normal(rng, (owners.size, height, size), place, dtype)

    offsets = form.apply(owned(form.roots(widened(parameters.factors))), noise(n_features))
    if parameters.loadings is not None:
        offsets = offsets + owned(parameters.loadings) @ noise(parameters.loadings.shape[-1])
    if parameters.dof is not None:
        dof = HOST.put(parameters.dof, "float64").ravel()[owners, None, None]
        offsets = offsets * place.put(
            np.sqrt(dof / rng.chisquare(dof, (owners.size, 1, size))), dtype
        )
    return offsets + owned(parameters.means)[..., None]
