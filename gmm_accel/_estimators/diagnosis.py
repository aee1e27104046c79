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

from .._arrays.place import HOST, to_numpy
from .._core.families.student import FEWEST_DOF, StudentParameters
from .._core.parameters import Parameters
from .._fitting.iterating.state import Run
from .._fitting.nearly_constant import rare_deviations
from .._fitting.problem import Problem
from .._fitting.rules.rule import Rule
from .._fitting.sample import count_distinct
from .._fitting.searching.collapse import collapsed, narrow, undersized
from .._sources.validation import column_names

_PACKAGE = str(Path(__file__).parents[1]) + os.sep
# A point mass: its fraction of the rows, and its repeats over the usual.
_OFTEN, _STANDS_OUT = 0.05, 10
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


def report_spreads(
    problem: Problem, rule: Rule, parameters: Parameters, named: Naming = as_components
) -> np.ndarray:
    """Warn of variances at or near the floor, and name their columns.

    Gives the components (B, K) that have collapsed for another reason, for the caller to report.
    """
    lost, too_narrow = collapsed(problem, rule, parameters), narrow(problem, rule, parameters)
    if lost.any() and (deviations := rare_deviations(problem)).any():
        place, form = problem.parameter_place, parameters.form
        widening = form.from_diagonal(place.put(deviations[:, None, :], place.wide))
        widened = parameters.replace(covariances=parameters.covariances + widening)
        before, lost = lost, collapsed(problem, rule, widened)
        too_narrow &= deviations[:, None, :] == 0
        if (before & ~lost).any():
            warn(
                f"X is nearly always the same in {_columns(problem, deviations.any(axis=0))}, so "
                "variances there fell to the floor. That inflates the likelihood, and can hide a "
                "group. Use shrinkage='auto', or leave such columns out."
            )
    if (too_narrow := too_narrow & ~(lost | problem.unclaimed)[..., None]).any():
        columns = _columns(problem, np.any(too_narrow, axis=(0, 1)))
        warn(
            f"In {named(too_narrow.any(axis=2))}, the variance of {columns} is near the floor, or "
            "far under the other components'. If those rows only repeat a value, as silence or "
            "clipping does, give reg_covar a number for each column, such as 0.01 * X.var(0)."
        )
    return lost & ~problem.unclaimed


def report_components(problem: Problem, rule: Rule, run: Run, restarted: np.ndarray) -> None:
    """Name the components that were restarted (K,), that are undersized, or that collapsed."""
    if restarted.any():
        warn(f"No rows were left in {as_components(restarted)}, so the "
             "fit restarted it from half of the heaviest component.")  # fmt: skip
    if not (lost := report_spreads(problem, rule, run.parameters)[0]).any():
        return
    k, too_small = problem.n_components, lost & undersized(problem, rule, run.parameters)[0]
    if (distinct := int(count_distinct(problem.sample.filled.rows)[0])) < k:
        warn(f"X has only {distinct} distinct rows, fewer than n_components={k}.")
        return
    if too_small.any():
        fewer = (
            f"Lower n_components to {k - too_small.sum()} or under"
            if not too_small.all()
            else "Get more rows"
        )
        simpler = ", or use a simpler covariance_type or shrinkage='auto'"
        warn(
            f"The fit has collapsed in {as_components(too_small)}: too few "
            f"rows are left there, which inflates the likelihood. {fewer}"
            f"{simpler * (rule.family.fewest_rows(problem.n_features) > 2)}. If those rows are "
            "outliers, background=True takes them."
        )
    if (flat := lost & ~too_small).any():
        warn(
            f"The fit has collapsed in {as_components(flat)}: no spread in a "
            f"direction in which the data varies. {point_mass(problem)}That "
            "inflates the likelihood. Try fewer components, or give GaussianMixture a simpler "
            "covariance_type, a larger reg_covar or prior=Prior()."
        )


def point_mass(problem: Problem) -> str:
    """A sentence on the column that most often has one and the same value, if that is often."""
    rows = HOST.put(problem.sample.thinned().block.rows[0, ...])
    ordered = np.sort(rows, axis=0)
    places = np.arange(len(rows))[:, None]
    starts = np.where(np.diff(ordered, axis=0, prepend=np.nan) != 0, places, 0)
    lengths = places + 1 - np.maximum.accumulate(starts, axis=0)
    longest, distinct = lengths.max(axis=0), ((lengths == 1) & ~np.isnan(ordered)).sum(axis=0)
    n_values = (~np.isnan(rows)).sum(axis=0)
    # Rounded values repeat too, but none of them far more often than the rest.
    stands_out = (longest > _STANDS_OUT * (n_values - longest) / np.maximum(distinct - 1, 1)) & (
        distinct > 1
    )
    fractions = np.where(stands_out, longest / len(rows), 0)
    if fractions[column := int(fractions.argmax())] < _OFTEN:
        return ""
    value = ordered[lengths[:, column].argmax(), column]
    name = _names(problem)[column]
    return f"Column {name} is exactly {value:g} in {fractions[column]:.0%} of the rows. "


def _columns(problem: Problem, flags: Any) -> str:
    return listed("column", _names(problem)[flags])


def _names(problem: Problem) -> np.ndarray:
    """Of the problem's columns, as the user knows them."""
    names = column_names(problem.source.first_table) or range(problem.n_given_features)
    return np.array([repr(name) for name in names])[problem.columns]
