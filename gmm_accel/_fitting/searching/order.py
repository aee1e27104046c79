"""An order of the components that depends on the result alone."""

import numpy as np

from ..._arrays.place import HOST, Place
from ..._core.parameters import Parameters

_TIE = 1e-2  # of a column's spread within components; means closer than this may swap by chance


def in_order(parameters: Parameters) -> Parameters:
    """Rising by the means' first column, then by their second, and last by their spreads."""
    means, variances = HOST.put(parameters.means), HOST.put(parameters.variances)
    keys = np.round(means / (_TIE * np.sqrt(np.median(variances, axis=1, keepdims=True))))
    sizes = np.broadcast_to(variances.sum(axis=-1), means.shape[:2])
    order = np.lexsort([sizes, *keys.transpose(2, 0, 1)[::-1]], axis=-1)
    return parameters.of_components(Place.of(parameters.means).put(order))
