"""From an estimator's attributes to the mixture that they define just now, edits included.

A covariance is held in up to three attributes. To follow the one that was edited, a copy of each is
kept beside the estimator, where no pickle or comparison of its attributes meets it.
"""

import math
import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

from .._arrays.place import Array, Place, backend_of, detached, dtype_of, namespace, widened
from .._arrays.validation import as_array, check_shape, working_dtype
from .._core.checks import check_finite, check_shapes, check_weights, checked_factors, upper_factors
from .._core.families import Family
from .._core.parameters import Components, Parameters
from .._mixture import Mixture

_FACTORS, _PRECISIONS = "precisions_cholesky_", "precisions_"
SPREADS = (_FACTORS, "covariances_", "scales_", "residual_variances_", _PRECISIONS)
DEFINING = (
    "weights_", "means_", *SPREADS, "loadings_", "dof_",
    "background_weight_", "background_log_density_", "background_bounds_",
)  # fmt: skip
_AGREEMENT = 1e-2  # between factors, as a share of the largest; rounding to float32 stays under it


@dataclass
class Reading:
    """The attributes as they last were, and what they came to."""

    copies: dict[str, Array]
    family: Family | None = None
    mixture: Mixture | None = None

    @cached_property
    def components(self) -> Components:
        assert self.mixture
        return self.mixture._components()


_readings: WeakKeyDictionary[Any, Reading] = WeakKeyDictionary()


def remember(model: Any) -> None:
    """Take the attributes as they are to agree with each other."""
    _readings[model] = Reading({name: copied(array) for name, array in _arrays(model).items()})


def read(model: Any, family: Family) -> Reading:
    """The mixture, made anew only after an edit. Attributes that an edit outdated are refreshed."""
    arrays, last = _arrays(model), _readings.get(model) or Reading({})
    edited = _edited(arrays, last.copies)
    if last.family == family and not edited and arrays.keys() == last.copies.keys():
        return last
    spreads = [name for name in SPREADS if name in arrays]
    spreads = [name for name in spreads if name in edited] or spreads[:1]
    place = Place.of(arrays["means_"])
    dtype = working_dtype(dtype_of(arrays["means_"]), place)
    with place.active():
        stored = _parameters(family, arrays, spreads, place, dtype)
        mixture = Mixture._trusted(family.kind, stored, batched=False)
        if edited.intersection(SPREADS):
            for name, array in family.to_arrays(mixture._parameters(place)).items():
                if name in SPREADS and name != spreads[0]:
                    setattr(model, name, copied(place.put(array[0, ...], dtype)))
    if edited:
        remember(model)
    _readings[model] = reading = Reading(_readings[model].copies, family, mixture)
    return reading


def outdated(model: Any) -> list[str]:
    """The attributes that hold the covariances as they were before an edit to another."""
    arrays, last = _arrays(model), _readings.get(model) or Reading({})
    edited = _edited(arrays, last.copies).intersection(SPREADS)
    return [name for name in SPREADS if name not in edited] if edited else []


def _parameters(
    family: Family, arrays: dict[str, Array], spreads: list[str], place: Place, dtype: str
) -> Parameters:
    def batch(name: str) -> Array:
        return copied(place.put(arrays[name], dtype)[None, ...])

    low_rank = "loadings_" in family.extra_shapes(1, 1)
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
        warnings.warn(message, stacklevel=6)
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
    return Place.of(array).xp.asarray(array, copy=True)


def _edited(arrays: dict[str, Array], copies: dict[str, Array]) -> set[str]:
    """The names whose values differ. Where none does, a device is waited for once."""

    def outside(array: Array) -> tuple[Any, ...]:
        return backend_of(array), array.device, array.dtype, array.shape

    alike = [n for n in arrays if n in copies and outside(arrays[n]) == outside(copies[n])]
    same = {name: namespace(arrays[name]).all(arrays[name] == copies[name]) for name in alike}
    flags = list(same.values())
    on_one_gpu = len({str(Place.of(flag)) for flag in flags}) == 1 and Place.of(flags[0]).is_gpu
    if not (on_one_gpu and namespace(flags[0]).all(namespace(flags[0]).stack(flags))):
        alike = [name for name in alike if same[name]]
    return arrays.keys() - alike
