"""The log-likelihood that merging neighbouring components would lose, from parameters alone."""

import numpy as np
from scipy.special import entr

from .._arrays.place import HOST
from .._model.families import Family
from .._model.statistics import Estimates

_MOST_NUMBERS = 2**22  # in the distances or the matrices of one batch of pairs


def neighbours(points: np.ndarray, count: int) -> np.ndarray:
    """Pairs (M, 2) of points (K, D), in which one is among the `count` nearest to the other."""
    count, norms, found = min(count, len(points) - 1), (points * points).sum(axis=1), []
    for some in np.array_split(np.arange(len(points)), 1 + len(points) ** 2 // _MOST_NUMBERS):
        distances = norms - 2 * points[some] @ points.T
        distances[np.arange(len(some)), some] = np.inf
        nearest = np.argpartition(distances, count - 1, axis=1)[:, :count]
        found.append(np.column_stack([np.repeat(some, count), nearest.ravel()]))
    pairs = np.sort(np.concatenate(found), axis=1)
    return np.column_stack(np.divmod(np.unique(pairs @ [len(points), 1]), len(points)))


def merged(family: Family, own: Estimates, pairs: np.ndarray) -> Estimates:
    """The moments (1, M, ...) of each pair together."""
    return family.merge(own.of_components(pairs[None, :, 0]), own.of_components(pairs[None, :, 1]))


def merge_losses(
    own: Estimates, points: np.ndarray, pairs: np.ndarray, counts: np.ndarray, family: Family
) -> np.ndarray:
    """The log-likelihood that each merge would lose. `points` are the means, whitened."""
    together, n_features = counts[pairs].sum(axis=1), points.shape[1]
    parts = counts[pairs] / np.maximum(together, 1e-300)[:, None]
    if own.is_pooled:
        distances = ((points[pairs[:, 0]] - points[pairs[:, 1]]) ** 2).sum(axis=1)
        growth = np.log1p(parts.prod(axis=1) * distances) / 2
    else:
        batches = np.array_split(pairs, 1 + len(pairs) * n_features**own.form.axes // _MOST_NUMBERS)
        volumes = np.concatenate([_log_volumes(merged(family, own, some)) for some in batches])
        growth = np.maximum(volumes - (parts * _log_volumes(own)[pairs]).sum(axis=1), 0)
    # What a row says of its component is at most the growth, and at most the entropy of the parts.
    # It comes back in the merge, and is close to this smooth minimum of the two.
    information = (growth**-4.0 + entr(parts).sum(axis=1) ** -4.0) ** -0.25
    overfit = (family.n_parameters(2, n_features) - family.n_parameters(1, n_features)) / 2
    return together * (growth - information) - overfit


def _log_volumes(own: Estimates) -> np.ndarray:
    """Half the log-determinant (K,) of each covariance."""
    lower, _ = own.form.cholesky(own.covariances)
    return HOST.put(own.form.log_determinant(lower))[0]
