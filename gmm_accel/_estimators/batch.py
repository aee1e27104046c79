"""`fit_batch`: many independent data sets in one call."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._arrays import records
from .._arrays.place import Array
from .._fitting.loop import Run
from .._fitting.search import Search
from .._fitting.step import Step
from .._mixture import Mixture
from .._sources.array import ArraySource
from .diagnosis import listed, warn
from .gaussian import GaussianMixture


@dataclass(frozen=True)
class BatchFit:
    """What `fit_batch` returns. Each field has one entry for each data set."""

    mixture: Mixture
    mean_log_likelihood: Array  # of that mixture; NaN where the fit failed
    converged: Array
    n_iter: Array


def fit_batch(X: Any, n_components: int, *, sample_weight: Any = None, **settings: Any) -> BatchFit:
    """Fit one mixture to each data set of X (B, N, D). Each converges on its own.

    Pad shorter sets with any finite rows, and give those zero `sample_weight` (B, N). `settings`
    are those of `GaussianMixture`; a given start may have a leading axis B.
    """
    model = GaussianMixture(n_components, **settings)
    source = ArraySource.of(X, sample_weight, model._target, ndim=(3,)).detached()
    if source.whole.rows.shape[0] == 0:
        raise ValueError("X holds no data sets.")
    origin, dtype = source.layout.origin, source.layout.dtype
    with model._posed(source) as problem:
        search, run = model._search(problem)
        # The trace ends one update before the parameters do.
        final = Step(problem.data, search.rule)(run.parameters).objective
        _report(search, run)
        stored = records.transfer(run.parameters, origin, dtype)
    return BatchFit(
        Mixture._trusted(problem.kind, stored, batched=True),
        origin.put(np.where(run.failed, np.nan, final), dtype),
        origin.put(run.converged),
        origin.put(run.passes),
    )


def _report(search: Search, run: Run) -> None:
    if (failed := np.flatnonzero(run.failed)).size:
        warn(f"A covariance turned singular in {listed('data set', failed)}, whose result is "
             "not usable. Raise reg_covar, or leave it at 'auto'.")  # fmt: skip
    if search.plan.max_iter and (slow := np.flatnonzero(~run.converged & ~run.failed)).size:
        which = listed("data set", slow)
        warn(f"The fit of {which} did not converge. Raise max_iter or tol.", ConvergenceWarning)
    if (flat := np.flatnonzero(search.collapsed(run.parameters).any(axis=1) & ~run.failed)).size:
        warn(f"A component collapsed in {listed('data set', flat)}, which inflates the likelihood.")
