"""A component's distribution once its mean is taken away and it is whitened."""

import numpy as np
from scipy.special import gammainccinv

from .._arrays.place import Array
from .._arrays.records import Record
from .._arrays.special import log_normal_cdf, normal_cdf, normal_quantile
from .parameters import LOG_TWO_PI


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
