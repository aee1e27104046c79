"""The public, differentiable M step, from responsibilities that come from anywhere."""

import math
from functools import partial, reduce
from typing import Any

import numpy as np

from .._arrays import records
from .._arrays.linalg import at_least, matmul
from .._arrays.place import (
    Array,
    Place,
    cast,
    detached,
    dtype_of,
    is_transformed,
    to_numpy,
    widened,
)
from .._arrays.validation import as_array, as_rows, check_number, working_dtype
from .._engines.recorded import in_pieces
from .._model.components import as_columns, differences
from .._model.covariance import LOW_RANK, check_columns, covariance_type_named
from .._model.density import Density
from .._model.families.gaussian import Gaussian
from .._model.forms import Form
from .._model.parameters import check_finite
from .._model.statistics import NO_ROWS, Statistics
from . import Mixture, mixture_of


def m_step(
    X: Any, responsibilities: Any, *, covariance_type: str = "full", reg_covar: float = 0.0
) -> Mixture:
    """The most likely mixture for rows that are shared out among the components as given.

    On torch, gradients reach both arguments. Under `torch.compile` only shapes are checked.

    Parameters
    ----------
    X : array (N, D), or for a batch of mixtures also (B, N, D)
    responsibilities : array (N, K), or for a batch (B, N, K)
        Such as a network's softmax, or ``eye(K)[labels]``. A row's sum is its weight.
    covariance_type : str, default "full"
        As for `GaussianMixture`, but not "low_rank".
    reg_covar : float, default 0.0
        Added to every variance.

    Returns
    -------
    `Mixture`
        In the array type, on the device and in the dtype of the rows. For NumPy rows, it follows
        the responsibilities.

    Examples
    --------
    >>> import numpy as np, gmm_accel as ga
    >>> ga.m_step([[0.0], [2.0], [7.0], [9.0]], np.eye(2)[[0, 0, 1, 1]]).means
    array([[1.],
           [8.]])
    """
    check_number("reg_covar", reg_covar, 0)
    if (kind := covariance_type_named(covariance_type)) is LOW_RANK:
        raise ValueError(
            '"low_rank" has no M step in closed form. em_step improves such a mixture.'
        )
    rows, shares, batch_shape = _as_batches(X, responsibilities)
    check_columns(kind.name, rows.shape[-1])
    place, is_checked = Place.of(rows), not is_transformed(rows, shares)
    with place.active():
        if is_checked:
            _check_values(detached(rows), detached(shares))
        # Any centres give the same result and gradients. The means keep the most digits.
        counts = at_least(place.xp.sum(shares, axis=1), NO_ROWS)
        centres = detached(matmul(shares.mT, rows) / counts[..., None])
        parts = in_pieces(
            partial(_sums, kind.form, centres), (rows, shares), math.prod(centres.shape)
        )
        estimates = reduce(records.add, parts).estimates(centres)
        stored = Gaussian(kind).m_step(estimates, None)
        stored = stored.replace(covariances=kind.form.with_ridge(stored.covariances, reg_covar))
        stored = stored.map(lambda part: cast(part, dtype_of(rows)))
        if is_checked:
            check_not_singular(kind.form.cholesky(widened(detached(stored.covariances)))[1])
    return mixture_of(Density(kind, stored, batch_shape))


def check_not_singular(is_singular: Array) -> None:
    if (failed := to_numpy(is_singular)).any():
        raise ValueError(
            f"The new covariance of component {np.argwhere(failed)[0, 1]} is singular: its "
            "rows are too few, or lie in a plane. Pass a larger reg_covar."
        )


def _as_batches(X: Any, responsibilities: Any) -> tuple[Array, Array, tuple[int, ...]]:
    """Both with a batch axis, in one place and dtype; and the batch's shape as users see it."""
    rows, shares = as_rows(X, ndim=(2, 3)), as_array(responsibilities, "responsibilities")
    leading, found = tuple(rows.shape[:-1]), tuple(shares.shape)
    if shares.ndim not in (2, 3) or found[-rows.ndim : -1] != leading or 0 in found:
        raise ValueError(
            f"responsibilities must have shape {(*leading, 'K')}, with a column for each "
            f"component; got {found}. From labels, make them as eye(K)[labels]."
        )
    place = Place.of(shares if Place.of(rows).backend == "numpy" else rows)
    dtype = working_dtype(dtype_of(rows), place)
    rows, shares = (place.put(a if a.ndim == 3 else a[None, ...], dtype) for a in (rows, shares))
    return rows, shares, found[:-2]


def _check_values(rows: Array, shares: Array) -> None:
    xp = Place.of(rows).xp
    check_finite(rows, "X")
    check_finite(shares, "responsibilities")
    if (least := float(xp.min(shares))) < 0:
        raise ValueError(
            f"responsibilities must not be negative; the least is {least:g}. If they are logits, "
            "take their softmax."
        )
    if (empty := to_numpy(xp.sum(shares, axis=1) < NO_ROWS)).any():
        raise ValueError(
            f"The responsibilities leave component {np.argwhere(empty)[0, 1]} empty, so it has no "
            "mean. Leave out that column."
        )


def _sums(form: Form, centres: Array, rows: Array, shares: Array) -> Statistics:
    first, second = form.scatter(differences(as_columns(rows), centres), shares.mT)
    counts = Place.of(rows).xp.sum(shares, axis=1)
    return Statistics(counts=counts, first=first, second=second).map(widened)
