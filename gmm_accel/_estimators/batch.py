"""`fit_batch`: many independent data sets in one call."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._arrays import records
from .._arrays.place import Array
from .._arrays.validation import as_array
from .._data.dataset import Dataset
from .._data.sources import ArraySource
from .._fit import Fit, computing, find_redundant, fit
from .._mixture import Mixture, mixture_of
from .._model.block import Block
from .._model.density import Density
from .._search.spec import GivenStart, ModelSpec
from .diagnosis import listed, report_collapsed, report_settings, warn
from .settings import dataset_of, options_of, settings_for, spec_of, target_of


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
    `BatchFit`

    Examples
    --------
    >>> import numpy as np, gmm_accel as ga
    >>> sets = np.random.default_rng(0).normal(size=(50, 200, 2))
    >>> ga.fit_batch(sets, 1).mixture.means.shape
    (50, 1, 2)
    """
    checked = settings_for("fit_batch", n_components, settings)
    source = ArraySource.of(Block(rows=X, weights=sample_weight), target_of(checked), ndim=(3,))
    if (n_sets := source.whole.rows.shape[0]) == 0:
        raise ValueError("X holds no data sets.")
    spec, options = spec_of(checked), options_of(checked)
    dataset = dataset_of(checked, source.detached())
    origin, dtype = source.layout.origin, source.layout.dtype
    with computing(dataset, options):
        dataset, redundancy = find_redundant(spec, dataset, options)
        groups = [np.arange(n_sets)]  # of data sets that have the same redundant columns
        if redundancy:
            _, patterns = np.unique(redundancy.is_redundant, axis=0, return_inverse=True)
            groups = [np.flatnonzero(patterns == each) for each in np.unique(patterns)]
        parts = []
        for sets in groups:
            own = records.take(redundancy, sets)
            kept = dataset.select(sets).without(own and own.only(own.is_redundant))
            start = _start_for(sets, options.start, spec, dataset)
            parts.append(_results(fit(spec, kept, replace(options, start=start)), sets))
        results = records.concatenate(parts)
        if len(groups) > 1:
            results = records.take(results, np.argsort(np.concatenate(groups)))
        stored, final, *flags = results
        stored = records.transfer(stored, origin, dtype)
    mixture = mixture_of(Density(spec.kind, stored, (n_sets,), redundancy=redundancy))
    return BatchFit(mixture, origin.put(final, dtype), *map(origin.put, flags))


def _start_for(
    sets: np.ndarray, start: GivenStart, spec: ModelSpec, dataset: Dataset
) -> GivenStart:
    """With only these sets' entries of any part that has one for each."""
    k, d = spec.n_components, dataset.n_features

    def picked(part: Any, name: str, shape: tuple[int, ...]) -> Any:
        has_each = part is not None and as_array(part, name).shape == (dataset.n_sets, *shape)
        return records.pick(as_array(part, name), sets) if has_each else part

    return GivenStart(
        picked(start.weights, "weights_init", (k,)),
        picked(start.means, "means_init", (k, d)),
        picked(start.precisions, "precisions_init", spec.kind.shape(k, d)),
    )


def _results(result: Fit, sets: np.ndarray) -> tuple[Any, ...]:
    """The parameters of one group of data sets, followed by the other fields of a `BatchFit`."""
    problem, run = result.problem, result.run
    # The trace ends one update before the parameters do.
    final = problem.dataset.as_reported(problem.mean_log_likelihood(run.parameters))
    final, collapsed = np.where(run.failed, np.nan, final), result.collapsed.any(axis=1)
    _report(result, sets)
    stored = problem.dataset.embedded(problem.family, run.parameters)
    return stored, final, run.converged, run.passes, collapsed


def _report(result: Fit, sets: np.ndarray) -> None:
    run, max_iter = result.run, result.problem.options.max_iter

    def named(flags: np.ndarray) -> str:
        return listed("data set", sets[flags.any(axis=1)])

    if (failed := sets[run.failed]).size:
        warn(f"A covariance turned singular in {listed('data set', failed)}, whose result is "
             "not usable. Raise reg_covar, or leave it at 'auto'.")  # fmt: skip
    if max_iter and (slow := sets[~run.converged & ~run.failed]).size:
        which = listed("data set", slow)
        warn(f"The fit of {which} did not converge. Raise max_iter or tol.", ConvergenceWarning)
    report_settings(result, named)
    report_collapsed(result.collapsed, named)
