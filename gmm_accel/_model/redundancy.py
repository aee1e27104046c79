"""Redundant columns: those that are constant, or an exact linear combination of earlier ones.

They carry no information on a row's component, and every covariance is singular in them. So the
mixture is fitted to the other columns, the *kept* ones. Given those, each redundant column is
normal around its predicted value, with one small variance for all components. That is the
*common term* of a row's log-density.
"""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from .._arrays import records
from .._arrays.linalg import matmul, transposed
from .._arrays.place import Array, Place, cast, dtype_of, is_compiling, namespace, widened
from .._arrays.records import Record
from .._arrays.validation import check_shape
from .block import Block
from .components import FARTHEST
from .families import Family
from .forms import DENSE, Form, form_of
from .parameters import LOG_TWO_PI, Parameters, check_finite


class Redundancy(Record):
    """A redundant column is predicted by ``offsets + row @ slopes``.

    The arrays are on the host, in float64. They have the full width, and are zero for kept columns.
    """

    variances: np.ndarray  # (B, D)
    offsets: np.ndarray  # (B, D)
    slopes: Array = None  # (B, D, D), or None if all are constants

    @property
    def is_redundant(self) -> np.ndarray:
        return self.variances > 0

    @property
    def is_combination(self) -> np.ndarray:
        if self.slopes is None:
            return np.zeros_like(self.is_redundant)
        return self.slopes.any(axis=1)

    @property
    def kept(self) -> np.ndarray:
        """The indices of the columns that the first member keeps."""
        return np.flatnonzero(~self.is_redundant[0])

    @property
    def places(self) -> np.ndarray:
        """Each column's index among the kept ones. A redundant one gets any valid index."""
        return np.maximum(np.cumsum(~self.is_redundant[0]) - 1, 0)

    def only(self, chosen: Array) -> Self | None:
        """With all but the `chosen` (B, D) columns kept. None if no redundant one is left."""
        if not (chosen & self.is_redundant).any():
            return None
        has_slopes = (chosen & self.is_combination).any()
        return self.replace(
            variances=self.variances * chosen,
            offsets=self.offsets * chosen,
            slopes=self.slopes * chosen[:, None, :] if has_slopes else None,
        )

    def beside(self, other: Self | None) -> Self:
        """These constant columns together with the other's combinations."""
        if not (other := other and other.only(~self.is_redundant)):
            return self
        variances, offsets = self.variances + other.variances, self.offsets + other.offsets
        return other.replace(variances=variances, offsets=offsets)

    def check(self, n_members: int, n_features: int) -> None:
        """Check one that was read from a file. A single member may serve the whole batch."""
        count = 1 if len(self.variances) == 1 else n_members
        for name, part in vars(self).items():
            if part is not None:
                check_shape(part, (count, *[n_features] * (1 + (name == "slopes"))), name)
                check_finite(part, name)

    def within(self, columns: np.ndarray) -> Self | None:
        """The relations that still hold in a table of only these columns."""
        part = self.replace(variances=self.variances[:, columns], offsets=self.offsets[:, columns])
        follows = ~np.all(part.is_redundant, axis=1, keepdims=True) & part.is_redundant
        if self.slopes is not None:
            needed = np.count_nonzero(self.slopes[:, :, columns], axis=1)
            part = part.replace(slopes=self.slopes[:, columns][:, :, columns])
            follows = follows & (np.count_nonzero(part.slopes, axis=1) == needed)
        return part.only(follows)

    def standard(self) -> Self:
        """The same columns as independent standard normals, which are safe to marginalise."""
        return type(self)(variances=1.0 * self.is_redundant, offsets=0 * self.offsets)

    # Each method below fills in the redundant columns of its argument, whatever they held.

    def embedded(self, family: Family, parameters: Parameters) -> Parameters:
        """Parameters of the kept columns alone, as those of all the columns."""
        padded = family.marginal(parameters, Place.of(parameters.means).put(self.places))
        padded = padded.replace(factors=records.columns_of(parameters.factors, self.places))
        return self.in_own_type(family, padded)

    def in_own_type(self, family: Family, parameters: Parameters) -> Parameters:
        """As `filled`, but a type with one variance for all columns keeps that variance."""
        filled = self.filled(parameters)
        return filled.with_parts(["covariances"], parameters) if family.kind.isotropic else filled

    def filled(self, parameters: Parameters) -> Parameters:
        """Parameters of the full width. Their covariances or their factors may be None."""
        form, uniform = parameters.form, parameters.background
        return parameters.with_directions(self.directions).replace(
            means=self.rows(parameters.means),
            covariances=records.apply(partial(self.covariances, form), parameters.covariances),
            factors=records.apply(partial(self.factors, form), parameters.factors),
            background=uniform and uniform.on_box(self.box(uniform.bounds)),
        )

    def box(self, corners: Array) -> Array:
        """Corners (B, 2, D). A side spans the predictions, so a constant's has no length."""
        place, low, high = Place.of(corners), corners[:, :1, :], corners[:, 1:, :]
        middle, half = self.rows((low + high) / 2), self.map(abs).directions(high - low) / 2
        spanned = place.xp.concat([middle - half, middle + half], axis=1)
        return place.xp.where(place.put(self.is_redundant[:, None, :]), spanned, corners)

    def directions(self, vectors: Array) -> Array:
        """Differences (B, M, D) between rows."""
        place, dtype = Place.of(vectors), dtype_of(vectors)
        kept = place.xp.where(place.put(self.is_redundant[:, None, :]), 0.0, vectors)
        return kept if self.slopes is None else kept + matmul(kept, place.put(self.slopes, dtype))

    def rows(self, rows: Array) -> Array:
        """Rows or means (B, M, D)."""
        wide = self.directions(widened(rows))
        offsets = Place.of(rows).put(self.offsets[:, None, :], dtype_of(wide))
        return cast(wide + offsets, dtype_of(rows))

    def with_noise(self, rows: Array, standard: np.ndarray) -> Array:
        """Rows (B, M, D), with each redundant column moved by so many of its deviations."""
        noise = np.sqrt(self.variances)[:, None, :] * standard
        return rows + Place.of(rows).put(noise, dtype_of(rows))

    def covariances(self, form: Form, covariances: Array) -> Array:
        """Covariances (B, K, D[, D]). Diagonal ones get each column's marginal variance."""
        place, dtype = Place.of(covariances), dtype_of(covariances)
        is_kept = self._is_kept(form, place)
        filled = form.from_diagonal(place.put(self.variances[:, None, :], dtype))
        if self.slopes is not None:
            kept = place.xp.where(is_kept, covariances, 0.0)
            mapping = place.put(self.slopes + np.eye(self.slopes.shape[-1]), dtype)
            if form is DENSE:
                mapping = mapping[:, None, ...]
                filled = filled + form.symmetric(transposed(mapping) @ kept @ mapping)
            else:
                filled = filled + matmul(kept, mapping * mapping)
        return place.xp.where(is_kept, covariances, filled)

    def factors(self, form: Form, factors: Array) -> Array:
        """Precision factors (B, K, D[, D]), without a factorisation.

        Column j of a dense factor whitens the residual of column j given the earlier ones. For a
        kept column that is as before, and for a redundant one it follows from the slopes. So those
        must be upper triangular, as a fit leaves them.
        """
        if form is not DENSE:
            return self.covariances(form, factors**-2) ** -0.5
        place = Place.of(factors)
        scales = self.is_redundant / np.sqrt(np.where(self.is_redundant, self.variances, 1))
        residuals = np.eye(scales.shape[-1]) - (0 if self.slopes is None else self.slopes)
        filled = place.put((residuals * scales[:, None, :])[:, None], dtype_of(factors))
        return place.xp.where(self._is_kept(form, place), factors, filled)

    def _is_kept(self, form: Form, place: Place) -> Array:
        kept = 1.0 * ~self.is_redundant[:, None, :]
        return place.put(form.outer(kept, kept) > 0)


