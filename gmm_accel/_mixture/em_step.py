"""One public, differentiable step of EM."""

from typing import Any

import numpy as np

from .._arrays import records
from .._arrays.place import Array, Place, cast, detached, is_recorded, widened
from .._arrays.validation import check_number
from .._data.redundant_columns import obeyed
from .._data.sources import ArraySource
from .._data.summary import summarise_data
from .._em.passes import Data
from .._em.rule import Rule
from .._em.step import Expectation, Step
from .._engines.selection import choose_engine
from .._model.block import weights_of
from .._model.density import Density
from .._model.parameters import Parameters
from . import Mixture, density_of, mixture_of
from .distribution import marginal
from .m_step import check_not_singular
from .scoring import has_zero_weights, score_members, source_for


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
    reg_covar : float, default 0.0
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
    density = density_of(mixture)
    source = source_for(density, X, sample_weight)
    with source.layout.place.active():
        step = _step_kept_columns if density.redundancy else _step
        stepped, mean = step(density, source, float(reg_covar))
        return mixture_of(stepped), density.without_batch(cast(mean, source.layout.dtype))


def _step(density: Density, source: ArraySource, ridge: float) -> tuple[Density, Array]:
    """The next density, and this one's mean log-likelihood (B,)."""
    place, dtype = source.layout.place, source.layout.dtype
    summary, start = summarise_data(source.detached(), fitting=True), density.parameters(place)
    name = "portable" if is_recorded(*records.arrays((source.whole, start))) else "auto"
    data = Data.of(source, summary, choose_engine(name, place))
    step = Step(data, Rule(family=density.family, ridge=ridge))
    expectation = step.e_step(start)
    stepped, singular = _m_step(step.rule, expectation)
    separation = step.separation(expectation.components)
    if place.xp.any(cancelled := step.needs_recentring(expectation, stepped, separation)):
        stepped, singular = _m_step(step.rule, step.recentred(expectation, cancelled))
    check_not_singular(singular)
    mean = expectation.mean_log_likelihood
    if source.whole.weights is not None:  # summed again, for the gradient
        weight = place.xp.sum(widened(place.put(source.whole.weights)), axis=1)
        baseline = step.components(start)[1]
        mean = (mean - baseline) * (detached(weight) / weight) + baseline
    stored = records.transfer(stepped, place, dtype).replace(factors=stepped.factors)
    if has_zero_weights(density):
        mean = _mean_log_likelihood(density, source)
    return Density(density.kind, stored, density.batch_shape), mean


def _step_kept_columns(
    density: Density, source: ArraySource, ridge: float
) -> tuple[Density, Array]:
    """A column stays redundant while it is so in every member, and in these rows."""
    holding = density.redundancy and obeyed(density.redundancy, source.detached())
    left = holding and holding.only(holding.is_redundant.all(axis=0, keepdims=True))
    kept = left.kept if left else np.arange(density.n_features)
    narrow = marginal(density.replace(redundancy=None), kept.tolist()).replace(kind=density.kind)
    rows = source.whole.replace(rows=records.columns_of(source.whole.rows, kept))
    stepped, _ = _step(narrow, ArraySource(rows), ridge)
    if left:
        stepped = stepped.holding(left.embedded(stepped.family, stepped.stored), redundancy=left)
    return stepped, _mean_log_likelihood(density, source)


def _mean_log_likelihood(density: Density, source: ArraySource) -> Array:
    xp, weights = source.layout.place.xp, weights_of(source.whole)
    scores = widened(score_members(density, source.whole.rows, "log_density"))
    return xp.sum(weights * scores, axis=-1) / xp.sum(weights, axis=-1)


def _m_step(rule: Rule, expectation: Expectation) -> tuple[Parameters, Array]:
    """A component without rows keeps its covariance. Those that are singular are flagged."""
    estimates, previous = expectation.estimates, expectation.parameters
    if not estimates.is_pooled and Place.of(previous.means).xp.any(empty := estimates.weights == 0):
        kept = records.where(empty, previous.covariances, estimates.covariances)
        estimates = estimates.replace(covariances=kept)
    return rule.maximised(estimates, previous)
