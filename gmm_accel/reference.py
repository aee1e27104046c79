"""Textbook EM in float64, to check the fast code against. It shares no code with it.

Covariances have scikit-learn's shapes, with (D,) for "tied_diag" and () for "tied_spherical".
Responsibilities are (N, K).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp
from scipy.stats import Covariance, multivariate_normal

__all__ = ["e_step", "fit", "m_step"]

_TYPES = ("full", "tied", "diag", "spherical", "tied_diag", "tied_spherical")


class _Fit(NamedTuple):
    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray
    mean_log_likelihoods: list[float]  # before each iteration


def e_step(
    X: ArrayLike,
    weights: ArrayLike,
    means: ArrayLike,
    covariances: ArrayLike,
    covariance_type: str = "full",
) -> tuple[np.ndarray, np.ndarray]:
    """The responsibilities and the log-density of each row.

    Parameters
    ----------
    X : array (N, D)
    weights, means, covariances : arrays
    covariance_type : str, default "full"
        "full", "tied", "diag", "spherical", "tied_diag" or "tied_spherical".

    Returns
    -------
    responsibilities : array (N, K)
    log_density : array (N,)
    """
    X, means = np.asarray(X, float), np.asarray(means, float)
    matrices = _as_matrices(np.asarray(covariances, float), covariance_type, *means.shape)
    normals = [
        multivariate_normal(mean, Covariance.from_cholesky(np.linalg.cholesky(matrix)))
        for mean, matrix in zip(means, matrices, strict=True)
    ]
    with np.errstate(divide="ignore"):
        log_weights = np.log(np.asarray(weights, float))
    joint = np.column_stack([normal.logpdf(X) for normal in normals]) + log_weights
    log_density = logsumexp(joint, axis=1)
    return np.exp(joint - log_density[:, None]), log_density


def m_step(
    X: ArrayLike,
    responsibilities: ArrayLike,
    covariance_type: str = "full",
    *,
    sample_weight: ArrayLike | None = None,
    reg_covar: float = 0.0,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The most likely weights, means and covariances.

    Parameters
    ----------
    X : array (N, D)
    responsibilities : array (N, K)
    covariance_type : str, default "full"
    sample_weight : array (N,), optional
    reg_covar : float, default 0.0
        Added to every variance.

    Returns
    -------
    weights, means, covariances : arrays
    """
    _check_type(covariance_type)
    X, weighted = np.asarray(X, float), np.asarray(responsibilities, float).T  # (K, N)
    if sample_weight is not None:
        weighted = weighted * np.asarray(sample_weight, float)
    counts = weighted.sum(axis=1)
    weights, means = counts / counts.sum(), weighted @ X / counts[:, None]
    scatter = np.zeros((len(means), X.shape[1], X.shape[1]))
    for start in range(0, len(X), 1024):
        part = weighted[:, start : start + 1024]
        differences = X[start : start + 1024] - means[:, None, :]  # (K, rows, D)
        scatter += np.einsum("kn,kni,knj->kij", part, differences, differences, optimize=True)
    covariances = scatter / counts[:, None, None] + reg_covar * np.eye(X.shape[1])
    if covariance_type.startswith("tied"):
        covariances = np.einsum("k,kij->ij", weights, covariances)
    if covariance_type.endswith(("diag", "spherical")):
        covariances = np.einsum("...ii->...i", covariances)
    if covariance_type.endswith("spherical"):
        covariances = np.asarray(covariances.mean(axis=-1))
    return weights, means, covariances


def fit(
    X: ArrayLike,
    weights: ArrayLike,
    means: ArrayLike,
    covariances: ArrayLike,
    covariance_type: str = "full",
    *,
    sample_weight: ArrayLike | None = None,
    reg_covar: float = 0.0,
    max_iter: int = 100,
    tol: float = 0.0,
) -> _Fit:
    """EM from a given start.

    Parameters
    ----------
    X : array (N, D)
    weights, means, covariances : arrays
    covariance_type, sample_weight, reg_covar
        As for `m_step`.
    max_iter : int, default 100
    tol : float, default 0.0
        Stop when the mean log-likelihood changes by less than this.

    Returns
    -------
    named tuple
        `weights`, `means`, `covariances`, and `mean_log_likelihoods` from before each iteration.
    """
    state = np.asarray(weights, float), np.asarray(means, float), np.asarray(covariances, float)
    row_weights = None if sample_weight is None else np.asarray(sample_weight, float)
    trace: list[float] = []
    while len(trace) < max_iter and (len(trace) < 2 or abs(trace[-1] - trace[-2]) >= tol):
        responsibilities, log_density = e_step(X, *state, covariance_type)
        trace.append(float(np.average(log_density, weights=row_weights)))
        state = m_step(
            X, responsibilities, covariance_type, sample_weight=row_weights, reg_covar=reg_covar
        )
    return _Fit(*state, trace)


def _as_matrices(covariances: np.ndarray, covariance_type: str, k: int, d: int) -> np.ndarray:
    _check_type(covariance_type)
    if covariance_type.endswith("spherical"):
        covariances = covariances[..., None]
    if covariance_type.endswith(("diag", "spherical")):
        covariances = covariances[..., None] * np.eye(d)
    return np.broadcast_to(covariances, (k, d, d))


def _check_type(covariance_type: str) -> None:
    if covariance_type not in _TYPES:
        raise ValueError(f"covariance_type must be one of {_TYPES}; got {covariance_type!r}.")
