"""Telling the user what went wrong in a fit."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._arrays.place import HOST, to_numpy
from .._fitting.iterating.state import Run
from .._fitting.problem import Problem
from .._fitting.rules.rule import Rule
from .._fitting.searching.collapse import collapsed, undersized
from .._sources.validation import column_names

_OFTEN, _STANDS_OUT = (
    0.05,
    10,
)  # a point mass: its fraction of the rows, and its repeats over the usual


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


def report_components(problem: Problem, rule: Rule, run: Run, restarted: np.ndarray) -> None:
    """Name the components that were restarted (K,), that are undersized, or that collapsed."""
    if restarted.any():
        warn(f"No rows were left in {listed('component', np.flatnonzero(restarted))}, so the "
             "fit restarted it from half of the heaviest component.")  # fmt: skip
    if not (lost := collapsed(problem, rule, run.parameters)[0]).any():
        return
    k, too_small = problem.n_components, undersized(problem, rule, run.parameters)[0]
    rows = to_numpy(problem.sample.filled.rows[0, ...])
    if (distinct := len(np.unique(rows[: 100 * k + 10_000], axis=0))) < k:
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
            f"The fit has collapsed in {listed('component', np.flatnonzero(too_small))}: too few "
            f"rows are left there, which inflates the likelihood. {fewer}"
            f"{simpler * (rule.family.fewest_rows(problem.n_features) > 2)}. If those rows are "
            "outliers, background=True takes them."
        )
    if (flat := lost & ~too_small).any():
        warn(
            f"The fit has collapsed in {listed('component', np.flatnonzero(flat))}: no spread in a "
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
    names, value = (
        column_names(problem.source.first_table),
        ordered[lengths[:, column].argmax(), column],
    )
    name = repr(names[column]) if names else column
    return f"Column {name} is exactly {value:g} in {fractions[column]:.0%} of the rows. "
