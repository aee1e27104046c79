"""A mixture over its rows: in one or two columns, in all pairs of them, or in a projection."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations, combinations_with_replacement
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse
from scipy import stats
from scipy.spatial.distance import cdist
from scipy.special import erf

from . import style
from .scene import Model, Scene, scene_of

_CONTOURS = (1, 1.8), (2, 1.0)  # standard deviations, and the width of their line
_MOST_NAMED_CURVES, _MOST_IN_LEGEND = 8, 40  # in the legends of a density and of a pairs plot
_USUAL_COLUMNS, _MOST_COLUMNS = 5, 13  # of a pairs plot
_PANEL_INCHES, _PANEL_SCALE = 2.3, 0.6
_MOST_SEARCHED = 256  # directions for a projection; each component needs a matrix of this width
_SHAPE_WEIGHT = 1e-3  # small, so that the covariances matter only where the means do not differ
_NAMES = ["Separating direction 1", "Separating direction 2"]


def plot_mixture(
    model: Model,
    X: Any = None,
    *,
    columns: int | str | Sequence[int | str] | None = None,
    sample_weight: Any = None,
    error_covariance: Any = None,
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
    columns : one or two indices or names
        By default, the first two.
    sample_weight : array (N,), optional
        For the histogram.
    error_covariance : array, optional
        As for `GaussianMixture.fit`; it decides the rows' labels.
    color_by : array (N,), optional
        Each row's class, which then gives it its colour and its marker.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    scene = scene_of(model, X, sample_weight, error_covariance, color_by=color_by)
    chosen = scene.indices(range(len(scene.names))[:2] if columns is None else columns)
    if len(chosen) not in (1, 2):
        raise ValueError(f"columns must name one or two columns; got {len(chosen)}.")
    return draw(style.axes(ax), scene.of_columns(chosen))


def plot_pairs(
    model: Model,
    X: Any = None,
    *,
    columns: Sequence[int | str] | None = None,
    sample_weight: Any = None,
    error_covariance: Any = None,
    color_by: Any = None,
    figure: Figure | None = None,
) -> Figure:
    """The mixture in each pair of columns, with each column's density on the diagonal.

    Parameters
    ----------
    model, X, sample_weight, error_covariance, color_by
        As for `plot_mixture`.
    columns : 2 to 13 indices or names
        By default, the five in which the components lie farthest apart.
    figure : Figure, optional
        An empty one to draw on.

    Returns
    -------
    Figure
    """
    scene = scene_of(model, X, sample_weight, error_covariance, color_by=color_by)
    chosen = scene.most_telling(_USUAL_COLUMNS) if columns is None else scene.indices(columns)
    if not 2 <= (size := len(chosen)) <= _MOST_COLUMNS:
        raise ValueError(f"A pairs plot shows 2 to {_MOST_COLUMNS} columns; got {size}.")
    if figure is None:
        from matplotlib import pyplot

        figure = pyplot.figure(figsize=[max(7, _PANEL_INCHES * size)] * 2, layout="constrained")
    panels = figure.subplots(size, size, sharex="col", squeeze=False)
    for left, low in combinations(range(size), 2):
        plane = scene.of_columns([chosen[left], chosen[low]])
        _draw_plane(panels[low, left], plane, scale=_PANEL_SCALE)
        panels[left, low].remove()
        if left:
            panels[low, left].sharey(panels[low, 0])
    for place, column in enumerate(chosen):
        _draw_density(panels[place, place], scene.of_columns([column]))
        panels[place, place].set_yticks([])
    for left, low in combinations_with_replacement(range(size), 2):
        names = scene.names[chosen[left]], scene.names[chosen[low]] if low else "Density"
        style.label_axes(panels[low, left], names)
        panels[low, left].label_outer()
    _pairs_legend(figure, scene)
    return figure


def plot_projection(
    model: Model, X: Any = None, *, error_covariance: Any = None, color_by: Any = None,
    ax: Axes | None = None,
) -> Axes:  # fmt: skip
    """The mixture and its rows in the plane that best separates the components.

    A unit of each axis is one standard deviation within the components.

    Parameters
    ----------
    model, X, error_covariance, color_by, ax
        As for `plot_mixture`. A missing value is drawn at its component's mean.

    Returns
    -------
    Axes
    """
    scene = scene_of(model, X, error_covariance=error_covariance, color_by=color_by)
    if len(scene.names) < 2:
        raise ValueError("The mixture has one column, and this plot shows two. Use plot_mixture.")
    plane = projected(scene)
    return draw(style.axes(ax), plane)


def draw(ax: Axes, scene: Scene) -> Axes:
    """A scene of one or two columns, with its labels."""
    if len(scene.names) == 1:
        _draw_density(ax, scene)
    else:
        _draw_plane(ax, scene)
    if not (groups := scene.groups).are_components:
        style.legend_beside(ax, style.keys(len(groups.names))[:-1], groups.names, groups.title)
    elif len(scene.names) == 1:
        ax.legend(frameon=False, fontsize="small")
    style.label_axes(ax, [*scene.names, "Density"])
    return ax


def _draw_plane(ax: Axes, scene: Scene, *, scale: float = 1.0) -> None:
    """`scale` shrinks the marks, for a small panel."""
    groups, colours = scene.groups, style.with_background(len(scene.groups.names))
    if len(scene.rows):
        style.draw_points(ax, scene.rows, colours[groups.of_rows], groups.of_rows, scale)
    colours = colours[groups.of_components]
    variances, directions = np.linalg.eigh(scene.matrices)
    angles = np.degrees(np.arctan2(directions[:, 1, 0], directions[:, 0, 0]))
    for deviations, line in _CONTOURS:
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


def _draw_histogram(ax: Axes, scene: Scene, seen: np.ndarray) -> None:
    """In grey, or stacked by class or cluster."""
    groups, values, weights = scene.groups, scene.rows[seen, 0], scene.row_weights[seen]
    bins = int(np.clip(2 * np.sqrt(len(values)), 10, 120))
    of_rows = np.full(len(values), -1) if groups.are_components else groups.of_rows[seen]
    parts = [of_rows == group for group in np.unique(of_rows)]
    colours = 0.55 + 0.45 * style.with_background(len(groups.names))[np.unique(of_rows)]
    ax.hist(
        [values[part] for part in parts], bins, weights=[weights[part] for part in parts],
        density=True, stacked=True, color=list(colours),
    )  # fmt: skip


def _draw_density(ax: Axes, scene: Scene) -> None:
    values = scene.rows[:, 0]
    colours = style.with_background(len(scene.groups.names))[scene.groups.of_components]
    if (seen := np.isfinite(values)).any():
        _draw_histogram(ax, scene, seen)
    means, deviations = scene.means, np.sqrt(scene.matrices[:, 0])  # (K, 1)
    # Every component has points of its own on the grid, so that a narrow one is not missed.
    near = means + deviations * np.linspace(-3.5, 3.5, 81)
    ends = np.append(near, values[seen])
    grid = np.union1d(near, np.linspace(ends.min(), ends.max(), 400))
    dof, uniform = scene.dof, scene.parameters.background
    bell = stats.norm(means, deviations) if dof is None else stats.t(dof.T, means, deviations)
    parts = scene.weights[:, None] * bell.pdf(grid)  # (K, grid)
    level = uniform.weight[0] * np.exp(uniform.log_density[0]) if uniform else 0.0
    ax.plot(grid, parts.sum(axis=0) + level, color="black", linewidth=2.2, label="Mixture")
    for k, colour in enumerate(colours):
        label = f"Component {k}" if len(colours) <= _MOST_NAMED_CURVES else None
        ax.plot(grid, parts[k], color=colour, linewidth=1.5, label=label)
    if uniform:
        ax.axhline(level, color=style.NEUTRAL, linestyle="--", linewidth=1, label="Background")
    # A rare component's curve lies flat on the axis, so a rug shows where its rows are.
    if (rare := np.isin(scene.labels, np.flatnonzero(style.is_rare(scene.weights))) & seen).any():
        rug = {"color": colours[scene.labels[rare]], "transform": ax.get_xaxis_transform()}
        ax.scatter(values[rare], np.full(rare.sum(), 0.025), 80, marker="|", zorder=3, **rug)
    ax.set_ylim(bottom=0)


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


def projected(scene: Scene) -> Scene:
    """Discriminant analysis with the pair weights of Loog, Duin and Haeb-Umbach (2001).

    Fisher's criterion uses both axes for groups that are far apart anyway. These weights favour
    pairs that could be confused, and count a rare component like any other.
    """
    rows = np.where(np.isnan(scene.rows), scene.means[scene.labels], scene.rows) - scene.centre
    centred = scene.parameters.replace(means=scene.parameters.means - scene.centre)
    scene = replace(scene, parameters=centred, rows=rows)
    basis = _basis(scene)
    own = replace(scene, rows=rows[:0]).along(basis, [""] * basis.shape[1])
    variances, axes = np.linalg.eigh(np.average(own.matrices, axis=0, weights=own.weights))
    whitening = axes / np.sqrt(variances.clip(1e-12 * variances[-1]))
    means, matrices = own.means @ whitening, whitening.T @ own.matrices @ whitening
    distances = cdist(means, means).clip(1e-6)
    pairs = erf(distances / np.sqrt(8)) / distances**2 * (distances > 1e-6)
    between = means.T @ (np.diag(pairs.sum(axis=1)) - pairs) @ means
    unlike = matrices - np.eye(len(variances))
    shapes = np.average(unlike @ unlike, axis=0, weights=own.weights)
    # If the covariances do not differ either, the widest directions are chosen.
    widths = np.diag(variances / variances[-1])
    best = np.linalg.eigh(between + _SHAPE_WEIGHT * (shapes + _SHAPE_WEIGHT * widths))[1][:, :-3:-1]
    return scene.along(basis @ whitening @ best, _NAMES)


def _basis(scene: Scene) -> np.ndarray:
    """Directions (D, M) to search: all, or for wide rows those of the means and two columns."""
    deviations = np.sqrt(scene.within)
    if len(deviations) <= _MOST_SEARCHED:
        return np.diag(1 / deviations)
    offsets = (scene.means - scene.means.mean(axis=0)) / deviations
    spanning = np.vstack([offsets, np.eye(2, len(deviations))])
    return np.linalg.svd(spanning, full_matrices=False)[2][:_MOST_SEARCHED].T / deviations[:, None]
