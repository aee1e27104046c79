"""Saved models: one safetensors file, whose metadata holds the settings. Nothing is pickled."""

import json
import os
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save as serialised

from .._arrays.backends import choose_place, device_name
from .._arrays.place import Place, dtype_of
from .._arrays.validation import as_array, check_number, check_shape, working_dtype
from .._core.checks import check_finite
from .._files import replacing
from .base import MixtureEstimator
from .bayesian import BayesianGaussianMixture
from .encoding import decode, encode
from .gaussian import GaussianMixture

_FORMAT, _VERSION = "gmm-accel", 1
_CLASSES: dict[str, type[MixtureEstimator]] = {
    "GaussianMixture": GaussianMixture,
    "BayesianGaussianMixture": BayesianGaussianMixture,
}

# What a file may set on a model, by what each value must be.
_ARRAYS = (
    "weights_", "means_", "precisions_cholesky_", "covariances_", "precisions_",
    "weight_concentration_", "mean_precision_", "degrees_of_freedom_", "mean_prior_",
    "covariance_prior_",
)  # fmt: skip
_PLAIN: dict[str, Any] = {
    "converged_": bool,
    "n_iter_": int,
    "lower_bound_": int | float,
    "lower_bounds_": list,
    "engine_": str,
    "n_features_in_": int,
    "n_samples_seen_": int | float,
    "_floor": np.ndarray | None,
    "weight_concentration_prior_": int | float,
    "mean_precision_prior_": int | float,
    "degrees_of_freedom_prior_": int | float,
}


def save(model: MixtureEstimator, path: str | os.PathLike[str]) -> None:
    """Write a fitted model. A subclass is saved as the class that it extends."""
    name = next(name for name, known in _CLASSES.items() if isinstance(model, known))
    model._components()  # raises for a model that could not be used, and so could not be loaded
    settings = {key: getattr(model, key) for key in _CLASSES[name]._get_param_names()}
    if settings["device"] is not None:
        settings["device"] = device_name(settings["device"])
    fitted = {key: getattr(model, key) for key in (*_ARRAYS, *_PLAIN) if hasattr(model, key)}
    columns = getattr(model, "feature_names_in_", None)
    tensors: dict[str, np.ndarray] = {}

    def as_json(values: dict[str, Any]) -> str:
        return json.dumps({key: encode(value, key, tensors) for key, value in values.items()})

    metadata = {
        "format": _FORMAT,
        "version": str(_VERSION),
        "class": name,
        "settings": as_json(settings),
        "fitted": as_json(fitted),
        "columns": json.dumps(None if columns is None else list(columns)),
    }
    with replacing(path) as stream:
        stream.write(serialised(tensors, metadata))


def load(
    path: str | os.PathLike[str], *, backend: str | None = None, device: Any = None
) -> MixtureEstimator:
    """The model that `save` wrote, with NumPy arrays unless `backend` or `device` says otherwise.

    Where it was fitted does not bind it: its `backend` and `device` are those given here, and its
    `engine` is "auto" unless it was "portable", which runs anywhere.
    """
    place = choose_place(backend, device)
    metadata, tensors = _read(path)
    try:
        model = _restored(metadata, tensors)
        _check(model)
    except KeyError as error:
        raise ValueError(f"{path} is damaged: {error} is missing or unknown.") from error
    except (AttributeError, IndexError, OverflowError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged: {error}") from error
    model.backend, model.device = backend, device
    model.engine = "portable" if model.engine == "portable" else "auto"
    for name in vars(model).keys() & _ARRAYS:
        setattr(model, name, _placed(getattr(model, name), name, place))
    return model


def _read(path: str | os.PathLike[str]) -> tuple[dict[str, str], dict[str, np.ndarray]]:
    open(path, "rb").close()  # Python's errors name the path and the reason; the library's do not
    try:
        with safe_open(os.fspath(path), framework="numpy") as file:
            metadata = file.metadata() or {}
            _check_format(metadata, path)
            return metadata, {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise ValueError(
            f"{path} is not a saved gmm_accel model, or it is truncated ({error})."
        ) from error


def _check_format(metadata: dict[str, str], path: str | os.PathLike[str]) -> None:
    version = metadata.get("version", "")
    if metadata.get("format") != _FORMAT or not version.isdecimal():
        raise ValueError(f"{path} is a safetensors file, but not a saved gmm_accel model.")
    if int(version) > _VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this gmm_accel reads up to {_VERSION}. "
            "Upgrade it: pip install --upgrade gmm-accel."
        )


def _restored(metadata: dict[str, str], tensors: dict[str, np.ndarray]) -> MixtureEstimator:
    settings, fitted = (
        decode({"dict": json.loads(metadata[part])}, tensors) for part in ("settings", "fitted")
    )
    model = _CLASSES[metadata["class"]](**settings)
    for name, value in fitted.items():
        if name not in _ARRAYS and not isinstance(value, _PLAIN[name]):
            raise ValueError(f"{name} cannot be {value!r}.")
        setattr(model, name, value)
    if (columns := json.loads(metadata["columns"])) is not None:
        model.feature_names_in_ = np.array(columns, dtype=object)
    return model


def _check(model: Any) -> None:
    """Refuse now whatever would fail, or mislead, when the model is used."""
    model._check_settings()
    mixture = model.mixture_
    if hasattr(model, "feature_names_in_"):
        check_shape(model.feature_names_in_, (mixture.n_features,), "columns")
    if getattr(model, "_floor", None) is not None:
        check_shape(model._floor, (mixture.n_features,), "_floor")
        check_finite(model._floor, "_floor")
    check_number("n_samples_seen_", getattr(model, "n_samples_seen_", 0), 0)
    with np.errstate(all="ignore"):
        constants = model._components().constants
    check_shape(constants, (1, mixture.n_components), "The posterior")
    if np.isnan(constants).any():
        raise ValueError("The posterior holds NaN.")


def _placed(value: Any, name: str, place: Place) -> Any:
    if isinstance(value, tuple) and name == "weight_concentration_":
        return tuple(_placed(np.asarray(part), name, place) for part in value)
    array = as_array(value, name)
    return place.put(array, working_dtype(dtype_of(array), place))
