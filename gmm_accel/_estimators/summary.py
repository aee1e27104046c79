"""A fitted model as a short text."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from .._arrays.place import HOST
from .._arrays.validation import check_number
from .._model.block import spans
from .._model.families.student import StudentParameters
from .._model.parameters import Parameters
from .criteria import criterion

_COLUMNS_ACROSS = 6
_WEIGHTINGS = {
    "counts": "The weights are taken as counts of repeats.",
    "sampling": "The weights are taken as sampling weights, so rows are counted by Kish's size.",
}


def summary(model: Any, max_columns: int | None, max_components: int | None) -> str:
    for name, most in (("max_columns", max_columns), ("max_components", max_components)):
        if most is not None:
            check_number(f"{name}, unless it is None,", most, 1, whole=True)
    mixture, n_rows = model._mixture, model._sample_size
    parameters = mixture._in_full()._parameters(HOST)
    k, d = mixture.n_components, mixture.n_features
    names = getattr(model, "feature_names_in_", [f"column {index + 1}" for index in range(d)])
    shown = np.sort(np.argsort(-parameters.weights[0], kind="stable")[:max_components])
    names, means = list(map(str, names[:max_columns])), parameters.means[0]
    spreads = np.broadcast_to(np.sqrt(parameters.variances[0]), means.shape)

    title = f"{type(model).__name__}: {k} {mixture.covariance_type} component{'s' * (k > 1)}, "
    title += f"{d} column{'s' * (d > 1)}" + (f", {n_rows:,.0f} rows" if n_rows else "")
    if weighting := getattr(model, "weighting_", None):
        title += f"\n{_WEIGHTINGS[weighting]}"
    lines, table = [title, *_fit(model), ""], _sizes(parameters, shown, n_rows)
    for span in spans(len(names), _COLUMNS_ACROSS):
        cells = [list(map(_give_or_take, means[at, span], spreads[at, span])) for at in shown]
        rows: Any = zip_longest(table, [names[span], *cells], fillvalue=[])
        lines += [*aligned([left + right for left, right in rows]), ""]
        table = [row[:1] for row in table[: 1 + len(shown)]]

    spread = "scale" if isinstance(parameters, StudentParameters) else "standard deviation"
    notes = [f"Each cell is a mean ± a {spread}."]
    if len(shown) < k:
        notes.append(
            f"The {len(shown)} heaviest components are shown; max_components=None shows all."
        )
    if len(names) < d:
        notes.append(f"The first {len(names)} columns are shown; max_columns=None shows all.")
    return "\n".join([*lines, *notes])


def _sizes(parameters: Parameters, shown: np.ndarray, n_rows: float | None) -> list[list[str]]:
    """The table's first columns, with their heads."""
    dofs = parameters.dof[0] if isinstance(parameters, StudentParameters) else None

    def sizes(weight: float) -> list[str]:
        return [f"{weight:.3g}", *([f"{weight * n_rows:,.0f}"] if n_rows else [])]

    table = [["component", "weight", *["rows"] * bool(n_rows), *["dof"] * (dofs is not None)]]
    for index in shown:
        dof = [] if dofs is None else [f"{dofs[index]:.3g}"]
        table.append([str(index), *sizes(parameters.weights[0, index]), *dof])
    if parameters.background:
        table.append(["background", *sizes(parameters.background.weight[0])])
    return table


def _fit(model: Any) -> list[str]:
    if not hasattr(model, "converged_"):
        return []
    state = "Converged" if model.converged_ else "Not converged"
    state = f"{state} after {model.n_iter_} passes."
    if model._entropy is not None:
        state += f" Entropy {model._entropy:.3f}, where 1 is crisp classes."
    if not hasattr(model, "lower_bound_"):  # the density of classes that were fitted apart
        return [state]
    if (total := model._log_likelihood()) is None:
        return [state, f"The fit ended at an objective of {model.lower_bound_:.6g}."]
    size = model._n_parameters()
    bic, aic = (criterion(name, total, size, model._sample_size) for name in ("bic", "aic"))
    return [
        state,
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
