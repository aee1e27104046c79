"""Components as the kernels take them, and the kernels' sums as statistics."""

from typing import NamedTuple

import numpy as np

from ..._arrays.place import HOST, Array, dtype_of
from ..._core.forms import DENSE
from ..._core.parameters import Components
from ..._core.products import as_products
from ..._core.statistics import Statistics
from .kernels import DIAGONALS, PRODUCTS, TRIANGLES, padded_width
from .vectors import DEPTH

_FEWEST_FOR_PRODUCTS = 256  # numbers in the means; for fewer, preparing costs more than it saves


class Arrangement(NamedTuple):
    scheme: int
    arrays: Components
    centres: np.ndarray  # (B, K, padded D): where the statistics are wanted
    n_features: int

    def no_sums(self, batch: int) -> Statistics:
        """Zeros for the kernel to add to. With PRODUCTS, `second` holds both moments."""
        _, k, d = self.centres.shape
        second = {TRIANGLES: (k, d, d), DIAGONALS: (1, k, d), PRODUCTS: (1, padded_width(k), 2 * d)}
        shapes = (k, DEPTH), (k, d), second[self.scheme], (DEPTH,)
        return Statistics(*[np.zeros((batch, *shape)) for shape in shapes])

    def statistics(self, sums: Statistics) -> Statistics:
        """The sums without their padding, with both triangles, and around the centres."""
        counts, log_likelihood = sums.counts.sum(axis=-1), sums.log_likelihood.sum(axis=-1)
        k, d = counts.shape[1], self.n_features
        if self.scheme == PRODUCTS:
            first, second = sums.second[:, 0, :k, :d], sums.second[:, 0, :k, d : 2 * d]
            shift = np.subtract(self.centres, self.arrays.means, dtype=float)[..., :d]
            return Statistics(counts, first, second, log_likelihood).moved(shift)
        if self.scheme == TRIANGLES:
            lower = sums.second[..., :d, :d]
            second = np.where(np.tri(d, dtype=bool), lower, lower.mT)
        else:
            second = sums.second[:, 0, :, :d]
        return Statistics(counts, sums.first[..., :d], second, log_likelihood)


def arrange(components: Components, centres: Array = None, hard: bool = False) -> Arrangement:
    means, factors, constants = components = Components(*map(HOST.put, components))
    around = _padded(means if centres is None else HOST.put(centres), 2)
    n_features, large = means.shape[-1], means[0].size >= _FEWEST_FOR_PRODUCTS
    if large and (products := as_products(components, dtype_of(means), centres, hard)):
        scheme, means, constants = PRODUCTS, products.origin[:, None], products.constants
        factors = _padded(-2 * products.coefficients, 1)[:, None]
    elif components.form is DENSE:
        scheme, factors = TRIANGLES, factors.mT
    else:
        scheme, factors = DIAGONALS, (factors + 0 * means)[:, None]
    arrays = Components(_padded(means, 2), *map(np.ascontiguousarray, (factors, constants)))
    return Arrangement(scheme, arrays, around, n_features)


def _padded(array: np.ndarray, axis: int) -> np.ndarray:
    _, height, width = shape = list(array.shape)
    shape[axis] = padded_width(shape[axis])
    padded = np.zeros(shape, array.dtype)
    padded[:, :height, :width] = array
    return padded
