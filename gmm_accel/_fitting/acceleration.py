"""SQUAREM (Varadhan and Roland, 2008): after two plain steps, leap along the path they trace."""

import numpy as np

from .._arrays import records
from .._arrays.linalg import at_least
from .._arrays.place import Array, namespace
from .._core.parameters import Parameters
from .step import Move, Step

# The longest leap allowed, in plain steps, grows with each success. It starts at one, since a long
# leap in the first passes may land in another basin than EM was heading for.
FIRST_REACH = 1.0


def leap(step: Step, path: list[Parameters], last: np.ndarray, reach: Array) -> tuple[Move, Array]:
    """Step from a point beyond `path`, three successive iterates, and adjust the reach (B,).

    Where that point scores under `last`, the latest objective, the plain iterate is kept.
    """
    xp, plain = namespace(reach), path[-1]
    first, second, third = ((xp.log(at_least(p.weights, 1e-300)), *p[1:3]) for p in path)
    velocity = records.apply(lambda a, b: b - a, first, second)
    bend = records.apply(lambda b, c, v: c - b - v, second, third, velocity)
    wanted = xp.sqrt(_length(velocity, plain) / at_least(_length(bend, plain), 1e-300))
    length = xp.minimum(at_least(wanted, 1.0), reach)

    def extend(start: Array, velocity: Array, bend: Array) -> Array:
        scale = xp.reshape(length, (-1, *[1] * (start.ndim - 1)))
        return start + scale * (2 * velocity + scale * bend)

    logits, means, covariances = records.apply(extend, first, velocity, bend)
    odds = xp.exp(logits - xp.max(logits, axis=1, keepdims=True))
    factors, singular = plain.form.factorise(covariances)
    far = Parameters(odds / xp.sum(odds, axis=1, keepdims=True), means, covariances, factors)
    valid = ~xp.any(singular, axis=1) & step.rule.admits(far)
    move = step(records.choose(valid, far, plain))

    worse = ~(move.objective >= last) | move.failed | move.restarted.any(axis=1)
    grown = xp.where(valid, xp.where(wanted > reach, 4 * reach, reach), length / 2)
    reach = at_least(records.where(worse, length / 2, grown), 2.0)
    if not worse.any():
        return move, reach
    objective = np.where(worse, last, move.objective)
    kept = records.choose(worse, plain, move.parameters)
    return Move(kept, objective, move.failed & ~worse, move.restarted & ~worse[:, None]), reach


def _length(change: tuple[Array, ...], at: Parameters) -> Array:
    """Squared length in the Fisher metric, which does not depend on the columns' units."""
    logits, means, covariances = change
    xp, form = namespace(means), at.form
    whiten = form.transpose(at.factors)
    shift = form.apply(whiten, means[..., None])[..., 0]
    stretch = form.multiply(form.multiply(whiten, covariances), at.factors)
    each = logits * logits + xp.sum(shift * shift, axis=-1) + form.total(stretch * stretch) / 2
    return xp.sum(at.weights * each, axis=1)
