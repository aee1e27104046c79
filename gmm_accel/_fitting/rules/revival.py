"""Giving the components that a stream has starved the rows that the others fit worst."""

import numpy as np

from ..._arrays import records
from ..._arrays.place import HOST, Place, to_numpy
from ..._core.families import Family
from ..._core.parameters import Parameters
from ..._core.statistics import Request
from ..sample import Sample

_MOST_AT_ONCE = 8  # each costs a pass over the sample; the others wait for the next batch


def revived(
    family: Family, parameters: Parameters, starved: np.ndarray, sample: Sample, share: float
) -> Parameters:
    """The parameters with starved components (K,) moved, each with this `share` of the weight.

    Each copies the covariance of a typical component, and so keeps any constraint. It is too light
    to disturb the others, and grows only if rows come its way.
    """
    home, each = Place.of(parameters.means), np.arange(len(starved))
    total = home.xp.sum(parameters.weights)
    typical = _typical(family, parameters, ~starved)
    for component in np.flatnonzero(starved)[:_MOST_AT_ONCE]:
        row, moved = home.put(_worst_row(family, parameters, sample), home.wide), each == component
        copied = parameters.of_components(np.where(moved, typical, each)[None, :])
        weights = home.xp.where(home.put(moved), share, parameters.weights)
        parameters = copied.replace(
            weights=weights * (total / home.xp.sum(weights)),
            means=records.where(moved[None, :], row, parameters.means),
        )
    return parameters


def _typical(family: Family, parameters: Parameters, alive: np.ndarray) -> int:
    """The living component of median volume. A mean would follow those that span several groups."""
    unweighted = Place.of(parameters.weights).xp.zeros_like(parameters.weights)
    peaks = to_numpy(family.components(parameters, unweighted).constants)[0]
    living = np.flatnonzero(alive)
    return int(living[np.argsort(peaks[living])[len(living) // 2]])


def _worst_row(family: Family, parameters: Parameters, sample: Sample) -> np.ndarray:
    data, block = sample.data, sample.block
    components = family.components(parameters).replace(background=None)
    reader = data.reader(components.rounded(data.source.layout.dtype), Request())
    scores = HOST.put(reader.score(block, "log_density"))[0]
    if block.weights is not None:
        scores = np.where(to_numpy(block.weights)[0] > 0, scores, np.inf)
    return to_numpy(sample.filled.rows[0, int(scores.argmin()), :])
