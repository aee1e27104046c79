"""Choosing rows as the first means, for many starts and data sets at once."""

import math

import numpy as np

from .._arrays.linalg import at_least, matmul, transposed
from .._arrays.place import Array, Place, namespace, widened
from .._arrays.records import pick


def spread_out(
    points: Array, weights: Array, shape: tuple[int, int], rng: np.random.Generator
) -> Array:
    """Greedy k-means++ on points (G, N, D): indices (G, starts, K) for `shape` = (starts, K)."""
    place, (n_starts, n_components), n_sets = Place.of(points), shape, points.shape[0]
    xp, trials = place.xp, 2 + int(math.log(n_components))
    uniforms = place.put(rng.random((n_components, n_starts, trials)), place.wide)
    norms = xp.sum(points * points, axis=-1)[:, None, :]
    columns, weights = -2 * transposed(points), weights[:, None, :]
    nearest, chosen = None, []
    for k in range(n_components):
        odds = weights if nearest is None else weights * (nearest + 1e-30)
        candidates = _lottery(odds, uniforms[k, :, : 1 if nearest is None else trials])
        rows = gather(points, xp.reshape(candidates, (n_sets, -1)))
        squares = matmul(rows, columns) + norms + xp.sum(rows * rows, axis=-1)[..., None]
        distances = xp.reshape(at_least(squares, 0.0), (*candidates.shape, -1))
        if nearest is not None:
            distances = xp.minimum(distances, nearest[:, :, None, :])
        best = xp.argmin(matmul(distances, weights[..., None])[..., 0], axis=-1)
        firsts = place.put(np.arange(n_sets * n_starts) * candidates.shape[2])
        flat = xp.reshape(best, (-1,)) + firsts
        nearest = pick(xp.reshape(distances, (-1, points.shape[1])), flat)
        nearest = xp.reshape(nearest, (n_sets, n_starts, -1))
        chosen.append(xp.reshape(pick(xp.reshape(candidates, (-1,)), flat), (n_sets, n_starts)))
    return xp.stack(chosen, axis=-1)


def at_random(
    points: Array, weights: Array, shape: tuple[int, int], rng: np.random.Generator
) -> Array:
    """Different rows, drawn by weight: indices (G, starts, K)."""
    place = Place.of(points)
    clocks = place.put(rng.exponential(size=(shape[0], points.shape[1])), place.wide)
    return place.xp.argsort(clocks / widened(weights)[:, None, :], axis=-1)[..., : shape[1]]


def gather(rows: Array, indices: Array) -> Array:
    """The rows (G, M, D) that indices (G, M) name in each data set."""
    xp, (n_sets, n_rows, n_features) = namespace(rows), rows.shape
    flat = xp.reshape(indices + xp.arange(n_sets, device=rows.device)[:, None] * n_rows, (-1,))
    return xp.reshape(pick(xp.reshape(rows, (-1, n_features)), flat), (n_sets, -1, n_features))


def _lottery(odds: Array, uniforms: Array) -> Array:
    """Winners (G, starts, trials), from odds (G, starts or 1, N) and uniforms (starts, trials)."""
    xp = namespace(odds)
    running = xp.cumulative_sum(odds, axis=-1)
    marks = uniforms * running[..., -1:]
    return xp.count_nonzero(running[:, :, None, :-1] <= marks[..., None], axis=-1)
