"""Letting the rows whose components are known guide a start."""

from functools import partial

import numpy as np
from scipy.optimize import linear_sum_assignment

from ..._arrays.linalg import matmul
from ..._arrays.place import HOST, Array, Place, widened
from ..._core.block import Block
from ..problem import Problem
from ..sample import weights_of


def labelled_means(problem: Problem, origin: Array) -> tuple[np.ndarray, np.ndarray]:
    """Which components (K,) have labelled rows, and those rows' means (K, D)."""
    origin = HOST.put(origin, "float64")[0]
    counts, sums = problem.source.total(partial(_sums, origin, problem.n_components))
    return counts.max(axis=1) > 0, origin + sums / np.where(counts > 0, counts, 1)


def _sums(origin: np.ndarray, n_components: int, block: Block) -> tuple[np.ndarray, np.ndarray]:
    """For each component and column, the weight of its labelled values, and their sum."""
    place, weights = Place.of(block.rows), weights_of(block)[0, :]
    xp, offsets = place.xp, widened(block.rows)[0, ...] - place.put(origin, place.wide)
    each = place.put(np.arange(n_components)[:, None], place.wide)
    members = xp.where(widened(block.labels) == each, weights, 0.0)
    seen = ~xp.isnan(offsets)
    counts, sums = (matmul(members, part) for part in (widened(seen), xp.where(seen, offsets, 0.0)))
    return HOST.put(counts, "float64"), HOST.put(sums, "float64")


def guided(seeds: Array, factors: Array, known: np.ndarray, means: np.ndarray) -> Array:
    """Seeds (B, K, D) in which each known mean replaces one near it, and takes its own place."""
    parameter_place, own, metric = Place.of(seeds), HOST.put(seeds), HOST.put(factors)[0, 0]
    result = np.broadcast_to(means, own.shape).copy()
    for start, into in zip(own, result, strict=True):
        left, right = (
            part @ metric if metric.ndim == 2 else part * metric for part in (means[known], start)
        )
        _, taken = linear_sum_assignment((right * right).sum(axis=1) - 2 * left @ right.T)
        into[~known] = np.delete(start, taken, axis=0)
    return parameter_place.put(result)
