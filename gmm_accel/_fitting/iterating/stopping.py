"""Stopping rules. Each reads a trace (B, 1 + passes) of objectives per row and says who is done.

The first entry is the objective before this fit: minus infinity, except in a warm start.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

Stop: TypeAlias = Callable[[np.ndarray], np.ndarray]

# The gain per row that may be left, at least and at most.
_LEAST_REMAINING, _MOST_REMAINING = 1e-6, 3e-3
# P parameters gain P / 2 on any rows by chance. A large model's last gains are a crawl that no
# held-out row notices, so it may leave this share of that. A small one is cheap to finish.
_OF_CHANCE, _SMALL_MODEL = 0.005, 2000
_NOTHING = 1e-12

_CYCLE = 3  # windows span whole cycles of acceleration
_WINDOWS = 6  # and grow to this part of the run, which lifts slow gains over the noise
# Arriving on a plateau looks like convergence too. So, in units of the tolerance, the last window,
# the one before it and the last pass must gain under these; and single gains must go on falling.
_RECENT, _EARLIER, _LAST, _FALLING = 10, 100, 1 / 30, 0.7
# Where rounding rules, the trace gets under this part of its path far, in steps under this size.
_HEADWAY, _WANDERING_STEP = 1 / 3, 0.05


def tolerance(n_parameters: int, n_rows: float) -> float:
    """The gain per row that is not worth more passes."""
    by_chance = (n_parameters - _SMALL_MODEL) / (2 * n_rows)
    return min(max(_OF_CHANCE * by_chance, _LEAST_REMAINING), _MOST_REMAINING)


def stopping_rule(tol: float | str, dtype: str, n_features: int, negligible: float) -> Stop:
    if isinstance(tol, str):
        noise = float(np.finfo(dtype).eps) * (1 + math.sqrt(n_features))
        return partial(little_remains, negligible, max(noise, _NOTHING))
    return partial(small_change, tol)


def small_change(tol: float, trace: np.ndarray) -> np.ndarray:
    return abs(trace[:, -1] - trace[:, -2]) < tol


def little_remains(tol: float, noise: float, trace: np.ndarray) -> np.ndarray:
    """Aitken's estimate of the gain still to come, from the gains over the last two windows.

    A slow plateau has small gains that do not shrink, so its estimate stays large.
    """
    passes = trace.shape[1] - 1
    window = _CYCLE * max(1, passes // (_CYCLE * _WINDOWS))
    if passes <= 2 * window:
        return small_change(_NOTHING, trace)
    recent, earlier = abs(trace[:, [-1, -1 - window]] - trace[:, [-1 - window, -1 - 2 * window]]).T
    gains = abs(np.diff(trace[:, -1 - 2 * window :], axis=1))
    shrinking = (recent < _RECENT * tol) & (recent * recent < tol * (earlier - recent))
    shrinking &= (earlier < _EARLIER * tol) & (gains[:, -1] < _LAST * tol)
    shrinking &= gains[:, -1] <= _FALLING * gains[:, -1 - window]
    path, headway = gains.sum(axis=1), abs(trace[:, -1] - trace[:, -1 - 2 * window])
    wandering = (headway < _HEADWAY * path) & (path < _WANDERING_STEP * 2 * window)
    return shrinking | wandering | (recent <= noise)
