"""`fit_batch`: many independent data sets in one call."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._arrays import records
from .._arrays.place import Array, to_numpy
from .._core.block import Block
from .._fitting.iterating.state import Run
from .._fitting.iterating.step import Step
from .._fitting.searching.search import Search
from .._mixture import Mixture
from .._sources.array import ArraySource
from .diagnosis import listed, report_settings, report_spreads, warn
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
        Where a component has too few rows or no spread, which inflates the likelihood.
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
    with model._fitting_context(source) as problem:
        search, run = model._search(problem)
        # The trace ends one update before the parameters do.
        expectation = Step(problem.data, search.rule).e_step(run.parameters)
        final = to_numpy(expectation.mean_log_likelihood)
        collapsed = _report(search, run)
        stored = records.transfer(run.parameters, origin, dtype)
    return BatchFit(
        Mixture._trusted(problem.family.kind, stored, batched=True),
        origin.put(np.where(run.failed, np.nan, final), dtype),
        origin.put(run.converged),
        origin.put(run.passes),
        origin.put(collapsed),
    )


def _report(search: Search, run: Run) -> np.ndarray:
    """Warn of what went wrong. Gives the data sets (B,) in which a component collapsed."""

    def named(flags: np.ndarray) -> str:
        return listed("data set", np.flatnonzero(flags.any(axis=1)))

    if (failed := np.flatnonzero(run.failed)).size:
        warn(f"A covariance turned singular in {listed('data set', failed)}, whose result is "
             "not usable. Raise reg_covar, or leave it at 'auto'.")  # fmt: skip
    if search.max_iter and (slow := np.flatnonzero(~run.converged & ~run.failed)).size:
        which = listed("data set", slow)
        warn(f"The fit of {which} did not converge. Raise max_iter or tol.", ConvergenceWarning)
    report_settings(search.problem, run.parameters, named)
    lost = report_spreads(search.problem, search.rule, run.parameters, named) & ~run.failed[:, None]
    if lost.any():
        warn(f"A component collapsed in {named(lost)}, which inflates the likelihood.")
    return lost.any(axis=1)
