"""`merge_components`: clusters that are made of several components (Baudry et al., 2010)."""

from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import entr

from .._arrays.linalg import TINY
from .._arrays.place import HOST, Array, Place, dtype_of, namespace
from .._arrays.validation import check_number
from .._data.dataset import as_given, as_source
from .._estimators.base import MixtureEstimator
from .._estimators.summary import aligned
from .._model.block import Block, weights_of
from .resampling import in_memory

_NO_ROWS = 0.5  # a component with fewer is empty, as a Bayesian fit's surplus ones are
_NEGLIGIBLE = 1e-12  # of a responsibility
# Of entropy, for each row of the smaller cluster. Two equal normals lose so much when they are
# joined from 4.5 standard deviations apart.
_SEPARATE = 0.065


@dataclass(frozen=True, repr=False)
class Merging:
    """What `merge_components` returns. Print it to see the joins.

    Attributes
    ----------
    entropies : array (K,)
        The total entropy of the rows' responsibilities with 1, 2, ... K clusters.
    n_clusters : int
        The suggested number.
    clusters : dict
        By the number of clusters, the cluster (K,) of each component.
    model : estimator
        A copy of the one that was given.
    """

    entropies: np.ndarray
    n_clusters: int
    clusters: dict[int, np.ndarray]
    model: Any = field(compare=False)

    def predict_proba(
        self, X: Any, n_clusters: int | None = None, *, error_covariance: Any = None,
        censoring: Any = None,
    ) -> Array:  # fmt: skip
        """Each cluster's probability given each row: the sum of its components'.

        Parameters
        ----------
        X : array or data frame (N, D)
        n_clusters : int, optional
            By default, the suggested number.
        error_covariance, censoring : optional
            As for `GaussianMixture.predict_proba`.

        Returns
        -------
        array (N, n_clusters)
            A background adds a last column.
        """
        count = self._count(n_clusters)
        in_memory(as_source(Block(rows=X)), "Merging")
        each = self.model.predict_proba(X, error_covariance=error_covariance, censoring=censoring)
        clusters = np.append(self.clusters[count], [count] * (each.shape[1] - len(self.entropies)))
        membership = clusters[:, None] == np.unique(clusters)
        with (place := Place.of(each)).active():
            return each @ place.put(membership, dtype_of(each))

    def predict(
        self, X: Any, n_clusters: int | None = None, *, error_covariance: Any = None,
        censoring: Any = None,
    ) -> Array:  # fmt: skip
        """The most probable cluster of each row.

        Parameters
        ----------
        X, n_clusters, error_covariance, censoring
            As for `predict_proba`.

        Returns
        -------
        array (N,)
            A background's label is -1.
        """
        observed = {"error_covariance": error_covariance, "censoring": censoring}
        probabilities = self.predict_proba(X, n_clusters, **observed)
        with Place.of(probabilities).active():
            xp = namespace(probabilities)
            best = xp.argmax(probabilities, axis=1)
            return xp.where(best == self._count(n_clusters), -1, best)

    def __repr__(self) -> str:
        table, joins = [["", "clusters", "entropy"]], ["  joined components"]
        for count in range(len(self.entropies), 0, -1):
            mark = "*" * (count == self.n_clusters)
            table.append([mark, str(count), f"{self.entropies[count - 1]:.2f}"])
            groups = self._groups(count) - self._groups(min(count + 1, len(self.entropies)))
            joins.append("".join(f"  {' + '.join(map(str, group))}" for group in groups))
        return "\n".join([*map(str.__add__, aligned(table), joins), "* suggested"])

    def _groups(self, count: int) -> set[tuple[int, ...]]:
        return {tuple(np.flatnonzero(self.clusters[count] == each)) for each in range(count)}

    def _count(self, n_clusters: int | None) -> int:
        count = self.n_clusters if n_clusters is None else n_clusters
        check_number("n_clusters", count, 1, whole=True)
        if count > (most := len(self.entropies)):
            raise ValueError(f"n_clusters is at most the model's {most} components; got {count}.")
        return int(count)