@dataclass(frozen=True)
class CommonTerm:
    """A `Redundancy` where the rows are, for the R columns that any member finds redundant."""

    columns: Array  # (R,)
    variances: Array  # (B, 1, R)
    offsets: Array  # (B, 1, R)
    slopes: Array = None  # (B, D, R)
    is_complete: bool = False  # whether the rows are known to hold no NaN

    @staticmethod
    def of(redundancy: Redundancy, place: Place, is_complete: bool = False) -> "CommonTerm":
        is_redundant = redundancy.is_redundant.any(axis=0)
        # A compiled graph can have no shape that depends on values.
        columns = np.arange(is_redundant.size) if is_compiling() else np.flatnonzero(is_redundant)
        own = redundancy.map(lambda field: place.put(field[..., columns], place.wide))
        return CommonTerm(
            columns=place.put(columns),
            variances=own.variances[:, None, :],
            offsets=own.offsets[:, None, :],
            slopes=own.slopes,
            is_complete=is_complete,
        )

    def picked(self, rows: Array) -> Array:
        return widened(records.pick(rows, self.columns, axis=2))

    def residuals(self, rows: Array) -> Array:
        """(B, N, R). One is NaN if its value is, or any value that predicts it."""
        residuals = self.picked(rows) - self.offsets
        if self.slopes is None:
            return residuals
        xp, rows = namespace(rows), widened(rows)
        if self.is_complete:
            return residuals - matmul(rows, self.slopes)
        missing = xp.isnan(rows)
        is_unknown = matmul(xp.astype(missing, rows.dtype), abs(self.slopes)) > 0
        residuals = residuals - matmul(xp.where(missing, 0.0, rows), self.slopes)
        return xp.where(is_unknown, np.nan, residuals)

    def log_density(self, block: Block, common_error: Array, dtype: str) -> Array:
        """Of each row (B, N), in the widest dtype, and finite in `dtype`."""
        xp, residuals = namespace(block.rows), self.residuals(block.rows)
        variances = self.variances
        if (errors := block.errors if common_error is None else common_error) is not None:
            errors = form_of(errors, block.rows).diagonal(Place.of(residuals).put(errors))
            variances = variances + self.picked(errors)
        counts = (self.variances > 0) & ~xp.isnan(residuals)
        if block.censored is not None:
            counts = counts & (self.picked(block.censored) == 0)
        residuals, variances = xp.where(counts, residuals, 0.0), xp.where(counts, variances, 1.0)
        distances = xp.clip(xp.sum(residuals**2 / variances, axis=-1), max=FARTHEST[dtype])
        normalisers = xp.where(counts, xp.log(variances) + LOG_TWO_PI, 0.0)
        return -(distances + xp.sum(normalisers, axis=-1)) / 2

    def total(self, block: Block, common_error: Array, dtype: str) -> Array:
        """The sum (B,) of `log_density`, by the rows' weights."""
        xp, values = namespace(block.rows), self.log_density(block, common_error, dtype)
        return xp.sum(values if block.weights is None else values * widened(block.weights), axis=1)
