"""A `Mixture` in a pickle or in a safetensors file. Both hold only names and arrays."""

import json
import math
import os
from typing import Any

import numpy as np

from .._arrays.place import to_numpy
from .._arrays.validation import check_shape
from .._format import write
from .._model.covariance import covariance_type_named
from .._model.density import Density
from .._model.families import fields_of, parameters_from
from .._model.parameters import check_finite, check_weights
from .._model.redundancy import Redundancy

CLASS = "Mixture"


def state_of(density: Density) -> dict[str, Any]:
    """What a pickle holds. It names no private class, so that later releases can open it."""
    state = {"covariance_type": density.kind.name, "batch_shape": density.batch_shape}
    state |= fields_of(density.stored) | {"log_weights": density.logs, "roots": density.roots}
    return state | {"redundancy": dict(vars(density.redundancy))} if density.redundancy else state


def from_state(state: dict[str, Any]) -> Density:
    """The inverse of `state_of`, for the states of all releases."""
    if "_kind" in state:  # as release 4e46716 wrote it
        names = "batched", "weights", "means", "covariances", "factors"
        state = {"covariance_type": state["_kind"].name} | {n: state[f"_{n}"] for n in names}
    fields = dict(state)
    if "batched" in fields:  # earlier releases had one batch axis at most
        fields["batch_shape"] = tuple(fields["means"].shape[: fields.pop("batched")])
    if redundancy := fields.pop("redundancy", None):
        redundancy = Redundancy(**redundancy)
        redundancy.check(*fields["means"].shape[::2])
    kind, shape = covariance_type_named(fields.pop("covariance_type")), fields.pop("batch_shape")
    logs, roots = fields.pop("log_weights", None), fields.pop("roots", None)
    return Density(kind, parameters_from(fields), shape, logs, roots, redundancy)


def save(density: Density, path: str | os.PathLike[str]) -> None:
    state, tensors = state_of(density), {}
    metadata = {"class": CLASS, "covariance_type": state.pop("covariance_type")}
    metadata["batch_shape"] = json.dumps(state.pop("batch_shape"))
    for name, value in state.items():
        parts = value if isinstance(value, dict) else {None: value}
        for key, array in parts.items():
            if array is not None:
                tensors[f"{name}.{key}" if key else name] = np.array(to_numpy(array), order="C")
    restored(metadata, tensors)  # so that nothing is written that could not be loaded
    write(path, metadata, tensors)


def restored(metadata: dict[str, str], tensors: dict[str, np.ndarray]) -> Density:
    """The density in a file. It raises if the contents are not a valid one."""
    state: dict[str, Any] = {"covariance_type": metadata["covariance_type"]}
    state["batch_shape"] = tuple(json.loads(metadata["batch_shape"]))
    for name, array in tensors.items():
        check_finite(np.exp(array) if name == "log_weights" else array, name)
        record, _, key = name.rpartition(".")
        (state.setdefault(record, {}) if record else state)[key] = array
    _check(density := from_state(state), tensors)
    return density


def _check(density: Density, tensors: dict[str, np.ndarray]) -> None:
    kind, family = density.kind, density.family
    batch, k, d = math.prod(density.batch_shape), density.n_components, density.n_features
    matrices = (1 if kind.shared else k, *[d] * kind.form.axes)
    shapes = {"weights_": (k,), "log_weights_": (k,), "means_": (k, d)}
    shapes |= {"covariances_": matrices, "factors_": matrices, "roots_": matrices}
    shapes |= family.extra_shapes(k, d)
    for name in sorted(tensors):
        if (attribute := name.replace(".", "_") + "_") in shapes:
            check_shape(tensors[name], (batch, *shapes[attribute]), name)
    with np.errstate(all="ignore"):
        check_weights(family.centres(density.stored)[0], "weights", 1e-2)
        if np.isnan(density.components().constants).any():
            raise ValueError("Its parameters give no density.")
