"""A mixture over its rows: in one or two columns, in all pairs of them, or in a projection."""

from collections.abc import Sequence
from itertools import combinations, combinations_with_replacement
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse

from . import style
from .density import draw_density
from .projection import projected
from .scene import Model, Scene, scene_of

_CONTOURS = (1, 1.8), (2, 1.0)  # standard deviations, and the width of their line
_MOST_IN_LEGEND = 40  # groups, in a pairs plot
_USUAL_COLUMNS, _MOST_COLUMNS = 5, 13  # of a pairs plot
_PANEL_INCHES, _PANEL_SCALE = 2.3, 0.6
_UNCERTAINTY_KEYS = 0.0, 0.1, 0.3, 0.5  # the uncertainties whose marks the legend shows


def plot_mixture(
    model: Model,
    X: Any = None,
    *,
    columns: int | str | Sequence[int | str] | None = None,
    sample_weight: Any = None,
    error_covariance: Any = None,
    censoring: Any = None,
    color_by: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """A mixture in one or two of its columns.

    Two columns show each component's ellipses at one and two standard deviations, over the rows in
    the colours of their labels. One shows the density over a histogram.

    Parameters
    ----------
    model : fitted estimator, Mixture or Merging
        The colours of a classifier are its classes, and those of a `Merging` its clusters.
    X : rows (N, D), optional
    columns : one or two indices or names, optional
        By default, the first two.
    sample_weight : array (N,), optional
        For the histogram.
    error_covariance : array, optional
        As for `GaussianMixture.fit`; it decides the rows' labels.
    censoring : (lower, upper), optional
        As for `GaussianMixture.fit`. A censored value is an arrow that starts at its limit.
    color_by : array (N,), optional
        Each row's class, which then gives it its colour and its marker.
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> import gmm_accel as ga
    >>> from gmm_accel import plot
    >>> from sklearn.datasets import load_iris
    >>> X = load_iris().data
    >>> model = ga.GaussianMixture(3, random_state=0).fit(X)
    >>> plot.plot_mixture(model, X, columns=[2, 3]).figure.savefig("petals.png")
    """
    scene = scene_of(model, X, sample_weight, error_covariance, censoring, color_by)
    view = _in_columns(scene, range(len(scene.names))[:2] if columns is None else columns)
    return draw(style.axes(ax), view)


def plot_pairs(
    model: Model,
    X: Any = None,
    *,
    columns: Sequence[int | str] | None = None,
    sample_weight: Any = None,
    error_covariance: Any = None,
    censoring: Any = None,
    color_by: Any = None,
    figure: Figure | None = None,
) -> Figure:
    """The mixture in each pair of columns, with each column's density on the diagonal.

    Parameters
    ----------
    model, X, sample_weight, error_covariance, censoring, color_by
        As for `plot_mixture`.
    columns : 2 to 13 indices or names, optional
        By default, the five in which the components lie farthest apart.
    figure : Figure, optional
        An empty one to draw on.

    Returns
    -------
    Figure
    """
    scene = scene_of(model, X, sample_weight, error_covariance, censoring, color_by)
    chosen = scene.most_telling(_USUAL_COLUMNS) if columns is None else scene.indices(columns)
    if not 2 <= (size := len(chosen)) <= _MOST_COLUMNS:
        raise ValueError(f"A pairs plot shows 2 to {_MOST_COLUMNS} columns; got {size}.")
    if figure is None:
        from matplotlib import pyplot

        figure = pyplot.figure(figsize=[max(7, _PANEL_INCHES * size)] * 2, layout="constrained")
    panels = figure.subplots(size, size, sharex="col", squeeze=False)
    for left, low in combinations(range(size), 2):
        plane = scene.of_columns([chosen[left], chosen[low]])
        _draw_plane(style.axes(panels[low, left]), plane, scale=_PANEL_SCALE)
        panels[left, low].remove()
        if left:
            panels[low, left].sharey(panels[low, 0])
    for place, column in enumerate(chosen):
        draw_density(style.axes(panels[place, place]), scene.of_columns([column]))
        panels[place, place].set_yticks([])
    for left, low in combinations_with_replacement(range(size), 2):
        names = scene.names[chosen[left]], scene.names[chosen[low]] if low else "Density"
        style.label_axes(panels[low, left], names)
        panels[low, left].label_outer()
    _pairs_legend(figure, scene)
    return figure


def plot_projection(
    model: Model, X: Any = None, *, error_covariance: Any = None, censoring: Any = None,
    color_by: Any = None, ax: Axes | None = None,
) -> Axes:  # fmt: skip
    """The mixture and its rows in the plane that best separates the components.

    A unit of each axis is one standard deviation within the components.

    Parameters
    ----------
    model, X, error_covariance, censoring, color_by, ax
        As for `plot_mixture`. A missing value is drawn at its component's mean.

    Returns
    -------
    Axes
    """
    scene = scene_of(model, X, None, error_covariance, censoring, color_by)
    if len(scene.names) < 2:
        raise ValueError("The mixture has one column, and this plot shows two. Use plot_mixture.")
    plane = projected(scene)
    return draw(style.axes(ax), plane)


def plot_uncertainty(
    model: Model,
    X: Any,
    *,
    columns: int | str | Sequence[int | str] | None = None,
    error_covariance: Any = None,
    censoring: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Each row's uncertainty: one minus the probability of its likeliest group.

    In a plane, the less certain rows are the larger. For one column, uncertainty is the height.

    Parameters
    ----------
    model, error_covariance, censoring, ax
        As for `plot_mixture`. The groups are the components, or the classes or clusters.
    X : rows (N, D)
    columns : one or two indices or names, optional
        By default, all of one or two columns, and otherwise the plane of `plot_projection`.

    Returns
    -------
    Axes
    """
    if X is None:
        raise ValueError("plot_uncertainty shows rows, so it needs X.")
    scene = scene_of(model, X, None, error_covariance, censoring)
    uncertainty, width = scene.uncertainty(), len(scene.names)
    if columns is None and width > 2:
        view = projected(scene)
    else:
        view = _in_columns(scene, range(width) if columns is None else columns)
    ax, groups = style.axes(ax), view.groups
    colours = style.with_background(len(groups.names))[groups.of_rows]
    if len(view.names) == 1:
        style.draw_points(ax, np.c_[view.jittered_rows, uncertainty], colours, groups.of_rows)
    else:
        order = np.argsort(uncertainty, kind="stable")
        x, y = view.jittered_rows[order].T
        scale = min(1.0, (1000 / len(order)) ** 0.5)
        ax.scatter(x, y, _area(uncertainty[order], scale), colours[order], alpha=0.7, linewidths=0)
        _draw_components(ax, view, contours=_CONTOURS[1:])
        keys = [style.dot(_area(value, scale)) for value in _UNCERTAINTY_KEYS]
        style.legend_beside(ax, keys, list(map(str, _UNCERTAINTY_KEYS)), "Uncertainty")
    style.label_axes(ax, [*view.names, "Uncertainty"])
    return ax


def _area(uncertainty: Any, scale: float) -> Any:
    """Of a row's mark, in square points."""
    return scale * (6 + 240 * uncertainty)


def _in_columns(scene: Scene, columns: Any) -> Scene:
    if len(chosen := scene.indices(columns)) not in (1, 2):
        raise ValueError(f"columns must name one or two columns; got {len(chosen)}.")
    return scene.of_columns(chosen)


def draw(ax: Axes, scene: Scene) -> Axes:
    """A scene of one or two columns, with its labels."""
    if len(scene.names) == 1:
        draw_density(ax, scene)
    else:
        _draw_plane(ax, scene)
    if not (groups := scene.groups).are_components:
        style.legend_beside(ax, style.keys(len(groups.names))[:-1], groups.names, groups.title)
    elif len(scene.names) == 1:
        ax.legend(frameon=False, fontsize="small", markerscale=0.7)
    style.label_axes(ax, [*scene.names, "Density"])
    return ax


def _draw_plane(ax: Axes, scene: Scene, *, scale: float = 1.0) -> None:
    """`scale` shrinks the marks, for a small panel."""
    groups, colours = scene.groups, style.with_background(len(scene.groups.names))
    if len(scene.rows):
        labels = groups.of_rows
        style.draw_points(ax, scene.jittered_rows, colours[labels], labels, scale, scene.censored)
    _draw_components(ax, scene, scale)


def _draw_components(ax: Axes, scene: Scene, scale: float = 1.0, contours: Any = _CONTOURS) -> None:
    groups = scene.groups
    colours = style.with_background(len(groups.names))[groups.of_components]
    variances, directions = np.linalg.eigh(scene.matrices)
    angles = np.degrees(np.arctan2(directions[:, 1, 0], directions[:, 0, 0]))
    for deviations, line in contours:
        diameters = 2 * _radii(scene, deviations)[:, None] * np.sqrt(variances.clip(0))
        for k, strength in enumerate(_strengths(scene)):
            ellipse = Ellipse(scene.means[k], *diameters[k], angle=angles[k], fill=False, zorder=2)
            ellipse.set(edgecolor=0.75 * colours[k], linewidth=line * scale, alpha=strength)
            ax.add_patch(ellipse)
    style.draw_centres(ax, scene.means, scale, groups.centre_texts)


def _radii(scene: Scene, deviations: float) -> np.ndarray:
    """The distance (K,) that holds as much of a component as `deviations` do of a normal."""
    if (dof := scene.dof) is None:
        return np.full(len(scene.weights), deviations)
    return np.sqrt(dof[0] * np.expm1(deviations**2 / dof[0]))


def _strengths(scene: Scene) -> list[float]:
    """Opacities. A light component without rows is faint, such as a Bayesian fit's unused ones."""
    is_held = np.isin(np.arange(len(scene.weights)), scene.labels)
    return np.where(style.is_rare(scene.weights) & ~is_held, 0.3, 1.0).tolist()


def _pairs_legend(figure: Figure, scene: Scene) -> None:
    groups, title, texts = scene.groups, scene.groups.title, list(scene.groups.names)
    if groups.are_components:
        title += " (weight)"
        texts = [f"{k} ({100 * weight:.3g}%)" for k, weight in enumerate(scene.weights)]
        if uniform := scene.parameters.background:
            texts.append(f"Background ({100 * uniform.weight[0]:.3g}%)")
    if len(texts) <= _MOST_IN_LEGEND:
        legend = figure.legend(
            style.keys(len(groups.names))[: len(texts)], ["-"] * len(texts), loc="upper right",
            title=title, ncols=1 + (len(texts) > 10), frameon=False,
        )  # fmt: skip
        style.fill_in(legend, texts)
