"""An estimator's fitted attributes, and the mixture that they define just now, edits included.

A covariance is held in up to three attributes. To follow the one that was edited, a copy of each is
kept beside the estimator, where no pickle or comparison of its attributes meets it.

Comparing a large model with its copy would cost more than scoring a few rows. But an array can only
be edited by someone who has it. So a large one is compared only after it has been read, and for as
long as a reference to it may remain outside the estimator.
"""

import inspect
import math
import sys
import threading
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Self
from weakref import WeakKeyDictionary, ref

import numpy as np
from sklearn.exceptions import NotFittedError

from .._arrays.place import (
    HOST,
    Array,
    Place,
    copied,
    detached,
    dtype_of,
    is_compiling,
    namespace,
    widened,
)
from .._arrays.validation import as_array, check_shape, working_dtype
from .._data.dataset import Dataset
from .._data.sources import Layout
from .._em.scoring import Scorer
from .._fit import Fit
from .._model.density import Density
from .._model.families import attribute_names, spread_names
from .._model.families.protocol import Family
from .._model.parameters import (
    Parameters,
    check_finite,
    check_shapes,
    check_weights,
    checked_factors,
    upper_factors,
)
from .._model.redundancy import Redundancy
from .diagnosis import warn
from .settings import Settings, family_for

_FACTORS, _PRECISIONS = "precisions_cholesky_", "precisions_"
_FEW_VALUES = 4096  # arrays of fewer are always compared, as bytes
_AGREEMENT = 1e-2  # between factors, as a fraction of the largest; float32's rounding is under it
_RELATION_AGREEMENT = 1e-3  # between a redundant column's attributes and its relation


@dataclass
class Reading:
    """The attributes as they last were, and what they came to."""

    copies: dict[str, Array]
    # The large ones that have not been read since they were last known to equal their copies.
    unread: dict[str, Callable[[], Array]] = field(default_factory=dict)  # as weak references
    family: Family | None = None
    density: Density | None = None
    scorers: dict[Hashable, Scorer] = field(default_factory=dict)  # with their prepared passes


_readings: WeakKeyDictionary[Any, Reading] = WeakKeyDictionary()
# A refresh assigns attributes one by one, and another thread would take those for a user's edits.
_refreshing = threading.RLock()


