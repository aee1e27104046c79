"""Stopping rules. Each reads a trace (B, 1 + passes) of objectives per row and says who is done.

The first entry is the objective before this fit: minus infinity, except in a warm start.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

Stop: TypeAlias = Callable[[np.ndarray], np.ndarray]

_REMAINING = 1e-6  # gain per row still to come
# P parameters gain P / 2 on any rows by chance. A large model ends in a crawl that no held-out row
# notices, so it also stops once a pass gains under this share of that, and under
# scikit-learn's default tol.
_OF_CHANCE, _FASTEST_CRAWL = 5e-4, 1e-3
_SMALL_MODEL = 2000  # parameters; up to here, a crawl is cheap and may be a plateau
_NOTHING = 1e-12

_CYCLE = 3  # windows span whole cycles of acceleration
_WINDOWS = 6  # and grow to this part of the run, which lifts slow gains over the noise
# Arriving on a plateau looks like convergence too. So, in units of the tolerance, the last window,
# the one before it and the last pass must gain under these; and single gains must go on falling.
_RECENT, _EARLIER, _LAST, _FALLING = 10, 100, 1 / 30, 0.7
# Where rounding rules, the trace gets under this part of its path far, in steps under this size.
_HEADWAY, _WANDERING_STEP = 1 / 3, 0.05


def crawl(n_parameters: int, n_rows: float) -> float:
    """The gain per row that is not worth a pass."""
    by_chance = max(n_parameters - _SMALL_MODEL, 0) / (2 * n_rows)
    return min(_OF_CHANCE * by_chance, _FASTEST_CRAWL)


def stopping_rule(tol: float | str, dtype: str, n_features: int, crawl: float) -> Stop:
    if isinstance(tol, str):
        noise = float(np.finfo(dtype).eps) * (1 + math.sqrt(n_features))
        return LittleRemains(_REMAINING, max(noise, _NOTHING), crawl)
    return SmallChange(tol)


@dataclass(frozen=True)
class SmallChange:
    tol: float

    def __call__(self, trace: np.ndarray) -> np.ndarray:
        return abs(trace[:, -1] - trace[:, -2]) < self.tol


@dataclass(frozen=True)
class LittleRemains:
    """Aitken's estimate of the gain still to come, from the gains over the last two windows.

    A slow plateau has small gains that do not shrink, so its estimate stays large.
    """

    tol: float
    noise: float  # what rounding may do to the objective
    crawl: float  # a gain that is not worth a pass

    def __call__(self, trace: np.ndarray) -> np.ndarray:
        passes, tol = trace.shape[1] - 1, self.tol
        window = _CYCLE * max(1, passes // (_CYCLE * _WINDOWS))
        crawling = SmallChange(self.crawl)(trace)
        if passes <= 2 * window:
            return SmallChange(_NOTHING)(trace) | crawling
        marks = trace[:, [-1, -1 - window, -1 - 2 * window]]
        recent, earlier = abs(np.diff(marks, axis=1)).T
        gains = abs(np.diff(trace[:, -1 - 2 * window :], axis=1))
        shrinking = (recent < _RECENT * tol) & (recent * recent < tol * (earlier - recent))
        shrinking &= (earlier < _EARLIER * tol) & (gains[:, -1] < _LAST * tol)
        shrinking &= gains[:, -1] <= _FALLING * gains[:, -1 - window]
        path, headway = gains.sum(axis=1), abs(trace[:, -1] - trace[:, -1 - 2 * window])
        wandering = (headway < _HEADWAY * path) & (path < _WANDERING_STEP * 2 * window)
        return shrinking | wandering | crawling | (recent <= self.noise)
