"""One public, differentiable step of EM."""

from typing import Any

import numpy as np

from ._arrays import records
from ._arrays.place import Array, Place, cast, detached, to_numpy, wants_gradient, widened
from ._arrays.validation import check_number, check_width
from ._core.maximisation import cancelled, maximise
from ._core.parameters import Parameters
from ._core.statistics import Estimates
from ._engines.selection import choose_engine
from ._fitting.data import Data
from ._mixture import Mixture
from ._sources.census import take_census


def em_step(
    X: Any, mixture: Mixture, *, sample_weight: Any = None, reg_covar: float = 0.0
) -> tuple[Mixture, Array]:
    """The mixture after one iteration of plain EM, and the given one's mean log-likelihood.

    A batch of mixtures takes rows (N, D) or (B, N, D). A component that no row belongs to keeps its
    mean and covariance. On torch, gradients flow to the rows, their weights and the parameters.
    """
    if not isinstance(mixture, Mixture):
        found = type(mixture).__name__
        raise TypeError(f"mixture must be a Mixture, such as model.mixture_; got {found}.")
    check_number("reg_covar", reg_covar, 0)
    source = mixture._source(X, sample_weight)
    place, dtype, kind = source.layout.place, source.layout.dtype, mixture._kind
    check_width(source.layout.n_features, mixture.n_features, "Mixture")
    with place.active():
        census = take_census(source.detached(), fitting=True)
        components = records.transfer(mixture._components(), place, dtype)
        name = "portable" if wants_gradient(*source.whole, *components) else "auto"
        size = census.n_rows * int(np.prod(components.means.shape))
        data = Data.of(source, census, choose_engine(name, place, size))
        estimates, total = data.estimates(components)
        stepped, singular = _update(mixture, estimates, reg_covar)
        if place.xp.any(cancelled(components, estimates, stepped)):
            estimates, _ = data.estimates(components, cast(detached(estimates.means), dtype))
            stepped, singular = _update(mixture, estimates, reg_covar)
        if (failed := to_numpy(singular)).any():
            raise ValueError(
                f"The new covariance of component {np.argwhere(failed)[0, 1]} is singular: its "
                "rows are too few, or lie in a plane. Pass a larger reg_covar."
            )
        weight, weights = census.n_rows, source.whole.weights
        if weights is not None:  # summed again, for the gradient
            weight = place.xp.sum(widened(place.put(weights)), axis=1)
        mean = cast(total * data.unit / weight, dtype)
    stored = records.transfer(stepped, place, dtype)._replace(factors=stepped.factors)
    return Mixture._trusted(kind, stored, batched=mixture._batched), mixture._without_batch(mean)


def _update(mixture: Mixture, estimates: Estimates, ridge: float) -> tuple[Parameters, Array]:
    place = Place.of(estimates.shares)
    if place.xp.any(empty := estimates.shares == 0):
        old, new = mixture._parameters(place).covariances, estimates.covariances
        estimates = estimates._replace(covariances=records.where(empty, old, new))
    return maximise(estimates, mixture._kind, float(ridge))
