"""The colours, marks and labels that every plot shares."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.markers import MarkerStyle
from matplotlib.patheffects import withStroke

NEUTRAL = "#666666"
HALO = [withStroke(linewidth=3, foreground="white")]

# Okabe and Ito's colours, which stay distinct under the common colour blindnesses, and then
# twelve that lie far from those, from each other and from the background's grey.
_DISTINCT = (
    "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#000000",
    "#7B1FA2", "#7CD13B", "#8B1A1A", "#FF2FD0", "#2BE0D0", "#1A237E", "#7A7A12", "#F01E4B",
    "#B49CFF", "#14532D", "#FFB3A0", "#3D4BFF",
)  # fmt: skip
_BACKGROUND = 0.66, 0.66, 0.66
_MARKERS = "os^DvP<X>*p"
_LEGEND_ROWS = 18
_RARE_SHARE = 0.1  # of an even share


def palette(n_colours: int) -> np.ndarray:
    """RGB colours (K, 3). Past twenty they come from turbo, with neighbours kept apart."""
    golden = np.arange(max(n_colours - len(_DISTINCT), 0)) * (np.sqrt(5) - 1) / 2 % 1
    more = colormaps["turbo"](np.linspace(0.03, 0.97, len(golden))[golden.argsort().argsort()])
    return np.vstack([to_rgba_array(_DISTINCT), more])[:n_colours, :3]


def with_background(n_components: int) -> np.ndarray:
    """The palette and then grey, which the label -1 picks."""
    return np.vstack([palette(n_components), _BACKGROUND])


def marker(group: int) -> str:
    """So that colour is not the only clue to a group."""
    return _MARKERS[max(group, 0) % len(_MARKERS)]


def is_rare(sizes: np.ndarray) -> np.ndarray:
    return sizes < _RARE_SHARE * sizes.mean()


def axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot  # it picks a window system, which given axes do not need

    return pyplot.gca()


def draw_points(
    ax: Axes, points: np.ndarray, colours: Any, labels: np.ndarray | None = None, scale: float = 1.0
) -> None:
    """Points (N, 2), smaller and fainter the more there are. A rare label's stand out, on top."""
    crowding = max(len(points), 1) / 1000
    size, alpha = np.clip(14 / crowding**0.6, 2, 26), np.clip(0.8 / crowding**0.2, 0.3, 0.85)
    if labels is not None:
        _, groups, counts = np.unique(labels, return_inverse=True, return_counts=True)
        rare = is_rare(counts)[groups] & (labels >= 0)
        order = np.argsort(rare, kind="stable")
        points, colours, labels, rare = points[order], colours[order], labels[order], rare[order]
        size, alpha = np.where(rare, max(size, 14), size), np.where(rare, 1, alpha)
    x, y = points.T
    drawn = ax.scatter(
        x, y, size * scale, color=colours, alpha=alpha, linewidths=0, rasterized=crowding > 5
    )
    if labels is not None and len(labels):  # one collection, so that no group covers the others
        styles = {shape: MarkerStyle(shape) for shape in _MARKERS}
        paths = {
            key: own.get_path().transformed(own.get_transform()) for key, own in styles.items()
        }
        drawn.set_paths([paths[marker(int(label))] for label in labels])


def legend_beside(ax: Axes, handles: Sequence[Artist], texts: Sequence[str], title: str) -> None:
    """To the right of the axes, where it covers nothing."""
    legend = ax.legend(
        handles, ["-"] * len(texts), title=title, loc="upper left", bbox_to_anchor=(1, 1),
        ncols=1 + (len(texts) - 1) // _LEGEND_ROWS, fontsize="small", frameon=False,
    )  # fmt: skip
    fill_in(legend, texts)
    if not ax.figure.figure.get_layout_engine():
        _make_room(ax, legend)


def _make_room(ax: Axes, legend: Legend) -> None:
    """Shrink the axes by the legend, and by any labels that would fall below the figure."""
    box, to_figure = ax.get_position(), ax.figure.transSubfigure.inverted()
    beside = min(legend.get_window_extent().transformed(to_figure).width, box.width / 2)
    labels = ax.xaxis.get_tightbbox()
    below = np.clip(0.01 - labels.transformed(to_figure).y0 if labels else 0, 0, box.height / 2)
    ax.set_position((box.x0, box.y0 + below, box.width - beside, box.height - below))


def fill_in(legend: Legend, texts: Sequence[str]) -> None:
    """Classes are users' text: mathtext must not read them, nor an underscore hide them."""
    legend.get_title().set(parse_math=False, usetex=False)
    for entry, text in zip(legend.get_texts(), texts, strict=True):
        entry.set(text=text, parse_math=False, usetex=False)


def keys(n_groups: int) -> list[Line2D]:
    """Each group's colour and marker, for a legend, and then the background's."""
    colours = with_background(n_groups)
    return [
        Line2D([], [], color=colours[group], marker=marker(group), linestyle="")
        for group in [*range(n_groups), -1]
    ]


def label_axes(ax: Axes, names: Sequence[str]) -> None:
    """Column names are users' text, so neither mathtext nor TeX may read them."""
    ax.set_xlabel(names[0], parse_math=False, usetex=False)
    ax.set_ylabel(names[1], parse_math=False, usetex=False)
