"""The highest point of a density, by modal EM (Li, Ray and Lindsay, 2007) from several starts.

A mixture can have modes far from any mean, where two elongated components cross. So the starts
include the precision-weighted means of neighbouring pairs. Such a point may also be a minimum or a
saddle, which modal EM would never leave, so each start is moved a little in a random direction.
"""

import math
from collections.abc import Iterator

from .._arrays import records
from .._arrays.linalg import at_least, softmax, transposed
from .._arrays.place import Array, Place, detached, namespace
from .._arrays.random import stream
from .._model.block import Block, spans
from .._model.components import Components, differences
from .._model.density import Density
from .._model.forms import DENSE
from .quantiles import converged
from .scoring import of_kept_columns

# These two limit the starts, whose number would otherwise grow with K².
_NEIGHBOURS = 8  # that each component is paired with
_MOST_STARTS = 32  # among the means, and as many among the pairs
_MOST_CYCLES = 300  # bounds the time on a flat top, where the ascent is slow
_NUDGE = 1e-2  # of each start, in standard deviations
_SHORTEST = 1e-20  # a point has converged under this squared step, in standard deviations
_NUMBERS = 2**20  # in one temporary array, which bounds the memory


def mode(density: Density) -> Array:
    with density.place.active():
        components = of_kept_columns(density, density.with_precisions().components(), density.place)
        found = _highest_mode(components.map(detached).replace(background=None))
        return density.as_given(density.predicting_redundant(found)[:, 0, :])


def _highest_mode(components: Components) -> Array:
    """(B, 1, D)."""
    given = components, components.form.precisions(components.factors)
    starts = [_highest(components, transposed(components.means), _MOST_STARTS)]
    if components.means.shape[1] > 1:
        starts.append(_highest(components, _between_pairs(*given), starts[0].shape[-1]))
    modes = [
        converged(_cycle, _nudged(*given, points), given, _MOST_CYCLES)
        for points in _in_pieces(components, records.concatenate(starts, axis=2))
    ]
    return transposed(_highest(components, records.concatenate(modes, axis=2), 1))


def _in_pieces(components: Components, points: Array) -> Iterator[Array]:
    """Points (B, D, S) in parts that are small enough to compare with every component at once."""
    step = max(1, _NUMBERS // math.prod(components.means.shape))
    return (points[..., span] for span in spans(points.shape[-1], step))


def _between_pairs(components: Components, precisions: Array) -> Array:
    """Points (B, D, S): each component's precision-weighted mean with each of its neighbours."""
    xp, form, means = namespace(components.means), components.form, components.means
    count, nearest = min(means.shape[1], _NEIGHBOURS + 1), []
    for points in _in_pieces(components, transposed(means)):
        scores = components.evaluate(Block(rows=points))[0]
        nearest.append(xp.asarray(xp.argsort(-scores, axis=1)[:, :count, :], copy=True))
    neighbours, found = xp.concat(nearest, axis=2), []  # (B, count, K), mostly with its own
    for rank in range(count):
        others = neighbours[:, rank, :]
        theirs = precisions if precisions.shape[1] == 1 else records.gather(precisions, others)
        pulls = form.apply(theirs, (records.gather(means, others) - means)[..., None])[..., 0]
        found.append(means + _solved(components, precisions + theirs, pulls))
    return transposed(xp.concat(found, axis=1))


def _highest(components: Components, points: Array, count: int) -> Array:
    """The `count` points (B, D, S) that have the highest density, or all if they are fewer."""
    xp, pieces = namespace(components.means), _in_pieces(components, points)
    heights = xp.concat([_with_history_and_prior(components, piece)[1] for piece in pieces], axis=1)
    best = xp.argsort(-heights, axis=1)[:, : min(count, points.shape[-1])]
    return transposed(records.gather(transposed(points), best))


def _nudged(components: Components, precisions: Array, points: Array) -> Array:
    totals = _total_precisions(precisions, _with_history_and_prior(components, points)[0])
    deviations = transposed(components.form.diagonal(totals)) ** -0.5
    draws = stream("starts of modal EM").normal(size=points.shape[1:])
    return points + _NUDGE * deviations * Place.of(points).put(draws, Place.of(points).wide)


def _cycle(points: Array, given: tuple[Components, Array]) -> tuple[Array, Array]:
    """Two steps of modal EM, and SQUAREM's extrapolation wherever that leads higher."""
    xp, (components, precisions) = namespace(points), given

    def step(start: Array) -> tuple[Array, Array]:
        return _pulled(components, precisions, start, _with_history_and_prior(components, start)[0])

    first, length = step(points)
    second = step(points + first)[0]
    bend = second - first
    ratio = xp.sqrt(xp.sum(first * first, axis=1) / xp.sum(bend * bend, axis=1))
    ratio = xp.where(xp.isfinite(ratio), at_least(ratio, 1.0), 1.0)[:, None, :]
    plain, further = points + first + second, points + ratio * (2 * first + ratio * bend)
    is_higher = (
        _with_history_and_prior(components, further)[1]
        >= _with_history_and_prior(components, plain)[1]
    )
    goes_on = (length > _SHORTEST) & xp.any(points + first != points, axis=1)
    better = xp.where(is_higher[:, None, :], further, plain)
    return xp.where(goes_on[:, None, :], better, points), ~xp.any(goes_on, axis=1)


def _with_history_and_prior(components: Components, points: Array) -> tuple[Array, Array]:
    """The pulls (B, K, S), which weigh the components in a step, and the log-densities (B, S)."""
    scores, evaluated = components.evaluate(Block(rows=points))
    responsibilities, log_density = softmax(scores, -2)
    return responsibilities * components.precision_multiples(evaluated), log_density


def _pulled(
    components: Components, precisions: Array, points: Array, pulls: Array
) -> tuple[Array, Array]:
    """The steps (B, D, S) to the mean of the means, weighted by pull times precision.

    It also returns their squared lengths (B, S).
    """
    xp, form = namespace(points), components.form
    slopes = form.apply(precisions, differences(points, components.means))
    gradients = transposed(-xp.sum(pulls[:, :, None, :] * slopes, axis=1))
    steps = _solved(components, _total_precisions(precisions, pulls), gradients)
    return transposed(steps), xp.sum(steps * gradients, axis=-1)


def _total_precisions(precisions: Array, pulls: Array) -> Array:
    """At each point (B, S, D[, D]), the sum of the components' precisions times their pulls."""
    xp, (batch, _, count) = namespace(pulls), pulls.shape
    pulls = xp.sum(pulls, axis=1, keepdims=True) if precisions.shape[1] == 1 else pulls
    totals = transposed(pulls) @ xp.reshape(precisions, (*precisions.shape[:2], -1))
    return xp.reshape(totals, (batch, count, *precisions.shape[2:]))


def _solved(components: Components, precisions: Array, vectors: Array) -> Array:
    """The vectors (B, S, D) times the inverses of these precisions."""
    if components.form is not DENSE:
        return vectors / precisions
    xp = namespace(vectors)
    if precisions.shape[1] == 1:
        return transposed(xp.linalg.solve(precisions[:, 0, ...], transposed(vectors)))
    return xp.linalg.solve(precisions, vectors[..., None])[..., 0]
