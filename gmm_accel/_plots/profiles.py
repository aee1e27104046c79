"""Each component's means across the columns, as a latent profile analysis shows them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes

from .. import Bootstrap
from .._arrays.place import HOST
from .._inference.bootstrapping import check_level
from . import style
from .scene import Model, scene_of

_USUAL_COLUMNS = 24
_LEVEL_NAME_LENGTH = 28  # of all the names together; longer ones are slanted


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
        check_level(level)
        tails = [(1 - level) / 2, (1 + level) / 2]
        values = np.vstack([values, np.quantile(HOST.put(model.mixture.means), tails, axis=0)])
    if standardize:
        centre = np.average(scene.means, axis=0, weights=scene.weights)
        squares = scene.parameters.variances[0] + (scene.means - centre) ** 2
        values = (values - centre) / np.sqrt(np.average(squares, axis=0, weights=scene.weights))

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


def _name_columns(ax: Axes, names: list[str]) -> None:
    ax.set_xticks(range(len(names)), names, parse_math=False, usetex=False)
    if sum(map(len, names)) > _LEVEL_NAME_LENGTH:
        for text in ax.get_xticklabels():
            text.set(rotation=40, ha="right", rotation_mode="anchor")
