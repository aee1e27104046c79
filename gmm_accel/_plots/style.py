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

# Okabe and Ito's colours, which stay distinct under the common colour blindnesses.
_DISTINCT = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#000000")
_MOST_NUMBERED = 40


def palette(n_colours: int) -> np.ndarray:
    """RGB colours (K, 3). Past eight they come from viridis, with neighbours kept apart."""
    if n_colours <= len(_DISTINCT):
        return to_rgba_array(_DISTINCT)[:n_colours, :3]
    golden = np.arange(n_colours) * (np.sqrt(5) - 1) / 2 % 1
    return colormaps["viridis"](np.linspace(0, 0.97, n_colours)[golden.argsort().argsort()])[:, :3]


def axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot  # it picks a window system, which given axes do not need

    return pyplot.gca()


def draw_points(ax: Axes, points: np.ndarray, colours: Any) -> None:
    """Points (N, 2), smaller and fainter the more there are."""
    crowding = max(len(points), 1) / 1000
    size, alpha = np.clip(12 / crowding**0.6, 2, 20), np.clip(0.8 / crowding**0.2, 0.3, 0.85)
    x, y = points.T
    ax.scatter(x, y, size, color=colours, alpha=alpha, linewidths=0, rasterized=crowding > 5)


def draw_centres(ax: Axes, centres: np.ndarray) -> None:
    """Crosses at (K, 2), numbered so that colour is not the only clue to a component."""
    x, y = centres.T
    few = len(centres) <= _MOST_NUMBERED
    ax.scatter(x, y, 70 if few else 20, color="black", marker="X", edgecolors="white", zorder=3)
    for number, centre in enumerate(centres if few else ()):
        ax.annotate(str(number), centre, (5, 5), textcoords="offset points", path_effects=HALO)


def label_axes(ax: Axes, names: Sequence[str]) -> None:
    """Column names are users' text, so neither mathtext nor TeX may read them."""
    ax.set_xlabel(names[0], parse_math=False, usetex=False)
    ax.set_ylabel(names[1], parse_math=False, usetex=False)
