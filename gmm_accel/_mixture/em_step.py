"""One public, differentiable step of EM."""

from functools import partial
from typing import Any

import numpy as np

from .._arrays import records
from .._arrays.place import Array, Place, cast, detached, is_recorded, to_numpy, widened
from .._arrays.validation import check_number
from .._data.sources import ArraySource
from .._data.summary import summarise_data
from .._em.passes import Data
from .._em.rule import Rule
from .._em.step import Expectation, Step
from .._engines.selection import choose_engine
from .._model.families import family_of
from .._model.parameters import Parameters
from . import Mixture


def em_step(
    X: Any, mixture: Mixture, *, sample_weight: Any = None, reg_covar: float = 0.0
) -> tuple[Mixture, Array]:
    """One iteration of plain EM. On torch, gradients flow to the rows, weights and parameters.

    Parameters
    ----------
    X : array (N, D), or for a batch of mixtures also (B, N, D)
    mixture : Mixture
        A component that no row belongs to keeps its mean and covariance.
    sample_weight : array (N,) or (B, N), optional
    reg_covar : float
        Added to every variance.

    Returns
    -------
    stepped : Mixture
    mean_log_likelihood : array
        Of the mixture that was given.

    Examples
    --------
    >>> import gmm_accel as ga
    >>> start = ga.Mixture([1.0], [[0.0]], [1.0], "spherical")
    >>> ga.em_step([[1.0], [3.0]], start)[0].means
    array([[2.]])
    """
    if not isinstance(mixture, Mixture):
        found = type(mixture).__name__
        raise TypeError(f"mixture must be a Mixture, such as model.mixture_; got {found}.")
    check_number("reg_covar", reg_covar, 0)
    return mixture._stepped(mixture._source(X, sample_weight), partial(_step, reg_covar))


def _step(reg_covar: float, source: ArraySource, mixture: Mixture) -> tuple[Mixture, Array]:
    place, dtype, kind = source.layout.place, source.layout.dtype, mixture._kind
    with place.active():
        summary, start = summarise_data(source.detached(), fitting=True), mixture._parameters(place)
        name = "portable" if is_recorded(*records.arrays((source.whole, start))) else "auto"
        data = Data.of(source, summary, choose_engine(name, place))
        step = Step(data, Rule(family=family_of(kind, start), ridge=float(reg_covar)))
        expectation = step.e_step(start)
        stepped, singular = _m_step(step.rule, expectation)
        if place.xp.any(cancelled := step.needs_recentring(expectation, stepped)):
            stepped, singular = _m_step(step.rule, step.recentred(expectation, cancelled))
        if (failed := to_numpy(singular)).any():
            raise ValueError(
                f"The new covariance of component {np.argwhere(failed)[0, 1]} is singular: its "
                "rows are too few, or lie in a plane. Pass a larger reg_covar."
            )
        mean = expectation.mean_log_likelihood
        if source.whole.weights is not None:  # summed again, for the gradient
            weight = place.xp.sum(widened(place.put(source.whole.weights)), axis=1)
            baseline = step.components(start)[1]
            mean = (mean - baseline) * (detached(weight) / weight) + baseline
        stored = records.transfer(stepped, place, dtype).replace(factors=stepped.factors)
        stepped_mixture = Mixture._trusted(kind, stored, batch_shape=mixture.batch_shape)
        if mixture._has_zero_weights:
            return stepped_mixture, mixture._mean_log_likelihood(source)
        return stepped_mixture, mixture._without_batch(cast(mean, dtype))


def _m_step(rule: Rule, expectation: Expectation) -> tuple[Parameters, Array]:
    estimates, previous = expectation.estimates, expectation.parameters
    if not estimates.is_pooled and Place.of(previous.means).xp.any(empty := estimates.weights == 0):
        kept = records.where(empty, previous.covariances, estimates.covariances)
        estimates = estimates.replace(covariances=kept)
    return rule.maximised(estimates, previous)
