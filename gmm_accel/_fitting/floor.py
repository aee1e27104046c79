"""The automatic floor under the covariances, and telling when a component has collapsed."""

import math
from typing import NamedTuple

import numpy as np

from .._arrays.linalg import at_least
from .._arrays.place import HOST, Array, namespace, to_numpy, widened
from .._arrays.records import pick, where
from .._core.covariance import CovarianceType
from .._core.forms import DENSE
from .._core.parameters import Parameters, overall_moments

_SHARE = 1e-6  # of a column's squared scale
_SMALLEST = {"float32": 1e-15, "float64": 1e-150}  # spreads whose squares the dtype can hold
_ON_THE_FLOOR = 2.5  # a repaired variance is under twice the floor
# Among many rows, a handful lie close to some plane by accident. A component with under this many
# times its fewest rows counts as flat already at this share of the components' mean variance.
_HANDFUL, _ACCIDENT = 4, 2e-5


class Floor(NamedTuple):
    """A diagonal matrix, which is added to any covariance that dips under it."""

    absolute: Array  # (G, 1, D)
    relative: float  # a share of the component's own variance, under which rounding would rule

    @staticmethod
    def of(absolute: Array, dtype: str, kind: CovarianceType) -> "Floor":
        rounding = max(8, 4 * math.sqrt(absolute.shape[-1])) * float(np.finfo(dtype).eps)
        return Floor(kind.level(absolute), rounding if kind.form is DENSE else 0.0)

    def select(self, members: np.ndarray) -> "Floor":
        if (n_sets := self.absolute.shape[0]) == 1:
            return self
        return self._replace(absolute=pick(self.absolute, members % n_sets))

    def under(self, parameters: Parameters) -> Array:
        """The floor (B, K or 1, D) under these covariances."""
        variances = parameters.form.diagonal(parameters.covariances)
        return self.absolute + self.relative * abs(variances)

    def ratios(self, parameters: Parameters) -> Array:
        """The floor over each column's variance given the others (B, K or 1, D)."""
        return parameters.form.precision_diagonal(parameters.factors) * self.under(parameters)

    def depth(self, parameters: Parameters) -> Array:
        """A bound (B, K or 1) on the ratio of floor to variance, in any direction."""
        return namespace(self.absolute).sum(self.ratios(parameters), axis=-1)


def absolute_floor(rows: Array, dtype: str) -> np.ndarray:
    """A floor (G, 1, D) from each column's scale within its tightest group.

    Neighbouring values are closest where a group is densest. A small quantile of the gaps between
    them, times their number, is therefore near that group's spread, however wide the rest is.
    """
    xp = namespace(rows)
    ordered = xp.sort(xp.permute_dims(rows, (0, 2, 1)), axis=-1, stable=False)  # (G, D, N)
    ends = HOST.put(xp.stack([ordered[..., 0], ordered[..., -1]]), "float64")
    scale = half_range = (ends[1] - ends[0]) / 2
    if rows.shape[1] > 1:
        gaps = xp.sort(ordered[..., 1:] - ordered[..., :-1], axis=-1, stable=False)
        steps = xp.count_nonzero(gaps, axis=-1, keepdims=True)
        rank = gaps.shape[-1] - at_least(steps - steps // 50, 1)
        small = xp.take_along_axis(gaps, rank, axis=-1)
        scale = np.minimum(HOST.put(small, "float64")[..., 0] * to_numpy(steps)[..., 0], half_range)
    varies = half_range > 0
    if (too_small := varies & (half_range < _SMALLEST[dtype])).any():
        column, spread = np.argwhere(too_small)[0, 1], 2 * half_range[too_small][0]
        raise ValueError(
            f"Column {column} varies by only {spread:g}, "
            f"whose square is too small for {dtype}. Rescale it."
        )
    # A constant column has no scale of its own. It takes the others', or else its own magnitude.
    size = np.where(varies, np.maximum(scale, _SMALLEST[dtype]), np.where(ends[0], abs(ends[0]), 1))
    counted = varies | ~varies.any(axis=1, keepdims=True)
    typical = np.exp(np.mean(np.log(size), axis=1, where=counted, keepdims=True))
    return _SHARE * np.where(varies, size, np.maximum(typical, _SMALLEST[dtype]))[:, None, :] ** 2


def floor_from_variances(parameters: Parameters) -> np.ndarray:
    """A floor (D,) for a mixture whose rows are not known."""
    return _SHARE * to_numpy(parameters.form.diagonal(parameters.covariances))[0].min(axis=0)


def collapsed(
    parameters: Parameters, kind: CovarianceType, floor: Floor, ridge: float, n_rows: np.ndarray
) -> np.ndarray:
    """Components (B, K) with too few rows, or flat in a direction in which the data varies."""
    weights, means, covariances, _ = parameters
    xp, form, fewest = namespace(means), kind.form, kind.fewest_rows(means.shape[-1])
    rows = to_numpy(weights) * n_rows[:, None]
    absolute = floor.absolute + 1e-12 * ridge
    if not kind.shared:
        pooled = xp.sum(weights[..., None] * form.diagonal(covariances), axis=1, keepdims=True)
        absolute = absolute + where(rows < _HANDFUL * fewest, _ACCIDENT * pooled, 0 * means)
    floor, starved = floor._replace(absolute=absolute), rows < fewest - 0.5
    if ridge:
        covariances = covariances - form.from_diagonal(ridge * xp.ones_like(means[:1, :1, :]))
    elif not xp.any(floor.depth(parameters) * _ON_THE_FLOOR > 1):
        return starved
    whole = kind.level(overall_moments(weights, means, covariances)[1][:, None, ...])
    flat = _flat_directions(parameters._replace(covariances=covariances), floor)
    return starved | (flat > _flat_directions(parameters._replace(covariances=whole), floor))


def _flat_directions(parameters: Parameters, floor: Floor) -> np.ndarray:
    xp, form = namespace(parameters.means), parameters.form
    unit = 1 / xp.sqrt(floor.under(parameters))
    scaled = widened(parameters.covariances) * form.outer(unit, unit)
    spectrum = xp.linalg.eigvalsh(scaled) if form is DENSE else scaled
    return to_numpy(xp.count_nonzero(spectrum < _ON_THE_FLOOR, axis=-1))