def merge_components(
    model: Any, X: Any, *, sample_weight: Any = None, error_covariance: Any = None,
    censoring: Any = None,
) -> Merging:  # fmt: skip
    """Join components into clusters, one pair at a time, so that the entropy falls the most.

    A skewed or curved group needs several components, and those overlap. The density stays as it
    is. The suggested number of clusters is at the elbow of the entropies, as in mclust, unless
    that would join clusters that hardly overlap.

    Parameters
    ----------
    model : GaussianMixture, StudentMixture or BayesianGaussianMixture
        Fitted. A background is joined to no cluster.
    X : array or data frame (N, D)
    sample_weight, error_covariance, censoring : optional
        As for `GaussianMixture.fit`.

    Returns
    -------
    `Merging`

    Examples
    --------
    >>> import gmm_accel as ga
    >>> from sklearn.datasets import load_iris
    >>> X = load_iris().data
    >>> ga.merge_components(ga.GaussianMixture(3, random_state=0).fit(X), X).clusters[2]
    array([0, 1, 1])
    """
    if not isinstance(model, MixtureEstimator):
        raise TypeError(f"merge_components takes a fitted mixture; got {type(model).__name__}.")
    given = as_given(X, sample_weight, None, error_covariance, censoring)
    scorer, source = model._scoring(given, assigns=True)
    source, k = in_memory(source, "merge_components"), scorer.components.means.shape[1]
    each = HOST.put(scorer.each_row(source, "responsibilities"))
    counted, summary = scorer.counted(source, model.weighting)
    with source.layout.origin.active():
        weights = HOST.put(weights_of(in_memory(counted, "merge_components").whole), "float64")[0]
    weights = weights * summary.rows_per_weight[0]
    each, weights = np.array(each[weights > 0].T, "float64", order="C"), weights[weights > 0]
    entropy = sum(entr(responsibilities) @ weights for responsibilities in each)
    is_empty = each[:k] @ weights < _NO_ROWS * min(weights.mean(), 1)
    clusters, falls, overlaps = _joins(each[:k], weights, is_empty.copy())
    entropies = np.maximum(entropy - np.cumsum([0, *falls]), 0)[::-1]
    most = max(k - int(is_empty.sum()), 1)
    count = _elbow(entropies[:most])
    while count < most and overlaps[k - count - 1] < _SEPARATE:
        count += 1
    return Merging(entropies, count, clusters, deepcopy(model))


def _joins(
    responsibilities: np.ndarray, weights: np.ndarray, is_empty: np.ndarray
) -> tuple[dict[int, np.ndarray], list[float], list[float]]:
    """The clusters by their number; and each join's fall in entropy, in all and for each row.

    A cluster keeps the place of its first component in `responsibilities` (K, N), which changes.
    Empty components go first. They lower no entropy, and so would stay as clusters to the end.
    """
    k = len(responsibilities)
    firsts, clusters, falls, overlaps = np.arange(k), {k: np.arange(k)}, [], []
    gains = np.array([_gains(responsibilities, weights, own) for own in range(k)])
    for count in range(k - 1, 0, -1):
        is_left = firsts == np.arange(k)
        pairs = np.triu(np.outer(is_left, is_left), 1)
        absorbing = pairs & (is_empty[:, None] != is_empty)
        possible = np.where(absorbing if absorbing.any() else pairs, gains, -np.inf)
        first, second = np.unravel_index(np.argmax(possible), possible.shape)
        falls.append(gains[first, second])
        overlaps.append(falls[-1] / max(min(responsibilities[[first, second]] @ weights), TINY))
        responsibilities[first] += responsibilities[second]
        responsibilities[second], is_empty[[first, second]] = 0, False
        gains[first] = gains[:, first] = _gains(responsibilities, weights, int(first))
        firsts[firsts == second] = first
        clusters[count] = np.unique(firsts, return_inverse=True)[1]
    return clusters, falls, overlaps


def _gains(responsibilities: np.ndarray, weights: np.ndarray, cluster: int) -> np.ndarray:
    """The fall in entropy (K,) from joining one cluster to each, on the rows that they share."""
    rows = np.flatnonzero(responsibilities[cluster] > _NEGLIGIBLE)
    own, weights, gains = responsibilities[cluster, rows], weights[rows], []
    for other in responsibilities:
        shared = np.flatnonzero((other := other[rows]) > _NEGLIGIBLE)
        one, other = own[shared], other[shared]
        gains.append((entr(one) + entr(other) - entr(one + other)) @ weights[shared])
    return np.array(gains)


def _elbow(entropies: np.ndarray) -> int:
    """The number of clusters at which two straight lines should meet to fit the entropies best."""

    def squared_error(part: np.ndarray) -> float:
        at = np.arange(len(part))
        return float(np.sum((part - np.polyval(np.polyfit(at, part, 1), at)) ** 2))

    def of_both(count: int) -> float:
        return squared_error(entropies[:count]) + squared_error(entropies[count - 1 :])

    return min(range(2, len(entropies)), key=of_both, default=len(entropies))
