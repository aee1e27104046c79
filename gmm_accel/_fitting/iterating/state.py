"""The progress of a batch of fits: a `State` while the loop runs, and a `Run` before and after."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from ..._arrays import records
from ..._core.parameters import Parameters
from .step import Shortcut, Update
from .stopping import Stop


@dataclass(frozen=True)
class Run:
    parameters: Parameters
    trace: np.ndarray  # (B, 1 + passes): the objective before the run, then at each pass
    passes: np.ndarray  # (B,)
    converged: np.ndarray  # (B,)
    failed: np.ndarray  # (B,)
    restarted: np.ndarray  # (B, K)
    start: Parameters | None = None  # kept only if a callback is to see the run from its start

    @staticmethod
    def begin(
        parameters: Parameters, objective: float = -np.inf, *, failed: np.ndarray | None = None
    ) -> "Run":
        batch, n_components = parameters.weights.shape
        failed = np.zeros(batch, bool) if failed is None else failed
        flags = np.zeros(batch, bool), failed, np.zeros((batch, n_components), bool)
        return Run(parameters, np.full((batch, 1), objective), np.zeros(batch, int), *flags)

    @property
    def objective(self) -> np.ndarray:
        return self.trace[np.arange(len(self.passes)), self.passes]

    def take(self, members: np.ndarray) -> "Run":
        return Run(*records.take(tuple(vars(self).values()), members))

    def with_members(self, members: np.ndarray, other: "Run") -> "Run":
        """The run with the other's members in these places."""
        places = np.arange(len(self.passes))
        places[members] = len(places) + np.arange(len(members))
        return Run.join([self, other]).take(places)

    @staticmethod
    def join(runs: list["Run"]) -> "Run":
        if len(runs) == 1:
            return runs[0]
        width = max(run.trace.shape[1] for run in runs)
        alike = [
            tuple(vars(replace(run, trace=_widened(run.trace, width))).values()) for run in runs
        ]
        return Run(*records.concatenate(alike))


class State:
    """`active` lists the members that are in the batch, and `live` marks those that still run.

    A finished member's result is set aside at once, but it stays in the batch until `shrink`.
    """

    def __init__(self, run: Run) -> None:
        self.reset(run)

    def reset(self, run: Run) -> None:
        """Stand where the run ended."""
        self.trace, self.passes = run.trace.copy(), run.passes.copy()
        self.converged, self.failed = run.converged.copy(), run.failed.copy()
        self.restarted, self.start = run.restarted.copy(), run.start
        self.count, self.active = int(run.passes.max()), np.arange(len(run.passes))
        self.path = [run.parameters]  # the latest iterates, each one EM step from the one before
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

    def goes_on(self, max_passes: int) -> bool:
        return self.count < max_passes and bool(self.live.any())

    def record(self, update: Update, stop: Stop, memory: int) -> None:
        """Count a pass, and set aside the members that it finishes. `memory` bounds the path."""
        is_plain = not isinstance(update, Shortcut)
        restarted = np.logical_or.reduce(update.restarted, axis=1)
        earlier = self.path if is_plain and not restarted.any() else []
        self.path = [*earlier, update.parameters][-memory:]
        self.count += 1
        if self.count == self.trace.shape[1]:
            self.trace = _widened(self.trace, 2 * self.count + 30)

        live, members = self.live, self.active[self.live]
        self.trace[members, self.count] = update.objective[live]
        self.passes[members] = self.count
        self.restarted[members] |= update.restarted[live]
        failed = (update.failed | ~np.isfinite(update.objective))[live]
        stopped = is_plain and stop(self.trace[members, : self.count + 1]) & ~restarted[live]
        self.failed[members], self.converged[members] = failed, stopped & ~failed
        self._set_aside((self.failed | self.converged)[self.active])

    def shrink(self) -> np.ndarray:
        """Drop the finished members from the batch. Returns the positions that the others had."""
        kept = np.flatnonzero(self.live)
        self.active, self.live = self.active[kept], self.live[kept]
        self.path = [records.take(iterate, kept) for iterate in self.path]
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


# It is shown the state after each pass, and ends the loop by returning True.
Watch: TypeAlias = Callable[[State], bool | None]


def _widened(trace: np.ndarray, width: int) -> np.ndarray:
    return np.concatenate([trace, np.full((len(trace), width - trace.shape[1]), np.nan)], axis=1)
