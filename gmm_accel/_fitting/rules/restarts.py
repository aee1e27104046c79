"""Giving a component that has lost all its rows half of the heaviest one."""

import numpy as np

from ..._arrays import records
from ..._arrays.place import Place, to_numpy
from ..._core.statistics import Estimates

EMPTY = 1e-12  # a share of the rows from which a component does not come back


def restarted(estimates: Estimates, least: float = EMPTY) -> tuple[Estimates, np.ndarray]:
    """The estimates without components of a share under `least`, and which (B, K) those were."""
    empty = to_numpy(estimates.shares < least)
    while (shares := to_numpy(estimates.shares)).min() < least:
        ranks = np.argsort(-shares, axis=1, kind="stable")
        lacking = (shares < least).sum(axis=1, keepdims=True)
        count = np.minimum(lacking, (shares >= 2 * least).sum(axis=1, keepdims=True))
        if not count.any():
            break
        estimates = _halved(estimates, ranks, count)
    return estimates, empty


def _halved(estimates: Estimates, ranks: np.ndarray, count: np.ndarray) -> Estimates:
    """Cut the `count` (B, 1) heaviest on their widest columns, and give the lightest halves."""
    home, form, places = Place.of(estimates.shares), estimates.form, np.argsort(ranks, axis=1)
    xp, from_end = home.xp, ranks.shape[1] - 1 - places
    parent, child = places < count, from_end < count
    origins = np.take_along_axis(ranks, np.where(child, from_end, places), axis=1)
    own = estimates.replace(background=None).map(
        lambda field: records.gather(field, origins) if field.shape[1] > 1 else field
    )
    variances = abs(form.diagonal(own.covariances))
    widest = xp.argmax(variances, axis=-1, keepdims=True) == home.put(
        np.arange(variances.shape[-1])
    )
    axis = xp.astype(widest, variances.dtype) / xp.sqrt(xp.where(variances > 0, variances, 1.0))
    side = home.put(0.5 * child - 0.5 * parent)[..., None]
    shift = side * form.apply(own.covariances, axis[..., None])[..., 0]
    own = own.replace(shares=own.shares * home.put(np.where(child | parent, 0.5, 1.0)))
    covariances = own.spread_by(shift, -xp.ones_like(own.shares))
    return own.replace(
        means=own.means + shift, covariances=covariances, background=estimates.background
    )
