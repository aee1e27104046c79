"""Texts beside the components' centres, which keep clear of each other."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from .style import HALO

_MOST_NUMBERED = 40
_ANGLES = np.radians([45, 135, -45, -135, 90, 0, 180, -90])
_RINGS = (0.5, 1.5, 2.5, 3.5, 4.5)  # from the centre to the text's edge, in its heights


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
    """It places the texts just before they are drawn, when the limits and the layout are final."""

    def __init__(self, ax: Axes, centres: np.ndarray, texts: Sequence[str], size: float) -> None:
        super().__init__()
        self.set_in_layout(False)
        self._ax, self._centres, self._size = ax, centres, size
        line = {"arrowstyle": "-", "linewidth": 0.6, "shrinkA": 0, "shrinkB": 0.35 * size}
        look: dict[str, Any] = {"size": size, "ha": "center", "va": "center", "path_effects": HALO}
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
