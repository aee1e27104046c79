"""Weighted points for integrals over a mixture, by stratified sampling.

Every component gets equally many points, which share its weight. A point has a random direction,
and a Mahalanobis radius from a stratum of its own. Successive points lie on opposite sides. The
points are functions of the parameters, so an integral's gradients are unbiased.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._arrays.linalg import transposed
from .._arrays.place import Array, Place
from .._arrays.random import normal
from .._model.block import spans
from .._model.parameters import Parameters
from .._model.sampling import Standard

_NUMBERS = 2**22  # in one piece of the points
_DEEPEST = 70.0  # minus the log of the smallest tail that gets points: about 1e-30


class Strata(NamedTuple):
    tails: np.ndarray  # (M,): a component's mass beyond each point's radius
    masses: np.ndarray  # (M,): they sum to one

    @staticmethod
    def equal(count: int, rng: np.random.Generator) -> "Strata":
        """For an unbiased mean."""
        tails = (np.arange(1, count + 1) - rng.random(count)) / count
        return Strata(tails, np.full(count, 1 / count))

    @staticmethod
    def deep(count: int) -> "Strata":
        """Ever smaller ones further out, so that a small tail gets about as many as a large one."""
        depth = min(_DEEPEST, 1.5 * math.sqrt(count))
        edges = np.append(np.exp(-depth * (np.arange(count) / count) ** 3), 0.0)
        return Strata((edges[:-1] + edges[1:]) / 2, -np.diff(edges))


def weighted_points(
    parameters: Parameters, standard: Standard, is_kept: np.ndarray, strata: Strata,
    rng: np.random.Generator,
) -> Iterator[tuple[Array, Array]]:  # fmt: skip
    """Pieces of the rows (B, N, D) and their masses (B, N). Only kept columns (G, D) vary."""
    place, (batch, count, width) = Place.of(parameters.means), parameters.means.shape
    xp, form, roots = place.xp, parameters.form, parameters.form.roots(parameters.factors)
    varies = place.put(is_kept[:, None, :, None], place.wide)
    n_kept = is_kept.sum(axis=1)[:, None, None]
    for span in spans(len(strata.tails), 2 * max(1, _NUMBERS // (2 * batch * count * width))):
        size = span.stop - span.start
        noise = normal(rng, (count, width, -(-size // 2)), place, place.wide)
        noise = xp.reshape(xp.stack([noise, -noise], axis=-1), (count, width, -1))[..., :size]
        noise = noise * varies
        radii = place.put(standard.squared_radii(strata.tails[span], n_kept), place.wide)
        white = noise * xp.sqrt(radii / xp.sum(noise * noise, axis=2))[:, :, None, :]
        rows = transposed(parameters.means[..., None] + form.apply(roots, white))
        masses = parameters.weights[..., None] * place.put(strata.masses[span], place.wide)
        yield xp.reshape(rows, (batch, -1, width)), xp.reshape(masses, (batch, -1))


def mass_below(heights: np.ndarray, masses: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """The mass of each member's points (B, M) whose height is under each of its levels (B, N)."""
    order = np.argsort(heights, axis=1)
    heights, masses = (np.take_along_axis(part, order, axis=1) for part in (heights, masses))
    reached = (np.cumsum(masses, axis=1) - masses / 2) / masses.sum(axis=1, keepdims=True)
    members = zip(levels, heights, reached, strict=True)
    return np.array([np.interp(*member, left=0.0, right=1.0) for member in members])
