"""Telling the user what went wrong in a fit."""

import inspect
import os
import warnings
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from traceback import walk_stack
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._data.sample import count_distinct
from .._data.summary import DataSummary
from .._fit import Fit
from .._model.families.protocol import Naming
from .._search.spec import VariationalPrior

_PACKAGE = str(Path(__file__).parents[1]) + os.sep
# The private methods by which scikit-learn's own classes fit.
_STEPS = (
    "_e_step", "_m_step", "_initialize", "_initialize_parameters", "_compute_lower_bound",
    "_estimate_log_prob", "_estimate_log_weights", "_estimate_weighted_log_prob",
    "_estimate_log_prob_resp",
)  # fmt: skip
_REMEDIES = (
    "Use fewer components, a simpler covariance_type or shrinkage='auto'. If those rows are "
    "outliers, background=True takes them."
)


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


def report(result: Fit) -> None:
    """Raise if one data set's fit failed, and else warn of whatever deserves a second look."""
    spec, options = result.problem.spec, result.problem.options
    check_survived(result)
    report_convergence(result)
    if isinstance(spec.prior, VariationalPrior):  # its surplus components are meant to be empty
        return
    report_settings(result)
    if spec.uses_floor and options.max_iter:
        has_own_start = options.start.means is not None or options.previous is not None
        report_components(result, result.run.restarted[0] & has_own_start)


def check_survived(result: Fit) -> None:
    if not result.run.failed.any():
        return
    spec = result.problem.spec
    raise ValueError(
        spec.family.cause_of_failure(result.run.parameters)
        or "Fitting the mixture model failed because some components have ill-defined empirical "
        f"covariance: with reg_covar={spec.reg_covar!r}, one is singular. Raise reg_covar (or use "
        "GaussianMixture's 'auto'), lower n_components, or use float64."
    )


def report_convergence(result: Fit) -> None:
    max_iter = result.problem.options.max_iter
    if max_iter and not (result.run.converged.all() or result.interrupted):
        warn(
            f"The best fit did not converge in max_iter={max_iter} passes. Raise max_iter or tol.",
            ConvergenceWarning,
        )


def report_settings(result: Fit, named: Naming = as_components) -> None:
    """Warn where the labels, or a bound of the family's, decided the fit."""
    problem = result.problem
    if problem.unclaimed.any():
        absent = listed("label", np.flatnonzero(problem.unclaimed))
        warn(
            f"Every row has a label, but none has {absent}, so the fit leaves no weight there. "
            "Labels count from 0, and -1 marks an unknown one."
        )
    for caution in problem.family.cautions(result.run.parameters, named):
        warn(caution)


def report_components(result: Fit, restarted: np.ndarray) -> None:
    """Name the components that were restarted (K,), or that have too few rows."""
    if restarted.any():
        warn(
            f"No rows were left in {as_components(restarted)}, so the fit restarted it from half "
            "of the heaviest component."
        )
    k, rows = result.problem.n_components, result.problem.dataset.sample.thinned().known_values
    if count_distinct(rows[:, :k])[0] < k and (distinct := count_distinct(rows)[0]) < k:
        warn(f"X has only {distinct} distinct rows, fewer than n_components={k}.")
    else:
        advice = "Use fewer components or inputs." if result.problem.spec.n_targets else _REMEDIES
        report_collapsed(result.collapsed, advice=advice)


def report_collapsed(
    flags: np.ndarray, named: Naming = as_components, advice: str = _REMEDIES
) -> None:
    if flags.any():
        warn(
            f"The fit has collapsed in {named(flags)}: too few rows are there to determine a "
            f"covariance. {advice}"
        )


def check_counts(summary: DataSummary) -> None:
    """Counts that are fractions of one would leave a criterion without its penalty."""
    weight, n_rows = float(summary.weight[0]), int(summary.positive[0])
    if summary.weighting == "counts" and (weight < min(n_rows / 2, 2) or weight < n_rows / 10):
        warn(
            f"sample_weight sums to {weight:.3g} over {n_rows} rows, and weighting='counts' takes "
            "that for the number of rows. If the weights are relative, use weighting='sampling'.",
            UserWarning,
        )


def report_overrides(estimator: type) -> None:
    """Warn if a subclass that was written for scikit-learn's class relies on its private steps."""
    if ignored := [name for name in _STEPS if hasattr(estimator, name)]:
        warn(
            f"{estimator.__name__} defines {' and '.join(ignored)}, which scikit-learn would call "
            "but gmm_accel never does. To hold parameters, use fixed=. For an iteration of your "
            "own, loop over gmm_accel.em_step.",
            UserWarning,
        )
