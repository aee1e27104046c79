"""Line plots: the likelihood by iteration, a criterion by K, and the means by column."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from .. import BayesianGaussianMixture, Bootstrap, GaussianMixtureModel, Selection
from .._arrays.place import HOST
from .._arrays.validation import check_choice
from .._fit.selection import CRITERIA
from .._inference.bootstrapping import percentiles
from . import style
from .scene import Model, scene_of

# The axis of a criterion spans at least this many of the best fits, and at least this range.
_FEWEST_CONTENDERS = 4
_DECISIVE = 20.0  # twice the difference in BIC that is usually called very strong evidence
_USUAL_COLUMNS = 24  # of the profiles
_LEVEL_NAME_LENGTH = 28  # column names are slanted if they have more characters in all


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
    """The criterion by K from `select_model`, a line for each covariance type. The best is named.

    The axis spans the contenders, and the legend says which types lie wholly above it. A fit that
    failed leaves a gap.

    Parameters
    ----------
    selection : Selection
    criterion : "bic", "aic", "icl", "sabic" or "caic", optional
        By default, the one that chose the best.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    criterion = criterion or selection.criterion
    check_choice("criterion", criterion, CRITERIA)
    valid = [row for row in selection.table if np.isfinite(row[criterion])]
    kinds = list(dict.fromkeys(map(_kind, selection.table)))
    sizes = sorted({row["n_components"] for row in selection.table})
    ax, best = style.axes(ax), min(valid, key=lambda row: row[criterion])
    lines: list[Any] = []
    for index, (kind, colour) in enumerate(zip(kinds, style.palette(len(kinds)), strict=True)):
        own = {row["n_components"]: row[criterion] for row in valid if _kind(row) == kind}
        values, is_best = [own.get(size, np.nan) for size in sizes], kind == _kind(best)
        look = {"linewidth": 2.2, "markersize": 7, "zorder": 3} if is_best else {"linewidth": 1.1}
        lines += ax.plot(sizes, values, color=colour, marker=style.marker(index), label=kind)
        lines[-1].set(**{"markersize": 5, **look})
    _scale_to_contenders(ax, valid, criterion)
    _mark_best(ax, best, criterion, sizes)
    texts = [line.get_label() + _absence(line.get_ydata(), ax.get_ylim()[1]) for line in lines]
    style.legend_beside(ax, lines, texts, "Covariance")
    _finish(ax, "Components", f"{criterion.upper()} (lower is better)")
    return ax


def plot_profiles(
    model: Model | Bootstrap,
    *,
    columns: Sequence[int | str] | None = None,
    level: float = 0.95,
    standardize: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """A line for each component through its means, with the intervals of a `Bootstrap`.

    Parameters
    ----------
    model : Bootstrap, or as for `plot_mixture`
    columns : indices or names, optional
        By default, up to 24: those in which the components lie farthest apart.
    level : float in (0, 1)
        Of the intervals.
    standardize : bool
        Whether to measure each column from the mixture's mean, in its standard deviations.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    scene = scene_of(model.estimate if isinstance(model, Bootstrap) else model)
    if isinstance(model, Bootstrap) and model.feature_names:
        scene = replace(scene, names=model.feature_names)
    chosen = scene.most_telling(_USUAL_COLUMNS) if columns is None else scene.indices(columns)
    values = scene.means[None]  # and then any lower and upper ends
    if isinstance(model, Bootstrap):
        tails = percentiles(model, level)
        values = np.vstack([values, np.quantile(HOST.put(model.mixture.means), tails, axis=0)])
    if standardize:
        squares = scene.parameters.variances[0] + (scene.means - scene.centre) ** 2
        values = (values - scene.centre) / np.sqrt(
            np.average(squares, axis=0, weights=scene.weights)
        )

    ax, groups, count = style.axes(ax), scene.groups, len(scene.weights)
    colours, places, lines = style.palette(len(groups.names)), np.arange(len(chosen)), []
    for k, group in enumerate(groups.of_components):
        means, *ends = values[:, k, chosen]
        beside = places + 0.3 * (k - (count - 1) / 2) / count  # so that intervals do not overlap
        lines += ax.plot(beside, means, color=colours[group], marker=style.marker(group))
        if ends:
            ax.vlines(beside, ends[0], ends[1], color=colours[group])
    texts = [
        f"{groups.names[group]} ({100 * weight:.3g}%)"
        for group, weight in zip(groups.of_components, scene.weights, strict=True)
    ]
    _name_columns(ax, [scene.names[column] for column in chosen])
    style.legend_beside(ax, lines, texts, f"{groups.title} (weight)")
    measure = "Standardized mean" if standardize else "Mean"
    ax.set_ylabel(measure + f", with {100 * level:g}% interval" * isinstance(model, Bootstrap))
    ax.grid(alpha=0.3, axis="y")
    return ax


def _kind(row: dict[str, Any]) -> str:
    return f"rank {row['rank']}" if "rank" in row else row["covariance_type"]


def _absence(values: Any, top: float) -> str:
    """Why a line cannot be seen."""
    if np.isnan(values).all():
        return " (set aside)"
    return " (above)" if np.nanmin(values) > top else ""


def _mark_best(ax: Axes, best: dict[str, Any], criterion: str, sizes: list[int]) -> None:
    """Ring the best fit, and name it underneath, where no line can be."""
    k, value, top = best["n_components"], best[criterion], ax.get_ylim()[1]
    ax.set_ylim(bottom=value - 0.16 * (top - value))
    ax.scatter(k, value, 220, facecolors="none", edgecolors="black", zorder=4)
    side = "left" if k == sizes[0] else "right" if k == sizes[-1] else "center"
    name = f"{_kind(best)}, K = {k}"
    ax.annotate(name, (k, value), (0, -11), textcoords="offset points", ha=side, va="top")


def _scale_to_contenders(ax: Axes, rows: list[dict[str, Any]], criterion: str) -> None:
    """One component is often worse by thousands, which would flatten the rest."""
    values = np.sort([row[criterion] for row in rows])
    contenders = values[: max(_FEWEST_CONTENDERS, len(values) // 3)]
    span = max(contenders[-1] - values[0], _DECISIVE)
    if values[0] + 1.1 * span < values[-1]:
        ax.set_ylim(top=values[0] + 1.1 * span)


def _finish(ax: Axes, count: str, measure: str) -> None:
    ax.set(xlabel=count, ylabel=measure)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.ticklabel_format(axis="y", useOffset=False)
    ax.grid(alpha=0.3)


def _name_columns(ax: Axes, names: list[str]) -> None:
    ax.set_xticks(range(len(names)), names, parse_math=False, usetex=False)
    if sum(map(len, names)) > _LEVEL_NAME_LENGTH:
        for text in ax.get_xticklabels():
            text.set(rotation=40, ha="right", rotation_mode="anchor")
