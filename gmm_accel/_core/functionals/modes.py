"""The highest point of a density, by modal EM (Li, Ray and Lindsay, 2007) from several starts.

A mixture can have modes far from any mean, where two elongated components cross. So the starts
include the precision-weighted means of neighbouring pairs.
"""

from ..._arrays import records
from ..._arrays.linalg import at_least, softmax, transposed
from ..._arrays.place import Array, namespace
from ..block import Block
from ..components import Components
from ..expectation import differences
from ..forms import DENSE
from .convergence import converged

_NEIGHBOURS = 8  # of each component
_MOST_STARTS, _MOST_CYCLES = 32, 300
_SHORTEST = 1e-20  # a step's squared length in standard deviations


def highest_mode(components: Components) -> Array:
    """(B, D). The covariances must be dense or diagonal."""
    given = components, components.form.precisions(components.factors)
    starts = _highest(components, _starts(*given), min(components.means.shape[1], _MOST_STARTS))
    return _highest(components, converged(_cycle, starts, given, _MOST_CYCLES), 1)[..., 0]


def _starts(components: Components, precisions: Array) -> list[Array]:
    """Points (B, D, K): the means, and then each paired with its next nearest neighbour."""
    xp, means = namespace(components.means), transposed(components.means)
    count, scores = means.shape[-1], components.evaluate(Block(rows=means))[0]
    own = xp.eye(count, dtype=means.dtype, device=means.device)
    ranks = xp.argsort(xp.argsort(xp.where(own > 0, xp.inf, -scores), axis=1), axis=1)
    starts = [means]
    for rank in range(min(count - 1, _NEIGHBOURS)):
        pairs = own + xp.astype(ranks == rank, means.dtype)
        starts.append(means + _pulled(components, precisions, means, pairs)[0])
    return starts


def _highest(components: Components, points: Array | list[Array], count: int) -> Array:
    """So many of the points (B, D, S) as have the highest density."""
    xp, parts = namespace(components.means), points if isinstance(points, list) else [points]
    heights = xp.concat([_weighed(components, part)[1] for part in parts], axis=1)
    best = xp.argsort(-heights, axis=1)[:, :count]
    return transposed(records.gather(transposed(xp.concat(parts, axis=2)), best))


def _cycle(points: Array, given: tuple[Components, Array]) -> tuple[Array, Array]:
    """Two steps of modal EM, and SQUAREM's extrapolation wherever that leads higher."""
    xp, (components, precisions) = namespace(points), given

    def step(start: Array) -> tuple[Array, Array]:
        return _pulled(components, precisions, start, _weighed(components, start)[0])

    first, length = step(points)
    second = step(points + first)[0]
    bend = second - first
    ratio = xp.sqrt(xp.sum(first * first, axis=1) / xp.sum(bend * bend, axis=1))
    ratio = xp.where(xp.isfinite(ratio), at_least(ratio, 1.0), 1.0)[:, None, :]
    plain, further = points + first + second, points + ratio * (2 * first + ratio * bend)
    is_higher = _weighed(components, further)[1] >= _weighed(components, plain)[1]
    goes_on = (length > _SHORTEST) & xp.any(points + first != points, axis=1)
    better = xp.where(is_higher[:, None, :], further, plain)
    return xp.where(goes_on[:, None, :], better, points), ~xp.any(goes_on, axis=1)


def _weighed(components: Components, points: Array) -> tuple[Array, Array]:
    """How strongly each component pulls on each point (B, K, S), and the log-densities (B, S)."""
    scores, evaluated = components.evaluate(Block(rows=points))
    responsibilities, log_density = softmax(scores, -2)
    return responsibilities * components.precision_multiples(evaluated), log_density


def _pulled(
    components: Components, precisions: Array, points: Array, pulls: Array
) -> tuple[Array, Array]:
    """The steps (B, D, S) to the mean of the means, weighted by pull times precision.

    Their squared lengths (B, S) come beside them.
    """
    xp, form, (batch, _, count) = namespace(points), components.form, pulls.shape
    slopes = form.apply(precisions, differences(points, components.means))
    gradients = transposed(-xp.sum(pulls[:, :, None, :] * slopes, axis=1))
    pulls = xp.sum(pulls, axis=1, keepdims=True) if precisions.shape[1] == 1 else pulls
    totals = transposed(pulls) @ xp.reshape(precisions, (*precisions.shape[:2], -1))
    totals = xp.reshape(totals, (batch, count, *precisions.shape[2:]))
    if form is DENSE:
        steps = xp.linalg.solve(totals, gradients[..., None])[..., 0]
    else:
        steps = gradients / totals
    return transposed(steps), xp.sum(steps * gradients, axis=-1)
