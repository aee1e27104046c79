"""A bootstrap as a text."""

from typing import TYPE_CHECKING

import numpy as np

from .._arrays.place import HOST
from .._estimators.summary import aligned, alike
from .._mixture import Mixture

if TYPE_CHECKING:
    from .bootstrapping import Bootstrap

_KINDS = {"rows": "resampled rows", "weights": "random weights", "parametric": "simulated rows"}


def bootstrap_summary(result: "Bootstrap", level: float, percentiles: np.ndarray) -> str:
    (estimates,), refits = _figures(result.estimate), _figures(result.mixture)
    errors = refits.std(axis=0, ddof=1)
    lower, upper = np.quantile(refits, percentiles, axis=0)
    columns = result.feature_names or [f"column {j + 1}" for j in range(result.estimate.n_features)]
    spread = "deviation" if result.estimate._family.density == "normal" else "scale"
    names = ["weight", *(f"{part} of {name}" for part in ("mean", spread) for name in columns)]
    ends = [f"{50 * (1 - level):.4g}%", f"{50 * (1 + level):.4g}%"]
    table = [["component", "", "estimate", "standard error", *ends]]
    for at in np.ndindex(estimates.shape):
        figures = alike([estimates[at], errors[at], lower[at], upper[at]], errors[at], digits=2)
        table.append([str(at[0]) * (at[1] == 0), names[at[1]], *figures])
    title = f"Bootstrap of {len(refits)} refits on {_KINDS[result.kind]}."
    counts = (
        f"{result.n_failed} failed, and were replaced. {result.n_collapsed} collapsed, and "
        f"{result.n_unconverged} did not converge."
    )
    return "\n".join([title, counts, "", *aligned(table)])


def _figures(mixture: Mixture) -> np.ndarray:
    """Each component's weight, means and standard deviations (B, K, 1 + 2 D)."""
    parameters = mixture._in_full()._parameters(HOST)
    deviations = np.broadcast_to(np.sqrt(parameters.variances), parameters.means.shape)
    return np.concatenate([parameters.weights[..., None], parameters.means, deviations], axis=-1)
