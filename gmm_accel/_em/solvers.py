"""Solvers: ways to get the next iterate from a `Step`. Here are plain EM and SQUAREM.

SQUAREM (Varadhan and Roland, 2008) takes two EM steps, extrapolates along the path that they trace,
and takes a third from there. If that point has the lower objective, the second iterate is kept.
"""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from .._arrays import records
from .._arrays.linalg import at_least, positive
from .._arrays.place import Array, namespace
from .._arrays.records import Record
from .._model.parameters import Parameters
from .rule import Rule
from .state import State
from .step import Attempt, Shortcut, Step, Update

Result = TypeVar("Result", Update, Attempt)

# The maximum step length, in EM steps, grows with each success. It starts at one, since a long
# extrapolation in the first passes may land near another optimum than EM was heading for.
FIRST_MAX_STEP, GROWTH = 1.0, 4
# After a failure it is this fraction of the length that failed. It is never under two after the
# first cycle, since a length of one is no extrapolation.
RETREAT, LEAST_MAX_STEP = 0.5, 2.0


class Proposal(Record):
    """Where SQUAREM's third step begins, and the next maximum step length (B,) for each outcome."""

    start: Parameters
    if_accepted: Array
    if_rejected: Array


class Solver:
    """Plain EM, which the other solvers extend."""

    memory = 1  # how many successive iterates it needs in `State.path`

    def __init__(self, step: Step) -> None:
        self.step = step

    def update(self, state: State, passes_left: int) -> Update:
        return self.step(state.parameters)

    def should_shrink(self, live: np.ndarray) -> bool:
        """Whether to drop the finished members from the batch now."""
        return not live.all()

    def select(self, members: np.ndarray) -> None:
        self.step = self.step.select(members)


class Squarem(Solver):
    """Every third step begins at an extrapolation."""

    memory = 3

    def __init__(self, step: Step, parameters: Parameters) -> None:
        super().__init__(step)
        weights = parameters.weights
        self.max_step = namespace(weights).full_like(weights[:, 0], FIRST_MAX_STEP)  # (B,)

    def update(self, state: State, passes_left: int) -> Update:
        if len(state.path) < self.memory:
            return self.step(state.parameters)
        last = Update.to(state.parameters, state.objective)
        proposal = self.proposal(state.path)
        update, self.max_step = better(last, self._trial(proposal.start), proposal)
        return Shortcut.extending(update)

    def proposal(self, path: Sequence[Parameters]) -> Proposal:
        """From three iterates. If the extrapolation is not valid, it starts from the last."""
        xp, rule = namespace(self.max_step), self.step.rule
        proposed, length, is_limited = _extrapolate(rule, path, self.max_step)
        proposed, valid = rule.within_constraints(proposed, path[-1])
        grown = xp.where(is_limited, GROWTH * self.max_step, self.max_step)
        return Proposal(
            start=records.choose(valid, proposed, path[-1]),
            if_accepted=at_least(xp.where(valid, grown, RETREAT * length), LEAST_MAX_STEP),
            if_rejected=at_least(RETREAT * length, LEAST_MAX_STEP),
        )

    def select(self, members: np.ndarray) -> None:
        super().select(members)
        self.max_step = records.pick(self.max_step, members)

    def _trial(self, parameters: Parameters) -> Update:
        """A step that is sure to be rejected if it fails or restarts a component."""
        update = self.step(parameters)
        unusable = update.failed | update.restarted.any(axis=1)
        return update.replace(objective=np.where(unusable, np.nan, update.objective))


def better(last: Result, trial: Result, proposal: Proposal) -> tuple[Result, Array]:
    """Of the second step and the third, and the next maximum step length. It reads no value."""
    rejected = ~(trial.objective >= last.objective)  # a NaN is rejected too
    max_step = records.where(rejected, proposal.if_rejected, proposal.if_accepted)
    return records.choose(rejected, last, trial), max_step


def _extrapolate(
    rule: Rule, path: Sequence[Parameters], max_step: Array
) -> tuple[Parameters, Array, Array]:
    """The new point, the step length (B,), and whether `max_step` cut that short."""
    xp, family, last = namespace(max_step), rule.family, path[-1]
    first, second, third = map(family.to_free, path)
    velocity = records.apply(lambda a, b: b - a, first, second)
    curvature = records.apply(lambda b, c, v: c - b - v, second, third, velocity)

    def squared_norm(change: Parameters) -> Array:
        return xp.sum(last.weights * family.squared_lengths(change, last), axis=1)

    wanted = xp.sqrt(squared_norm(velocity) / positive(squared_norm(curvature)))
    length = xp.minimum(at_least(wanted, 1.0), max_step)

    def extend(start: Array, velocity: Array, curvature: Array) -> Array:
        scale = xp.reshape(length, (-1, *[1] * (start.ndim - 1)))
        return start + scale * (2 * velocity + scale * curvature)

    free = records.apply(extend, first, velocity, curvature)
    return family.from_free(free, last), length, wanted > max_step
