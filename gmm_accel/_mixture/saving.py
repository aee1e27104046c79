"""A `Mixture` as one safetensors file: its stored arrays by name, and a little metadata."""

import json
import math
import os
from typing import Any

import numpy as np

from .._arrays.place import to_numpy
from .._arrays.validation import check_shape
from .._format import write
from .._model.parameters import check_finite, check_weights
from .stored import Stored

CLASS = "Mixture"


def save_mixture(mixture: Stored, path: str | os.PathLike[str]) -> None:
    state, tensors = mixture.__getstate__(), {}
    metadata = {"class": CLASS, "covariance_type": state.pop("covariance_type")}
    metadata["batch_shape"] = json.dumps(state.pop("batch_shape"))
    for name, value in state.items():
        parts = value if isinstance(value, dict) else {None: value}
        for key, array in parts.items():
            if array is not None:
                tensors[f"{name}.{key}" if key else name] = np.array(to_numpy(array), order="C")
    restore(object.__new__(type(mixture)), metadata, tensors)  # refuses what could not be loaded
    write(path, metadata, tensors)


def restore(mixture: Stored, metadata: dict[str, str], tensors: dict[str, np.ndarray]) -> None:
    """Fill an empty mixture from a file's contents, or raise if they are not a valid one."""
    state: dict[str, Any] = {"covariance_type": metadata["covariance_type"]}
    state["batch_shape"] = tuple(json.loads(metadata["batch_shape"]))
    for name, array in tensors.items():
        check_finite(np.exp(array) if name == "log_weights" else array, name)
        record, _, key = name.rpartition(".")
        (state.setdefault(record, {}) if record else state)[key] = array
    mixture.__setstate__(state)
    _check(mixture, tensors)


def _check(mixture: Stored, tensors: dict[str, np.ndarray]) -> None:
    kind, stored, family = mixture._kind, mixture._stored, mixture._family
    batch, k, d = math.prod(mixture.batch_shape), mixture.n_components, mixture.n_features
    matrices = (1 if kind.shared else k, *[d] * kind.form.axes)
    shapes = {"weights": (k,), "log_weights": (k,), "means": (k, d)}
    shapes |= {"covariances": matrices, "factors": matrices, "roots": matrices}
    for name, shape in family.extra_shapes(k, d).items():
        shapes[name.rstrip("_").replace("background_", "background.")] = shape
    for name in sorted(tensors.keys() & shapes):
        check_shape(tensors[name], (batch, *shapes[name]), name)
    with np.errstate(all="ignore"):
        check_weights(family.centres(stored)[0], "weights", 1e-2)
        if np.isnan(mixture._components().constants).any():
            raise ValueError("Its parameters give no density.")
