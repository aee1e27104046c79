"""From an estimator's attributes to the mixture that they define just now, edits included.

A covariance is held in up to three attributes. To follow the one that was edited, a copy of each is
kept beside the estimator, where no pickle or comparison of its attributes meets it.
"""

import math
import threading
import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from .._arrays.place import Array, Place, detached, dtype_of, namespace, widened
from .._arrays.validation import as_array, check_shape, working_dtype
from .._em.scoring import Scorer
from .._mixture import Mixture
from .._model.components import Components
from .._model.covariance import LOW_RANK
from .._model.families import Family
from .._model.parameters import (
    Parameters,
    check_finite,
    check_shapes,
    check_weights,
    checked_factors,
    upper_factors,
)
from .boundary import with_attribute

_FACTORS, _PRECISIONS = "precisions_cholesky_", "precisions_"
SPREADS = (_FACTORS, "covariances_", "scales_", "residual_variances_", _PRECISIONS)
DEFINING = (
    "weights_", "means_", *SPREADS, "loadings_", "dof_",
    "background_weight_", "background_log_density_", "background_bounds_",
)  # fmt: skip
_FEW_VALUES = 4096  # so few are quicker to compare as bytes
_AGREEMENT = 1e-2  # between factors, as a fraction of the largest; float32's rounding is under it


@dataclass
class Reading:
    """The attributes as they last were, and what they came to."""

    copies: dict[str, Array]
    family: Family | None = None
    mixture: Mixture | None = None
    scorer: Scorer | None = None

    @cached_property
    def components(self) -> Components:
        assert self.mixture
        return self.mixture._components()

    @cached_property
    def for_inexact_rows(self) -> "Reading":
        assert self.mixture
        return Reading({}, mixture=self.mixture._for_inexact_rows())


_readings: WeakKeyDictionary[Any, Reading] = WeakKeyDictionary()
# A refresh assigns attributes one by one, and another thread would take those for a user's edits.
_refreshing = threading.RLock()


def remember(model: Any) -> None:
    """Take the attributes as they are to agree with each other."""
    _readings[model] = Reading({name: copied(array) for name, array in _arrays(model).items()})


def read(model: Any, family: Family) -> Reading:
    """The mixture, made anew only after an edit. Attributes that an edit outdated are refreshed."""
    with _refreshing:
        arrays, last = _arrays(model), _readings.get(model) or Reading({})
        edited = _edited(arrays, last.copies) | (last.copies.keys() - arrays.keys())
        if last.family == family and not edited:
            return last
        return _refreshed(model, family, arrays, edited)


def _refreshed(model: Any, family: Family, arrays: dict[str, Array], edited: set[str]) -> Reading:
    spreads = [name for name in SPREADS if name in arrays]
    spreads = [name for name in spreads if name in edited] or spreads[:1]
    place = Place.of(arrays["means_"])
    dtype = working_dtype(dtype_of(arrays["means_"]), place)
    with place.active():
        stored = _parameters(family, arrays, spreads, place, dtype)
        mixture = Mixture._trusted(family.kind, stored, batch_shape=())
        mixture = with_attribute(model, mixture, is_edited=bool(edited))
        if edited.intersection(spreads):
            for name, array in family.to_arrays(mixture._parameters(place)).items():
                if name in SPREADS and name != spreads[0]:
                    setattr(model, name, copied(place.put(array[0, ...], dtype)))
    if edited:
        model._ended_at_likelihood, model._entropy = False, None
        remember(model)
    _readings[model] = reading = Reading(_readings[model].copies, family, mixture)
    return reading


def outdated(model: Any) -> list[str]:
    """The attributes that hold the covariances as they were before an edit to another."""
    with _refreshing:
        arrays, last = _arrays(model), _readings.get(model) or Reading({})
        edited = _edited(arrays, last.copies).intersection(SPREADS)
    return [name for name in SPREADS if name not in edited] if edited else []


