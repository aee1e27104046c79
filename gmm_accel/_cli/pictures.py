"""The pictures that commands draw. They need no display."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .._estimators.gaussian import GaussianMixture
from .._estimators.selection import Selection
from .._extras import require
from .._files import replacing
from .reading import Rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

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
    model: GaussianMixture, selection: Selection | None, train: Rows, test: Rows | None
) -> "Figure":
    """The overview of each data set, above the mixture, its convergence and the choice of K."""
    from .. import plot
    from .._plots.rows import shown_rows
    from .._plots.style import label_axes

    sets = [train, test] if test else [train]
    names = train.names or [f"Column {number}" for number in (1, 2)]
    is_plane = train.values.shape[1] > 1
    n_strips = 1 + (len(sets) if is_plane else 0)
    figure = new_figure(14, 4.2 * n_strips)
    *overviews, bottom = figure.subfigures(n_strips, squeeze=False)[:, 0]
    for strip, rows in zip(overviews, sets, strict=False):
        shown = rows.values[shown_rows(len(rows.values))]
        shares, panels = model.predict_proba(shown).T, strip.subplots(1, 3)
        plot.plot_data_overview(
            shown, np.argmax(shares, axis=0), shares, model.means_, rows is train, ax=panels
        )
        for ax in panels:
            label_axes(ax, names[:2])
    under = [train] if is_plane else sets
    remaining = iter(bottom.subplots(1, len(under) + 1 + bool(selection)))
    for rows in under:
        ax = plot.plot_mixture(model, rows.values, sample_weight=rows.weights, ax=next(remaining))
        label_axes(ax, names[:2] if is_plane else [names[0], "Density"])
        ax.set_title(f"The mixture over the {'training' if rows is train else 'testing'} data")
    plot.plot_convergence(model, ax=next(remaining)).set_title("Convergence")
    if selection:
        plot.plot_selection(selection, ax=next(remaining)).set_title("Model selection")
    return figure
