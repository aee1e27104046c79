"""k-means, as hard EM that moves the means alone."""

import numpy as np

from .._arrays.place import HOST, Array, Place, namespace
from .._em.fixed import Fixed
from .._em.loop import iterate
from .._em.passes import Data
from .._em.rule import Rule, restarted
from .._em.state import Run, SmallChange, State
from .._em.step import Step
from .._model.covariance import covariance_type_named
from .._model.families.gaussian import Gaussian
from .._model.parameters import Parameters
from .._model.statistics import Estimates

_TOL = 1e-4  # scikit-learn's
_NEIGHBOURS = 3  # a group is merged only with one of so many nearest
_STRAY = 0.2  # of an even share: a group with less is stray rows, however far they lie
_MOST_DISTANCES = 2**18  # at once, so that they stay in the cache
_STAGES = 3  # between them, groups that are too small start anew
_RULE = Rule(
    family=Gaussian(covariance_type_named("tied_diag")),
    fixed=Fixed(frozenset({"weights", "covariances"})),
    hard=True,
)


def k_means(data: Data, seeds: Array, scales: Array, passes: int) -> Array:
    """The means (B, K, D) that seeds settle on, with each column times its scale (B, 1, D)."""
    stop = SmallChange(_TOL / (2 * seeds.shape[1]))
    state = State(Run.begin(_even(seeds, scales)))
    return iterate(state, Step(data, _RULE), stop, passes).parameters.means


def k_means_of_at_least(
    fraction: float, data: Data, seeds: Array, scales: Array, passes: int
) -> Array:
    """The same, where a group with under this fraction of the rows takes half of a large one.

    k-means gives stray rows groups of their own, which are too small to have a covariance.
    """
    for _ in range(_STAGES - 1):
        seeds = k_means(data, seeds, scales, passes // _STAGES - 1)
        seeds = restarted(_RULE.family, _groups(data, seeds, scales), fraction)[0].means
    return k_means(data, seeds, scales, passes - (_STAGES - 1) * (passes // _STAGES))


def fewer_means(count: int, data: Data, seeds: Array, scales: Array, passes: int) -> Array:
    """So many means (B, count, D), from k-means on more seeds, whose groups are then merged.

    Among wide rows k-means leaves some groups without a mean and others with two. With seeds to
    spare each group gets at least one, and its parts are the cheapest to merge.
    """
    groups = _groups(data, k_means(data, seeds, scales, passes - 1), scales)
    parts = map(HOST.put, (groups.weights, groups.means, _even(seeds, scales).factors))
    return Place.of(seeds).put(np.stack([_ward(count, *own) for own in zip(*parts, strict=True)]))


def _ward(count: int, weights: np.ndarray, means: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """The means (count, D) that are left after merging those whose sum of squares grows least.

    Each round makes up to half of the remaining merges, among neighbours.
    """
    origin, weights = weights @ means, weights + 1e-30
    points = (means - origin) * scales
    while (surplus := len(points) - count) > 0:
        pairs = neighbours(points, _NEIGHBOURS)
        left, right = pairs.T
        costs = np.sum((points[left] - points[right]) ** 2, axis=1)
        costs /= 1 / weights[left] + 1 / weights[right]
        costs[np.minimum(weights[left], weights[right]) < _STRAY / count] *= 1e-9  # these go first
        is_free, is_left = np.ones((2, len(points)), bool)
        for i, j in pairs[np.argsort(costs)[: (surplus + 1) // 2]]:
            if is_free[i] and is_free[j]:
                weights[i] += weights[j]
                points[i] += weights[j] / weights[i] * (points[j] - points[i])
                is_free[i] = is_free[j] = is_left[j] = False
        points, weights = points[is_left], weights[is_left]
    return origin + points / scales


def _groups(data: Data, means: Array, scales: Array) -> Estimates:
    components = _RULE.components(_even(means, scales)).rounded(data.source.layout.dtype)
    return data.select(np.arange(means.shape[0])).estimates(components, _RULE.request)[0]


def _even(means: Array, scales: Array) -> Parameters:
    xp = namespace(means)
    scales = xp.where(scales > 0, scales, 1e-30)  # a constant column adds nothing either way
    weights = xp.ones_like(means[..., 0]) / means.shape[1]
    return Parameters(weights=weights, means=means, covariances=scales**-2, factors=scales)


def neighbours(points: np.ndarray, count: int) -> np.ndarray:
    """Pairs (M, 2) of points (K, D), in which one is among the `count` nearest to the other."""
    count, norms = min(count, len(points) - 1), (points * points).sum(axis=1)
    found = [np.zeros((0, 2), int)]
    for some in np.array_split(np.arange(len(points)), 1 + len(points) ** 2 // _MOST_DISTANCES):
        distances = -2 * points[some] @ points.T
        distances += norms
        distances[np.arange(len(some)), some] = np.inf
        for _ in range(count):
            nearest = distances.argmin(axis=1)
            distances[np.arange(len(some)), nearest] = np.inf
            found.append(np.column_stack([some, nearest]))
    pairs = np.sort(np.concatenate(found), axis=1)
    return np.column_stack(np.divmod(np.unique(pairs @ [len(points), 1]), len(points)))
