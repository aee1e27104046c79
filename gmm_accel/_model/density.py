"""A mixture density as the package passes it around. The public `Mixture` holds one."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._arrays import records
from .._arrays.linalg import identity, log_softmax
from .._arrays.place import HOST, Array, Place, cast, detached, dtype_of, is_transformed, widened
from .._arrays.validation import as_array, check_shape, working_dtype
from .components import Components
from .covariance import CovarianceType, covariance_type_named
from .families import Family, check_loadings, family_of, parameters_from
from .forms import DENSE
from .parameters import (
    Parameters,
    check_factorised,
    check_finite,
    check_shapes,
    check_weights,
    checked_factors,
    log_weights,
)
from .redundancy import Redundancy


@dataclass(frozen=True, eq=False)
class Density:
    kind: CovarianceType
    stored: Parameters  # always a flat batch; its covariances, its factors or both may be None
    batch_shape: tuple[int, ...] = ()  # the leading axes that users see
    # (B, K), where logits were given: a weight can underflow, and its gradient overflow.
    logs: Array = None
    roots: Array = None  # (B, K or 1, D, D): Cholesky factors, if those alone were given
    redundancy: Redundancy | None = None  # the parameters have the redundant columns too

    @property
    def family(self) -> Family:
        return family_of(self.kind, self.stored)

    @property
    def n_components(self) -> int:
        return self.stored.means.shape[1]

    @property
    def n_features(self) -> int:
        return self.stored.means.shape[2]

    @property
    def n_kept(self) -> int:
        """The number of columns that are not redundant."""
        return len(self.redundancy.kept) if self.redundancy else self.n_features

    @property
    def place(self) -> Place:
        return Place.of(self.stored.means)

    @property
    def dtype(self) -> str:
        return dtype_of(self.stored.means)

    @property
    def is_normal(self) -> bool:
        """Whether it consists of normal components and nothing else."""
        family = self.family
        return family.density == "normal" and family.is_proper

    # Its parameters, in whichever form is needed.

    @property
    def log_weights(self) -> Array:
        return log_weights(widened(self.stored.weights)) if self.logs is None else self.logs

    @property
    def covariances(self) -> Array:
        """In the stored shape, whichever form was given."""
        if self.stored.covariances is not None:
            return self.stored.covariances
        roots, form = self.lower_roots, self.kind.form
        return form.multiply(roots, form.transpose(roots))

    @property
    def lower_roots(self) -> Array:
        """Lower Cholesky factors of the covariances, in the widest dtype."""
        if self.roots is None:
            return self.kind.form.roots(widened(self.factors))
        return self.place.xp.tril(widened(self.roots))

    @property
    def factors(self) -> Array:
        """Cholesky factors of the precisions. It raises if a covariance has none."""
        if self.stored.factors is not None:
            return self.stored.factors
        factors, failed = self.factorised()
        if not is_transformed(factors):  # from_logits did not check, or they have been trained
            name = "covariances" if self.roots is None else "scale_tril @ scale_tril.mT"
            check_factorised(self.kind.form, failed, name)
        return factors

    def factorised(self) -> tuple[Array, Array]:
        """The factors, with NaN for the covariances that have none; and which those are."""
        form, xp = self.kind.form, self.place.xp
        if self.roots is None:
            factors, failed = form.factorise(form.symmetric(widened(self.covariances)))
        else:
            roots = self.lower_roots
            failed = ~xp.all(form.diagonal(roots) > 0, axis=-1)
            factors = form.invert(form.transpose(records.where(failed, identity(roots), roots)))
        return xp.where(form.broadcast(failed), math.nan, factors), failed

    def without_factors(self) -> Parameters:
        """As `with_covariances`, with the weights computed again from any logits."""
        logs = self.logs
        weights = self.stored.weights if logs is None else self.place.xp.exp(widened(logs))
        return self.stored.replace(weights=weights, covariances=self.covariances, factors=None)

    def with_covariances(self) -> Parameters:
        """The stored parameters, with the covariances in the place of any factors."""
        return self.stored.replace(covariances=self.covariances, factors=None)

    def parameters(self, place: Place) -> Parameters:
        """All the parameters at a place, in its widest dtype."""
        whole = self.without_factors().replace(factors=self.factors)
        return whole.map(lambda part: place.put(part, place.wide))

    def for_scoring(self) -> Parameters:
        """The parameters that give the components. Redundant columns are standard normals there."""
        own = self.standard()
        return own.stored.replace(covariances=None, factors=own.factors).map(widened)

    def components(self) -> Components:
        with self.place.active():
            return self.family.components(self.for_scoring(), widened(self.log_weights))

    # Results for users.

    def describe(self) -> str:
        """The `repr` of its `Mixture`."""
        batch = f"batch={'×'.join(map(str, self.batch_shape))}, " if self.batch_shape else ""
        rest = ", ".join([*self.family.qualifiers, self.dtype, str(self.place)])
        return (
            f"Mixture({batch}n_components={self.n_components}, n_features={self.n_features}, "
            f"covariance_type={self.kind.name!r}, {rest})"
        )

    def without_batch(self, stored: Array) -> Array:
        """An array of the flat batch, with the leading axes that users see."""
        if not self.batch_shape:
            return stored[0, ...]
        if len(self.batch_shape) == 1:
            return stored
        with (place := Place.of(stored)).current():
            return place.xp.reshape(stored, (*self.batch_shape, *stored.shape[1:]))

    def as_given(self, stored: Array) -> Array:
        """The same in the dtype of the parameters."""
        return self.without_batch(cast(stored, self.dtype))

    def predicting_redundant(self, rows: Array) -> Array:
        """Rows (B, N, D), with the predicted values in any redundant columns."""
        return self.redundancy.rows(rows) if self.redundancy else rows

    # Other densities that are made from it.

    def replace(self, **changes: Any) -> "Density":
        return Density(**{**self.__dict__, **changes})

    def holding(self, stored: Parameters, **changes: Any) -> "Density":
        """The density of other parameters, which is like this one in all that is not given."""
        has_only_roots = stored.covariances is None and stored.factors is None
        changes.setdefault("roots", self.roots if has_only_roots else None)
        return self.replace(stored=stored, **changes)

    def map(self, function: Callable[[Array], Array], **changes: Any) -> "Density":
        """With a function applied to each array. A redundancy stays as it is, on the host."""
        with self.place.active():
            stored, logs, roots = records.apply(function, (self.stored, self.logs, self.roots))
        return self.replace(stored=stored, logs=logs, roots=roots, **changes)

    @property
    def indices(self) -> np.ndarray:
        """Each member's index in the flat batch."""
        return np.arange(self.stored.means.shape[0]).reshape(self.batch_shape)

    def members(self, indices: np.ndarray) -> "Density":
        """A batch in the shape of these indices."""
        flat = indices.reshape(-1)
        own = records.for_members(self.redundancy, flat)
        return self.map(lambda a: records.pick(a, flat), batch_shape=indices.shape, redundancy=own)

    def standard(self) -> "Density":
        """With an independent standard normal in the place of each redundant column."""
        if not self.redundancy:
            return self
        with self.place.active():
            return self.holding(self.redundancy.standard().filled(self.stored), redundancy=None)

    def in_full(self) -> "Density":
        """With redundant columns as ordinary ones, in the simplest type that can express them."""
        if not self.redundancy:
            return self
        plain = self.replace(redundancy=None)
        if self.redundancy.slopes is not None and self.kind.form is not DENSE:
            plain = plain.as_dense()
        kind = plain.kind
        if kind.isotropic:
            kind = covariance_type_named("tied_diag" if kind.shared else "diag")
        with self.place.active():
            stored = plain.stored.replace(covariances=widened(plain.covariances))
            return plain.holding(self.redundancy.filled(stored), kind=kind)

    def for_inexact_rows(self) -> "Density":
        """The density that scores rows with errors, or with missing or censored values.

        If a part of a total is missing or noisy, the total determines it. Normal components can
        use that, so the combinations of columns go back into their covariances.
        """
        if not self.redundancy or self.redundancy.slopes is None or not self.is_normal:
            return self
        constants = self.redundancy.only(~self.redundancy.is_combination)
        return self.in_full().replace(redundancy=constants)

    def as_dense(self) -> "Density":
        """With its covariances as whole matrices."""
        kind = covariance_type_named("tied" if self.kind.shared else "full")
        with self.place.active():
            return self.holding(self.with_covariances().as_dense(), kind=kind)

    def with_precisions(self) -> "Density":
        """In a type whose factors are those of the whole precisions."""
        return self if self.family.has_whole_covariances else self.as_dense()


