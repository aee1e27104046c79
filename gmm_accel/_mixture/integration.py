"""Integrals over a `Mixture`, by stratified sampling: its entropy and its tail probabilities.

Every component gets equally many points, which share its weight. A point has a random direction,
and a Mahalanobis radius from a stratum of its own. Successive points lie on opposite sides. The
points are functions of the parameters, so an integral's gradients are unbiased. All random numbers
are drawn on the host, so that a seed gives the same integral on every device.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._arrays import records
from .._arrays.linalg import transposed
from .._arrays.place import HOST, Array, detached
from .._arrays.random import RandomState, seed_for, stream
from .._arrays.validation import check_number
from .._model.block import spans
from .._model.density import Density
from .distribution import check_proper
from .scoring import destination, rows_for, score_members

# The documented default draws: for one mixture, for a whole batch, and at least for each member.
_DRAWS, _DRAWS_IN_ALL, _FEWEST_DRAWS = 100_000, 2_000_000, 200
_NUMBERS = 2**22  # in one piece of the points, which bounds the memory
_DEEPEST = 70.0  # minus the log of the smallest tail that gets points: about 1e-30


def entropy(density: Density, n: int | None, random_state: RandomState) -> Array:
    check_proper(density, "entropy")
    xp, count = density.place.xp, draws_per_component(density, n)
    with density.place.active():
        if is_one_normal(density):
            peak = density.in_full().components().constants[:, 0]
            return density.as_given(density.n_features / 2 - peak)
        total = sum(
            xp.sum(masses * score_members(density, rows, "log_density"), axis=1)
            for rows, masses in unbiased_points(density, count, random_state)
        )
        return density.as_given(-total)


def tail_probability(density: Density, X: Any, n: int | None, random_state: RandomState) -> Array:
    rows, count = rows_for(density, X), draws_per_component(density, n)
    rng = stream("tail probability", random_state)
    (place, dtype), own = destination(density, rows), density.map(detached)
    pieces = [
        (_heights(own, points), HOST.put(masses, "float64"))
        for points, masses in _points_in_tails(own, count, rng)
    ]
    heights, masses = records.concatenate(pieces, axis=1)
    levels = _heights(own, place.put(detached(rows), place.wide))
    return density.without_batch(place.put(_mass_below(heights, masses, levels), dtype))


def is_one_normal(density: Density) -> bool:
    return density.is_normal and density.n_components == 1


def draws_per_component(density: Density, n: int | None, n_members: int = 1) -> int:
    if n is None:
        n_members = max(n_members, density.stored.means.shape[0])
        n = max(_FEWEST_DRAWS, min(_DRAWS, _DRAWS_IN_ALL // n_members))
    check_number("n", n, 1, whole=True)
    return -(-n // density.n_components)


def unbiased_points(
    density: Density, count: int, seed: RandomState
) -> Iterator[tuple[Array, Array]]:
    """`_points` in strata of equal mass.

    A redundant column lies one deviation to either side, which gives a quadratic its exact mean.
    """
    if redundancy := density.redundancy:
        seed = signs = stream("redundant columns", seed_for(seed, density.place))
    rng = stream("integral", seed_for(seed, density.place))
    tails = (np.arange(1, count + 1) - rng.random(count)) / count
    for rows, masses in _points(density, tails, np.full(count, 1 / count), rng):
        if redundancy:
            rows = redundancy.with_noise(rows, signs.choice([-1, 1], rows.shape[1:]))
        yield rows, masses


def _points_in_tails(
    density: Density, count: int, rng: np.random.Generator
) -> Iterator[tuple[Array, Array]]:
    """`_points` in ever smaller strata, so that a small tail gets about as many as a large one."""
    depth = min(_DEEPEST, 1.5 * math.sqrt(count))
    edges = np.append(np.exp(-depth * (np.arange(count) / count) ** 3), 0.0)
    yield from _points(density, (edges[:-1] + edges[1:]) / 2, -np.diff(edges), rng)
    with density.place.active():
        others = density.family.improper_points(density.stored, count * density.n_components, rng)
        yield from ((density.predicting_redundant(rows), masses) for rows, masses in others)


def _points(
    density: Density, tails: np.ndarray, strata: np.ndarray, rng: np.random.Generator
) -> Iterator[tuple[Array, Array]]:
    """Pieces of the rows (B, N, D) and their masses (B, N).

    `tails` are a component's mass beyond each point's radius, and `strata` the points' own masses.
    """
    place, (batch, count, width) = density.place, density.stored.means.shape
    own, redundancy = density.standard().with_precisions(), density.redundancy
    is_kept = ~redundancy.is_redundant if redundancy else np.ones((1, width), bool)
    with place.active():
        xp, form, parameters = place.xp, own.kind.form, own.parameters(place)
        standard, roots = own.family.standard(parameters), form.roots(parameters.factors)
        varies = place.put(is_kept[:, None, :, None], place.wide)
        n_kept = is_kept.sum(axis=1)[:, None, None]
        for span in spans(len(tails), 2 * max(1, _NUMBERS // (2 * batch * count * width))):
            size = span.stop - span.start
            noise = place.put(rng.standard_normal((count, width, -(-size // 2))), place.wide)
            noise = xp.reshape(xp.stack([noise, -noise], axis=-1), (count, width, -1))[..., :size]
            noise = noise * varies
            radii = place.put(standard.squared_radii(tails[span], n_kept), place.wide)
            white = noise * xp.sqrt(radii / xp.sum(noise * noise, axis=2))[:, :, None, :]
            rows = transposed(parameters.means[..., None] + form.apply(roots, white))
            masses = parameters.weights[..., None] * place.put(strata[span], place.wide)
            rows = density.predicting_redundant(xp.reshape(rows, (batch, -1, width)))
            yield rows, xp.reshape(masses, (batch, -1))


def _heights(density: Density, rows: Array) -> np.ndarray:
    """The log-densities (B, N) on the host. Beyond the family's bounds, the components' alone."""
    heights: np.ndarray = HOST.put(score_members(density, rows, "log_density"), "float64")
    if np.all(is_within := density.family.within_bounds(density.stored, rows)):
        return heights
    alone = score_members(
        density, rows, "log_density", density.components().replace(background=None)
    )
    return np.where(is_within, heights, HOST.put(alone, "float64"))


def _mass_below(heights: np.ndarray, masses: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """The mass of each member's points (B, M) whose height is under each of its levels (B, N)."""
    order = np.argsort(heights, axis=1)
    heights, masses = (np.take_along_axis(part, order, axis=1) for part in (heights, masses))
    reached = (np.cumsum(masses, axis=1) - masses / 2) / masses.sum(axis=1, keepdims=True)
    members = zip(levels, heights, reached, strict=True)
    return np.array([np.interp(*member, left=0.0, right=1.0) for member in members])
