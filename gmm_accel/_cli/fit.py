"""``gmm-accel fit``."""

import json
import math
import sys
from argparse import Namespace
from copy import copy
from typing import Any

import numpy as np

from .._arrays.backends import choose_place
from .._estimators.gaussian import GaussianMixture
from .._estimators.selection import Selection, select_model
from . import pictures
from .messages import counted, listed, note
from .reading import Dialect, Rows, Wanted, read
from .writing import check_outputs, write_labels

_MOST_SHOWN_COLUMNS = 8


def run(arguments: Namespace) -> None:
    _check(arguments)
    train, test = _read(arguments)
    model, selection = _fit(arguments, train)
    report = _report(model, selection, train, test)
    if arguments.model:
        _named(model, train.names).save(arguments.model)
    if arguments.labels:
        write_labels(arguments.labels, model, train.values)
    if arguments.test_labels and test:
        write_labels(arguments.test_labels, model, test.values)
    if arguments.plot:
        pictures.write_picture(arguments.plot, pictures.fit_figure(model, selection, train, test))
    print(json.dumps(report) if arguments.json else _summary(report, selection))


def _check(arguments: Namespace) -> None:
    """Find what would fail at the end before the fit begins."""
    if not arguments.test and (arguments.test_labels or arguments.test_variable):
        raise ValueError("--test-labels and --test-variable need --test.")
    outputs = arguments.model, arguments.labels, arguments.test_labels, arguments.plot
    check_outputs(outputs, [arguments.data, arguments.test])
    if arguments.plot:
        pictures.check_picture(arguments.plot)
    choose_place(arguments.backend, arguments.device)


def _read(arguments: Namespace) -> tuple[Rows, Rows | None]:
    dialect = Dialect.of(arguments)
    wanted = Wanted(arguments.columns, arguments.exclude, arguments.weights, arguments.missing)
    train = read(arguments.data, dialect, wanted)
    n_rows, width = train.values.shape
    if width > n_rows and not train.names:
        shape = f"{arguments.data}: It has {counted(n_rows, 'row')} of {width:,} columns."
        advice = "If a .mat, .npy or .npz file has observations as columns, pass --transpose."
        if n_rows < max(2, min(arguments.k)):
            raise ValueError(f"{shape} That is too few rows. {advice}")
        note(f"{shape} {advice}")
    if not arguments.test:
        return train, None
    dialect = dialect._replace(variable=arguments.test_variable or arguments.variable)
    wanted = wanted._replace(fitted_names=train.names, fitted_width=width)
    return train, read(arguments.test, dialect, wanted)


def _fit(arguments: Namespace, train: Rows) -> tuple[GaussianMixture, Selection | None]:
    settings = {
        "random_state": arguments.seed,
        "max_iter": arguments.max_iter,
        "backend": arguments.backend,
        "device": arguments.device,
        "engine": arguments.engine,
        "missing": "marginalize" if arguments.missing else "raise",
        "verbose": int(sys.stderr.isatty()),
    }
    sizes, kinds = arguments.k, arguments.covariance_type
    if len(sizes) == len(kinds) == 1:
        model = GaussianMixture(sizes[0], covariance_type=kinds[0], **settings)
        return model.fit(train.values, sample_weight=train.weights), None
    selection = select_model(
        train.values, sizes, covariance_types=kinds, criterion=arguments.criterion,
        sample_weight=train.weights, **settings,
    )  # fmt: skip
    return selection.best, selection


def _named(model: GaussianMixture, names: list[str] | None) -> GaussianMixture:
    """The model as if it had been fitted quietly to a data frame."""
    model = copy(model).set_params(verbose=0)
    if names:
        model.feature_names_in_ = np.array(names, dtype=object)
    return model


def _report(
    model: GaussianMixture, selection: Selection | None, train: Rows, test: Rows | None
) -> dict[str, Any]:
    report = {
        **_likelihood(model, train),
        "n_features": model.n_features_in_,
        "n_components": model.n_components,
        "covariance_type": model.covariance_type,
        "columns": train.names,
        "bic": model.bic(train.values, train.weights),
        "aic": model.aic(train.values, train.weights),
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
            {key: None if value in (math.inf, -math.inf) else value for key, value in row.items()}
            for row in selection.table  # JSON has no infinity
        ]
    return report


def _likelihood(model: GaussianMixture, rows: Rows) -> dict[str, Any]:
    mean = model.score(rows.values, sample_weight=rows.weights)
    weight = len(rows.values) if rows.weights is None else float(rows.weights.sum())
    return {
        "n_samples": len(rows.values),
        "log_likelihood": mean * weight,
        "mean_log_likelihood": mean,
    }


def _summary(report: dict[str, Any], selection: Selection | None) -> str:
    def likelihood(part: dict[str, Any]) -> str:
        return f"{part['log_likelihood']:.3f} ({part['mean_log_likelihood']:.5f} a row)"

    names = report["columns"] or [f"column {n + 1}" for n in range(report["n_features"])]
    outcome = "converged" if report["converged"] else "not converged"
    facts = {
        "Data": f"{counted(report['n_samples'], 'row')} of {listed(names)}",
        "Mixture": f"{counted(report['n_components'], 'component')}, "
        f"{report['covariance_type']} covariance, {outcome} at iteration {report['n_iter']}",
        "Log-likelihood": likelihood(report),
        "BIC": f"{report['bic']:.3f}",
    }
    if test := report.get("test"):
        facts["Test data"] = (
            f"{counted(test['n_samples'], 'row')}, log-likelihood {likelihood(test)}"
        )
    parts = ["\n".join(f"{name:<16}{fact}" for name, fact in facts.items()), _means(report, names)]
    return "\n\n".join([str(selection), *parts] if selection else parts)


def _means(report: dict[str, Any], names: list[str]) -> str:
    """Each component's weight and mean, in aligned columns."""
    rows = [["label", "weight", *names[:_MOST_SHOWN_COLUMNS]]]
    for label, (weight, mean) in enumerate(zip(report["weights"], report["means"], strict=True)):
        rows.append(
            [str(label), f"{weight:.4f}", *[f"{x:.5g}" for x in mean[:_MOST_SHOWN_COLUMNS]]]
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    more = "  ..." * (len(names) > _MOST_SHOWN_COLUMNS)
    return "\n".join("  ".join(map(str.rjust, row, widths)) + more for row in rows)