def from_weights(
    weights: Any, means: Any, covariances: Any, covariance_type: str, loadings: Any
) -> Density:
    """From a user's arrays, which are checked wherever their values can be read."""
    weights = as_array(weights, "weights")
    given = {"weights": weights, "means": means, "covariances": covariances}
    kind, stored, shape = _as_stored(covariance_type, given, loadings)
    if is_transformed(*records.arrays(stored)):
        return Density(kind, stored, shape)
    check_weights(stored.weights, "weights", 1e-2 if "16" in dtype_of(weights) else 1e-4)
    for name in ["means"] if loadings is None else ["means", "loadings"]:
        check_finite(detached(getattr(stored, name)), name)
    with Place.of(stored.means).active():
        factors = checked_factors(kind.form, widened(stored.covariances), "covariances")
    # With gradients, each use needs its own graph, and an optimiser's latest values.
    is_trained = getattr(stored.covariances, "requires_grad", False)
    return Density(kind, stored if is_trained else stored.replace(factors=factors), shape)


def from_logits(
    logits: Any, means: Any, covariances: Any, covariance_type: str, roots: Any, loadings: Any
) -> Density:
    """From a user's arrays, of which only the shapes are checked."""
    if (covariances is None) == (roots is None):
        raise TypeError("from_logits takes either covariances or scale_tril.")
    given = {"logits": logits, "means": means}
    given |= {"covariances": covariances} if roots is None else {"scale_tril": roots}
    kind, stored, shape = _as_stored(covariance_type, given, loadings)
    if roots is not None:
        stored, roots = stored.replace(covariances=None), stored.covariances
    with (place := Place.of(stored.means)).active():
        logs = log_softmax(stored.weights)
        stored = stored.replace(weights=place.xp.exp(logs))
    return Density(kind, stored, shape, logs, roots)


