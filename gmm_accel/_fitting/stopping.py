"""Stopping rules. Each reads a trace (B, 1 + passes) of objectives per row and says who is done.

The first entry is the objective before this fit: minus infinity, except in a warm start.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

Stop: TypeAlias = Callable[[np.ndarray], np.ndarray]

_REMAINING = 1e-6  # per row: parameters are then within about a thousandth of a standard deviation
_NOTHING = 1e-12


def stopping_rule(tol: float | str, dtype: str, n_features: int) -> Stop:
    if isinstance(tol, str):
        noise = float(np.finfo(dtype).eps) * (1 + math.sqrt(n_features))
        return partial(_little_remains, _REMAINING, max(noise, _NOTHING))
    return partial(small_change, tol)


def small_change(tol: float, trace: np.ndarray) -> np.ndarray:
    return abs(trace[:, -1] - trace[:, -2]) < tol


def _little_remains(tol: float, noise: float, trace: np.ndarray) -> np.ndarray:
    """Aitken's estimate of the gain still to come, from the gains over the last two windows.

    A slow plateau has small gains that do not shrink, so its estimate stays large. The windows grow
    with the run, which lifts slow gains over the noise, and span whole cycles of acceleration.
    """
    passes = trace.shape[1] - 1
    window = 3 * max(1, passes // 18)
    if passes <= 2 * window:
        return small_change(_NOTHING, trace)
    recent, earlier = abs(trace[:, [-1, -1 - window]] - trace[:, [-1 - window, -1 - 2 * window]]).T
    gains = abs(np.diff(trace[:, -1 - 2 * window :], axis=1))
    shrinking = (recent < 10 * tol) & (recent * recent < tol * (earlier - recent))
    # The arrival on a plateau looks like convergence too, so the single gains must go on falling.
    shrinking &= (earlier < 100 * tol) & (gains[:, -1] < tol / 30)
    shrinking &= gains[:, -1] <= 0.7 * gains[:, -1 - window]
    # Where rounding rules, the trace goes up and down and gets nowhere.
    path = gains.sum(axis=1)
    wandering = (abs(trace[:, -1] - trace[:, -1 - 2 * window]) < path / 3) & (path < 0.1 * window)
    return shrinking | wandering | (recent <= noise)
