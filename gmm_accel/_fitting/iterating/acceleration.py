"""SQUAREM (Varadhan and Roland, 2008): after two plain steps, leap along the path they trace."""

from collections.abc import Sequence

import numpy as np

from ..._arrays import records
from ..._arrays.linalg import at_least
from ..._arrays.place import Array, namespace
from ..._arrays.records import Record
from ..._core.parameters import Parameters
from ..rules.rule import Rule
from .step import Move, Step

# The longest leap allowed, in plain steps, grows with each success. It starts at one, since a long
# leap in the first passes may land in another basin than EM was heading for.
FIRST_REACH, _LEAST_REACH, _GROWTH = 1.0, 2.0, 4
# A leap's length need only be about right, so a large matrix is measured on so many of its columns.
_MEASURED_COLUMNS = 32


class Leap(Record):
    """A point to step from, and the reach (B,) to go on with if that gains, or if it does not."""

    parameters: Parameters
    gained: Array
    lost: Array

    def reach(self, worse: Array) -> Array:
        return at_least(records.where(worse, self.lost, self.gained), _LEAST_REACH)


def extrapolate(rule: Rule, path: Sequence[Parameters], reach: Array) -> Leap:
    """A point beyond three successive iterates, or else the last. This never waits for a device."""
    xp, plain = namespace(reach), path[-1]
    first, second, third = map(rule.family.to_free, path)
    velocity = records.apply(lambda a, b: b - a, first, second)
    bend = records.apply(lambda b, c, v: c - b - v, second, third, velocity)
    wanted = xp.sqrt(_length(velocity, plain) / at_least(_length(bend, plain), 1e-300))
    length = xp.minimum(at_least(wanted, 1.0), reach)

    def extend(start: Array, velocity: Array, bend: Array) -> Array:
        scale = xp.reshape(length, (-1, *[1] * (start.ndim - 1)))
        return start + scale * (2 * velocity + scale * bend)

    free = records.apply(extend, first, velocity, bend)
    far, valid = rule.admitted(rule.family.from_free(free, plain), plain)
    gained = xp.where(valid, xp.where(wanted > reach, _GROWTH * reach, reach), length / 2)
    return Leap(parameters=records.choose(valid, far, plain), gained=gained, lost=length / 2)


def leap(
    step: Step, path: Sequence[Parameters], last: np.ndarray, reach: Array
) -> tuple[Move, Array]:
    """Step from beyond the path. Where that scores under `last`, the plain iterate is kept."""
    far = extrapolate(step.rule, path, reach)
    move = step(far.parameters)
    worse = ~(move.objective >= last) | move.failed | move.restarted.any(axis=1)
    kept = records.choose(worse, path[-1], move.parameters) if worse.any() else move.parameters
    objective, restarted = np.where(worse, last, move.objective), move.restarted & ~worse[:, None]
    return Move(kept, objective, move.failed & ~worse, restarted, leapt=True), far.reach(worse)


def _length(change: Parameters, at: Parameters) -> Array:
    """Squared length in the Fisher metric, which does not depend on the columns' units."""
    xp, form = namespace(at.means), at.form
    whiten = form.transpose(at.factors)
    if at.factors.shape[1] == 1 and form.axes == 2:
        shift = change.means @ at.factors[:, 0, ...]
    else:
        shift = form.apply(whiten, change.means[..., None])[..., 0]
    stride = max(1, at.means.shape[-1] // _MEASURED_COLUMNS) if form.axes == 2 else 1
    stretch = form.multiply(form.multiply(whiten[..., ::stride, :], change.covariances), at.factors)
    each = change.weights * change.weights + xp.sum(shift * shift, axis=-1)
    each = each + stride * form.total(stretch * stretch) / 2
    if at.loadings is not None:
        each = each + xp.sum((at.factors[..., None] * change.loadings) ** 2, axis=(-2, -1))
    return xp.sum(at.weights * each, axis=1)
