"""The likelihood by iteration, and the criterion by number of components."""

from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from .._arrays.validation import check_choice
from .._estimators.bayesian import BayesianGaussianMixture
from .._estimators.classic import GaussianMixtureModel
from .._estimators.selection import CRITERIA, Selection
from . import style

_FEWEST_CONTENDERS = 4
_DECISIVE = 20.0  # twice the difference in BIC that is usually called very strong evidence


def plot_convergence(model: Any, *, ax: Axes | None = None) -> Axes:
    """The likelihood at each iteration of a fitted estimator, or a Bayesian one's lower bound.

    Parameters
    ----------
    model : fitted estimator or GaussianMixtureModel
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    if isinstance(model, GaussianMixtureModel):
        values, name = model.likelihoods, "Log-likelihood"
    else:
        values = getattr(model, "lower_bounds_", [])
        name = "Mean log-posterior" if getattr(model, "prior", None) else "Mean log-likelihood"
        name = "Lower bound" if isinstance(model, BayesianGaussianMixture) else name
    if not len(values):
        raise ValueError(f"This {type(model).__name__} has no iterations to show. Call fit first.")
    ax, marker = style.axes(ax), "o" if len(values) <= 60 else ""
    ax.plot(
        range(1, len(values) + 1), values, marker=marker, markersize=4, color=style.palette(1)[0]
    )
    _finish(ax, "Iteration", name)
    return ax


def plot_selection(
    selection: Selection, *, criterion: str | None = None, ax: Axes | None = None
) -> Axes:
    """The criterion by K from `select_model`, a line for each covariance type. The best is ringed.

    The axis spans the contenders, so poor fits lie above it. A fit that was set aside as collapsed
    or spurious leaves a gap, because its likelihood is inflated.

    Parameters
    ----------
    selection : Selection
    criterion : "bic", "aic" or "icl", optional
        By default, the one that chose the best.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    criterion = criterion or selection.criterion
    check_choice("criterion", criterion, CRITERIA)
    valid = [row for row in selection.table if not any(selection._flaws(row))] or selection.table
    kinds = list(dict.fromkeys(row["covariance_type"] for row in selection.table))
    sizes = sorted({row["n_components"] for row in selection.table})
    ax = style.axes(ax)
    for kind, colour, marker in zip(kinds, style.palette(len(kinds)), cycle("os^Dv<")):
        own = {
            row["n_components"]: row[criterion] for row in valid if row["covariance_type"] == kind
        }
        values = [own.get(size, np.nan) for size in sizes]
        ax.plot(sizes, values, color=colour, marker=marker, markersize=5, label=kind)
    best = min(valid, key=lambda row: row[criterion])
    ax.scatter(best["n_components"], best[criterion], 220, facecolors="none", edgecolors="black")
    _scale_to_contenders(ax, valid, criterion)
    ax.legend(title="Covariance", fontsize="small", ncols=1 + len(kinds) // 8)
    _finish(ax, "Components", f"{criterion.upper()} (lower is better)")
    return ax


def _scale_to_contenders(ax: Axes, rows: list[dict[str, Any]], criterion: str) -> None:
    """One component is often worse by thousands, which would flatten the rest."""
    values = np.sort([row[criterion] for row in rows])
    contenders = values[: max(_FEWEST_CONTENDERS, len(values) // 3)]
    span = max(contenders[-1] - values[0], _DECISIVE)
    if values[0] + 1.1 * span < values[-1]:
        ax.set_ylim(values[0] - 0.07 * span, values[0] + 1.1 * span)


def _finish(ax: Axes, count: str, measure: str) -> None:
    ax.set(xlabel=count, ylabel=measure)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.ticklabel_format(axis="y", useOffset=False)
    ax.grid(alpha=0.3)
