"""The pictures that commands draw. They need no display."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .. import Selection
from .._arrays.backends import require
from .._files import replacing
from .reading.choosing import Rows
from .saved import Estimator

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from .._plots.scene import Scene

_FORMATS = (".png", ".jpg", ".jpeg", ".svg", ".pdf")


def check_picture(path: Path) -> None:
    require("matplotlib", "plot", f"Drawing {path}")
    if path.suffix.lower() not in _FORMATS:
        raise ValueError(f"A picture's name must end in one of {', '.join(_FORMATS)}; got {path}.")


def new_figure(width: float, height: float) -> "Figure":
    from matplotlib.figure import Figure

    return Figure((width, height), layout="constrained")


def write_picture(path: Path, figure: "Figure") -> None:
    with replacing(path) as stream:
        figure.savefig(stream, format=path.suffix[1:].lower(), dpi=110)


def fit_figure(
    model: Estimator, selection: Selection | None, train: Rows, test: Rows | None
) -> "Figure":
    """The overview of each data set, above the mixture, its convergence and the choice of K."""
    from .. import plot
    from .._plots.mixture import draw

    sets = [train, test] if test else [train]
    views = [_view(model, rows, train.names) for rows in sets]
    is_plane = train.values.shape[1] > 1
    n_strips = 1 + (len(sets) if is_plane else 0)
    figure = new_figure(14, 4.2 * n_strips)
    *overviews, bottom = figure.subfigures(n_strips, squeeze=False)[:, 0]
    for strip, rows, view in zip(overviews, sets, views, strict=False):
        _overview(strip.subplots(1, 3), model, rows, view, is_train=rows is train)
    under = views[:1] if is_plane else views
    remaining = iter(bottom.subplots(1, len(under) + 1 + bool(selection)))
    for view, use in zip(under, ("training", "testing"), strict=False):
        draw(next(remaining), view).set_title(f"The mixture over the {use} data")
    plot.plot_convergence(model, ax=next(remaining)).set_title("Convergence")
    if selection:
        plot.plot_selection(selection, ax=next(remaining)).set_title("Model selection")
    return figure


def _view(model: Estimator, rows: Rows, names: list[str] | None) -> "Scene":
    """The rows in their own one or two columns, or else in the plane that separates best."""
    from .._plots.projection import projected
    from .._plots.scene import scene_of

    scene = scene_of(model, rows.values, rows.weights, **rows.seen())
    return projected(scene) if len(scene.names) > 2 else replace(scene, names=names or scene.names)


def _overview(
    panels: np.ndarray, model: Estimator, rows: Rows, view: "Scene", *, is_train: bool
) -> None:
    from .. import plot
    from .._plots.style import label_axes

    responsibilities = model.predict_proba(rows.values[view.shown], **rows.seen(view.shown)).T
    plot.plot_data_overview(
        view.rows, view.labels, responsibilities, view.means, is_train, ax=panels
    )
    for ax in panels:
        label_axes(ax, view.names)
