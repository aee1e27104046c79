"""``gmm-accel fit``: it reads the rows, fits, writes the files and prints a report."""

import json
import sys
from argparse import Namespace
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from .. import Bootstrap, GaussianMixture, Selection, StudentMixture, bootstrap, select_model
from .._arrays.backends import choose_place
from .._data.dataset import as_source
from .._data.summary import summarise_data, without_empty_rows
from .._model.block import Block
from .messages import counted, listed, note
from .reading import Dialect, Roles, Rows, read
from .writing import check_outputs, check_picture, fit_figure, write_labels, write_picture

Fitted = GaussianMixture | StudentMixture

_UNKNOWN = "", "?", "-1", "-1.0"  # cells of --known that give no class
_MOST_SHOWN_COLUMNS = 8
_WEIGHTINGS = {"counts": "counts of repeats", "sampling": "sampling weights"}
# Attributes that only some models have. Those are reported too.
_EXTRAS = "dof", "scales", "loadings", "residual_variances", "background_weight"


def run(arguments: Namespace) -> None:
    _check(arguments)
    train, test = _read(arguments)
    known = {}
    if train.labels is not None:
        labels, known["classes"] = _known_labels(train.labels, arguments.k)
        train = replace(train, labels=labels)
    model, selection = _fit(arguments, train)
    report = _report(model, selection, train, test) | known
    if arguments.model:
        _named(model, train.names).save(arguments.model)
    if arguments.labels:
        write_labels(arguments.labels, model, train)
    if arguments.test_labels and test:
        write_labels(arguments.test_labels, model, test)
    if arguments.plot:
        write_picture(arguments.plot, fit_figure(model, selection, train, test))
    errors = None
    if arguments.bootstrap:
        draws = {"n_resamples": arguments.bootstrap, "random_state": arguments.seed}
        errors = bootstrap(model, train.values, **draws, **_given(train))
        errors = replace(errors, feature_names=train.names)
    if arguments.json:
        # Low-rank covariances are too large to print, and follow from the loadings.
        report["covariances"] = None if "loadings" in report else _finite(model.covariances_)
        print(json.dumps(report | ({"bootstrap": _bootstrap_report(errors)} if errors else {})))
    else:
        print(_summary(report, selection, errors))


def _check(arguments: Namespace) -> None:
    """Raise now the errors that would otherwise come only after the fit."""
    if not arguments.test and (arguments.test_labels or arguments.test_variable):
        raise ValueError("--test-labels and --test-variable need --test.")
    if arguments.keep and not (arguments.labels or arguments.test_labels):
        raise ValueError("--keep needs --labels or --test-labels.")
    if arguments.bootstrap == 1:
        raise ValueError("--bootstrap needs at least 2 resamples. 999 is usual.")
    if ("low_rank" in _covariance_types(arguments)) != bool(arguments.rank):
        raise ValueError("--rank and --covariance-type low_rank go together.")
    outputs = arguments.model, arguments.labels, arguments.test_labels, arguments.plot
    check_outputs(outputs, [arguments.data, arguments.test])
    if arguments.plot:
        check_picture(arguments.plot)
    choose_place(arguments.backend, arguments.device)


def _read(arguments: Namespace) -> tuple[Rows, Rows | None]:
    dialect = Dialect.of(arguments)
    roles = Roles(
        arguments.columns, arguments.exclude, arguments.weights, arguments.missing,
        texts=arguments.keep, errors=arguments.errors, known=arguments.known,
    )  # fmt: skip
    train = read(arguments.data, dialect, roles)
    n_rows, width = train.values.shape
    if width > n_rows and not train.names:
        shape = f"{arguments.data}: It has {counted(n_rows, 'row')} of {width:,} columns."
        advice = "If a .mat, .npy or .npz file has observations as columns, pass --transpose."
        if n_rows < max(2, min(arguments.k)):
            raise ValueError(f"{shape} That is too few rows. {advice}")
        note(f"{shape} {advice}")
    if not arguments.test:
        return train, None
    dialect = replace(dialect, variable=arguments.test_variable or arguments.variable)
    roles = replace(roles, fitted_names=train.names, fitted_width=width)
    if train.names:  # the model's columns are found by name, so the others may be absent
        roles = replace(roles, known=None, texts=roles.texts if arguments.test_labels else [])
    return train, read(arguments.test, dialect, roles)


