"""Telling the user what went wrong in a fit."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._arrays.place import namespace
from .._fitting.loop import Run
from .._fitting.problem import Problem


class DegenerateFitWarning(UserWarning):
    """A component collapsed or was restarted, so the fit deserves a second look."""


def warn(message: str, category: type[Warning] = DegenerateFitWarning) -> None:
    """Warn from the line that called `fit`."""
    warnings.warn(message, category, stacklevel=4)


def listed(noun: str, indices: Sequence[Any] | np.ndarray) -> str:
    shown, rest = ", ".join(map(str, indices[:10])), len(indices) - 10
    return f"{noun}{'s' * (len(indices) > 1)} {shown}" + f" and {rest} more" * (rest > 0)


def check_survived(run: Run, reg_covar: float | str) -> None:
    if run.failed[0]:
        raise ValueError(
            "Fitting the mixture model failed because some components have ill-defined empirical "
            f"covariance: with reg_covar={reg_covar!r}, one is singular. Raise reg_covar (or use "
            "GaussianMixture's 'auto'), lower n_components, or use float64."
        )


def report_convergence(run: Run, max_iter: int) -> None:
    if max_iter and not run.converged[0]:
        warn(
            f"The best fit did not converge in max_iter={max_iter} passes. Raise max_iter or tol.",
            ConvergenceWarning,
        )


def report_components(problem: Problem, collapsed: np.ndarray, restarted: np.ndarray) -> None:
    """Name the components (K,) that collapsed, or that were restarted."""
    if restarted.any():
        warn(f"No rows were left in {listed('component', np.flatnonzero(restarted))}, so the "
             "fit restarted it from half of the heaviest component.")  # fmt: skip
    if not collapsed.any():
        return
    if (distinct := _distinct_rows(problem)) < problem.n_components:
        warn(
            f"X has only {distinct} distinct rows, fewer than n_components={problem.n_components}."
        )
    else:
        warn(
            f"The fit has collapsed in {listed('component', np.flatnonzero(collapsed))}: too few "
            "rows, or no spread in a direction in which the data varies. That inflates the "
            "likelihood. Try fewer components, or give GaussianMixture a simpler covariance_type "
            "or a larger reg_covar."
        )


def _distinct_rows(problem: Problem) -> int:
    """The sample's distinct rows, counted no further than the number of components."""
    rows = problem.filled_sample.rows[0, ...]
    xp = namespace(rows)
    seen = xp.all(rows == rows[:1, :], axis=1)
    for count in range(1, problem.n_components):
        if xp.all(seen):
            return count
        first = int(xp.argmin(xp.astype(seen, xp.int8)))
        seen = seen | xp.all(rows == rows[first : first + 1, :], axis=1)
    return problem.n_components
