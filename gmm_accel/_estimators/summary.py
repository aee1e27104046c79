"""A fitted model as a short text."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._arrays.place import HOST
from .._core.families.student import StudentParameters
from .criteria import criterion

_MOST_COMPONENTS, _MOST_COLUMNS = 20, 6


def summary(model: Any) -> str:
    mixture = model._mixture
    parameters, k, d = (
        mixture._in_full()._parameters(HOST),
        mixture.n_components,
        mixture.n_features,
    )
    n_rows = getattr(model, "n_samples_seen_", None)
    names = getattr(model, "feature_names_in_", [f"column {index + 1}" for index in range(d)])
    dofs = parameters.dof[0] if isinstance(parameters, StudentParameters) else None
    head = ["component", "weight", *["rows"] * bool(n_rows), *["dof"] * (dofs is not None)]
    table = [[*head, *map(str, names[:_MOST_COLUMNS])]]
    weights, means = parameters.weights[0], parameters.means[0]
    spreads = np.broadcast_to(np.sqrt(parameters.variances[0]), means.shape)

    def sizes(weight: float) -> list[str]:
        return [f"{weight:.3g}", *([f"{weight * n_rows:,.0f}"] if n_rows else [])]

    for index in np.sort(np.argsort(-weights, kind="stable")[:_MOST_COMPONENTS]):
        dof = [] if dofs is None else [f"{dofs[index]:.3g}"]
        cells = map(_give_or_take, means[index, :_MOST_COLUMNS], spreads[index])
        table.append([str(index), *sizes(weights[index]), *dof, *cells])
    if parameters.background:
        table.append(["background", *sizes(parameters.background.weight[0])])
    spread = "standard deviation" if dofs is None else "scale"
    notes = [f"Each cell is a mean ± a {spread}."]
    notes += [f"The {_MOST_COMPONENTS} heaviest components are shown."] * (k > _MOST_COMPONENTS)
    notes += [f"The first {_MOST_COLUMNS} columns are shown."] * (d > _MOST_COLUMNS)
    title = f"{type(model).__name__}: {k} {mixture.covariance_type} component{'s' * (k > 1)}, "
    title += f"{d} column{'s' * (d > 1)}" + (f", {n_rows:,.0f} rows" if n_rows else "")
    return "\n".join([title, *_fit(model), "", *aligned(table), "", " ".join(notes)])


def _fit(model: Any) -> list[str]:
    if not hasattr(model, "converged_"):
        return []
    state = "Converged" if model.converged_ else "Not converged"
    lines = [f"{state} after {model.n_iter_} passes."]
    if (total := model._log_likelihood()) is None:
        return [*lines, f"The fit ended at an objective of {model.lower_bound_:.6g}."]
    size = model._n_parameters()
    bic, aic = (criterion(name, total, size, model.n_samples_seen_) for name in ("bic", "aic"))
    return [
        *lines,
        f"Log-likelihood {total:.2f}, {size:,} parameters, BIC {bic:.2f}, AIC {aic:.2f}.",
    ]


def _give_or_take(mean: float, spread: float) -> str:
    return " ± ".join(alike([mean, spread], spread, digits=3))


def alike(values: Sequence[float], unit: float, digits: int) -> list[str]:
    """The values, each to the place at which `unit` has so many digits."""
    decimals = digits - 1 - int(np.floor(np.log10(unit))) if unit > 0 else 7
    style = f".{max(decimals, 0)}f" if -6 < decimals < 7 else ".4g"
    return [format(value, style) for value in values]


def aligned(table: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(len(row[at]) for row in table if at < len(row)) for at in range(len(table[0]))]
    return ["  ".join(map(str.rjust, row, widths)).rstrip() for row in table]
