"""Opening what earlier releases stored: their pickles, and the attributes in their files."""

import inspect
import sys
from types import ModuleType
from typing import Any

import numpy as np

from .._data.batches import Batches
from .._model.covariance import CovarianceType
from .._model.families import attribute_names
from .._model.forms import Form

# Pickles of release 4e46716 name private modules. Those of the estimators and of `Mixture` are
# still where they were. These stand in for the others. The forms in such a pickle are never used.
_MOVED: dict[str, dict[str, type]] = {
    "_core": {},
    "_core.covariance": {"CovarianceType": CovarianceType},
    "_core.forms": {"Dense": Form, "Diagonal": Form},
    "_sources": {},
    "_sources.batches": {"Batches": Batches},
}

for _name, _classes in _MOVED.items():
    sys.modules[f"gmm_accel.{_name}"] = _module = ModuleType(f"gmm_accel.{_name}")
    vars(_module).update(_classes)


def migrated(model: Any, stored: dict[str, Any]) -> dict[str, Any]:
    """The attributes of a file or a pickle, as this release has them.

    Settings that are newer than it take their defaults. The native engine was once named "numba".
    """
    names = [name for name in ("engine", "engine_") if stored.get(name) == "numba"]
    fitted = {"weighting_": None} if "converged_" in stored else {}
    # Arrays that own their memory, so that an estimator can tell who else refers to them.
    arrays = [name for name in attribute_names if type(stored.get(name)) is np.ndarray]
    owned = {name: np.require(stored[name], requirements="O") for name in arrays}
    return default_settings(model) | fitted | stored | owned | dict.fromkeys(names, "native")


def default_settings(model: Any) -> dict[str, Any]:
    parameters = inspect.signature(public_class(model)).parameters
    return {name: setting.default for name, setting in parameters.items()}


def public_class(model: Any) -> type:
    """The class of this package that the model is, or that a user's subclass extends."""
    return next(known for known in type(model).__mro__ if known.__module__ == "gmm_accel")