class _Watched:
    """An ordinary attribute, except that the model notes when it is read."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, model: Any, owner: type) -> Array:
        if model is None or self.name not in model.__dict__:
            raise AttributeError(f"{owner.__name__!r} object has no attribute {self.name!r}")
        if is_compiling():  # torch cannot trace a lock
            return model.__dict__[self.name]
        with _refreshing:
            if reading := _readings.get(model):
                reading.unread.pop(self.name, None)
            return model.__dict__[self.name]

    def __set__(self, model: Any, array: Array) -> None:
        vars(model)[self.name] = array

    def __delete__(self, model: Any) -> None:
        self.__get__(model, type(model))
        del vars(model)[self.name]


class Attributes(Settings):
    """The part of an estimator that holds its fit."""

    _rows_per_weight = 1.0  # times `n_samples_seen_`, it is the sample size
    _counted_share = 1.0  # of the fitted rows' weight, in those that had a value
    # Whether `lower_bound_` is the mean log-likelihood of these attributes. An edit ends that.
    _ended_at_likelihood = True
    _entropy: float | None = None  # of the fitted rows' classes, until the attributes change
    _floor: np.ndarray | None = None  # (D,) the resolutions, which partial_fit goes on using
    _redundancy: dict[str, Any] | None = None  # the fields of a `Redundancy`, as plain arrays

    def __sklearn_is_fitted__(self) -> bool:
        own = vars(self).keys()
        return own >= {"weights_", "means_"} and not own.isdisjoint(spread_names)

    def _adopt(self, fitted: dict[str, Any], *, is_update: bool = False) -> Self:
        """Become the new fit all at once, so that a failure before now leaves the old one whole.

        No one else may hold its arrays. An update keeps the attributes that it does not give.
        """
        outdated = (*attribute_names, "_ended_at_likelihood", "_entropy", "feature_names_in_")
        kept = {name: v for name, v in vars(self).items() if is_update or name not in outdated}
        with _refreshing:
            self.__dict__ = kept | fitted
            reading = self._remember()
            reading.unread = {name: ref(fitted[name]) for name in self._watched() if name in fitted}
        return self

    def _watched(self) -> list[str]:
        """The large attributes whose reading is noted. A subclass may have shadowed one."""
        own = vars(self)
        return [
            name
            for name in attribute_names
            if math.prod(getattr(own.get(name), "shape", ())) >= _FEW_VALUES
            and isinstance(inspect.getattr_static(type(self), name, None), _Watched)
        ]

    def _edited(self, last: Reading) -> set[str]:
        """The attributes that differ from their copies, or were added or deleted."""
        own = vars(self)
        last.unread = {
            n: r for n, r in last.unread.items() if r() is own.get(n) and _is_alone(own, n)
        }
        names = [name for name in attribute_names if name in own and name not in last.unread]
        edited = _differing(_arrays(own, names), last.copies)
        # Every view of a NumPy array refers to the one that owns the memory. A tensor's need not.
        owners = [n for n in names if type(own[n]) is np.ndarray and own[n].size >= _FEW_VALUES]
        for name in set(owners).intersection(self._watched() if owners else ()) - edited:
            if own[name].flags.owndata and _is_alone(own, name):
                last.unread[name] = ref(own[name])
        return edited | (last.copies.keys() - own.keys())

    def _remember(self) -> Reading:
        """Take the attributes as they are to agree with each other."""
        arrays = _arrays(vars(self), attribute_names)
        _readings[self] = Reading({name: copied(array) for name, array in arrays.items()})
        return _readings[self]

    def _read(self) -> Reading:
        """The mixture, made anew only after an edit. Attributes that it outdated are refreshed."""
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet. Call fit, or assign "
                f"weights_, means_ and {family_for(self).spread_name}."
            )
        family = family_for(self, vars(self))
        with _refreshing:
            last = _readings.get(self) or Reading({})
            edited = self._edited(last)
            if last.family == family and not edited:
                return last
            density = self._refreshed(family, edited)
            reading = self._remember() if edited else last
            reading.family, reading.density, reading.scorers = family, density, {}
            return reading

    @property
    def _density(self) -> Density:
        density = self._read().density
        assert density
        return density

    def _outdated(self) -> list[str]:
        """The attributes that hold the covariances as they were before an edit to another."""
        with _refreshing:
            last = _readings.get(self) or Reading({})
            edited = self._edited(last).intersection(spread_names, vars(self))
        return [name for name in spread_names if name not in edited] if edited else []

    def _share(self) -> None:
        """Note that every attribute has been handed out, as to a shallow copy."""
        _readings.get(self, Reading({})).unread.clear()

    def _refreshed(self, family: Family, edited: set[str]) -> Density:
        arrays = _arrays(vars(self), attribute_names)
        spreads = [name for name in spread_names if name in arrays]
        spreads = [name for name in spreads if name in edited] or spreads[:1]
        place = Place.of(arrays["means_"])
        dtype = working_dtype(dtype_of(arrays["means_"]), place)
        with place.active():
            density = Density(family.kind, _parameters(family, arrays, spreads, place, dtype))
            density = self._with_redundancy(density, is_edited=bool(edited))
            if edited.intersection(spreads):
                for name, array in family.to_arrays(density.parameters(place)).items():
                    if name in spread_names and name != spreads[0]:
                        setattr(self, name, copied(place.put(array[0, ...], dtype)))
        if edited:
            self._ended_at_likelihood, self._entropy = False, None
        return density

    def _with_redundancy(self, plain: Density, *, is_edited: bool) -> Density:
        if not self._redundancy:
            return plain
        redundancy = Redundancy(**self._redundancy)
        if is_edited and not _agrees(plain, redundancy):
            self._redundancy = None
            warn(
                "After this edit the attributes contradict what the fit found of its constant "
                "columns or totals. Those now count as ordinary columns.",
                UserWarning,
            )
            return plain
        redundancy.check(1, plain.n_features)
        return replace(plain, redundancy=redundancy)


for _name in attribute_names:
    setattr(Attributes, _name, _Watched(_name))


# From a fit to attributes.


def attributes_of(result: Fit) -> dict[str, Any]:
    """Those that every estimator has, from the fit of one table."""
    dataset, run = result.problem.dataset, result.run
    summary = dataset.as_given.summary
    return parameter_attributes(dataset, result.problem.family, run.parameters) | {
        "n_samples_seen_": float(summary.weight[0]),
        "_counted_share": float(dataset.counted_share[0]),
        "_rows_per_weight": float(summary.rows_per_weight[0]),
        "converged_": bool(run.converged[0]),
        "n_iter_": int(run.passes[0]),
        "lower_bound_": float(dataset.as_reported(result.objective)[0]),
        "lower_bounds_": result.history,
        "engine_": result.engine,
    }


def likelihood_attributes(result: Fit, entropy: float | None = None) -> dict[str, Any]:
    """Those of an estimator that maximises a likelihood or a posterior."""
    return attributes_of(result) | {
        "shrinkage_": result.problem.rule.shrinkage,
        "_ended_at_likelihood": result.problem.spec.prior is None,
        "_floor": result.floor,
        "_entropy": entropy,
    }


def parameter_attributes(
    dataset: Dataset, family: Family, parameters: Parameters
) -> dict[str, Any]:
    """Those that hold one member's parameters, and describe its columns."""
    layout = dataset.source.layout
    with layout.place.active():
        arrays = family.to_arrays(dataset.embedded(family, parameters))
        own = {name: published(array, layout) for name, array in arrays.items()}
    if names := dataset.as_given.names:
        own["feature_names_in_"] = np.array(names, dtype=object)
    return own | {
        "n_features_in_": dataset.as_given.n_features,
        "weighting_": dataset.as_given.summary.weighting,
        "_redundancy": dataset.redundancy and dict(vars(dataset.redundancy)),
    }


