"""Where each member of a batch of fits stands, between runs of the loop and within one."""

from dataclasses import dataclass, replace

import numpy as np

from ..._arrays import records
from ..._arrays.place import namespace
from ..._core.parameters import Parameters
from .acceleration import FIRST_REACH
from .step import Move
from .stopping import Stop


@dataclass(frozen=True)
class Run:
    parameters: Parameters
    trace: np.ndarray  # (B, 1 + passes): the objective before the run, then at each pass
    passes: np.ndarray  # (B,)
    converged: np.ndarray  # (B,)
    failed: np.ndarray  # (B,)
    restarted: np.ndarray  # (B, K)
    start: Parameters | None = None  # kept only where the run may have to be shown again

    @staticmethod
    def begin(parameters: Parameters, objective: float = -np.inf) -> "Run":
        batch, n_components = parameters.weights.shape
        flags = np.zeros(batch, bool), np.zeros(batch, bool), np.zeros((batch, n_components), bool)
        return Run(parameters, np.full((batch, 1), objective), np.zeros(batch, int), *flags)

    @property
    def objective(self) -> np.ndarray:
        return self.trace[np.arange(len(self.passes)), self.passes]

    def take(self, members: np.ndarray) -> "Run":
        return Run(*records.take(tuple(vars(self).values()), members))

    @staticmethod
    def join(runs: list["Run"]) -> "Run":
        width = max(run.trace.shape[1] for run in runs)
        alike = [
            tuple(vars(replace(run, trace=_widened(run.trace, width))).values()) for run in runs
        ]
        return Run(*records.concatenate(alike))


class State:
    """The members in the batch are `active`. Those that are done have been set aside, and may
    stay in it a while longer."""

    def __init__(self, run: Run) -> None:
        self.reset(run)

    def reset(self, run: Run) -> None:
        """Stand where the run ended."""
        self.trace, self.passes = run.trace.copy(), run.passes.copy()
        self.converged, self.failed = run.converged.copy(), run.failed.copy()
        self.restarted, self.start = run.restarted.copy(), run.start
        self.count, self.active = int(run.passes.max()), np.arange(len(run.passes))
        self.path = [run.parameters]  # the iterates since the last leap
        weights = run.parameters.weights
        self.reach = namespace(weights).full_like(weights[:, 0], FIRST_REACH)
        self.live = np.ones(len(self.active), bool)
        self._aside: list[tuple[np.ndarray, Parameters]] = []
        self._set_aside(self.converged | self.failed)

    @property
    def parameters(self) -> Parameters:
        return self.path[-1]

    @property
    def objective(self) -> np.ndarray:
        """The latest of each active member."""
        return self.trace[self.active, self.count]

    def record(self, move: Move, stop: Stop, accelerate: bool) -> None:
        restarted = move.restarted.sum(axis=1) > 0
        on_path = accelerate and not move.leapt and not restarted.any()
        self.path = [*self.path, move.parameters] if on_path else [move.parameters]
        self.count += 1
        if self.count == self.trace.shape[1]:
            self.trace = _widened(self.trace, 2 * self.count + 30)
        live, members = self.live, self.active[self.live]
        self.trace[members, self.count], self.passes[members] = move.objective[live], self.count
        self.restarted[members] |= move.restarted[live]
        lost = (move.failed | ~np.isfinite(move.objective))[live]
        stopped = not move.leapt and stop(self.trace[members, : self.count + 1]) & ~restarted[live]
        self.failed[members], self.converged[members] = lost, stopped & ~lost
        self._set_aside((self.failed | self.converged)[self.active])

    def compact(self) -> np.ndarray:
        """Drop the members that are done from the batch. Returns the places of the others."""
        kept = np.flatnonzero(self.live)
        self.active, self.live = self.active[kept], self.live[kept]
        self.path, self.reach = (
            list(records.take(tuple(self.path), kept)),
            records.pick(self.reach, kept),
        )
        return kept

    def run(self) -> Run:
        parts = [*self._aside, *([self._part(self.live)] if self.live.any() else [])]
        members, parameters = zip(*parts, strict=True)
        joined = records.concatenate(parameters)
        if len(parts) > 1:
            joined = records.take(joined, np.argsort(np.concatenate(members)))
        return Run(
            joined, self.trace[:, : self.count + 1].copy(), self.passes.copy(),
            self.converged.copy(), self.failed.copy(), self.restarted.copy(), self.start,
        )  # fmt: skip

    def _set_aside(self, done: np.ndarray) -> None:
        if (done := done & self.live).any():
            self._aside.append(self._part(done))
            self.live = self.live & ~done

    def _part(self, chosen: np.ndarray) -> tuple[np.ndarray, Parameters]:
        if chosen.all():
            return self.active, self.parameters
        return self.active[chosen], records.take(self.parameters, np.flatnonzero(chosen))


def _widened(trace: np.ndarray, width: int) -> np.ndarray:
    return np.concatenate([trace, np.full((len(trace), width - trace.shape[1]), np.nan)], axis=1)
