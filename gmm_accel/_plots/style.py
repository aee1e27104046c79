"""The colours, marks and labels that every plot shares."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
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
_MOST_NUMBERED = 40
_RARE_SHARE = 0.1  # of an even share


def palette(n_colours: int) -> np.ndarray:
    """RGB colours (K, 3). Past twenty they come from turbo, with neighbours kept apart."""
    golden = np.arange(max(n_colours - len(_DISTINCT), 0)) * (np.sqrt(5) - 1) / 2 % 1
    more = colormaps["turbo"](np.linspace(0.03, 0.97, len(golden))[golden.argsort().argsort()])
    return np.vstack([to_rgba_array(_DISTINCT), more])[:n_colours, :3]


def with_background(n_components: int) -> np.ndarray:
    """The palette and then grey, which the label -1 picks."""
    return np.vstack([palette(n_components), _BACKGROUND])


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
    size, alpha = np.clip(12 / crowding**0.6, 2, 20), np.clip(0.8 / crowding**0.2, 0.3, 0.85)
    if labels is not None:
        _, groups, counts = np.unique(labels, return_inverse=True, return_counts=True)
        rare = is_rare(counts)[groups] & (labels >= 0)
        order = np.argsort(rare, kind="stable")
        points, colours, rare = points[order], colours[order], rare[order]
        size, alpha = np.where(rare, max(size, 14), size), np.where(rare, 1, alpha)
    x, y = points.T
    ax.scatter(
        x, y, size * scale, color=colours, alpha=alpha, linewidths=0, rasterized=crowding > 5
    )


def draw_centres(ax: Axes, centres: np.ndarray, scale: float = 1.0) -> None:
    """Crosses at (K, 2), numbered so that colour is not the only clue to a component."""
    x, y = centres.T
    few = len(centres) <= _MOST_NUMBERED
    ax.scatter(x, y, (26 if few else 12) * scale, color="black", marker="+", zorder=3)
    text: dict[str, Any] = {
        "textcoords": "offset points",
        "path_effects": HALO,
        "size": 5 + 5 * scale,
    }
    for number, centre in enumerate(centres if few else ()):
        ax.annotate(str(number), centre, (5 * scale, 5 * scale), **text)


def label_axes(ax: Axes, names: Sequence[str]) -> None:
    """Column names are users' text, so neither mathtext nor TeX may read them."""
    ax.set_xlabel(names[0], parse_math=False, usetex=False)
    ax.set_ylabel(names[1], parse_math=False, usetex=False)
