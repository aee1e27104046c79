"""Plots of data and of fitted mixtures. They take arrays of any backend, and need matplotlib.

Each draws on `ax` and returns it; the overview and the pairs plot return their figure. Without `ax`
it takes the current axes, or opens a new figure if those already hold one of these plots.
"""

from ._arrays.backends import require

require("matplotlib", "gmm_accel.plot")

from ._plots.classic import (  # noqa: E402
    plot_data_colored_by_labels,
    plot_data_colored_by_responsibilities,
    plot_data_neutral,
    plot_data_overview,
)
from ._plots.curves import (  # noqa: E402
    plot_convergence,
    plot_merging,
    plot_profiles,
    plot_selection,
)
from ._plots.mixture import (  # noqa: E402
    plot_mixture,
    plot_pairs,
    plot_projection,
    plot_uncertainty,
)

__all__ = [
    "plot_convergence",
    "plot_data_colored_by_labels",
    "plot_data_colored_by_responsibilities",
    "plot_data_neutral",
    "plot_data_overview",
    "plot_merging",
    "plot_mixture",
    "plot_pairs",
    "plot_profiles",
    "plot_projection",
    "plot_selection",
    "plot_uncertainty",
]
