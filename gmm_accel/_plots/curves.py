"""Line plots: the likelihood by iteration, criteria and entropies by K, and means by column."""

from collections.abc import Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator, MaxNLocator

from .. import BayesianGaussianMixture, Bootstrap, GaussianMixtureModel, Merging, Selection
from .._arrays.place import HOST
from .._arrays.validation import check_choice
from .._fit.selection import CRITERIA
from .._inference.bootstrapping import percentiles
from .._model.covariance import covariance_type_named
from . import style
from .scene import Model, scene_of

# The axis of a criterion is nearly linear over at least this many of the best fits, and this range.
_FEWEST_CONTENDERS = 4
_DECISIVE = 20.0  # twice the difference in BIC that is usually called very strong evidence
_ROOM_BELOW = 0.16  # of the height of the lines, for the name of the ringed point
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

    The axis is linear among the best fits and logarithmic far above them, so that every fit shows.
    A fit that failed leaves a gap. One column has two lines, for equal and for unequal variances.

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
    is_one_column = getattr(selection.best, "n_features_in_", None) == 1
    line_of = _variances if is_one_column else _kind
    names = list(dict.fromkeys(map(line_of, valid)))
    sizes = sorted({row["n_components"] for row in selection.table})
    ranked = sorted(valid, key=itemgetter(criterion))
    ax, best = style.axes(ax), ranked[0]
    lines: list[Any] = []
    for index, (name, colour) in enumerate(zip(names, style.palette(len(names)), strict=True)):
        # Where several types share a line, the best at each K comes last, and so is kept.
        own = {row["n_components"]: row[criterion] for row in ranked[::-1] if line_of(row) == name}
        values, is_best = [own.get(size, np.nan) for size in sizes], name == line_of(best)
        look = {"linewidth": 2.2, "markersize": 7, "zorder": 3} if is_best else {"linewidth": 1.1}
        lines += ax.plot(sizes, values, color=colour, marker=style.marker(index), label=name)
        lines[-1].set(**{"markersize": 5, **look})
    _finish(ax, "Components", f"{criterion.upper()} (lower is better; uneven scale)")
    _scale_to_contenders(ax, np.array([row[criterion] for row in ranked]))
    k = best["n_components"]
    side = "left" if k == sizes[0] else "right" if k == sizes[-1] else "center"
    _ring(ax, (k, best[criterion]), f"{_kind(best)}, K = {k}", side)
    style.legend_beside(ax, lines, names, "Variances" if is_one_column else "Covariance")
    return ax


def plot_merging(merging: Merging, *, ax: Axes | None = None) -> Axes:
    """The entropy by the number of clusters from `merge_components`, with the suggestion ringed.

    A steep segment joins clusters that overlap, and a level one joins clusters that are separate.

    Parameters
    ----------
    merging : Merging
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    if not isinstance(merging, Merging):
        raise TypeError(f"Give it the result of merge_components; got {type(merging).__name__}.")
    ax, entropies, count = style.axes(ax), merging.entropies, merging.n_clusters
    counts = range(1, len(entropies) + 1)
    ax.plot(counts, entropies, marker="o", markersize=5, color=style.palette(1)[0])
    _finish(ax, "Clusters", "Total entropy of the responsibilities")
    ax.set_ylim(np.array([-_ROOM_BELOW, 1.05]) * max(entropies[-1], 1))
    _ring(ax, (count, entropies[count - 1]), "suggested", "left")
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
    level : float in (0, 1), default 0.95
        Of the intervals.
    standardize : bool, default True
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


def _variances(row: dict[str, Any]) -> str:
    """All that a covariance type decides for one column."""
    kind = covariance_type_named(row["covariance_type"])
    return "equal" if kind.n_parameters(2, 1) == 1 else "unequal"


def _ring(ax: Axes, point: tuple[int, float], name: str, side: str) -> None:
    """Ring a point, and name it underneath. `side` is the name's horizontal alignment."""
    ax.scatter(*point, 220, facecolors="none", edgecolors="black", zorder=4)
    ax.annotate(name, point, (0, -11), textcoords="offset points", ha=side, va="top")


def _scale_to_contenders(ax: Axes, rising: np.ndarray) -> None:
    """One component is often worse by thousands, and a linear axis would flatten the rest."""
    best, contenders = rising[0], rising[: max(_FEWEST_CONTENDERS, len(rising) // 3)]
    unit = max(np.ptp(contenders) / 2, _DECISIVE)

    def height(value: Any) -> Any:
        return np.arcsinh((value - best) / unit)

    def value_at(height: Any) -> Any:
        return best + unit * np.sinh(height)

    top = max(height(rising[-1]), 1)
    ax.set_yscale("function", functions=(height, value_at))
    ax.set_ylim(value_at(-_ROOM_BELOW * top), value_at(1.05 * top))
    ticks = value_at(np.linspace(0, top, 7))
    steps = 10 ** np.floor(np.log10(np.gradient(ticks) / 2))  # to which each tick is rounded
    ax.yaxis.set_major_locator(FixedLocator(np.round(ticks / steps) * steps))
    ax.yaxis.set_major_formatter("{x:,.0f}")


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
