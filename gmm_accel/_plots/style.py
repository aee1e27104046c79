"""The colours, points, centres, legends and labels that the plots share."""

from collections.abc import Sequence
from functools import cache
from itertools import product
from typing import Any
from weakref import WeakSet

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.markers import MarkerStyle
from matplotlib.path import Path
from matplotlib.patheffects import withStroke

NEUTRAL = "#666666"
_HALO = [withStroke(linewidth=3, foreground="white")]

# Okabe and Ito's colours, which stay distinct under the common colour blindnesses, and then
# twelve that lie far from those, from each other and from the background's grey.
_DISTINCT = (
    "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#000000",
    "#7B1FA2", "#7CD13B", "#8B1A1A", "#FF2FD0", "#2BE0D0", "#1A237E", "#7A7A12", "#F01E4B",
    "#B49CFF", "#14532D", "#FFB3A0", "#3D4BFF",
)  # fmt: skip
_BACKGROUND = 0.66, 0.66, 0.66
_MARKERS = "os^DvP<X>*p"
# The outline of an arrow from the origin to 1, in the complex plane and in widths of a marker.
_ARROW = 2.2 * np.array([0.08j, 0.55 + 0.08j, 0.55 + 0.25j, 1, 0.55 - 0.25j, 0.55 - 0.08j, -0.08j])
_LEGEND_ROWS = 18
_RARE_SHARE = 0.1  # a group is rare under this fraction of the mean group's size
_MOST_NUMBERED = 40  # with more centres, their texts are left out
# The places that a centre's text may take: directions, and distances in heights of the text.
_ANGLES = np.radians([45, 135, -45, -135, 90, 0, 180, -90])
_RINGS = (0.5, 1.5, 2.5, 3.5, 4.5)
_DRAWN_ON: WeakSet[Axes] = WeakSet()  # the axes that have passed through `axes`


def palette(n_colours: int) -> np.ndarray:
    """RGB colours (K, 3). Past twenty they come from turbo, with neighbours kept apart."""
    golden = np.arange(max(n_colours - len(_DISTINCT), 0)) * (np.sqrt(5) - 1) / 2 % 1
    more = colormaps["turbo"](np.linspace(0.03, 0.97, len(golden))[golden.argsort().argsort()])
    return np.vstack([to_rgba_array(_DISTINCT), more])[:n_colours, :3]


def with_background(n_components: int) -> np.ndarray:
    """The palette and then grey, so that the label -1 is grey."""
    return np.vstack([palette(n_components), _BACKGROUND])


def marker(group: int) -> str:
    """So that colour is not the only clue to a group."""
    return _MARKERS[max(group, 0) % len(_MARKERS)]


def arrow(right: float, up: float) -> Path:
    """A marker that starts at its point, and has this direction."""
    outline = _ARROW * np.exp(1j * np.arctan2(up, right))
    return Path(np.c_[outline.real, outline.imag])


def dot(area: float) -> Line2D:
    """For a legend of sizes."""
    return Line2D([], [], color=NEUTRAL, marker="o", markersize=area**0.5, mew=0, linestyle="")


def is_rare(sizes: np.ndarray) -> np.ndarray:
    return sizes < _RARE_SHARE * sizes.mean()


def axes(ax: Axes | None) -> Axes:
    """The given axes, or the current ones, or a new figure's if those hold one of these plots.

    It remembers the axes that it returns, so every panel that is drawn on must pass through it.
    """
    if ax is None:
        from matplotlib import pyplot  # imported late, since it starts a window system

        ax = pyplot.gca() if pyplot.get_fignums() else None
        if ax is None or (ax in _DRAWN_ON and ax.has_data()):
            ax = pyplot.figure(layout="constrained").add_subplot()
    _DRAWN_ON.add(ax)
    return ax


