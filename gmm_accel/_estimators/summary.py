"""A fitted model as a short text."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from .._arrays.place import HOST
from .._arrays.validation import check_number
from .._fit.selection import criterion
from .._model.block import spans
from .._model.density import Density
from .._model.families.protocol import Family
from .._model.families.regressions import Lines
from .._model.parameters import Parameters

_COLUMNS_ACROSS = 6
_WEIGHTINGS = {
    "counts": "The weights are taken as counts of repeats.",
    "sampling": "The weights are taken as sampling weights, so rows are counted by Kish's size.",
}


def summary(
    model: Any,
    density: Density,
    n_rows: float | None,
    fit_report: list[str],
    max_columns: int | None,
    max_components: int | None,
) -> str:
    _check_limits(max_columns, max_components)
    parameters, family = density.in_full().parameters(HOST), density.family
    k, d = density.n_components, density.n_features
    names = getattr(model, "feature_names_in_", [f"column {index + 1}" for index in range(d)])
    shown = np.sort(np.argsort(-parameters.weights[0], kind="stable")[:max_components])
    names, means = list(map(str, names[:max_columns])), parameters.means[0]
    spreads = np.broadcast_to(np.sqrt(parameters.variances[0]), means.shape)

    title = f"{type(model).__name__}: {k} {density.kind.name} component{'s' * (k > 1)}, "
    title += f"{d} column{'s' * (d > 1)}" + (f", {n_rows:,.0f} rows" if n_rows else "")
    if weighting := getattr(model, "weighting_", None):
        title += f"\n{_WEIGHTINGS[weighting]}"
    lines, table = [title, *fit_report, ""], _sizes(family, parameters, shown, n_rows)
    for span in spans(len(names), _COLUMNS_ACROSS):
        cells = [list(map(give_or_take, means[at, span], spreads[at, span])) for at in shown]
        rows: Any = zip_longest(table, [names[span], *cells], fillvalue=[])
        lines += [*aligned([left + right for left, right in rows]), ""]
        table = [row[:1] for row in table[: 1 + len(shown)]]

    spread = "standard deviation" if family.density == "normal" else "scale"
    notes = [f"Each cell is a mean ± a {spread}."]
    return "\n".join([*lines, *notes, *_left_out(len(shown), k, len(names), d)])


def regression_summary(
    model: Any, lines: Lines, max_columns: int | None, max_components: int | None
) -> str:
    """A table for each target, with a column for each component."""
    _check_limits(max_columns, max_components)
    (k, t, d), n_rows = lines.slopes.shape, model._n_rows
    names = getattr(model, "feature_names_in_", [f"column {index + 1}" for index in range(d)])
    names, shown = names[:max_columns], np.sort(np.argsort(-lines.weights)[:max_components])
    total, of = (
        model.lower_bound_ * n_rows,
        "X and y" if hasattr(model, "mixture_") else "y given X",
    )
    text = [
        f"{type(model).__name__}: {k} {model.kind} component{'s' * (k > 1)}, "
        f"{d} input{'s' * (d > 1)}, {n_rows:,.0f} rows",
        *([_WEIGHTINGS[model.weighting_]] if model.weighting_ else []),
        f"{'Converged' if model.converged_ else 'Not converged'} after {model.n_iter_} passes.",
        f"Log-likelihood of {of} {total:.2f}, {model._n_parameters:,} parameters, "
        f"BIC {criterion('bic', total, model._n_parameters, n_rows):.2f}.",
    ]
    for target in range(t):
        rows = [
            ("weight", lines.weights),
            ("intercept", lines.intercepts[:, target]),
            *zip(names, lines.slopes[:, target].T, strict=False),
            ("residual deviation", np.sqrt(lines.covariances[:, target, target])),
        ]
        table = [[f"target {target + 1}" * (t > 1), *(f"component {index}" for index in shown)]]
        table += [[name, *(f"{value:.5g}" for value in own[shown])] for name, own in rows]
        text += ["", *aligned(table)]
    return "\n".join([*text, *_left_out(len(shown), k, len(names), d)])


def _check_limits(max_columns: int | None, max_components: int | None) -> None:
    for name, most in (("max_columns", max_columns), ("max_components", max_components)):
        if most is not None:
            check_number(f"{name}, unless it is None,", most, 1, whole=True)


def _left_out(n_components: int, of_components: int, n_columns: int, of_columns: int) -> list[str]:
    components = f"The {n_components} heaviest components are shown; max_components=None shows all."
    columns = f"The first {n_columns} columns are shown; max_columns=None shows all."
    return [components] * (n_components < of_components) + [columns] * (n_columns < of_columns)


def _sizes(
    family: Family, parameters: Parameters, shown: np.ndarray, n_rows: float | None
) -> list[list[str]]:
    """The table's first columns, with their heads."""
    further = family.summary_columns(parameters)

    def sizes(weight: float) -> list[str]:
        return [f"{weight:.3g}", *([f"{weight * n_rows:,.0f}"] if n_rows else [])]

    table = [["component", "weight", *["rows"] * bool(n_rows), *further]]
    for index in shown:
        figures = [f"{column[index]:.3g}" for column in further.values()]
        table.append([str(index), *sizes(parameters.weights[0, index]), *figures])
    for name, weight in family.summary_rows(parameters).items():
        table.append([name, *sizes(weight)])
    return table


def give_or_take(mean: float, spread: float) -> str:
    return " ± ".join(alike([mean, spread], spread, digits=3))


def alike(values: Sequence[float], unit: float, digits: int) -> list[str]:
    """The values, each to the place at which `unit` has so many digits."""
    decimals = digits - 1 - int(np.floor(np.log10(unit))) if unit > 0 else 7
    style = f".{max(decimals, 0)}f" if -6 < decimals < 7 else ".4g"
    return [format(value, style) for value in values]


def aligned(table: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(len(row[at]) for row in table if at < len(row)) for at in range(len(table[0]))]
    return ["  ".join(map(str.rjust, row, widths)).rstrip() for row in table]
