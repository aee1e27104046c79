"""The tables and pictures that commands write, and the checks of their paths."""

import csv
import io
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .. import (
    BayesianGaussianMixture,
    Bootstrap,
    GaussianMixture,
    Merging,
    MixtureClassifier,
    Selection,
    StudentMixture,
)
from .._arrays.backends import require
from .._files import replacing
from .reading import Rows
from .reading.table import TEXT, is_number

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Estimator = GaussianMixture | StudentMixture | BayesianGaussianMixture

_FORMATS = (".png", ".jpg", ".jpeg", ".svg", ".pdf")
ROWS_AT_ONCE = 50_000
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None] = ()) -> None:
    """Refuse outputs that cannot be written, or that would overwrite an input or each other."""
    paths, sources = list(filter(None, outputs)), list(filter(None, inputs))
    for path in paths:
        folder = path.resolve().parent
        if any(_is_same(path, source) for source in sources):
            raise ValueError(f"{path} is an input, and would be overwritten. Choose another name.")
        if path.is_dir():
            raise ValueError(f"Cannot write {path}: it is a folder. Give a file's name.")
        if path.exists() and not os.access(path, os.W_OK):
            raise ValueError(f"Cannot write {path}: it is read-only.")
        if path.exists() and not path.is_file():
            continue  # a pipe or a device
        if not folder.is_dir():
            raise ValueError(f"Cannot write {path}: there is no folder {folder}.")
        if not os.access(folder, os.W_OK):
            raise ValueError(f"Cannot write {path}: its folder is read-only.")
    for first, second in combinations(paths, 2):
        if _is_same(first, second):
            raise ValueError(f"{first} is named for two outputs. Give each its own name.")


def _is_same(first: Path, second: Path) -> bool:
    both = first.exists() and second.exists()
    return first.samefile(second) if both else first.resolve() == second.resolve()


def write_csv(
    path: Path | None, names: Sequence[str], blocks: Iterable[Sequence[np.ndarray]]
) -> None:
    """Write blocks of columns under a header, to a file or else to standard output."""
    with replacing(path) if path else nullcontext(sys.stdout.buffer) as stream:
        stream.write(_lines([map(_as_text, names)]))
        for columns in blocks:
            stream.write(_lines(zip(*map(_shortest, columns), strict=True)))


def _as_text(cell: str) -> str:
    """With an apostrophe in front if a spreadsheet would otherwise run it as a formula."""
    return "'" + cell if cell.startswith(_FORMULA_STARTS) and not is_number(cell) else cell


def _shortest(column: np.ndarray) -> list[object]:
    """Values that print with no more digits than their dtype holds."""
    if column.dtype.kind == "T":
        return list(map(_as_text, column.tolist()))
    return (column.astype(str) if column.dtype == np.float32 else column).tolist()


def _lines(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


def write_labels(
    path: Path | None,
    model: Estimator,
    rows: Rows,
    classifier: MixtureClassifier | None = None,
    merging: Merging | None = None,
) -> None:
    """Each row's kept cells, its label, its probabilities, its log-density and any cluster."""
    numbers = [*range(len(model.weights_)), *[-1] * hasattr(model, "background_weight_")]
    labels = classifier.classes_.astype(str).astype(TEXT) if classifier else np.array(numbers)

    def blocks() -> Iterator[list[np.ndarray]]:
        for start in range(0, len(rows.values), ROWS_AT_ONCE):
            part = slice(start, start + ROWS_AT_ONCE)
            responsibilities = model.predict_proba(rows.values[part], **rows.seen(part))
            if classifier:
                firsts = np.cumsum(classifier.n_components_) - classifier.n_components_
                responsibilities = np.add.reduceat(responsibilities, firsts, axis=1)
            densities = model.score_samples(rows.values[part], **rows.seen(part))
            kept = [cells[part] for cells in rows.texts.values()]
            best = labels[responsibilities.argmax(axis=1)]
            clusters = [merging.predict(rows.values[part], **rows.seen(part))] if merging else []
            yield [*kept, best, *responsibilities.T, densities, *clusters]

    names = ["label", *[f"probability_{'background' if k == -1 else k}" for k in labels.tolist()]]
    names += ["log_density", *["cluster"] * bool(merging)]
    write_csv(
        path, [f"kept_{own}" if own in names else own for own in rows.texts] + names, blocks()
    )


def check_picture(path: Path) -> None:
    require("matplotlib", f"Drawing {path}")
    if path.suffix.lower() not in _FORMATS:
        raise ValueError(f"A picture's name must end in one of {', '.join(_FORMATS)}; got {path}.")


def new_figure(width: float, height: float) -> "Figure":
    """It needs no display."""
    from matplotlib.figure import Figure

    return Figure((width, height), layout="constrained")


def write_picture(path: Path, figure: "Figure") -> None:
    with replacing(path) as stream:
        figure.savefig(stream, format=path.suffix[1:].lower(), dpi=110)


def profiles_figure(model: Estimator | Bootstrap) -> "Figure":
    from .. import plot

    figure = new_figure(10, 5)
    plot.plot_profiles(model, ax=figure.subplots())
    return figure


def fit_figure(
    model: Estimator, selection: Selection | None, train: Rows, test: Rows | None
) -> "Figure":
    """A strip with the overview of each data set, then one with the fit and how it was reached."""
    from .. import plot
    from .._plots.mixture import draw
    from .._plots.projection import projected
    from .._plots.scene import scene_of
    from .._plots.style import label_axes

    sets = [train, test] if test else [train]
    scenes = [scene_of(model, rows.values, rows.weights, **rows.seen()) for rows in sets]
    if train.values.shape[1] > 2:
        views = list(map(projected, scenes))
    else:
        views = [replace(scene, names=train.names or scene.names) for scene in scenes]

    is_plane = train.values.shape[1] > 1
    n_strips = 1 + (len(sets) if is_plane else 0)
    figure = new_figure(14, 4.2 * n_strips)
    *overviews, bottom = figure.subfigures(n_strips, squeeze=False)[:, 0]
    for strip, rows, view in zip(overviews, sets, views, strict=False):
        blend = model.predict_proba(rows.values[view.shown], **rows.seen(view.shown)).T
        panels = strip.subplots(1, 3)
        points = view.jittered_rows
        plot.plot_data_overview(points, view.labels, blend, view.means, rows is train, ax=panels)
        for ax in panels:
            label_axes(ax, view.names)

    under = views[:1] if is_plane else views
    remaining = iter(bottom.subplots(1, len(under) + 1 + bool(selection)))
    for view, use in zip(under, ("training", "testing"), strict=False):
        draw(next(remaining), view).set_title(f"The mixture over the {use} data")
    plot.plot_convergence(model, ax=next(remaining)).set_title("Convergence")
    if selection:
        plot.plot_selection(selection, ax=next(remaining)).set_title("Model selection")
    return figure
