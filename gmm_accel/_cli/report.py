"""What ``fit`` prints: one object for programs, and a summary of it for people."""

from typing import Any

import numpy as np

from .. import Bootstrap, GaussianMixture, Selection, StudentMixture
from .messages import counted, listed, numbered
from .reading.choosing import Rows

Fitted = GaussianMixture | StudentMixture

_MOST_SHOWN_COLUMNS = 8
_WEIGHTINGS = {"counts": "counts of repeats", "sampling": "sampling weights"}
_EXTRAS = "dof", "scales", "loadings", "residual_variances", "background_weight"


def report_of(
    model: Fitted, selection: Selection | None, train: Rows, test: Rows | None
) -> dict[str, Any]:
    report = {
        **_likelihood(model, train),
        "n_features": model.n_features_in_,
        "n_components": model.n_components,
        "covariance_type": model.covariance_type,
        "columns": train.names,
        "weighting": model.weighting_,
        "bic": model.bic(train.values, **train.given),
        "aic": model.aic(train.values, **train.given),
        "converged": model.converged_,
        "n_iter": model.n_iter_,
        "engine": model.engine_,
        "weights": model.weights_.tolist(),
        "means": model.means_.tolist(),
    }
    if test:
        report["test"] = _likelihood(model, test)
    if selection:
        report["selection"] = [
            {
                key: _finite(value) if isinstance(value, float) else value
                for key, value in row.items()
            }
            for row in selection.table
        ]
    return report | {
        name: _finite(getattr(model, f"{name}_")) for name in _EXTRAS if hasattr(model, f"{name}_")
    }


def covariances_of(model: Fitted) -> Any:
    """In scikit-learn's shape. A low-rank model's are too large, and its loadings give them."""
    return None if hasattr(model, "loadings_") else _finite(model.covariances_)


def bootstrap_report(result: Bootstrap) -> dict[str, Any]:
    def listed_parts(parts: dict[str, Any]) -> dict[str, Any]:
        return {name: _finite(values) for name, values in parts.items()}

    return {
        "standard_errors": listed_parts(result.standard_errors),
        "intervals": listed_parts(result.intervals()),
        **{name: getattr(result, name) for name in ("n_failed", "n_collapsed", "n_unconverged")},
    }


def _finite(values: Any) -> Any:
    """Numbers or lists of them, with None for the infinity that JSON lacks."""
    return np.where(np.isfinite(values), np.asarray(values, object), np.array(None)).tolist()


def _likelihood(model: Fitted, rows: Rows) -> dict[str, Any]:
    mean = model.score(rows.values, sample_weight=rows.weights, **rows.seen())
    if model.missing == "marginalize":
        is_empty = np.isnan(rows.values).all(axis=1)
        if is_empty[slice(None) if rows.weights is None else rows.weights > 0].all():
            raise ValueError("X has no values, only NaN.")
    return {
        "n_samples": len(rows.values),
        "log_likelihood": mean * _total_weight(rows, model.weighting),
        "mean_log_likelihood": mean,
    }


def _total_weight(rows: Rows, weighting: str) -> float:
    """Sampling weights are first scaled to sum to Kish's sample size, as they are for BIC."""
    if rows.weights is None:
        return len(rows.values)
    weights = rows.weights.astype(float)
    if weighting == "auto":  # floats that are too large to hold a fraction are not taken as counts
        largest = 1 / np.finfo(rows.weights.dtype).eps if rows.weights.dtype.kind == "f" else np.inf
        are_counts = not (weights % 1).any() and weights[weights > 0].mean() <= largest
        weighting = "counts" if are_counts else "sampling"
    if weighting == "counts":
        return float(weights.sum())
    weights /= weights.max()  # so that their squares cannot overflow
    counted = weights[~np.isnan(rows.values).all(axis=1)]
    return float(weights.sum() * counted.sum() / (counted @ counted))


def summary_of(
    report: dict[str, Any], selection: Selection | None, errors: Bootstrap | None
) -> str:
    def likelihood(part: dict[str, Any]) -> str:
        return f"{part['log_likelihood']:.3f} ({part['mean_log_likelihood']:.5f} a row)"

    names = report["columns"] or numbered(report["n_features"])
    outcome = "converged" if report["converged"] else "not converged"
    noun = "Student component" if "dof" in report else "component"
    rank = f" of rank {len(report['loadings'][0][0])}" if "loadings" in report else ""
    background = " and a background" * ("background_weight" in report)
    facts = {
        "Data": f"{counted(report['n_samples'], 'row')} of {listed(names)}",
        "Mixture": f"{counted(report['n_components'], noun)}{background}, "
        f"{report['covariance_type']} covariance{rank}, {outcome} at iteration {report['n_iter']}",
        "Log-likelihood": likelihood(report),
        "BIC": f"{report['bic']:.3f}",
    }
    if weighting := report["weighting"]:
        facts["Weights"] = f"taken as {_WEIGHTINGS[weighting]} (see --weighting)"
    if classes := report.get("classes"):
        facts["Known classes"] = listed([f"{name!r} is {k}" for name, k in classes.items()])
    if test := report.get("test"):
        facts["Test data"] = (
            f"{counted(test['n_samples'], 'row')}, log-likelihood {likelihood(test)}"
        )
    lines = "\n".join(f"{name:<16}{fact}" for name, fact in facts.items())
    return "\n\n".join(
        str(part) for part in (selection, lines, _means(report, names), errors) if part
    )


def _means(report: dict[str, Any], names: list[str]) -> str:
    """Each component's weight and mean, in aligned columns."""
    rows = [["label", "weight", *names[:_MOST_SHOWN_COLUMNS]]]
    for label, (weight, mean) in enumerate(zip(report["weights"], report["means"], strict=True)):
        rows.append(
            [str(label), f"{weight:.4f}", *[f"{x:.5g}" for x in mean[:_MOST_SHOWN_COLUMNS]]]
        )
    if "dof" in report:
        for row, cell in zip(rows, ["dof", *[f"{dof:.3g}" for dof in report["dof"]]], strict=True):
            row.insert(2, cell)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    more = "  ..." * (len(names) > _MOST_SHOWN_COLUMNS)
    lines = ["  ".join(map(str.rjust, row, widths)) + more for row in rows]
    if "background_weight" in report:
        cells = "-1", f"{report['background_weight']:.4f}"
        lines.append("  ".join([*map(str.rjust, cells, widths), "(background)"]))
    return "\n".join(lines)
