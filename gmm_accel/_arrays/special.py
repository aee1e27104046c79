"""Special functions, which the array API standard leaves out."""

import math
import sys
from importlib import import_module

import scipy.special

from .place import Array, Place, dtype_of, to_numpy


def normal_cdf(z: Array) -> Array:
    """Through erfc, since torch's own loses its digits in the lower tail."""
    return _special("erfc", z * -math.sqrt(0.5)) / 2


def log_normal_cdf(z: Array) -> Array:
    return _special("log_ndtr", z)


def normal_quantile(levels: Array) -> Array:
    return _special("ndtri", levels)


def _special(name: str, values: Array) -> Array:
    """The backend's own function of this name, or else SciPy's."""
    place = Place.of(values)
    if place.backend == "torch":
        return getattr(sys.modules["torch"].special, name)(values)
    if place.backend == "cupy":
        return getattr(import_module("cupyx.scipy.special"), name)(values)
    return place.put(getattr(scipy.special, name)(to_numpy(values)), dtype_of(values))