def draw_points(
    ax: Axes, points: np.ndarray, colours: Any, labels: np.ndarray | None = None,
    scale: float = 1.0, censored: np.ndarray | None = None,
) -> None:  # fmt: skip
    """Points (N, 2), smaller and fainter the more there are. Rare labels are drawn on top.

    A labelled point with a direction in `censored` (N, 2) is an arrow.
    """
    censored = np.zeros(points.shape, int) if censored is None else censored
    crowding = max(len(points), 1) / 1000
    size, alpha = np.clip(14 / crowding**0.6, 2, 26), np.clip(0.8 / crowding**0.2, 0.3, 0.85)
    if labels is not None:
        _, groups, counts = np.unique(labels, return_inverse=True, return_counts=True)
        rare = is_rare(counts)[groups] & (labels >= 0)
        order = np.argsort(rare, kind="stable")
        points, colours, labels, rare = points[order], colours[order], labels[order], rare[order]
        censored = censored[order]
        size, alpha = np.where(rare, max(size, 14), size), np.where(rare, 1, alpha)
    x, y = points.T
    drawn = ax.scatter(
        x, y, size * scale, color=colours, alpha=alpha, linewidths=0, rasterized=crowding > 5
    )
    if labels is not None and len(labels):  # one collection, so that no group covers the others
        drawn.set_paths([
            arrow(*toward) if any(toward) else _outline(marker(label))
            for label, toward in zip(labels.tolist(), censored.tolist(), strict=True)
        ])  # fmt: skip


@cache
def _outline(shape: str) -> Path:
    own = MarkerStyle(shape)
    return own.get_path().transformed(own.get_transform())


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
    """Set the texts literally. Matplotlib would parse $ and hide those that begin with _."""
    legend.get_title().set(parse_math=False, usetex=False)
    for entry, text in zip(legend.get_texts(), texts, strict=True):
        entry.set(text=text, parse_math=False, usetex=False)


def keys(n_groups: int) -> list[Line2D]:
    """Each group's colour and marker, for a legend, and then those of the label -1."""
    colours = with_background(n_groups)
    return [
        Line2D([], [], color=colours[group], marker=marker(group), linestyle="")
        for group in [*range(n_groups), -1]
    ]


def label_axes(ax: Axes, names: Sequence[str]) -> None:
    """Set the names literally, without mathtext or TeX."""
    ax.set_xlabel(names[0], parse_math=False, usetex=False)
    ax.set_ylabel(names[1], parse_math=False, usetex=False)


def draw_centres(
    ax: Axes, centres: np.ndarray, scale: float = 1.0, texts: Sequence[str] | None = None
) -> None:
    """Crosses at (K, 2), with their numbers or other texts."""
    few = len(centres) <= _MOST_NUMBERED
    x, y = centres.T
    ax.scatter(x, y, (26 if few else 12) * scale, color="black", marker="+", zorder=3)
    texts = list(map(str, range(len(x)))) if texts is None else texts
    if few and texts:
        ax.add_artist(_Spacer(ax, centres, texts, 5 + 5 * scale))


class _Spacer(Artist):
    """Moves the centres' texts apart just before drawing, when the limits and layout are final."""

    def __init__(self, ax: Axes, centres: np.ndarray, texts: Sequence[str], size: float) -> None:
        super().__init__()
        self.set_in_layout(False)
        self._ax, self._centres, self._size = ax, centres, size
        line = {"arrowstyle": "-", "linewidth": 0.6, "shrinkA": 0, "shrinkB": 0.35 * size}
        look: dict[str, Any] = {"size": size, "ha": "center", "va": "center", "path_effects": _HALO}
        look |= {"parse_math": False, "usetex": False, "in_layout": False, "zorder": 4}
        self._texts = [
            ax.annotate(text, centre, (size, size), "data", "offset points", line, **look)
            for text, centre in zip(texts, centres, strict=True)
        ]

    def draw(self, renderer: Any) -> None:
        """Each text takes the nearest place that overlaps least with the others and the crosses."""
        points = self._ax.transData.transform(self._centres) / renderer.points_to_pixels(1.0)
        taken, halves = points, np.full(points.shape, 0.25 * self._size)
        for text, point in zip(self._texts, points, strict=True):
            half = self._size * np.array([0.34 * len(text.get_text()) + 0.1, 0.58])
            offsets = np.array([
                (half + ring * self._size) * [np.cos(angle), np.sin(angle)]
                for ring, angle in product(_RINGS, _ANGLES)
            ])  # fmt: skip
            overlaps = (half + halves - abs(point + offsets[:, None] - taken)).clip(0).prod(axis=-1)
            text.xyann = tuple(offset := offsets[overlaps.sum(axis=1).argmin()])
            taken, halves = np.vstack([taken, point + offset]), np.vstack([halves, half])
