"""A component's standardised distribution, and drawing rows from a mixture.

Rows are drawn on the mixture's own device, with no loop over components. Each component fills whole
tiles of equal size, so that one batched product transforms the noise of all of them. A row is a
mean plus transformed noise, so gradients reach the parameters without bias.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import gammainccinv

from .._arrays.linalg import log_normal_cdf, normal_cdf, normal_quantile, transposed
from .._arrays.place import HOST, Array, Place, dtype_of
from .._arrays.random import normal
from .._arrays.records import Record, pick
from .forms import Form
from .parameters import LOG_TWO_PI, Parameters

_TILES_PER_COMPONENT = 4  # on average; the last tile of each is partly wasted


class Standard(Record):
    """The standard normal, which other families extend. All are symmetric around zero.

    The first four methods are of one column, and take arrays (B, K, D, N).
    """

    def cdf(self, z: Array) -> Array:
        return normal_cdf(z)

    def log_cdf(self, z: Array) -> Array:
        return log_normal_cdf(z)

    def log_density(self, z: Array) -> Array:
        return -(z * z + LOG_TWO_PI) / 2

    def quantile(self, levels: Array) -> Array:
        return normal_quantile(levels)

    def squared_radii(self, tails: np.ndarray, width: np.ndarray) -> np.ndarray:
        """The squared radii (B, K, N) beyond which these masses lie, in so many columns."""
        return 2 * gammainccinv(width / 2, tails)


class Marginals(Record):
    """Each column's own mixture."""

    weights: Array  # (B, K)
    centres: Array  # (B, K, D)
    scales: Array  # (B, K, D)
    standard: Standard


@dataclass(frozen=True)
class Tiles:
    """What a family draws its rows with."""

    owners: np.ndarray  # each tile's component, counted through the whole batch
    size: int  # rows in a tile
    n_components: int
    place: Place
    dtype: str
    rng: np.random.Generator

    def owned(self, field: Array) -> Array:
        """Each tile's entry (tiles or 1, ...) of a field (B, K or 1, ...)."""
        merged = self.place.xp.reshape(self.place.put(field, self.dtype), (-1, *field.shape[2:]))
        if merged.shape[0] == 1:
            return merged
        return pick(merged, self.owners if field.shape[1] > 1 else self.owners // self.n_components)

    def normal(self, form: Form, roots: Array) -> Array:
        """Standard normal noise times each tile's own matrix of the roots: (tiles, D, size)."""
        shape = self.owners.size, roots.shape[-1], self.size
        return form.apply(self.owned(roots), normal(self.rng, shape, self.place, self.dtype))


def sample_in_tiles(
    parameters: Parameters, n_rows: int, rng: np.random.Generator, draw: Callable[[Tiles], Array]
) -> tuple[Array, Array]:
    """Rows (B, N, D) and their labels (B, N), in random order.

    `draw` gives the rows' differences (tiles, D, size) from their means.
    """
    place, (batch, n_components, n_features) = Place.of(parameters.means), parameters.means.shape
    xp, weights = place.xp, HOST.put(parameters.weights, "float64")
    counts = rng.multinomial(n_rows, weights / weights.sum(axis=1, keepdims=True)).ravel()
    size = -(-n_rows // (_TILES_PER_COMPONENT * n_components))
    n_tiles = -(-counts // size)
    owners = np.repeat(np.arange(counts.size), n_tiles)
    tiles = Tiles(owners, size, n_components, place, dtype_of(parameters.means), rng)
    drawn = draw(tiles) + tiles.owned(parameters.means)[..., None]
    drawn = xp.reshape(transposed(drawn), (-1, n_features))

    ranks = xp.argsort(normal(rng, (batch, n_rows), place, place.wide), axis=1, stable=False)
    ranks = xp.reshape(ranks + place.put(np.arange(batch)[:, None] * n_rows), (-1,))
    owner = xp.searchsorted(place.put(np.cumsum(counts)), ranks, side="right")
    unused = n_tiles * size - counts
    rows = pick(drawn, ranks + pick(place.put(np.cumsum(unused) - unused), owner))
    labels = xp.reshape(owner % n_components, (batch, n_rows))
    return xp.reshape(rows, (batch, n_rows, n_features)), labels
