"""Telling the user what went wrong in a fit."""

import inspect
import os
import warnings
from collections.abc import Callable, Sequence
from itertools import takewhile
from pathlib import Path
from traceback import walk_stack
from typing import Any, TypeAlias

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._arrays.place import to_numpy
from .._data.sample import count_distinct
from .._em.rule import Rule
from .._em.state import Run
from .._model.families.student import FEWEST_DOF, StudentParameters
from .._model.parameters import Parameters
from .._search.problem import Problem

_PACKAGE = str(Path(__file__).parents[1]) + os.sep
_NEARLY_ALL = 0.95  # of the rows, in a background
_LOG_DENSITY = (
    "A number given as background is its log-density, which must lie under that of the rows that "
    "belong to groups."
)

# It puts flags (B, K) into words: as components, or as the data sets or classes that have any.
Naming: TypeAlias = Callable[[np.ndarray], str]


class DegenerateFitWarning(UserWarning):
    """The fit deserves a second look, as when a component collapsed or was restarted."""


def warn(message: str, category: type[Warning] = DegenerateFitWarning) -> None:
    """Warn from the user's line that called the package."""
    files = (frame.f_code.co_filename for frame, _ in walk_stack(inspect.currentframe()))
    depth = len(list(takewhile(lambda file: file.startswith(_PACKAGE), files)))
    warnings.warn(message, category, stacklevel=depth + 1)


def listed(noun: str, indices: Sequence[Any] | np.ndarray) -> str:
    shown, rest = ", ".join(map(str, indices[:10])), len(indices) - 10
    return f"{noun}{'s' * (len(indices) > 1)} {shown}" + f" and {rest} more" * (rest > 0)


def as_components(flags: np.ndarray) -> str:
    return listed("component", np.flatnonzero(flags))


def check_survived(run: Run, reg_covar: Any) -> None:
    if (
        run.failed[0]
        and (uniform := run.parameters.background)
        and not uniform.weight[0] < _NEARLY_ALL
    ):
        raise ValueError(f"The background takes every row. {_LOG_DENSITY}")
    if run.failed[0]:
        raise ValueError(
            "Fitting the mixture model failed because some components have ill-defined empirical "
            f"covariance: with reg_covar={reg_covar!r}, one is singular. Raise reg_covar (or use "
            "GaussianMixture's 'auto'), lower n_components, or use float64."
        )


def report_convergence(run: Run, max_iter: int) -> None:
    if max_iter and not run.converged.all():
        warn(
            f"The best fit did not converge in max_iter={max_iter} passes. Raise max_iter or tol.",
            ConvergenceWarning,
        )


def report_settings(
    problem: Problem, parameters: Parameters, named: Naming = as_components
) -> None:
    """Warn where labels, a background or the bound on the degrees of freedom decided the fit."""
    if problem.unclaimed.any():
        absent = listed("label", np.flatnonzero(problem.unclaimed))
        warn(
            f"Every row has a label, but none has {absent}, so the fit leaves no weight there. "
            "Labels count from 0, and -1 marks an unknown one."
        )
    outside = to_numpy(parameters.background.weight).max() if parameters.background else 0.0
    if outside > _NEARLY_ALL:
        warn(f"The background takes {outside:.0%} of the rows. {_LOG_DENSITY}")
    if not (
        isinstance(parameters, StudentParameters) and getattr(problem.family, "estimated", False)
    ):
        return
    if (is_bound := to_numpy(parameters.dof) < 1.001 * FEWEST_DOF).any():
        warn(
            f"The degrees of freedom ended on their lower bound, {FEWEST_DOF:g}, in "
            f"{named(is_bound)}. If the tails there are heavier still, give dof a smaller number."
        )


def report_components(problem: Problem, rule: Rule, run: Run, restarted: np.ndarray) -> None:
    """Name the components that were restarted (K,), or that have too few rows."""
    if restarted.any():
        warn(f"No rows were left in {as_components(restarted)}, so the "
             "fit restarted it from half of the heaviest component.")  # fmt: skip
    k, rows = problem.n_components, problem.sample.thinned().known_values
    if count_distinct(rows[:, :k])[0] < k and (distinct := count_distinct(rows)[0]) < k:
        warn(f"X has only {distinct} distinct rows, fewer than n_components={k}.")
    else:
        report_collapsed(problem.collapsed(rule, run.parameters))


def report_collapsed(flags: np.ndarray, named: Naming = as_components) -> None:
    if flags.any():
        warn(
            f"The fit has collapsed in {named(flags)}: too few rows are there to determine a "
            "covariance. Use fewer components, a simpler covariance_type or shrinkage='auto'. If "
            "those rows are outliers, background=True takes them."
        )
