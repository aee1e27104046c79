"""``gmm-accel fit``: it reads the rows, fits, writes the files and prints a report."""

import sys
from argparse import Namespace
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from .. import (
    GaussianMixture,
    LikelihoodRatioTest,
    Merging,
    Selection,
    StudentMixture,
    bootstrap,
    likelihood_ratio_test,
    merge_components,
    select_model,
)
from .._arrays.backends import choose_place
from .messages import counted, listed, note
from .reading import Dialect, Roles, Rows, read
from .report import Findings, Fitted, as_json, as_text
from .writing import (
    check_outputs,
    check_picture,
    fit_figure,
    profiles_figure,
    write_labels,
    write_picture,
)

_UNKNOWN = "", "?", "-1", "-1.0"  # cells of --known that give no class


def run(arguments: Namespace) -> None:
    """Each file is written as soon as it can be, so that a later failure does not lose it."""
    _check(arguments)
    train, test = _read(arguments)
    classes: dict[str, int] = {}
    if train.labels is not None:
        labels, classes = _known_labels(train.labels, arguments.k)
        train = replace(train, labels=labels)
    model, selection = _fit(arguments, train)
    found = Findings(model, selection, classes)
    if arguments.model:
        _named(model, train.names).save(arguments.model)
    if arguments.merge:
        found.merging, found.n_clusters = _merged(model, train, arguments.merge)
    chosen = found.merging and replace(found.merging, n_clusters=found.n_clusters)
    for path, rows in (arguments.labels, train), (arguments.test_labels, test):
        if path and rows:
            write_labels(path, model, rows, merging=chosen)
    if arguments.plot:
        write_picture(arguments.plot, fit_figure(model, selection, train, test))
    if arguments.bootstrap:
        draws = {"n_resamples": arguments.bootstrap, "random_state": arguments.seed}
        errors = bootstrap(model, train.values, **draws, **train.for_fitting())
        found.errors = replace(errors, feature_names=train.names)
    if arguments.profiles:
        write_picture(
            arguments.profiles, profiles_figure(found.errors or _named(model, train.names))
        )
    if arguments.ratio_test:
        found.ratio_test = _tested(arguments, model, train)
    print((as_json if arguments.json else as_text)(found, train, test))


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
    if arguments.ratio_test and arguments.known:
        raise ValueError("--ratio-test cannot be used with --known, whose classes fix K.")
    if isinstance(arguments.merge, int) and arguments.merge > max(arguments.k):
        raise ValueError(
            f"--merge {arguments.merge} asks for more clusters than -k has components."
        )
    pictures = arguments.plot, arguments.profiles
    outputs = arguments.model, arguments.labels, arguments.test_labels, *pictures
    check_outputs(outputs, [arguments.data, arguments.test])
    for picture in filter(None, pictures):
        check_picture(picture)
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


def _settings(arguments: Namespace) -> dict[str, Any]:
    return {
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


def _fit(arguments: Namespace, train: Rows) -> tuple[Fitted, Selection | None]:
    sizes, kinds, ranks = arguments.k, _covariance_types(arguments), arguments.rank or [None]
    rank = ranks if len(ranks) > 1 else ranks[0]
    settings = _settings(arguments) | ({"dof": "auto"} if arguments.student else {"rank": rank})
    if len(sizes) == len(kinds) == len(ranks) == 1:
        estimator = StudentMixture if arguments.student else GaussianMixture
        model = estimator(sizes[0], covariance_type=kinds[0], **settings)
        return model.fit(train.values, **train.for_fitting()), None
    selection = select_model(
        train.values, sizes, covariance_types=kinds, criterion=arguments.criterion,
        **train.for_fitting(), **settings,
    )  # fmt: skip
    return selection.best, selection


def _merged(model: Fitted, train: Rows, wanted: int | str) -> tuple[Merging, int]:
    """The merging, and the number of clusters to use."""
    merging = merge_components(model, train.values, sample_weight=train.weights, **train.seen())
    if isinstance(wanted, str):
        return merging, merging.n_clusters
    if wanted > model.n_components:
        note(
            f"The best fit has only {counted(model.n_components, 'component')}, so none is joined."
        )
    return merging, min(wanted, model.n_components)


def _tested(arguments: Namespace, model: Fitted, train: Rows) -> LikelihoodRatioTest:
    """Each K against K + 1, with the other settings of the fitted model."""
    settings = _settings(arguments) | {"covariance_type": model.covariance_type}
    settings |= {"dof": "auto"} if arguments.student else {"rank": model.get_params()["rank"]}
    return likelihood_ratio_test(
        train.values, arguments.k, n_resamples=arguments.ratio_test, sample_weight=train.weights,
        **train.seen(), **settings,
    )  # fmt: skip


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
