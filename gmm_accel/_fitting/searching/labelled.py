"""Letting the rows whose components are known guide the starts, and split and merge."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

from ..._arrays.place import HOST, Array, Place
from ..._core.block import weights_of
from ..problem import Problem


@dataclass(frozen=True)
class Labelled:
    components: np.ndarray  # (L,): those that have labelled rows
    means: np.ndarray  # (L, D) of those rows in the sample

    @staticmethod
    def of(problem: Problem) -> "Labelled | None":
        if not problem.summary.n_labels:
            return None
        block = problem.sample.filled
        labels, weights, rows = (
            HOST.put(part, "float64")[0] for part in (block.labels, weights_of(block), block.rows)
        )
        components = np.unique(labels[(labels >= 0) & (weights > 0)]).astype(int)
        members = (labels == components[:, None]) * weights
        return Labelled(components, members @ rows / members.sum(axis=1, keepdims=True))

    def guided(self, seeds: Array, metrics: Array) -> Array:
        """Seeds (B, K, D) in which each labelled mean replaces one near it, at its own index.

        `metrics` (B, D[, D]) are precision factors.
        """
        own = HOST.put(seeds)
        result, others = np.empty_like(own), np.setdiff1d(np.arange(own.shape[1]), self.components)
        result[:, self.components] = self.means
        for start, metric, into in zip(own, HOST.put(metrics), result, strict=True):
            centred = self.means - start[0], start - start[0]
            left, right = (part @ metric if metric.ndim == 2 else part * metric for part in centred)
            _, taken = linear_sum_assignment((right * right).sum(axis=1) - 2 * left @ right.T)
            into[others] = np.delete(start, taken, axis=0)
        return Place.of(seeds).put(result)
