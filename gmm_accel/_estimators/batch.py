"""`fit_batch`: many independent data sets in one call."""

from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._arrays import records
from .._arrays.place import Array, to_numpy
from .._arrays.validation import as_array
from .._data.sources import ArraySource
from .._em.state import Run
from .._em.step import Step
from .._mixture import Mixture
from .._model.block import Block
from .._search.problem import Problem
from .._search.search import Search
from .boundary import Batch
from .diagnosis import listed, report_collapsed, report_settings, warn
from .likelihood import LikelihoodEstimator
from .student import estimator_for


@dataclass(frozen=True)
class BatchFit:
    """What `fit_batch` returns.

    Attributes
    ----------
    mixture : Mixture
        A batch, with one for each data set.
    mean_log_likelihood : array (B,)
        Of each under its mixture; NaN where the fit failed.
    converged, n_iter : arrays (B,)
    collapsed : array (B,)
        Where a component has too few rows to determine its own covariance.
    """

    mixture: Mixture
    mean_log_likelihood: Array
    converged: Array
    n_iter: Array
    collapsed: Array = None


def fit_batch(X: Any, n_components: int, *, sample_weight: Any = None, **settings: Any) -> BatchFit:
    """Fit one mixture to each of many data sets, in one call. Each converges on its own.

    Parameters
    ----------
    X : array (B, N, D)
    n_components : int
    sample_weight : array (B, N), optional
        Pad shorter sets with any finite rows, and give those zero weight.
    **settings
        As for `GaussianMixture`. A given start may have a leading axis B. With `dof` among them,
        the components are those of a `StudentMixture`.

    Returns
    -------
    BatchFit

    Examples
    --------
    >>> import numpy as np, gmm_accel as ga
    >>> sets = np.random.default_rng(0).normal(size=(50, 200, 2))
    >>> ga.fit_batch(sets, 1).mixture.means.shape
    (50, 1, 2)
    """
    model = estimator_for(n_components, **settings)
    given = Block(rows=X, weights=sample_weight)
    source = ArraySource.of(given, model._target, ndim=(3,)).detached()
    if source.whole.rows.shape[0] == 0:
        raise ValueError("X holds no data sets.")
    origin, dtype = source.layout.origin, source.layout.dtype
    with model._fitting_context(source) as whole:
        batch = Batch(model, whole)
        groups = batch.groups
        fits = [_fit_sets(_for_sets(model, whole, own), batch.reduced(own), own) for own in groups]
        results = records.concatenate(fits)
        if len(groups) > 1:
            results = records.take(results, np.argsort(np.concatenate(groups)))
        stored, final, *flags = results
        stored = records.transfer(stored, origin, dtype)
    return BatchFit(batch.as_mixture(stored), origin.put(final, dtype), *map(origin.put, flags))


def _fit_sets(model: LikelihoodEstimator, problem: Problem, sets: np.ndarray) -> tuple[Any, ...]:
    """The parameters of one group of data sets, followed by the other fields of a `BatchFit`."""
    search, run = model._search(problem)
    # The trace ends one update before the parameters do.
    expectation = Step(problem.data, search.rule).e_step(run.parameters)
    final = problem.as_reported(to_numpy(expectation.mean_log_likelihood))
    final, collapsed = np.where(run.failed, np.nan, final), _report(search, run, sets)
    return problem.embedded(run.parameters), final, run.converged, run.passes, collapsed


def _for_sets(
    model: LikelihoodEstimator, problem: Problem, sets: np.ndarray
) -> LikelihoodEstimator:
    """A copy of the model, with only these sets' part of a start that has one for each."""
    k, d, model = problem.n_components, problem.n_features, copy(model)
    shapes = {
        "weights_init": (k,),
        "means_init": (k, d),
        "precisions_init": model._kind.shape(k, d),
    }
    for name, shape in shapes.items():
        given = getattr(model, name)
        if given is not None and (given := as_array(given, name)).shape == (problem.n_sets, *shape):
            setattr(model, name, records.pick(given, sets))
    return model


def _report(search: Search, run: Run, sets: np.ndarray) -> np.ndarray:
    """Warn of what went wrong. Gives the data sets (B,) in which a component collapsed."""

    def named(flags: np.ndarray) -> str:
        return listed("data set", sets[flags.any(axis=1)])

    if (failed := sets[run.failed]).size:
        warn(f"A covariance turned singular in {listed('data set', failed)}, whose result is "
             "not usable. Raise reg_covar, or leave it at 'auto'.")  # fmt: skip
    if search.max_iter and (slow := sets[~run.converged & ~run.failed]).size:
        which = listed("data set", slow)
        warn(f"The fit of {which} did not converge. Raise max_iter or tol.", ConvergenceWarning)
    report_settings(search.problem, run.parameters, named)
    report_collapsed(collapsed := search.collapsed(run.parameters), named)
    return np.any(collapsed, axis=1)
