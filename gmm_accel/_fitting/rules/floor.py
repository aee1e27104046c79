"""The automatic floor under the covariances."""

import math
import warnings
from dataclasses import dataclass

import numpy as np

from ..._arrays import records
from ..._arrays.linalg import at_least
from ..._arrays.place import HOST, Array, namespace, to_numpy
from ..._core.covariance import CovarianceType
from ..._core.forms import DENSE
from ..._core.parameters import Parameters
from ..._core.statistics import Estimates

_FRACTION = 1e-6  # of a column's squared scale
_SMALLEST = {"float32": 1e-15, "float64": 1e-150}  # spreads whose squares the dtype can hold
_TIGHTEST_SPACINGS = 50  # a group needs one row in this many to set a column's scale
_TIE = 1e-15  # relative; equal sums or ratios of float64 numbers differ by as much
_TRIES, _GROWTH = 8, 16  # enough to outgrow any rounding that leaves a covariance indefinite


@dataclass(frozen=True)
class Floor:
    """A diagonal matrix, which is added to any covariance that dips under it."""

    absolute: Array  # (G, 1, D)
    relative: float  # a fraction of the component's own variance, under which rounding would rule

    @staticmethod
    def of(absolute: Array, dtype: str, kind: CovarianceType) -> "Floor":
        rounding = max(8, 4 * math.sqrt(absolute.shape[-1])) * float(np.finfo(dtype).eps)
        return Floor(kind.average_columns(absolute), rounding if kind.form is DENSE else 0.0)

    def select(self, members: np.ndarray) -> "Floor":
        if self.absolute.shape[0] == 1:
            return self
        return Floor(records.for_members(self.absolute, members), self.relative)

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

    def needs_lift(self, parameters: Parameters, singular: Array) -> Array:
        return singular | (self.depth(parameters) > 1)

    def lifted(
        self, bare: Parameters, too_low: Array, tries: int = _TRIES
    ) -> tuple[Parameters, Array]:
        """The parameters with the floor added where `too_low`, and which still are singular.

        Further tries add more, and wait for the device.
        """
        form, xp = bare.form, namespace(too_low)
        lift = form.from_diagonal(self.under(bare))
        lift = records.where(too_low, lift, xp.zeros_like(lift))
        for left in reversed(range(tries)):
            covariances = bare.covariances + lift
            factors, failed = _refactorised(bare.replace(covariances=covariances), too_low)
            if not left or not xp.any(failed):
                break
            least = form.from_diagonal(1e-14 * abs(form.diagonal(covariances)))
            lift = records.where(failed, _GROWTH * lift + least, lift)
        return bare.replace(covariances=covariances, factors=factors), failed

    def under_own(self, estimates: Estimates) -> Array:
        """The covariances of estimates, lifted where they dip under the floor."""
        factors, singular = estimates.form.factorise(estimates.covariances)
        own = Parameters(
            weights=estimates.weights, means=estimates.means, covariances=estimates.covariances,
            factors=factors,
        )  # fmt: skip
        return self.lifted(own, self.needs_lift(own, singular))[0].covariances


def _refactorised(parameters: Parameters, changed: Array) -> tuple[Array, Array]:
    """New factors, and which are singular. On the host, only those that changed are made anew."""
    if not isinstance(changed, np.ndarray):
        return parameters.form.factorise(parameters.covariances)
    factors, singular = np.array(parameters.factors), np.zeros_like(changed)
    if changed.any():
        anew = parameters.form.factorise(parameters.covariances[changed])
        factors[changed], singular[changed] = anew
    return factors, singular


def absolute_floor(rows: Array, dtype: str) -> np.ndarray:
    """A floor (G, 1, D) from each column's scale within its tightest group.

    Neighbouring values are closest where a group is densest. A small quantile of the spacings
    between them, times their number, is near that group's spread, however wide the rest is.
    """
    xp = namespace(rows)
    ordered = xp.sort(xp.permute_dims(rows, (0, 2, 1)), axis=-1, stable=False)  # (G, D, N)
    ends = HOST.put(xp.stack([ordered[..., 0], ordered[..., -1]]), "float64")
    scale = half_range = (ends[1] - ends[0]) / 2
    if rows.shape[1] > 1:
        spacings = ordered[..., 1:] - ordered[..., :-1]
        spacings = xp.where(spacings > _TIE * abs(ordered[..., 1:]), spacings, 0.0)
        spacings = xp.sort(spacings, axis=-1, stable=False)
        steps = xp.count_nonzero(spacings, axis=-1, keepdims=True)
        rank = spacings.shape[-1] - at_least(steps - steps // _TIGHTEST_SPACINGS, 1)
        small = xp.take_along_axis(spacings, rank, axis=-1)
        scale = np.minimum(HOST.put(small, "float64")[..., 0] * to_numpy(steps)[..., 0], half_range)
    varies = vary(2 * half_range, dtype)
    _report_faint(np.where(varies, 0, 2 * half_range), varies, dtype)
    # A constant column has no scale of its own. It takes the others', or else its own magnitude.
    size = np.where(varies, np.maximum(scale, _SMALLEST[dtype]), np.where(ends[0], abs(ends[0]), 1))
    counted = varies | ~varies.any(axis=1, keepdims=True)
    typical = np.exp(np.mean(np.log(size), axis=1, where=counted, keepdims=True))
    return (
        _FRACTION * np.where(varies, size, np.maximum(typical, _SMALLEST[dtype]))[:, None, :] ** 2
    )


def vary(ranges: Array, dtype: str) -> Array:
    """Which columns of these ranges are not constant, as far as the dtype's variances can tell."""
    return ranges >= 2 * _SMALLEST[dtype]


def _report_faint(spreads: np.ndarray, varies: np.ndarray, dtype: str) -> None:
    """Warn of columns that barely vary, as a network's dead units do. Raise if no others vary."""
    if not spreads.any():
        return
    columns = np.flatnonzero(spreads.any(axis=0))
    cause = f"Column {columns[0]}" + f" (and {len(columns) - 1} more)" * (len(columns) > 1)
    cause += f" varies by only {spreads[:, columns[0]].max():.2g}, "
    cause += f"whose square is too small for {dtype}."
    if (spreads.any(axis=1) & ~varies.any(axis=1)).any():
        raise ValueError(f"{cause} Rescale it.")
    warnings.warn(f"{cause} It counts as constant; rescale it if it matters.", stacklevel=2)


def floor_from_variances(parameters: Parameters) -> np.ndarray:
    """A floor (D,) for a mixture whose rows are not known."""
    return _FRACTION * to_numpy(parameters.form.diagonal(parameters.covariances))[0].min(axis=0)
