"""Saving a model: one safetensors file, whose metadata holds the settings. Nothing is pickled."""

import inspect
import json
import os
from typing import Any

import numpy as np

from .._arrays.backends import device_name
from .._format import write
from .attributes import DEFINING
from .encoding import encode

# What a file may set on a model, by what each value must be.
ARRAYS = (
    *DEFINING, "weight_concentration_", "mean_precision_", "degrees_of_freedom_", "mean_prior_",
    "covariance_prior_",
)  # fmt: skip
PLAIN: dict[str, Any] = {
    "converged_": bool,
    "n_iter_": int,
    "lower_bound_": int | float,
    "lower_bounds_": list,
    "engine_": str,
    "n_features_in_": int,
    "n_samples_seen_": int | float,
    "weighting_": str | None,
    "_rows_per_weight": float,
    "_counted_share": float,
    "shrinkage_": int | float,
    "_entropy": float | None,
    "_floor": np.ndarray | None,
    "_redundancy": dict | None,
    "_ended_at_likelihood": bool,
    "weight_concentration_prior_": int | float,
    "mean_precision_prior_": int | float,
    "degrees_of_freedom_prior_": int | float,
}


def save(model: Any, path: str | os.PathLike[str], classifier: Any = None) -> None:
    """Write a fitted model, with any classifier whose density it is.

    A subclass is saved as the class that it extends.
    """
    model._components()  # raises for a model that could not be used, and so could not be loaded
    fitted = {name: vars(model)[name] for name in (*ARRAYS, *PLAIN) if name in vars(model)}
    columns = getattr(model, "feature_names_in_", None)
    tensors: dict[str, np.ndarray] = {}

    def as_json(values: dict[str, Any]) -> str:
        return json.dumps({key: encode(value, key, tensors) for key, value in values.items()})

    metadata = {
        "class": model._saved_as,
        "settings": as_json(_settings(model)),
        "fitted": as_json(fitted),
        "columns": json.dumps(None if columns is None else list(columns)),
    }
    if classifier is not None:
        classes = {
            "classes": classifier.classes_.tolist(),
            "dtype": classifier.classes_.dtype.str,
            "counts": classifier.n_components_.tolist(),
        }
        metadata["classifier"] = as_json({"classifier": _settings(classifier), **classes})
    write(path, metadata, tensors)


def _settings(model: Any) -> dict[str, Any]:
    settings = {name: getattr(model, name) for name in default_settings(model)}
    if settings["device"] is not None:
        settings["device"] = device_name(settings["device"])
    return settings


def migrated(model: Any, stored: dict[str, Any]) -> dict[str, Any]:
    """The attributes of a file or a pickle, as this release has them.

    Settings that are newer than it take their defaults. The native engine was once named "numba".
    """
    names = [name for name in ("engine", "engine_") if stored.get(name) == "numba"]
    fitted = {"weighting_": None} if "converged_" in stored else {}
    return default_settings(model) | fitted | stored | dict.fromkeys(names, "native")


def default_settings(model: Any) -> dict[str, Any]:
    """Those of our own class that the model is, or extends."""
    own = next(known for known in type(model).__mro__ if "_saved_as" in vars(known))
    return {name: setting.default for name, setting in inspect.signature(own).parameters.items()}