def _fit(arguments: Namespace, train: Rows) -> tuple[Fitted, Selection | None]:
    settings = {
        "random_state": arguments.seed,
        "max_iter": arguments.max_iter,
        "backend": arguments.backend,
        "device": arguments.device,
        "engine": arguments.engine,
        "missing": "marginalize" if arguments.missing else "raise",
        "weighting": arguments.weighting,
        "background": arguments.background,
        "verbose": int(sys.stderr.isatty()),
    }
    sizes, kinds, ranks = arguments.k, _covariance_types(arguments), arguments.rank or [None]
    rank = ranks if len(ranks) > 1 else ranks[0]
    settings |= {"dof": "auto"} if arguments.student else {"rank": rank}
    if len(sizes) == len(kinds) == len(ranks) == 1:
        estimator = StudentMixture if arguments.student else GaussianMixture
        model = estimator(sizes[0], covariance_type=kinds[0], **settings)
        return model.fit(train.values, **_given(train)), None
    selection = select_model(
        train.values, sizes, covariance_types=kinds, criterion=arguments.criterion,
        **_given(train), **settings,
    )  # fmt: skip
    return selection.best, selection


def _given(rows: Rows) -> dict[str, Any]:
    """The keyword arguments for a fit of these rows."""
    return {"sample_weight": rows.weights, "labels": rows.labels, **rows.seen()}


def _covariance_types(arguments: Namespace) -> list[str]:
    return arguments.covariance_type or ["low_rank" if arguments.rank else "full"]


def _named(model: Fitted, names: list[str] | None) -> Fitted:
    """The model as if it had been fitted quietly to a data frame."""
    model = copy(model).set_params(verbose=0)
    if names:
        model.feature_names_in_ = np.array(names, dtype=object)
    return model


def _known_labels(cells: np.ndarray, sizes: list[int]) -> tuple[np.ndarray, dict[str, int]]:
    """Each row's component (N,) or -1, and the component of each class.

    If the classes are numbers below every K, they are the components. If not, they are numbered
    in sorted order.
    """
    distinct, places = np.unique(np.array(cells.tolist(), object), return_inverse=True)
    names = {cell: _plain(cell) for cell in distinct if cell not in _UNKNOWN}
    classes = sorted(set(names.values()), key=lambda name: (name.isdecimal() * len(name), name))
    if not classes:
        raise ValueError("The column of --known gives no row a class.")
    if len(classes) > max(sizes):
        raise ValueError(
            f"The column of --known has {len(classes):,} classes ({listed(classes)}), and -k "
            f"allows {max(sizes)}. Raise -k, or empty the cells of rows whose class is not known."
        )
    least = max(min(sizes), len(classes))
    are_components = all(name.isdecimal() and int(name) < least for name in classes)
    components = {name: int(name) if are_components else k for k, name in enumerate(classes)}
    codes = [components[names[cell]] if cell in names else -1 for cell in distinct]
    return np.array(codes)[places], components


def _plain(cell: str) -> str:
    """2.0 as 2, since a column of whole numbers with missing values is often saved as floats."""
    return cell.removesuffix(".0") if cell.removesuffix(".0").isdecimal() else cell


def _report(
    model: Fitted, selection: Selection | None, train: Rows, test: Rows | None
) -> dict[str, Any]:
    """The object that --json prints, from which the summary is made too."""
    report = {
        **_likelihood(model, train),
        "n_features": model.n_features_in_,
        "n_components": model.n_components,
        "covariance_type": model.covariance_type,
        "columns": train.names,
        "weighting": model.weighting_,
        "bic": model.bic(train.values, **_given(train)),
        "aic": model.aic(train.values, **_given(train)),
        "converged": model.converged_,
        "n_iter": model.n_iter_,
        "engine": model.engine_,
        "weights": model.weights_.tolist(),
        "means": model.means_.tolist(),
    }
    if test:
        report["test"] = _likelihood(model, test)
    if selection:
        report["selection"] = _finite(selection.table)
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


def _summary(report: dict[str, Any], selection: Selection | None, errors: Bootstrap | None) -> str:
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
    return "\n\n".join(
        str(part) for part in (selection, lines, _means(report, names), errors) if part
    )


def _means(report: dict[str, Any], names: list[str]) -> str:
    """Each component's weight and mean, in aligned columns."""
    rows = [["label", "weight", *names[:_MOST_SHOWN_COLUMNS]]]
    for label, (weight, mean) in enumerate(zip(report["weights"], report["means"], strict=True)):
        shown = [f"{value:.5g}" for value in mean[:_MOST_SHOWN_COLUMNS]]
        rows.append([str(label), f"{weight:.4f}", *shown])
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
