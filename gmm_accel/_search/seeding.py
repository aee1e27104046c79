"""Choosing rows as the first means, for a batch of starts at once."""

import math
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from .._arrays import records
from .._arrays.linalg import at_least, matmul, transposed
from .._arrays.place import Array, Place, namespace, widened
from .._arrays.records import gather

# It gives so many uniform numbers (B, count) for each member.
Draws: TypeAlias = Callable[[int], np.ndarray]

_MOST_DISTANCES = 2**22  # of one member, in one round
_MOST_TRIALS = 4  # for each seed of a round that picks several, since those share their trials


def spread_out(
    points: Array, weights: Array, n_components: int, draws: Draws, fraction: float
) -> tuple[Array, Array]:
    """Greedy k-means++ on points (S, N, D), with weights (B, N) that sum to one.

    Member b has the points b mod S. Gives indices (B, K), and the mean squared distance (B,) to the
    nearest of those points.

    It picks many seeds in a round, so the rounds grow with the logarithm of K. The points are a
    `fraction` of all the rows, so a candidate gets only that much credit for its own distance.
    Otherwise every seed among wide rows would be an outlier.
    """
    place, n_rows = Place.of(points), points.shape[1]
    xp, rounds = place.xp, list(_rounds(n_components, n_rows))
    ends = np.cumsum([count * trials for count, trials in rounds]).tolist()
    uniforms = place.put(draws(ends[-1]), place.wide)
    # With these, one product gives the squared distances: |a|² + |b|² − 2 a·b.
    norms = xp.sum(points * points, axis=-1, keepdims=True)
    rows = xp.concat([points, norms, xp.ones_like(norms)], axis=-1)
    columns = transposed(xp.concat([-2 * points, xp.ones_like(norms), norms], axis=-1))

    rows, columns = records.take((rows, columns), np.arange(weights.shape[0]) % points.shape[0])
    nearest, chosen = None, []
    for (count, trials), end in zip(rounds, ends, strict=True):
        odds = weights if nearest is None else weights * at_least(nearest, 1e-30)
        drawn = _draw_by_weight(odds, uniforms[:, end - count * trials : end])
        candidates = gather(rows, drawn)
        distances = matmul(candidates, columns)
        if nearest is not None:
            distances = xp.minimum(distances, nearest[:, None, :])
            left = matmul(distances, weights[..., None])[..., 0]
            if fraction < 1:
                left = left + (1 - fraction) * gather(odds, drawn)
            if count > 1:
                left = _with_rivals_last(left, candidates[..., :-2], gather(nearest, drawn))
            best = xp.argsort(left, axis=1)[:, :count]
            drawn, distances = gather(drawn, best), gather(distances, best)
        nearest = xp.min(distances, axis=1)
        chosen.append(drawn)
    return xp.concat(chosen, axis=1), xp.sum(weights * nearest, axis=1)


def at_random(weights: Array, count: int, draws: Draws) -> Array:
    """Different rows, drawn by their weights (B, N): indices (B, count)."""
    place = Place.of(weights)
    waits = place.put(-np.log1p(-draws(weights.shape[1])), place.wide) / widened(weights)
    return place.xp.argsort(waits, axis=-1)[:, :count]


def random_means(rows: Array, weights: Array, n_components: int, draws: Draws) -> Array:
    """The means (B, K, D) of a random partition of rows (B, N, D)."""
    xp, (batch, n_rows, width) = namespace(rows), rows.shape
    shuffled = gather(rows, at_random(weights, n_rows - n_rows % n_components, draws))
    return xp.mean(xp.reshape(shuffled, (batch, -1, n_components, width)), axis=1)


def _rounds(n_components: int, n_rows: int) -> Iterator[tuple[int, int]]:
    """Seeds and trials for each. Rounds grow with the seeds so far, and shrink near the end."""
    trials, made = 2 + int(math.log(n_components)), 1
    yield 1, 1
    while made < n_components:
        most = _MOST_DISTANCES // (n_rows * _MOST_TRIALS)
        count = max(1, min(made // 2, (n_components - made) // 3, most))
        yield count, trials if count == 1 else _MOST_TRIALS
        made += count


def _with_rivals_last(left: Array, rows: Array, nearest: Array) -> Array:
    """The candidates' remaining distances, raised for any that lies close to a better candidate."""
    xp, norms = namespace(rows), namespace(rows).sum(rows * rows, axis=-1)
    between = norms[:, :, None] + norms[:, None, :] - 2 * matmul(rows, transposed(rows))
    ranks = xp.argsort(xp.argsort(left, axis=1), axis=1)
    served = (between < nearest[:, :, None] / 2) & (ranks[:, None, :] < ranks[:, :, None])
    return xp.where(xp.any(served, axis=-1), left + xp.max(left, axis=1, keepdims=True), left)


def _draw_by_weight(odds: Array, uniforms: Array) -> Array:
    """Indices (B, trials), drawn by odds (B, N) with uniform numbers (B, trials)."""
    xp = namespace(odds)
    running = xp.cumulative_sum(odds, axis=1)[:, None, :]
    is_past = running > uniforms[..., None] * running[..., -1:]
    return xp.argmax(xp.astype(is_past, xp.int8), axis=-1)
