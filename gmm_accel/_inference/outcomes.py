"""Comparing the classes on an outcome, although some rows are assigned to the wrong class.

This is the correction of Bolck, Croon and Hagenaars (2004), with Vermunt's (2010) weights.
"""

from typing import Any

import numpy as np

from .._arrays.place import HOST, Array, Place, dtype_of
from .._arrays.validation import one_for_each_row
from .._data.dataset import as_source
from .._estimators.base import MixtureEstimator
from .._estimators.diagnosis import listed
from .._mixture import Mixture
from .._model.block import Block
from .resampling import in_memory

_WORST_CONDITION = 1e4  # past it, the weights would multiply the sampling error thousands of times


def classification_table(
    model: Any, X: Any, *, sample_weight: Any = None, error_covariance: Any = None,
    censoring: Any = None,
) -> Array:  # fmt: skip
    """The chance that a row of each class is assigned to each, by its most probable component.

    Parameters
    ----------
    model : GaussianMixture, StudentMixture, BayesianGaussianMixture or Mixture
    X : array or data frame (N, D)
    sample_weight, error_covariance, censoring : optional
        As they were given to `fit`.

    Returns
    -------
    array (K, K)
        The true classes down, and the assigned ones across. Each row sums to one, or is NaN for a
        class without weight. A background is one more class, the last.

    Examples
    --------
    >>> import gmm_accel as ga
    >>> from sklearn.datasets import load_iris
    >>> X = load_iris().data
    >>> ga.classification_table(ga.GaussianMixture(3, random_state=0).fit(X), X).round(2)
    array([[1.  , 0.  , 0.  ],
           [0.  , 0.98, 0.02],
           [0.  , 0.01, 0.99]])
    """
    found = _responsibilities(model, X, error_covariance, censoring)
    table, _ = _table(found, _weights(sample_weight, found.shape[0]))
    return Place.of(found).put(table, dtype_of(found))


def class_weights(
    model: Any, X: Any, *, sample_weight: Any = None, error_covariance: Any = None,
    censoring: Any = None,
) -> Array:  # fmt: skip
    """Weights under which each class's mean of an outside variable is unbiased.

    Means by assigned class lie too close together, since each holds rows of the others. With these
    weights, the means are ``weights.T @ outcome / weights.sum(0)``. The outcome must be independent
    of X within each class.

    Parameters
    ----------
    model, X, sample_weight, error_covariance, censoring
        As for `classification_table`.

    Returns
    -------
    array (N, K)
        Each row sums to one, or to its `sample_weight`. Some are negative.

    Examples
    --------
    >>> import numpy as np, gmm_accel as ga
    >>> rng = np.random.default_rng(0)
    >>> classes = rng.integers(2, size=100_000)
    >>> X = rng.normal(2 * classes)[:, None]
    >>> weights = ga.class_weights(ga.GaussianMixture(2, random_state=0).fit(X), X)
    >>> abs(weights.T @ rng.normal(classes) / weights.sum(0)).round(1)
    array([0., 1.])
    """
    found = _responsibilities(model, X, error_covariance, censoring)
    weights = _weights(sample_weight, found.shape[0])
    table, assigned = _table(found, weights)
    _check_invertible(table)
    return Place.of(found).put(weights[:, None] * np.linalg.inv(table)[assigned], dtype_of(found))


def _responsibilities(model: Any, X: Any, error_covariance: Any, censoring: Any) -> Array:
    in_memory(as_source(Block(rows=X)), "A classification table")
    if isinstance(model, MixtureEstimator):
        return model.predict_proba(X, error_covariance=error_covariance, censoring=censoring)
    if not isinstance(model, Mixture) or model.batch_shape:
        raise TypeError(f"model must be a fitted mixture or one Mixture; got {model!r}.")
    if censoring is not None:
        raise ValueError("censoring needs the estimator, and not its Mixture.")
    return model.responsibilities(X, error_covariance=error_covariance)


def _weights(sample_weight: Any, n_rows: int) -> np.ndarray:
    given = one_for_each_row(
        1 if sample_weight is None else sample_weight, (n_rows,), "sample_weight"
    )
    weights = HOST.put(given, "float64")
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
        raise ValueError("sample_weight must be finite and not negative, and not all zero.")
    return weights


def _table(responsibilities: Array, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The classification table, and each row's assigned class."""
    responsibilities = HOST.put(responsibilities, "float64")
    assigned, k = responsibilities.argmax(axis=1), responsibilities.shape[1]
    counts = np.array([np.bincount(assigned, weights * own, k) for own in responsibilities.T])
    with np.errstate(invalid="ignore"):
        return counts / counts.sum(axis=1, keepdims=True), assigned


def _check_invertible(table: np.ndarray) -> None:
    if (unused := np.flatnonzero(np.nansum(table, axis=0) == 0)).size:
        cause = f"no row is assigned to {listed('component', unused)}"
    elif np.linalg.cond(table) > _WORST_CONDITION:
        cause = "the assignments hardly tell some classes apart"
    else:
        return
    raise ValueError(
        f"The classification table cannot be inverted, since {cause}. Fit fewer components."
    )
