"""Every pair of columns in one figure."""

from collections.abc import Sequence
from itertools import combinations, combinations_with_replacement
from typing import Any

from matplotlib.figure import Figure

from . import style
from .mixture import draw_density, draw_plane
from .scene import Model, Scene, scene_of

_USUAL_COLUMNS, _MOST_COLUMNS, _MOST_IN_LEGEND = 5, 13, 40
_PANEL_INCHES, _PANEL_SCALE = 2.3, 0.6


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
        draw_plane(panels[low, left], plane, scale=_PANEL_SCALE)
        panels[left, low].remove()
        if left:
            panels[low, left].sharey(panels[low, 0])
    for place, column in enumerate(chosen):
        draw_density(panels[place, place], scene.of_columns([column]))
        panels[place, place].set_yticks([])
    for left, low in combinations_with_replacement(range(size), 2):
        names = scene.names[chosen[left]], scene.names[chosen[low]] if low else "Density"
        style.label_axes(panels[low, left], names)
        panels[low, left].label_outer()
    _legend(figure, scene)
    return figure


def _legend(figure: Figure, scene: Scene) -> None:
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
