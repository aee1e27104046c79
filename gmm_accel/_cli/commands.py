"""``gmm-accel predict``, ``sample`` and ``info``, the commands that take a saved model."""

import platform
from argparse import Namespace
from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from .. import Mixture, MixtureClassifier, MixtureRegressor, __version__, load
from .._arrays.backends import available_backends, choose_place, quick_dtype
from .._engines.native import library
from .._engines.selection import ENGINES, obstacle, why_not_triton
from .messages import listed
from .reading import Dialect, Roles, read
from .writing import ROWS_AT_ONCE, Estimator, check_outputs, write_csv, write_labels

_OPTIONAL = {
    "matplotlib": "plots",
    "duckdb": "Parquet files",
    "openpyxl": "Excel files",
    "h5py": "MATLAB 7.3 files",
}


def predict(arguments: Namespace) -> None:
    check_outputs([arguments.output], [arguments.model, arguments.data])
    model, classifier = _open(arguments.model, backend=arguments.backend, device=arguments.device)
    # The reader matches the columns by name, so the model is given an array without names.
    names = list(model.__dict__.pop("feature_names_in_", []))
    roles = Roles(
        arguments.columns,
        arguments.exclude,
        allow_missing=getattr(model, "missing", None) == "marginalize",
        fitted_names=None if arguments.columns else names,
        fitted_width=model.mixture_.n_features,
        texts=arguments.keep,
        errors=arguments.errors,
    )
    rows = read(arguments.data, Dialect.of(arguments), roles)
    write_labels(arguments.output, model, rows, classifier)


def sample(arguments: Namespace) -> None:
    check_outputs([arguments.output], [arguments.model])
    model, rng = _open(arguments.model)[0], np.random.default_rng(arguments.seed)
    mixture = model.mixture_
    numbered = [f"x{number + 1}" for number in range(mixture.n_features)]
    names = list(getattr(model, "feature_names_in_", numbered))

    def blocks() -> Iterator[list[np.ndarray]]:
        for start in range(0, arguments.n, ROWS_AT_ONCE):
            rows, labels = mixture.sample(min(ROWS_AT_ONCE, arguments.n - start), rng)
            yield [*rows.T, labels] if arguments.with_labels else list(rows.T)

    write_csv(arguments.output, names + ["component"] * arguments.with_labels, blocks())


def info(arguments: Namespace) -> None:
    if arguments.model is None:
        _describe_machine()
        return
    if isinstance(saved := load(arguments.model), MixtureRegressor):
        print(saved.summary())
        return
    model, classifier = _parts(saved, arguments.model)
    if classifier:
        pairs = zip(classifier.classes_.tolist(), classifier.n_components_, strict=True)
        classes = listed([f"{count} for {name!r}" for name, count in pairs])
        print(f"A classifier. Its components are, in order, {classes}.")
    print(model.summary())


def _open(path: Path, **place: Any) -> tuple[Estimator, MixtureClassifier | None]:
    return _parts(load(path, **place), path)


def _parts(model: Any, path: Path) -> tuple[Estimator, MixtureClassifier | None]:
    """The estimator of the rows' density, and the classifier if the file holds one."""
    if isinstance(model, MixtureClassifier):
        return model.density_, model
    if isinstance(model, Mixture | MixtureRegressor):
        found = type(model).__name__
        raise ValueError(
            f"{path} holds a {found}. This command takes a saved estimator of a density."
        )
    return model, None


def _describe_machine() -> None:
    print(f"gmm-accel {__version__} on Python {platform.python_version()}\n")
    print(f"{'backend':<9}{'version':<16}{'device':<9}engines")
    backends = available_backends()
    for backend, devices in backends.items():
        version = import_module(backend).__version__
        for device in devices:
            place = choose_place(backend, device)
            engines = [engine for engine in ENGINES if not obstacle(engine, place)]
            print(f"{backend:<9}{version:<16}{device:<9}{', '.join(engines)}")
            if place.is_cuda:
                print(f"{'':<9}{verdict(why_not_triton(place), quick_dtype(place))}")
    for backend in sorted({"cupy", "torch"} - backends.keys()):
        print(f"{backend:<9}{'finds no GPU' if find_spec(backend) else 'not installed'}")
    if reason := library.why_unavailable():
        print(f"\nThe native engine cannot run: {reason}.\n")
    else:
        print(f"\nThe native engine runs its {library.runnable()[-1]} build.\n")
    for module, purpose in _OPTIONAL.items():
        state = "installed" if find_spec(module) else f"pip install {module}"
        print(f"{module}, for {purpose}: {state}")


def verdict(against_triton: str | None, quick: str) -> str:
    """Which engine a card gets, and why."""
    choice = "triton, since the card, Triton and a C compiler all suit it"
    if against_triton:
        choice = f"portable, which is several times slower than triton, since {against_triton}"
    return f"auto takes {choice}; float64 is {'quick' if quick == 'float64' else 'slow'} here"
