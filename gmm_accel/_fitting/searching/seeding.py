"""Choosing rows as the first means, for many starts and data sets at once."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ..._arrays.linalg import at_least, matmul, transposed
from ..._arrays.place import Array, Place, namespace, widened
from ..._arrays.records import gather

_MOST_DISTANCES = 2**22  # of one start and data set, in one round
_MOST_TRIALS = 4  # for each seed of a round that picks several, since those share their trials


def spread_out(
    points: Array, weights: Array, n_components: int, rngs: Sequence[np.random.Generator],
    fraction: float = 1.0,
) -> Array:  # fmt: skip
    """Greedy k-means++ on points (G, N, D): indices (G, starts, K), a start for each generator.

    It picks many seeds in a round, so the rounds grow with the logarithm of K. The points are a
    `fraction` of all the rows. A candidate's own distance counts for that much, or else among wide
    rows every seed would be an outlier.
    """
    place, (n_sets, n_rows, _) = Place.of(points), points.shape
    xp, norms, columns = place.xp, place.xp.sum(points * points, axis=-1), -2 * transposed(points)
    weights = xp.broadcast_to(weights[:, None, :], (n_sets, len(rngs), n_rows))
    weights = xp.reshape(weights, (-1, n_rows))  # (G · starts, N), as are the distances below
    nearest, chosen = None, []
    for count, trials in _rounds(n_components, n_rows):
        odds = weights if nearest is None else weights * (nearest + 1e-30)
        uniforms = np.tile([rng.random(count * trials) for rng in rngs], (n_sets, 1))
        drawn = _draw_by_weight(odds, place.put(uniforms, place.wide))
        rows = gather(points, xp.reshape(drawn, (n_sets, -1)))
        squares = (
            matmul(rows, columns) + norms[:, None, :] + xp.sum(rows * rows, axis=-1)[..., None]
        )
        distances = xp.reshape(at_least(squares, 0.0), (*drawn.shape, n_rows))
        if nearest is not None:
            distances = xp.minimum(distances, nearest[:, None, :])
            left = matmul(distances, weights[..., None])[..., 0] + (1 - fraction) * gather(
                odds, drawn
            )
            if count > 1:
                rows = xp.reshape(rows, (*drawn.shape, -1))
                left = _with_rivals_last(left, rows, gather(nearest, drawn))
            best = xp.argsort(left, axis=1)[:, :count]
            drawn, distances = gather(drawn, best), gather(distances, best)
        nearest = xp.min(distances, axis=1)
        chosen.append(drawn)
    return xp.reshape(xp.concat(chosen, axis=1), (n_sets, len(rngs), n_components))


def at_random(
    points: Array, weights: Array, n_components: int, rngs: Sequence[np.random.Generator],
    fraction: float = 1.0,
) -> Array:  # fmt: skip
    """Different rows, drawn by weight: indices (G, starts, K)."""
    place = Place.of(points)
    clocks = place.put(
        np.array([rng.exponential(size=points.shape[1]) for rng in rngs]), place.wide
    )
    return place.xp.argsort(clocks / widened(weights)[:, None, :], axis=-1)[..., :n_components]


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
    """What candidates would leave, made worst for those that a better one would serve as well."""
    xp, norms = namespace(rows), namespace(rows).sum(rows * rows, axis=-1)
    between = norms[:, :, None] + norms[:, None, :] - 2 * matmul(rows, transposed(rows))
    ranks = xp.argsort(xp.argsort(left, axis=1), axis=1)
    served = (between < nearest[:, :, None] / 2) & (ranks[:, None, :] < ranks[:, :, None])
    return xp.where(xp.any(served, axis=-1), left + xp.max(left, axis=1, keepdims=True), left)


def _draw_by_weight(odds: Array, uniforms: Array) -> Array:
    """Winners (B, trials), from odds (B, N) and uniforms (B, trials). One search serves all B."""
    xp, (batch, n_rows) = namespace(odds), odds.shape
    running, members = (
        xp.cumulative_sum(odds, axis=1),
        xp.arange(batch, device=odds.device)[:, None],
    )
    offsets = 2 * xp.astype(members, odds.dtype)
    running, marks = running / running[:, -1:] + offsets, uniforms + offsets
    found = xp.searchsorted(xp.reshape(running, (-1,)), xp.reshape(marks, (-1,)), side="right")
    found = xp.reshape(found, marks.shape) - members * n_rows
    return xp.where(found < n_rows, found, n_rows - 1)
