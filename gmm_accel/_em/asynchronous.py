"""Queue three EM steps on a GPU and read their diagnostics once, since each reading waits.

The precision of any matrix products is decided before the three, from the passes so far. If the
diagnostics show that a step needed something else, it and those after it are dropped, and the
ordinary solver takes over for a while. So the iterates are always those of the ordinary solver.
"""

import math

import numpy as np

from .._arrays import records
from .._arrays.place import Array, Place, namespace, to_numpy
from .._arrays.records import Record
from .._data.sources import ArraySource
from .._model.observations import EXACT
from .._model.parameters import Parameters
from .solvers import Solver, Squarem, better
from .state import State
from .step import Attempt, Diagnostics, Shortcut, Update

_PASSES = Squarem.memory  # one cycle of SQUAREM
_MOST_NUMBERS = 2**21  # a larger model keeps the GPU busy anyway, and its iterates take memory


class Cycle(Record):
    iterates: tuple[Parameters, ...]
    diagnostics: Array  # (passes, B, 5): those of each `Attempt`
    max_step: Array  # (B,), or None without SQUAREM


def cycle(solver: Solver, parameters: Parameters, guess: float) -> Cycle:
    """Three of the solver's steps, which read no value on the host. `guess` is as for `e_step`."""
    step, path, max_step = solver.step, [parameters], None
    attempts: list[Attempt] = []
    for _ in range(_PASSES):
        if isinstance(solver, Squarem) and len(path) == solver.memory:
            proposal = solver.proposal(path)
            trial = step.m_step(step.e_step(proposal.start, guess))
            attempt, max_step = better(attempts[-1], trial, proposal)
        else:
            attempt = step.m_step(step.e_step(path[-1], guess))
        attempts.append(attempt)
        path.append(attempt.parameters)
    diagnostics = namespace(parameters.means).stack([each.diagnostics for each in attempts])
    return Cycle(iterates=tuple(path[1:]), diagnostics=diagnostics, max_step=max_step)


def asynchronous(solver: Solver, parameters: Parameters) -> Solver:
    """The solver with its steps queued, or as it is if that would not save time."""
    place, step = Place.of(parameters.means), solver.step
    if not reading_waits(place) or step.rule.waits:
        return solver
    if sum(math.prod(part.shape) for part in records.arrays(parameters)) > _MOST_NUMBERS:
        return solver
    # Missing values and errors need the host, and so do rows that are not all on the GPU.
    source = step.data.source
    is_on_gpu = isinstance(source, ArraySource) and Place.of(source.whole.rows) == place
    if is_on_gpu and step.data.observation is EXACT:
        return Asynchronous(solver, parameters)
    return solver


def reading_waits(place: Place) -> bool:
    """Whether reading a value from this place waits for all the work that is queued there."""
    return place.is_gpu


class Asynchronous(Solver):
    """It returns the queued steps one by one, and leaves any others to the ordinary solver."""

    def __init__(self, ordinary: Solver, parameters: Parameters) -> None:
        super().__init__(ordinary.step)
        self._ordinary, self.memory = ordinary, ordinary.memory
        self._components, _ = self.step.components(parameters)
        self._separation = 0.0  # the latest that is known
        if products := self.step.products(self._components):
            self._separation = float(products.separation(self._components))
        self._queue: list[Update] = []
        self._pause = 0  # ordinary steps to take before the next cycle
        self._failures = 0  # successive cycles that were cut short; each doubles the pause

    def update(self, state: State, passes_left: int) -> Update:
        if not (self._queue or self._pause) and len(state.path) == 1 and passes_left >= _PASSES:
            self._fill_queue(state)
        if self._queue:
            return self._queue.pop(0)
        self._pause = max(self._pause - 1, 0)
        return self._ordinary.update(state, passes_left)

    def should_shrink(self, live: np.ndarray) -> bool:
        return not self._queue and self._ordinary.should_shrink(live)

    def select(self, members: np.ndarray) -> None:
        self._ordinary.select(members)
        self.step = self._ordinary.step

    def _fill_queue(self, state: State) -> None:
        """Run a cycle, and keep its steps up to the first that differs from the ordinary one."""
        guess = self._separation
        done = cycle(self._ordinary, state.parameters, guess)
        for parameters, columns in zip(done.iterates, to_numpy(done.diagnostics), strict=True):
            found = Diagnostics(*columns.T)
            self._separation = float(found.separation.max())
            needs = found.needs_repair, found.needs_recentring, found.needs_sizes
            if np.any(needs) or not self.step.suffices(self._components, guess, found):
                self._pause, self._failures = 2**self._failures, self._failures + 1
                return
            self._queue.append(Update.to(parameters, found.objective))
        self._failures = 0
        if isinstance(self._ordinary, Squarem):
            self._ordinary.max_step = done.max_step
            self._queue[-1] = Shortcut.extending(self._queue[-1])
