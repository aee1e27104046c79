"""Restarting a component that has lost all its rows, as one half of the heaviest."""

import numpy as np

from ..._arrays.place import Place, to_numpy
from ..._core.families import Family
from ..._core.statistics import Estimates

EMPTY = 1e-12  # a weight from which a component does not come back


def restarted(
    family: Family, estimates: Estimates, least: float = EMPTY
) -> tuple[Estimates, np.ndarray]:
    """The estimates without components of a weight under `least`, and which (B, K) those were."""
    empty = to_numpy(estimates.weights < least)
    while (weights := to_numpy(estimates.weights)).min() < least:
        lacking = (weights < least).sum(axis=1, keepdims=True)
        count = np.minimum(lacking, (weights >= 2 * least).sum(axis=1, keepdims=True))
        if not count.any():
            break
        estimates = _halved(family, estimates, np.argsort(-weights, axis=1, kind="stable"), count)
    return estimates, empty


def _halved(
    family: Family, estimates: Estimates, order: np.ndarray, count: np.ndarray
) -> Estimates:
    """Split the `count` (B, 1) heaviest along their widest columns, in place of the lightest."""
    place, form, ranks = Place.of(estimates.weights), estimates.form, np.argsort(order, axis=1)
    xp, from_end = place.xp, order.shape[1] - 1 - ranks
    parent, child = ranks < count, from_end < count
    own = estimates.of_components(
        np.take_along_axis(order, np.where(child, from_end, ranks), axis=1)
    )
    variances = abs(form.diagonal(own.covariances))
    columns = place.put(np.arange(variances.shape[-1]))
    widest = xp.astype(xp.argmax(variances, axis=-1, keepdims=True) == columns, variances.dtype)
    axis = widest / xp.sqrt(xp.where(variances > 0, variances, 1.0))
    deviation = form.apply(own.covariances, axis[..., None])[..., 0]
    side, fraction = place.put(1.0 * child - parent), place.put(np.where(child | parent, 0.5, 1.0))
    return family.split(own, side[..., None] * deviation, fraction)
