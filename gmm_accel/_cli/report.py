"""What ``gmm-accel fit`` prints: one JSON object, or a summary that is made from it."""

import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .. import Bootstrap, GaussianMixture, LikelihoodRatioTest, Merging, Selection, StudentMixture
from .._arrays.place import HOST
from .._data.dataset import as_source
from .._data.summary import summarise_data, without_empty_rows
from .._estimators.summary import aligned, give_or_take
from .._mixture import density_of
from .._model.block import Block
from .messages import counted, listed
from .reading import Rows

Fitted = GaussianMixture | StudentMixture

_MOST_SHOWN_COLUMNS = 8
_WEIGHTINGS = {"counts": "counts of repeats", "sampling": "sampling weights"}
# Attributes that only some models have. Those are reported too.
_EXTRAS = "dof", "scales", "loadings", "residual_variances", "background_weight"


@dataclass
class Findings:
    model: Fitted
    selection: Selection | None
    classes: dict[str, int] = field(default_factory=dict)  # each known class's component
    merging: Merging | None = None
    n_clusters: int = 0  # that the user asked for, or else that the merging suggests
    errors: Bootstrap | None = None
    ratio_test: LikelihoodRatioTest | None = None


def as_json(found: Findings, train: Rows, test: Rows | None) -> str:
    report = _report(found, train, test)
    # Low-rank covariances are too large to print, and follow from the loadings.
    report["covariances"] = None if "loadings" in report else _finite(found.model.covariances_)
    if found.errors:
        report["bootstrap"] = _bootstrap_report(found.errors)
    if found.ratio_test:
        report["ratio_test"] = _finite(found.ratio_test.table)
    if merging := found.merging:
        report["clusters"] = merging.clusters[found.n_clusters].tolist()
        report["cluster_entropies"] = merging.entropies.tolist()
    return json.dumps(report)


def as_text(found: Findings, train: Rows, test: Rows | None) -> str:
    summary = _summary(_report(found, train, test), found.model)
    parts = found.selection, summary, found.merging, found.errors, found.ratio_test
    return "\n\n".join(str(part) for part in parts if part)


def _report(found: Findings, train: Rows, test: Rows | None) -> dict[str, Any]:
    model = found.model
    report = {
        **_likelihood(model, train),
        "n_features": model.n_features_in_,
        "n_components": model.n_components,
        "covariance_type": model.covariance_type,
        "columns": train.names,
        "weighting": model.weighting_,
        "bic": model.bic(train.values, **train.for_fitting()),
        "aic": model.aic(train.values, **train.for_fitting()),
        "converged": model.converged_,
        "n_iter": model.n_iter_,
        "engine": model.engine_,
        "weights": model.weights_.tolist(),
        "means": model.means_.tolist(),
    }
    if test:
        report["test"] = _likelihood(model, test)
    if found.selection:
        report["selection"] = _finite(found.selection.table)
    if found.classes:
        report["classes"] = found.classes
    return report | {
        name: _finite(getattr(model, f"{name}_")) for name in _EXTRAS if hasattr(model, f"{name}_")
    }


def _bootstrap_report(result: Bootstrap) -> dict[str, Any]:
    return {
        "standard_errors": _finite(result.standard_errors),
        "intervals": _finite(result.intervals()),
        **{name: getattr(result, name) for name in ("n_failed", "n_collapsed", "n_unconverged")},
    }


def _finite(values: Any) -> Any:
    """Numbers, arrays or containers of them, with None for infinity and NaN, which JSON lacks."""
    if isinstance(values, dict):
        return {name: _finite(value) for name, value in values.items()}
    if isinstance(values, list):
        return list(map(_finite, values))
    if not isinstance(values, float | np.floating | np.ndarray):
        return values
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
    source = as_source(Block(rows=rows.values, weights=rows.weights))
    given = summarise_data(source, fitting=False, allow_nan=True, weighting=weighting)
    _, counted = without_empty_rows(source, given)
    return float(given.weight[0] * counted.rows_per_weight[0])


def _summary(report: dict[str, Any], model: Fitted) -> str:
    def likelihood(part: dict[str, Any]) -> str:
        return f"{part['log_likelihood']:.3f} ({part['mean_log_likelihood']:.5f} a row)"

    names = report["columns"] or [f"column {at + 1}" for at in range(report["n_features"])]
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
    return f"{lines}\n\n{_components(report, names, model)}"


def _components(report: dict[str, Any], names: list[str], model: Fitted) -> str:
    """Each component's weight, means and spreads, in aligned columns."""
    variances = density_of(model.mixture_).in_full().parameters(HOST).variances[0]
    spreads = np.broadcast_to(np.sqrt(variances), model.means_.shape)
    shown, more = slice(_MOST_SHOWN_COLUMNS), ["..."] * (len(names) > _MOST_SHOWN_COLUMNS)
    is_student = "dof" in report
    table = [["label", "weight", *["dof"] * is_student, *names[shown], *more]]
    for label, weight in enumerate(report["weights"]):
        dof = [f"{report['dof'][label]:.3g}"] if is_student else []
        cells = map(give_or_take, model.means_[label, shown], spreads[label, shown])
        table.append([str(label), f"{weight:.4f}", *dof, *cells, *more])
    has_background = "background_weight" in report
    lines = aligned(table + [["-1", f"{report.get('background_weight', 0):.4f}"]] * has_background)
    lines[-1] += "  (background)" * has_background
    spread = "scale" if is_student else "standard deviation"
    return "\n".join([*lines, f"Each cell is a mean ± a {spread}."])
