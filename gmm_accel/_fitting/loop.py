"""The one loop. It advances a batch of fits, and sets each aside when it is done."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from .._arrays import records
from .._arrays.place import namespace
from .._core.parameters import Parameters
from .acceleration import FIRST_REACH, leap
from .step import Move, Step
from .stopping import Stop

Observer: TypeAlias = Callable[[Move], None]


class Run(NamedTuple):
    """Where each member of a batch stands."""

    parameters: Parameters
    trace: np.ndarray  # (B, 1 + passes): the objective before the run, then at each pass
    passes: np.ndarray  # (B,)
    converged: np.ndarray  # (B,)
    failed: np.ndarray  # (B,)
    restarted: np.ndarray  # (B, K)

    @staticmethod
    def begin(parameters: Parameters, objective: float = -np.inf) -> "Run":
        batch, n_components = parameters.weights.shape
        flags = np.zeros(batch, bool), np.zeros(batch, bool), np.zeros((batch, n_components), bool)
        return Run(parameters, np.full((batch, 1), objective), np.zeros(batch, int), *flags)

    @property
    def objective(self) -> np.ndarray:
        return self.trace[np.arange(len(self.passes)), self.passes]

    def take(self, members: np.ndarray) -> "Run":
        return Run(records.take(self.parameters, members), *[part[members] for part in self[1:]])

    def join(self, other: "Run") -> "Run":
        width = max(self.trace.shape[1], other.trace.shape[1])
        both = [(_widened(run.trace, width), *run[2:]) for run in (self, other)]
        parameters = records.concatenate([self.parameters, other.parameters])
        return Run(parameters, *map(np.concatenate, zip(*both, strict=True)))


def advance(
    run: Run,
    step: Step,
    stop: Stop,
    max_passes: int,
    accelerate: bool = False,
    observe: Observer | None = None,
) -> Run:
    """Iterate until each member has stopped, failed or made `max_passes` passes in all."""
    trace, passes, converged, failed, restarted = (part.copy() for part in run[1:])
    everyone = active = np.arange(len(passes))
    step, path, aside = step.select(everyone), [run.parameters], []
    reach = namespace(run.parameters.weights).full_like(run.parameters.weights[:, 0], FIRST_REACH)
    done, count = converged | failed, int(passes.max())
    del run  # for large models, the start is worth freeing
    while count < max_passes and not done.all():
        if done.any():
            gone, kept = np.flatnonzero(done), np.flatnonzero(~done)
            aside.append((active[gone], records.take(path[-1], gone)))
            active, step, reach = active[kept], step.select(kept), records.pick(reach, kept)
            path = [records.take(parameters, kept) for parameters in path]
        if leaping := len(path) == 3:
            move, reach = leap(step, path, trace[active, count], reach)
        else:
            move = step(path[-1])
        plain = accelerate and not leaping and not move.restarted.any()
        path = [*path, move.parameters] if plain else [move.parameters]
        count += 1
        if count == trace.shape[1]:
            trace = _widened(trace, 2 * count + 30)
        trace[active, count], passes[active] = move.objective, count
        restarted[active] |= move.restarted
        failed[active] = lost = move.failed | ~np.isfinite(move.objective)
        # A leap that is turned down gains nothing, which says nothing about convergence.
        stopped = not leaping and stop(trace[active, : count + 1]) & ~move.restarted.any(axis=1)
        done = lost | stopped
        converged[active] = done & ~lost
        if observe:
            observe(move)
    members, parts = zip(*aside, (active, path[-1]), strict=True)
    parameters = records.concatenate(parts)
    if len(active) < len(everyone):
        parameters = records.take(parameters, np.argsort(np.concatenate(members)))
    return Run(parameters, trace[:, : count + 1], passes, converged, failed, restarted)


def _widened(trace: np.ndarray, width: int) -> np.ndarray:
    return np.concatenate([trace, np.full((len(trace), width - trace.shape[1]), np.nan)], axis=1)
