"""One column of a mixture: its density, over a histogram of the rows."""

import numpy as np
from matplotlib.axes import Axes
from scipy import stats

from . import style
from .scene import Scene, step_of

_MOST_NAMED_CURVES = 8  # in the legend


def draw_density(ax: Axes, scene: Scene) -> None:
    values = scene.rows[:, 0]
    colours = style.with_background(len(scene.groups.names))[scene.groups.of_components]
    seen = np.isfinite(values)
    if (exact := seen & (scene.censored[:, 0] == 0)).any():
        _draw_histogram(ax, scene, exact)
    means, deviations = scene.means, np.sqrt(scene.matrices[:, 0])  # (K, 1)
    # Every component has points of its own on the grid, so that a narrow one is not missed.
    near = means + deviations * np.linspace(-3.5, 3.5, 81)
    ends = np.append(near, values[seen])
    grid = np.union1d(near, np.linspace(ends.min(), ends.max(), 400))
    dof, uniform = scene.dof, scene.parameters.background
    bell = stats.norm(means, deviations) if dof is None else stats.t(dof.T, means, deviations)
    parts = scene.weights[:, None] * bell.pdf(grid)  # (K, grid)
    level = uniform.weight[0] * np.exp(uniform.log_density[0]) if uniform else 0.0
    ax.plot(grid, parts.sum(axis=0) + level, color="black", linewidth=2.2, label="Mixture")
    for k, colour in enumerate(colours):
        label = f"Component {k}" if len(colours) <= _MOST_NAMED_CURVES else None
        ax.plot(grid, parts[k], color=colour, linewidth=1.5, label=label)
    if uniform:
        ax.axhline(level, color=style.NEUTRAL, linestyle="--", linewidth=1, label="Background")
    # A rare component's curve lies flat on the axis, so a rug shows where its rows are.
    if (rare := np.isin(scene.labels, np.flatnonzero(style.is_rare(scene.weights))) & seen).any():
        rug = {"color": colours[scene.labels[rare]], "transform": ax.get_xaxis_transform()}
        ax.scatter(values[rare], np.full(rare.sum(), 0.025), 80, marker="|", zorder=3, **rug)
    _draw_limits(ax, scene)
    ax.set_ylim(bottom=0)


def _draw_histogram(ax: Axes, scene: Scene, exact: np.ndarray) -> None:
    """In grey, or stacked by class or cluster. Its area is the share of the exact values."""
    groups, values = scene.groups, scene.rows[exact, 0]
    edges = _bin_edges(values)
    total = scene.row_weights[np.isfinite(scene.rows[:, 0])].sum()
    heights = scene.row_weights[exact] / (total * (edges[1] - edges[0]))
    of_rows = np.full(len(values), -1) if groups.are_components else groups.of_rows[exact]
    parts = [of_rows == group for group in np.unique(of_rows)]
    colours = 0.55 + 0.45 * style.with_background(len(groups.names))[np.unique(of_rows)]
    ax.hist(
        [values[part] for part in parts], list(edges), stacked=True,
        weights=[heights[part] for part in parts], color=list(colours),
    )  # fmt: skip


def _bin_edges(values: np.ndarray) -> np.ndarray:
    """Of equal bins. Where the values lie on a grid, each bin has equally many of its points."""
    count = int(np.clip(2 * np.sqrt(len(values)), 10, 120))
    if not (step := step_of(values)):
        return np.histogram_bin_edges(values, count)
    span = np.ptp(values) + step
    width = step * np.ceil(span / (count * step))
    return values.min() - step / 2 + width * np.arange(np.ceil(span / width - 1e-6) + 1)


def _draw_limits(ax: Axes, scene: Scene) -> None:
    """An arrow at each limit, which points to where the censored values lie."""
    values, sides = scene.rows[:, 0], scene.censored[:, 0]
    for side, word in (-1, "Under"), (1, "Over"):
        if len(limits := np.unique(values[sides == side])):
            share = np.average(sides == side, weights=scene.row_weights * np.isfinite(values))
            ax.scatter(
                limits, np.full(len(limits), 0.06), 900, "black", marker=style.arrow(side, 0),
                linewidths=0, label=f"{word} a limit ({100 * share:.3g}%)", zorder=3,
                transform=ax.get_xaxis_transform(),
            )  # fmt: skip
