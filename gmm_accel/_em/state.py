"""Stopping rules. From a trace (B, 1 + passes) of objectives, each says which fits converged.

The first entry is the objective before this fit: minus infinity, except in a warm start.

The progress of a batch of fits: a `State` while the loop runs, and a `Run` before and after.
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

_REMAINING = 1e-6  # gain per row still to come
# Large models converge slowly, and their last gains do not improve held-out likelihood. By chance
# alone, P parameters gain P / 2 on any rows. So a large model also stops once a pass gains under
# this fraction of that, provided that scikit-learn's default tol would stop it too.
_OF_CHANCE, _LARGEST_NEGLIGIBLE = 5e-4, 1e-3
# Up to so many parameters, and so many of them times the rows, passes are cheap. Slow progress is
# then followed to the end, since it may be a plateau.
_SMALL_MODEL, _SMALL_FIT = 2000, 2e6
_NOTHING = 1e-12

_CYCLE = 3  # windows span whole cycles of SQUAREM
_WINDOWS = 6  # and grow to this part of the run, which lifts slow gains over the rounding noise
# Arriving on a plateau looks like convergence too. So, in units of the tolerance, the last window,
# the one before it and the last pass must gain under these; and single gains must go on falling.
_RECENT, _EARLIER, _LAST, _FALLING = 10, 100, 1 / 30, 0.7
# A trace is only rounding noise if its net gain is under this fraction of all its ups and downs,
# and those are under this size on average.
_NET_GAIN, _NOISY_STEP = 1 / 3, 0.05


def negligible_gain(n_parameters: int, n_rows: float) -> float:
    """The gain per row that is not worth a pass. It is zero for a small fit."""
    by_chance = max(n_parameters - min(_SMALL_MODEL, _SMALL_FIT / n_rows), 0) / (2 * n_rows)
    return min(_OF_CHANCE * by_chance, _LARGEST_NEGLIGIBLE)


def stopping_rule(tol: float | str, dtype: str, n_features: int, negligible: float) -> Stop:
    if isinstance(tol, str):
        noise = float(np.finfo(dtype).eps) * (1 + math.sqrt(n_features))
        return Aitken(_REMAINING, max(noise, _NOTHING), negligible)
    return SmallChange(tol)


@dataclass(frozen=True)
class SmallChange:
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
        window = _CYCLE * max(1, passes // (_CYCLE * _WINDOWS))
        is_slow = SmallChange(self.negligible)(trace)
        if passes <= 2 * window:
            return SmallChange(_NOTHING)(trace) | is_slow
        marks = trace[:, [-1, -1 - window, -1 - 2 * window]]
        recent, earlier = abs(np.diff(marks, axis=1)).T
        gains = abs(np.diff(trace[:, -1 - 2 * window :], axis=1))
        shrinking = (recent < _RECENT * tol) & (recent * recent < tol * (earlier - recent))
        shrinking &= (earlier < _EARLIER * tol) & (gains[:, -1] < _LAST * tol)
        shrinking &= gains[:, -1] <= _FALLING * gains[:, -1 - window]
        variation, net = gains.sum(axis=1), abs(trace[:, -1] - trace[:, -1 - 2 * window])
        is_noise = (net < _NET_GAIN * variation) & (variation < _NOISY_STEP * 2 * window)
        return shrinking | is_noise | is_slow | (recent <= self.noise)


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
