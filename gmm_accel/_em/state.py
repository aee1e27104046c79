"""The progress of a batch of fits, and the rules by which they stop.

Progress is a `Run` before and after the loop, and a `State` while the loop runs. Both hold a
*trace* (B, 1 + passes) of objectives, whose first entry is the objective before the fit: minus
infinity, except in a warm start. A stopping rule says from the trace which fits have converged.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from .._arrays import records
from .._model.parameters import Parameters
from .step import Shortcut, Update

Stop: TypeAlias = Callable[[np.ndarray], np.ndarray]
# It is shown the state after each pass, and ends the loop by returning True.
Watch: TypeAlias = Callable[["State"], bool | None]

_REMAINING = 1e-6  # the gain per row still to come, under which tol="auto" stops
# Large models converge slowly, and their last gains do not improve held-out likelihood. By chance
# alone, P parameters gain P / 2 on any rows. So a large model also stops once a pass gains under
# this fraction of that, provided that scikit-learn's default tol would stop it too.
_OF_CHANCE, _LARGEST_NEGLIGIBLE = 5e-4, 1e-3
# Up to so many parameters, and so many of them times the rows, passes are cheap. Slow progress is
# then followed to the end, since it may be a plateau.
_SMALL_MODEL, _SMALL_FIT = 2000, 2e6


@dataclass(frozen=True)
class _Stopping:
    """The tuned numbers of `Aitken`. The compiled loop takes them under the same names."""

    cycle: int = 3  # a window spans whole cycles of SQUAREM, which have so many passes
    windows: int = 6  # a run has about so many, so that slow gains add up to more than rounding
    no_gain: float = 1e-12  # a smaller change is only rounding, even in float64
    # Arriving on a plateau looks like convergence too. So, in units of the tolerance, the last
    # window, the one before it and the last pass must gain under these.
    recent: float = 10
    earlier: float = 100
    last: float = 1 / 30
    falling: float = 0.7  # and a pass must gain at most this fraction of that a window before
    # A trace is only rounding noise if its net gain is under this fraction of all its ups and
    # downs, and those are under this size on average.
    net_gain: float = 1 / 3
    noisy_step: float = 0.05


STOPPING = _Stopping()


@dataclass(frozen=True)
class Run:
    """A batch of fits, each with its latest parameters and the passes that it has made."""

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
        """The run with these members replaced by those of the other."""
        places = np.arange(len(self.passes))
        places[members] = len(places) + np.arange(len(members))
        return Run.join([self, other]).take(places)

    @staticmethod
    def join(runs: list["Run"]) -> "Run":
        if len(runs) == 1:
            return runs[0]
        width = max(run.trace.shape[1] for run in runs)
        alike = [replace(run, trace=with_width(run.trace, width)) for run in runs]
        return Run(*records.concatenate([tuple(vars(run).values()) for run in alike]))


class State:
    """`active` lists the members that are in the batch, and `live` marks those that still run.

    A finished member stays in the batch until `shrink`, so its parameters are set aside before the
    next pass. No array that a `Run` can see is written to, so the two share them without copies.
    """

    def __init__(self, run: Run) -> None:
        self.reset(run)

    def reset(self, run: Run) -> None:
        """Continue from where the run ended."""
        self.count, self.active = int(run.passes.max()), np.arange(len(run.passes))
        self.trace, self.passes = run.trace[:, : self.count + 1], run.passes
        self.converged, self.failed = run.converged, run.failed
        self.restarted, self.start = run.restarted, run.start
        self.path = [run.parameters]  # the latest iterates, each one EM step from the one before
        self.live = ~(run.converged | run.failed)
        self._aside: list[tuple[np.ndarray, Parameters]] = []  # members, and their results
        self._on_path = np.ones(len(self.active), bool)  # those that are not among them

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
        """Count a pass, and mark the members that it finishes. `memory` bounds the path."""
        self._set_finished_aside()
        is_plain = not isinstance(update, Shortcut)
        restarted = np.logical_or.reduce(update.restarted, axis=1)
        earlier = self.path if is_plain and not restarted.any() else []
        self.path = [*earlier, update.parameters][-memory:]
        self.count += 1
        if self.count == self.trace.shape[1]:
            self.trace = with_width(self.trace, 2 * self.count + 30)
        self.passes, self.restarted = self.passes.copy(), self.restarted.copy()
        self.converged, self.failed = self.converged.copy(), self.failed.copy()

        live, members = self.live, self.active[self.live]
        self.trace[members, self.count] = update.objective[live]
        self.passes[members] = self.count
        self.restarted[members] |= update.restarted[live]
        failed = (update.failed | ~np.isfinite(update.objective))[live]
        stopped = is_plain and stop(self.trace[members, : self.count + 1]) & ~restarted[live]
        self.failed[members], self.converged[members] = failed, stopped & ~failed
        self.live = ~(self.failed | self.converged)[self.active]

    def shrink(self) -> np.ndarray:
        """Drop the finished members from the batch. Returns the positions that the others had."""
        self._set_finished_aside()
        kept = np.flatnonzero(self.live)
        self.active = self.active[kept]
        self.live = self._on_path = self.live[kept]
        self.path = [records.take(iterate, kept) for iterate in self.path]
        return kept

    def run(self) -> Run:
        parameters = self.parameters
        if self._aside:
            members, parts = zip(*self._aside, self._part(self._on_path), strict=True)
            order = np.argsort(np.concatenate(members))
            parameters = records.take(records.concatenate(parts), order)
        flags = self.converged, self.failed, self.restarted
        return Run(parameters, self.trace[:, : self.count + 1], self.passes, *flags, self.start)

    def _set_finished_aside(self) -> None:
        if (finished := self._on_path & ~self.live).any():
            self._aside.append(self._part(finished))
            self._on_path = self.live

    def _part(self, chosen: np.ndarray) -> tuple[np.ndarray, Parameters]:
        return self.active[chosen], records.take(self.parameters, np.flatnonzero(chosen))


def with_width(trace: np.ndarray, width: int) -> np.ndarray:
    """A copy of the trace, padded with NaN."""
    wide = np.full((len(trace), width), np.nan)
    wide[:, : trace.shape[1]] = trace
    return wide


def negligible_gain(n_parameters: int, n_rows: float) -> float:
    """The gain per row that is not worth a pass. It is zero for a small fit."""
    by_chance = max(n_parameters - min(_SMALL_MODEL, _SMALL_FIT / n_rows), 0) / (2 * n_rows)
    return min(_OF_CHANCE * by_chance, _LARGEST_NEGLIGIBLE)


def stopping_rule(tol: float | str, dtype: str, n_features: int, negligible: float) -> Stop:
    if isinstance(tol, str):
        noise = float(np.finfo(dtype).eps) * (1 + math.sqrt(n_features))
        return Aitken(_REMAINING, max(noise, STOPPING.no_gain), negligible)
    return SmallChange(tol)


@dataclass(frozen=True)
class SmallChange:
    """Stops when the last pass changed the objective by less than `tol`."""

    tol: float

    def __call__(self, trace: np.ndarray) -> np.ndarray:
        return abs(trace[:, -1] - trace[:, -2]) < self.tol


@dataclass(frozen=True)
class Aitken:
    """Stops when little gain is still to come, by Aitken's extrapolation (Böhning et al., 1994).

    That compares the gains over the last two windows of passes.
    A slow plateau has small gains that do not shrink, so its estimate stays large.
    """

    tol: float
    noise: float  # what rounding may do to the objective
    negligible: float  # a gain that is not worth a pass

    def __call__(self, trace: np.ndarray) -> np.ndarray:
        passes, tol = trace.shape[1] - 1, self.tol
        window = STOPPING.cycle * max(1, passes // (STOPPING.cycle * STOPPING.windows))
        is_slow = SmallChange(self.negligible)(trace)
        if passes <= 2 * window:
            return SmallChange(STOPPING.no_gain)(trace) | is_slow
        marks = trace[:, [-1, -1 - window, -1 - 2 * window]]
        recent, earlier = abs(np.diff(marks, axis=1)).T
        gains = abs(np.diff(trace[:, -1 - 2 * window :], axis=1))
        shrinking = (recent < STOPPING.recent * tol) & (recent * recent < tol * (earlier - recent))
        shrinking &= (earlier < STOPPING.earlier * tol) & (gains[:, -1] < STOPPING.last * tol)
        shrinking &= gains[:, -1] <= STOPPING.falling * gains[:, -1 - window]
        variation, net = gains.sum(axis=1), abs(trace[:, -1] - trace[:, -1 - 2 * window])
        is_noise = (net < STOPPING.net_gain * variation) & (
            variation < STOPPING.noisy_step * 2 * window
        )
        return shrinking | is_noise | is_slow | (recent <= self.noise)
