"""Saving a model: one safetensors file, whose metadata holds the settings as JSON."""

import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._arrays.backends import device_name
from .._arrays.place import backend_of, detached, to_numpy
from .._arrays.validation import as_array
from .._format import write
from .._model.families import attribute_names
from .._search.spec import Prior
from .migrations import default_settings, public_class

# What a file may set on a model, by what each value must be.
ARRAYS = (
    *attribute_names, "weight_concentration_", "mean_precision_", "degrees_of_freedom_",
    "mean_prior_", "covariance_prior_",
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
OF_A_REGRESSOR: dict[str, Any] = {
    **dict.fromkeys(("weights_", "coef_", "intercept_", "covariances_"), np.ndarray),
    **{
        name: PLAIN[name]
        for name in (
            "converged_",
            "n_iter_",
            "lower_bound_",
            "lower_bounds_",
            "engine_",
            "weighting_",
        )
    },
    "n_features_in_": int,
    "mixture_": dict,
    "_n_rows": float,
    "_n_parameters": int,
}
_BIT_GENERATORS = {
    "MT19937": np.random.MT19937,
    "PCG64": np.random.PCG64,
    "PCG64DXSM": np.random.PCG64DXSM,
    "Philox": np.random.Philox,
    "SFC64": np.random.SFC64,
}


def save(model: Any, path: str | os.PathLike[str], classifier: Any = None) -> None:
    """Write a fitted model, with any classifier whose density it is.

    A subclass is saved as the class that it extends.
    """
    fitted = {name: vars(model)[name] for name in (*ARRAYS, *PLAIN) if name in vars(model)}
    more = {}
    if classifier is not None:
        classes = {
            "classes": classifier.classes_.tolist(),
            "dtype": classifier.classes_.dtype.str,
            "counts": classifier.n_components_.tolist(),
        }
        more["classifier"] = {"classifier": _settings(classifier), **classes}
    _write(model, fitted, more, path)


def save_regressor(model: Any, path: str | os.PathLike[str]) -> None:
    """Its joint mixture, if it has one, is written as the state that a pickle of that holds."""
    fitted = {name: vars(model)[name] for name in OF_A_REGRESSOR if name in vars(model)}
    if "mixture_" in fitted:
        fitted["mixture_"] = fitted["mixture_"].__getstate__()
    _write(model, fitted, {}, path)


def _write(
    model: Any,
    fitted: dict[str, Any],
    more: dict[str, dict[str, Any]],
    path: str | os.PathLike[str],
) -> None:
    columns = getattr(model, "feature_names_in_", None)
    metadata = {
        "class": public_class(model).__name__,
        "columns": json.dumps(None if columns is None else list(columns)),
    }
    tensors: dict[str, np.ndarray] = {}
    for part, values in {"settings": _settings(model), "fitted": fitted, **more}.items():
        metadata[part] = json.dumps({key: encode(values[key], key, tensors) for key in values})
    write(path, metadata, tensors)


def _settings(model: Any) -> dict[str, Any]:
    settings = {name: getattr(model, name) for name in default_settings(model)}
    if settings["device"] is not None:
        settings["device"] = device_name(settings["device"])
    return settings


def encode(value: Any, name: str, tensors: dict[str, np.ndarray]) -> Any:
    """A value as strict JSON. Its arrays go into `tensors`, under names that begin with `name`."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not np.isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Prior):
        return {"prior": encode(vars(value), name, tensors)}
    if isinstance(value, set | frozenset):
        value = sorted(value)
    if isinstance(value, range):
        value = list(value)
    if isinstance(value, list | tuple):
        items = [encode(item, f"{name}.{place}", tensors) for place, item in enumerate(value)]
        return {"tuple": items} if isinstance(value, tuple) else items
    if isinstance(value, Mapping) and not all(isinstance(key, str) for key in value):
        return {"items": encode([list(item) for item in value.items()], name, tensors)}
    if isinstance(value, Mapping):
        return {"dict": {key: encode(value[key], f"{name}.{key}", tensors) for key in value}}
    if isinstance(value, np.random.Generator):
        return {"generator": encode(value.bit_generator.state, name, tensors)}
    if isinstance(value, np.random.RandomState):
        return {"random_state": encode(value.get_state(legacy=False), name, tensors)}
    if backend_of(value) or hasattr(value, "__array__"):
        # safetensors writes an array's memory as it lies, whatever its strides.
        tensors[name] = np.array(to_numpy(detached(as_array(value, name))), order="C")
        return {"tensor": name}
    raise TypeError(f"Cannot save {name}, which is a {type(value).__name__}.")


def decode(value: Any, tensors: dict[str, np.ndarray]) -> Any:
    """The inverse of `encode`."""
    match value:
        case None | str() | int() | float():
            return value
        case list():
            return [decode(item, tensors) for item in value]
        case {"float": "inf" | "-inf" | "nan" as text}:
            return float(text)
        case {"tuple": list(items)}:
            return tuple(decode(items, tensors))
        case {"dict": dict(items)}:
            return {key: decode(item, tensors) for key, item in items.items()}
        case {"items": list(items)}:
            return dict(decode(items, tensors))
        case {"prior": fields}:
            return Prior(**decode(fields, tensors))
        case {"tensor": str(name)} if name in tensors:
            return tensors[name]
        case {"generator": state}:
            return np.random.Generator(_bit_generator(decode(state, tensors)))
        case {"random_state": state}:
            state = decode(state, tensors)
            legacy = np.random.RandomState(_bit_generator(state))
            legacy.set_state(state)  # it also holds a spare normal draw
            return legacy
    raise ValueError(f"{value!r} is neither a value nor a tensor of the file.")


def _bit_generator(state: Any) -> np.random.BitGenerator:
    bits = _BIT_GENERATORS[state["bit_generator"]](0)
    bits.state = state
    return bits