def published(batch_of_one: Array, layout: Layout) -> Array:
    """A fitted attribute: an array of its own, in the type, device and dtype of the rows."""
    return copied(layout.origin.put(batch_of_one[0, ...], layout.dtype))


# From attributes to parameters.


def _parameters(
    family: Family, arrays: dict[str, Array], spreads: list[str], place: Place, dtype: str
) -> Parameters:
    def batch(name: str) -> Array:
        return copied(place.put(arrays[name], dtype)[None, ...])

    for name in spreads:
        is_precision = family.has_whole_covariances and name in (_FACTORS, _PRECISIONS)
        if name != family.spread_name and not is_precision:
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
    if abs((total := float(place.xp.sum(weights))) - 1) > 1e-4 or not family.is_proper:
        weights = weights / total
    (covariances, factors), *others = (
        _spread(family, name, batch(name), means) for name in spreads if name == spreads[0]
        or arrays[name].shape == arrays[spreads[0]].shape
    )  # fmt: skip
    largest = float(place.xp.max(abs(factors)))
    if any(float(place.xp.max(abs(own - factors))) > _AGREEMENT * largest for _, own in others):
        message = f"{' and '.join(spreads)} were assigned, and disagree. {spreads[0]} is followed."
        warn(message, UserWarning)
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


def _agrees(density: Density, redundancy: Redundancy) -> bool:
    """Whether the redundant columns are as a fit leaves them. An edit may change them."""
    if density.n_features != redundancy.offsets.shape[1]:
        return False
    own = density.parameters(HOST)
    right = redundancy.in_own_type(density.family, own)
    deviations = np.sqrt(right.variances)
    per_row = deviations if own.factors.ndim == 3 else deviations[..., None]
    pairs = (
        (own.means / deviations, right.means / deviations),
        (own.variances / right.variances, 1.0),
        (own.factors * per_row, right.factors * per_row),
    )
    tolerance = _RELATION_AGREEMENT
    return all(np.allclose(found, wanted, tolerance, tolerance) for found, wanted in pairs)


# Noticing edits.


def _arrays(own: dict[str, Any], names: Iterable[str]) -> dict[str, Array]:
    return {name: detached(as_array(own[name], name)) for name in names if name in own}


def _is_alone(own: dict[str, Any], name: str) -> bool:
    """Whether nothing but this dictionary refers to the array."""
    alone = {name: np.empty(0)}
    return name in own and sys.getrefcount(own[name]) == sys.getrefcount(alone[name])


def _differing(arrays: dict[str, Array], copies: dict[str, Array]) -> set[str]:
    """The names whose values differ. Where none does, a device is waited for once."""
    changes = {name: _differs(array, copies.get(name)) for name, array in arrays.items()}
    counts = [change for change in changes.values() if type(change) is not bool]
    if counts and len({str(Place.of(count)) for count in counts}) == 1:
        with Place.of(counts[0]).current():
            if not sum(counts):
                return {name for name, change in changes.items() if change is True}
    return {name for name, change in changes.items() if change}


def _differs(array: Array, other: Array) -> bool | Array:
    """Whether any value does; or how many do, as a count that is left on the arrays' device."""
    if type(array) is not type(other):
        return True
    if (array.device, array.dtype, array.shape) != (other.device, other.dtype, other.shape):
        return True
    if type(array) is np.ndarray and array.size < _FEW_VALUES:
        return array.tobytes() != other.tobytes()
    with Place.of(array).current():
        return namespace(array).count_nonzero(array != other)
