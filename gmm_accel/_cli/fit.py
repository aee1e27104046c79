"""``gmm-accel fit``."""

import json
import sys
from argparse import Namespace
from copy import copy
from dataclasses import replace

import numpy as np

from .. import Bootstrap, GaussianMixture, Selection, StudentMixture, bootstrap, select_model
from .._arrays.backends import choose_place
from . import pictures
from .known import known_labels
from .messages import counted, note
from .reading import Dialect, Rows, Wanted, read
from .report import Fitted, bootstrap_report, covariances_of, report_of, summary_of
from .writing import check_outputs, write_labels


def run(arguments: Namespace) -> None:
    _check(arguments)
    train, test = _read(arguments)
    known = {}
    if train.labels is not None:
        labels, known["classes"] = known_labels(train.labels, arguments.k)
        train = train._replace(labels=labels)
    model, selection = _fit(arguments, train)
    report = report_of(model, selection, train, test) | known
    if arguments.model:
        _named(model, train.names).save(arguments.model)
    if arguments.labels:
        write_labels(arguments.labels, model, train)
    if arguments.test_labels and test:
        write_labels(arguments.test_labels, model, test)
    if arguments.plot:
        pictures.write_picture(arguments.plot, pictures.fit_figure(model, selection, train, test))
    errors = _bootstrap(arguments, model, train) if arguments.bootstrap else None
    if arguments.json:
        more = {"bootstrap": bootstrap_report(errors)} if errors else {}
        print(json.dumps(report | {"covariances": covariances_of(model)} | more))
    else:
        print(summary_of(report, selection, errors))


def _check(arguments: Namespace) -> None:
    """Find what would fail at the end before the fit begins."""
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
        pictures.check_picture(arguments.plot)
    choose_place(arguments.backend, arguments.device)


def _read(arguments: Namespace) -> tuple[Rows, Rows | None]:
    dialect = Dialect.of(arguments)
    wanted = Wanted(
        arguments.columns, arguments.exclude, arguments.weights, arguments.missing,
        texts=arguments.keep, errors=arguments.errors, known=arguments.known,
    )  # fmt: skip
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
    if train.names:  # the model's columns are found by name, so the others may be absent
        wanted = wanted._replace(known=None, texts=wanted.texts if arguments.test_labels else [])
    return train, read(arguments.test, dialect, wanted)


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
        return model.fit(train.values, **train.given), None
    selection = select_model(
        train.values, sizes, covariance_types=kinds, criterion=arguments.criterion,
        **train.given, **settings,
    )  # fmt: skip
    return selection.best, selection


def _bootstrap(arguments: Namespace, model: Fitted, train: Rows) -> Bootstrap:
    result = bootstrap(
        model, train.values, n_resamples=arguments.bootstrap, random_state=arguments.seed,
        **train.given,
    )  # fmt: skip
    return replace(result, feature_names=train.names)


def _covariance_types(arguments: Namespace) -> list[str]:
    return arguments.covariance_type or ["low_rank" if arguments.rank else "full"]


def _named(model: Fitted, names: list[str] | None) -> Fitted:
    """The model as if it had been fitted quietly to a data frame."""
    model = copy(model).set_params(verbose=0)
    if names:
        model.feature_names_in_ = np.array(names, dtype=object)
    return model