def _as_stored(
    covariance_type: str, given: dict[str, Any], loadings: Any
) -> tuple[CovarianceType, Parameters, tuple[int, ...]]:
    """The type, the arrays as a flat batch in one place and dtype, and the batch's shape."""
    kind = covariance_type_named(covariance_type)
    check_loadings(kind, loadings)
    if "scale_tril" in given and kind.form is not DENSE:
        raise ValueError(f"scale_tril is for dense types. Give {kind.name!r} its variances.")
    given = given if loadings is None else given | {"loadings": loadings}
    parts = [as_array(value, name) for name, value in given.items()]
    places = [Place.of(part) for part in (*parts[1:], parts[0])]  # the means decide first
    place = next((place for place in places if place.backend != "numpy"), HOST)
    parts = [place.put(part, working_dtype(dtype_of(parts[1]), place)) for part in parts]
    check_shapes(kind, parts[:3], list(given), ndim=(max(2, parts[1].ndim),))
    if loadings is not None:
        check_shape(parts[3], (*parts[1].shape, *parts[3].shape[-1:]), "loadings")
    shape = tuple(parts[1].shape[:-2])
    if len(shape) != 1:
        with place.current():
            parts = [place.xp.reshape(a, (math.prod(shape), *a.shape[len(shape) :])) for a in parts]
    covariances = kind.expand(parts[2], parts[1].shape[-1])
    stored = Parameters(weights=parts[0], means=parts[1], covariances=covariances)
    if loadings is not None:
        stored = parameters_from({**stored.__dict__, "loadings": parts[3]})
    return kind, stored, shape
