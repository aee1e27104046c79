"""Checks of parameters that users supply."""

from collections.abc import Sequence

import numpy as np

from .._arrays.place import Array, Place, detached, namespace, to_numpy
from .._arrays.validation import check_shape
from .covariance import CovarianceType
from .forms import DENSE, Form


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
