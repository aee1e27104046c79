"""A fitted mixture over its rows, in one or two columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Ellipse
from scipy import stats

from . import style
from .centres import draw_centres
from .scene import Model, Scene, scene_of

_MOST_IN_LEGEND = 8
_CONTOURS = (1, 1.8), (2, 1.0)  # standard deviations, and the width of their line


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


def draw(ax: Axes, scene: Scene) -> Axes:
    """A scene of one or two columns, with its labels."""
    if len(scene.names) == 1:
        draw_density(ax, scene)
    else:
        draw_plane(ax, scene)
    if not (groups := scene.groups).are_components:
        style.legend_beside(ax, style.keys(len(groups.names))[:-1], groups.names, groups.title)
    elif len(scene.names) == 1:
        ax.legend(frameon=False, fontsize="small")
    style.label_axes(ax, [*scene.names, "Density"])
    return ax


def draw_plane(ax: Axes, scene: Scene, *, scale: float = 1.0) -> None:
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
    draw_centres(ax, scene.means, scale, groups.centre_texts)


def _radii(scene: Scene, deviations: float) -> np.ndarray:
    """The distance (K,) that holds as much of a component as `deviations` do of a normal."""
    if (dof := scene.dof) is None:
        return np.full(len(scene.weights), deviations)
    return np.sqrt(dof[0] * np.expm1(deviations**2 / dof[0]))


def _strengths(scene: Scene) -> list[float]:
    """A light component that is no row's label fades, as a Bayesian fit's surplus ones should."""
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


def draw_density(ax: Axes, scene: Scene) -> None:
    values = scene.rows[:, 0]
    colours = style.with_background(len(scene.groups.names))[scene.groups.of_components]
    if (seen := np.isfinite(values)).any():
        _draw_histogram(ax, scene, seen)
    means, deviations = scene.means, np.sqrt(scene.matrices[:, 0])  # (K, 1)
    # Every component has points of its own on the grid, so a narrow one is not stepped over.
    near = means + deviations * np.linspace(-3.5, 3.5, 81)
    ends = np.append(near, values[seen])
    grid = np.union1d(near, np.linspace(ends.min(), ends.max(), 400))
    dof, uniform = scene.dof, scene.parameters.background
    bell = stats.norm(means, deviations) if dof is None else stats.t(dof.T, means, deviations)
    parts = scene.weights[:, None] * bell.pdf(grid)  # (K, grid)
    level = uniform.weight[0] * np.exp(uniform.log_density[0]) if uniform else 0.0
    ax.plot(grid, parts.sum(axis=0) + level, color="black", linewidth=2.2, label="Mixture")
    for k, colour in enumerate(colours):
        label = f"Component {k}" if len(colours) <= _MOST_IN_LEGEND else None
        ax.plot(grid, parts[k], color=colour, linewidth=1.5, label=label)
    if uniform:
        ax.axhline(level, color=style.NEUTRAL, linestyle="--", linewidth=1, label="Background")
    # A rare component's curve lies flat on the axis, so a rug shows where its rows are.
    if (rare := np.isin(scene.labels, np.flatnonzero(style.is_rare(scene.weights))) & seen).any():
        rug = {"color": colours[scene.labels[rare]], "transform": ax.get_xaxis_transform()}
        ax.scatter(values[rare], np.full(rare.sum(), 0.025), 80, marker="|", zorder=3, **rug)
    ax.set_ylim(bottom=0)
