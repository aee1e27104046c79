"""The parameters that every family has, and checks of those that users give.

A family that has more parameters extends the record.
"""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from .._arrays.place import Array, Place, detached, namespace, to_numpy, widened
from .._arrays.records import Record, apply, gather, where
from .._arrays.validation import check_shape
from .covariance import CovarianceType
from .forms import DENSE, Form, form_of

LOG_TWO_PI = math.log(2 * math.pi)
PARTS = ("weights", "means", "covariances")  # as users name them in `fixed=`


class PerComponent(Record):
    """Arrays whose second axis is the components, or has length one if they all share it."""

    weights: Array  # (B, K)
    means: Array  # (B, K, D)
    covariances: Array = None  # (B, K or 1, D[, D])
    background: Any = None  # not one of the K components; see families/background.py

    def of_components(self, indices: Array) -> Self:
        """The record with the components that indices (B, M) name."""
        count = self.weights.shape[1]
        own = self.replace(background=None)
        own = own.map(lambda field: gather(field, indices) if field.shape[1] == count else field)
        return own.replace(background=self.background)


class Parameters(PerComponent):
    factors: Array = None  # of the precisions, shaped as the covariances

    # The fields that make up each of the PARTS.
    FIELDS: ClassVar[dict[str, tuple[str, ...]]] = {
        "weights": ("weights", "background"),
        "means": ("means",),
        "covariances": ("covariances", "factors"),
    }

    @property
    def form(self) -> Form:
        return form_of(self.covariances if self.factors is None else self.factors, self.means)

    @property
    def is_plain(self) -> bool:
        """Whether weights, means and covariances are all that it has."""
        return type(self) is Parameters and self.background is None

    @property
    def variances(self) -> Array:
        """The diagonals (B, K or 1, D) of `matrices`."""
        return self.form.diagonal(self.covariances)

    @property
    def matrices(self) -> Array:
        """The covariances (B, K or 1, D, D), however they are stored."""
        return self.form.dense(self.covariances)

    def as_dense(self) -> "Parameters":
        """With `matrices` as the covariances, in the widest dtype, and without factors."""
        return self.replace(covariances=self.form.dense(widened(self.covariances)), factors=None)

    def matrix_column(self, column: int) -> Array:
        """One column (B, K or 1, D, 1) of `matrices`."""
        return self.matrices[..., column : column + 1]

    def with_directions(self, mapped: Callable[[Array], Array]) -> Self:
        """With a linear map applied to any vectors (B, M, D) that a family adds to the record."""
        return self

    def with_parts(self, parts: Collection[str], source: Self) -> Self:
        """The parameters with these of the PARTS taken from `source`."""
        names = [name for part in parts for name in self.FIELDS[part]]
        return self.replace(**{name: getattr(source, name) for name in names})

    def with_components(self, chosen: Array, source: Self) -> Self:
        """The parameters with the `chosen` (K,) components taken from `source`."""

        def mixed(own: Array, other: Array) -> Array:
            return where(chosen[None, :], other, own) if own.shape[1] == len(chosen) else own

        both = apply(mixed, self.replace(background=None), source.replace(background=None))
        total = namespace(both.weights).sum(both.weights, axis=1, keepdims=True)
        return both.replace(background=self.background).with_weights(both.weights / total)

    def with_weights(self, weights: Array) -> Self:
        """The parameters with weights that sum to one, scaled to make room for a background."""
        if self.background:
            weights = weights * (1 - self.background.weight[:, None])
        return self.replace(weights=weights)

    def with_total_weight(self, total: Array) -> Self:
        """The parameters with all weights, a background's too, scaled to sum to `total` (B,)."""
        uniform, present = self.background, namespace(total).sum(self.weights, axis=1)
        scale = total / (present + uniform.weight if uniform else present)
        uniform = uniform and uniform.replace(weight=scale * uniform.weight)
        return self.replace(weights=scale[:, None] * self.weights, background=uniform)


def log_weights(weights: Array) -> Array:
    """Logarithms whose gradient is finite where a weight is zero."""
    xp = namespace(weights)
    return xp.where(weights > 0, xp.log(xp.where(weights > 0, weights, 1.0)), -math.inf)


def overall_moments(weights: Array, means: Array, covariances: Array) -> tuple[Array, Array]:
    """The mean (B, D) and covariance (B, D[, D]) of the whole mixture."""
    xp, form = namespace(means), form_of(covariances, means)
    mean = xp.sum(weights[..., None] * means, axis=1)
    offsets = means - mean[:, None, :]
    within = covariances if covariances.shape[1] == 1 else form.average(covariances, weights)
    return mean, (within + form.summed_outer(weights[..., None] * offsets, offsets))[:, 0, ...]


def check_shapes(
    kind: CovarianceType, parts: Sequence[Array], names: Sequence[str], ndim: Sequence[int] = (2, 3)
) -> None:
    weights, means, matrices = parts
    if means.ndim not in ndim or 0 in means.shape:
        raise ValueError(
            f"{names[1]} must have shape (components, columns); got {tuple(means.shape)}."
        )
    *batch, n_components, n_features = means.shape
    check_shape(weights, (*batch, n_components), names[0])
    wanted = (*batch, *kind.shape(n_components, n_features))
    check_shape(matrices, wanted, f"{kind.name!r} {names[2]}")


def check_finite(values: Array, name: str) -> None:
    with (place := Place.of(values)).current():
        if not place.xp.all(place.xp.isfinite(values)):
            raise ValueError(f"{name} must be finite, but holds NaN or infinity.")


def check_weights(weights: Array, name: str, slack: float = 1e-4) -> None:
    """Weights are not negative, and sum to within `slack` of one."""
    values = to_numpy(weights)
    if not (np.isfinite(values) & (values >= 0)).all():
        raise ValueError(f"{name} must be finite and not negative; the least is {values.min()}.")
    totals = values.sum(axis=-1)
    if (wrong := (abs(totals - 1) > slack) | (totals == 0)).any():
        raise ValueError(f"{name} must sum to 1, but sum to {totals[wrong][0]}.")


def checked_factors(form: Form, matrices: Array, name: str) -> Array:
    """The factors of the inverses of matrices that must be symmetric and positive definite."""
    xp, values = namespace(matrices), detached(matrices)
    check_finite(values, name)
    scales = xp.sqrt(abs(form.diagonal(values)))
    skewed = abs(values - form.transpose(values)) > 1e-3 * form.outer(scales, scales)
    factors, singular = form.factorise(form.symmetric(matrices))
    check_factorised(form, singular | xp.any(skewed, axis=tuple(range(-form.axes, 0))), name)
    return factors


def check_factorised(form: Form, failed: Array, name: str) -> None:
    if (bad := to_numpy(failed)).any():
        wanted = "symmetric and positive definite" if form is DENSE else "positive"
        which = f", but that of component {np.argwhere(bad)[0, 1]} is not" * (bad.shape[1] > 1)
        raise ValueError(f"{name} must be {wanted}{which}.")


def upper_factors(form: Form, factors: Array, name: str) -> Array:
    """Precision factors in upper triangular form, whichever form they were given in."""
    xp = namespace(factors)
    check_finite(factors, name)
    upper = form is not DENSE or not xp.any(xp.tril(factors, k=-1) != 0)
    if upper and xp.all(form.diagonal(factors) > 0):
        return factors
    roots = checked_factors(form, form.precisions(factors), f"The square of {name}")
    return form.factorise(form.precisions(roots))[0]
