"""Scoring rows that were measured with errors, under a `Mixture`.

An error that all rows share only widens the components. Rows with their own errors go to the
engines, or under autograd to `score_with_errors`.
"""

import math
from typing import Any

from .._arrays import records
from .._arrays.place import Array, Place, cast, dtype_of, is_recorded, is_transformed
from .._arrays.validation import as_array, working_dtype
from .._data.sources import ArraySource
from .._data.summary import summarise_data
from .._em.scoring import Scorer
from .._engines.recorded import score_with_errors
from .._model.block import Block
from .._model.components import Wanted
from .._model.covariance import covariance_type_named, unconstrained
from .._model.density import Density
from .._model.forms import DENSE, DIAGONAL
from .scoring import rows_for, score_members


def score_noisy(density: Density, X: Any, error_covariance: Any, wanted: Wanted) -> Array:
    if density.family.density != "normal":
        raise ValueError("error_covariance needs normal components.")
    rows = rows_for(density, X := as_array(X, "X"))
    errors = _flat_errors(as_array(error_covariance, "error_covariance"), tuple(X.shape))
    arrays = records.arrays((rows, errors, density.stored, density.roots, density.logs))
    with (place := Place.of(rows)).active():
        errors = place.put(errors, place.wide)
        if not is_transformed(*arrays):
            _check(rows, errors)
        if errors.shape[1] == 1 and density.is_normal:
            found = score_members(_widened(density, errors), rows, wanted)
        elif place.backend == "torch" and is_recorded(*arrays):
            found = _recorded(density, rows, errors, wanted)
        else:
            found = _by_an_engine(density, rows, errors, wanted)
    return density.without_batch(found)


def _flat_errors(errors: Array, shape: tuple[int, ...]) -> Array:
    """The errors of rows of this shape, as (G or 1, N or 1, D[, D])."""
    *batch, _, d = shape
    whole = (*shape, d) if errors.ndim > len(shape) else shape
    own = (1,) * (len(whole) - errors.ndim) + tuple(errors.shape)
    fits = len(own) == len(whole) and all(a in (1, b) for a, b in zip(own, whole, strict=True))
    if not fits or (whole != shape and own[-2:] != (d, d)):
        raise ValueError(
            f"error_covariance must be variances that broadcast to X's shape {shape}, or matrices "
            f"{(*shape, d)}, in which any leading axis may be 1; got {tuple(errors.shape)}."
        )
    with (place := Place.of(errors)).current():
        sets = batch if math.prod(own[: len(batch)]) > 1 else [1] * len(batch)
        each = own[len(batch)], *whole[len(batch) + 1 :]
        errors = place.xp.broadcast_to(errors, (*sets, *each))
        return place.xp.reshape(errors, (math.prod(sets), *each))


def _check(rows: Array, errors: Array) -> None:
    like = errors if errors.ndim == 3 else errors[..., 0]
    block = Block(rows=Place.of(rows).xp.zeros_like(like), errors=errors)
    summarise_data(ArraySource(block).detached(), fitting=False)


def _widened(density: Density, errors: Array) -> Density:
    """With errors (B or 1, 1, D[, D]) added to the covariances."""
    place, form = Place.of(errors), DENSE if errors.ndim == 4 else DIAGONAL
    own = density.in_full().map(lambda part: place.put(part, place.wide))
    own = own.as_dense() if form is DENSE else own
    kind = unconstrained(own.kind)
    if kind.isotropic:
        kind = covariance_type_named("tied_diag" if kind.shared else "diag")
    covariances = own.covariances + (form.dense(errors) if kind.form is DENSE else errors)
    return own.holding(own.stored.replace(covariances=covariances, factors=None), kind=kind)


def _recorded(density: Density, rows: Array, errors: Array, wanted: Wanted) -> Array:
    if not density.is_normal:
        raise ValueError("With a background, error_covariance has no gradients. Use torch.no_grad.")
    place = Place.of(rows)
    if not is_transformed(rows):
        summarise_data(ArraySource(Block(rows=rows)).detached(), fitting=False)
    own = density.in_full().with_precisions()
    own = own.as_dense() if errors.ndim == 4 else own
    parts = own.log_weights, own.stored.means, own.covariances, rows
    logs, means, covariances, wide = (place.put(part, place.wide) for part in parts)
    errors = errors.expand(-1, rows.shape[1], *errors.shape[2:])
    found = score_with_errors(logs, means, covariances, wide, errors, wanted)
    return cast(found, working_dtype(dtype_of(rows), place))


def _by_an_engine(density: Density, rows: Array, errors: Array, wanted: Wanted) -> Array:
    own, xp = density.for_inexact_rows().with_precisions(), Place.of(rows).xp
    errors = xp.broadcast_to(errors, (*rows.shape[:2], *errors.shape[2:]))
    scorer = Scorer(own.components(), "Mixture", redundancy=own.redundancy)
    return scorer.batched(ArraySource(Block(rows=rows, errors=errors)), wanted)
