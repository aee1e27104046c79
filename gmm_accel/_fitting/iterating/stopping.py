"""Stopping rules. From a trace (B, 1 + passes) of objectives, each says which fits converged.

The first entry is the objective before this fit: minus infinity, except in a warm start.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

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