def _parameters(
    family: Family, arrays: dict[str, Array], spreads: list[str], place: Place, dtype: str
) -> Parameters:
    def batch(name: str) -> Array:
        return copied(place.put(arrays[name], dtype)[None, ...])

    low_rank = family.kind is LOW_RANK
    for name in spreads:
        if name != family.spread_name and (low_rank or name not in (_FACTORS, _PRECISIONS)):
            raise ValueError(
                f"This model derives {name}. Delete that, and edit {family.spread_name}."
            )
    names = "weights_", "means_", spreads[0]
    check_shapes(family.kind, [arrays[name] for name in names], names, ndim=(2,))
    weights, means, extras = batch("weights_"), batch("means_"), {}
    check_weights(weights, "weights_", math.inf)
    check_finite(means, "means_")
    for name, shape in family.extra_shapes(*means.shape[1:]).items():
        if name not in arrays:
            raise ValueError(f"This model needs {name} too. Assign it, or fit the model.")
        check_shape(arrays[name], shape, name)
        check_finite(arrays[name], name)
        extras[name] = batch(name)
    if abs((total := float(place.xp.sum(weights))) - 1) > 1e-4 or "background_weight_" in extras:
        weights = weights / total
    (covariances, factors), *others = (
        _spread(family, name, batch(name), means) for name in spreads if name == spreads[0]
        or arrays[name].shape == arrays[spreads[0]].shape
    )  # fmt: skip
    largest = float(place.xp.max(abs(factors)))
    if any(float(place.xp.max(abs(own - factors))) > _AGREEMENT * largest for _, own in others):
        message = f"{' and '.join(spreads)} were assigned, and disagree. {spreads[0]} is followed."
        warnings.warn(message, stacklevel=7)
    own = Parameters(weights=weights, means=means, covariances=covariances, factors=factors)
    return family.from_arrays(own, extras)


def _spread(family: Family, name: str, given: Array, means: Array) -> tuple[Array, Array]:
    """The covariances, if they are what was given, and the factors."""
    form, stored = family.form, widened(family.kind.expand(given, means.shape[-1]))
    if name == family.spread_name:
        return stored, checked_factors(form, stored, name)
    if name == _FACTORS:
        return None, upper_factors(form, stored, name)
    return None, form.factorise(form.precisions(checked_factors(form, stored, name)))[0]


def _arrays(model: Any) -> dict[str, Array]:
    own = vars(model)
    return {name: detached(as_array(own[name], name)) for name in DEFINING if name in own}


def copied(array: Array) -> Array:
    place = Place.of(array)
    with place.current():
        return place.xp.asarray(array, copy=True)


def _edited(arrays: dict[str, Array], copies: dict[str, Array]) -> set[str]:
    """The names whose values differ. Where none does, a device is waited for once."""
    changes = {
        name: _differs(array, copies[name])
        for name, array in arrays.items()
        if _are_comparable(array, copies.get(name))
    }
    if _on_one_gpu(compared := [arrays[name] for name in changes]):
        with Place.of(compared[0]).current():
            if not sum(changes.values()):
                return arrays.keys() - changes
    return {name for name in arrays if changes.get(name, True)}


def _are_comparable(array: Array, other: Array) -> bool:
    if type(array) is not type(other):
        return False
    return (array.device, array.dtype, array.shape) == (other.device, other.dtype, other.shape)


def _differs(array: Array, other: Array) -> Array:
    """Non-zero if any value does. It is left on the arrays' device."""
    if type(array) is np.ndarray and array.size < _FEW_VALUES:
        return array.tobytes() != other.tobytes()
    with Place.of(array).current():
        return namespace(array).count_nonzero(array != other)


def _on_one_gpu(arrays: list[Array]) -> bool:
    if not (arrays and Place.of(arrays[0]).is_gpu):
        return False
    return len({str(Place.of(array)) for array in arrays}) == 1
