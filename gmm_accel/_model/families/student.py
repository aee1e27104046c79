"""Student's t components (Peel and McLachlan, 2000), for rows with heavy tails.

A Student is a normal whose precision each row scales by a gamma variable. Given a row at the
squared distance δ, that variable's mean is u = (ν + D) / (ν + δ), and the M step weighs the row by
it. `Parameters.covariances` holds the scale matrices. The degrees of freedom ν need special
functions, so their part runs on the host.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import betaincinv, betaln, digamma, gammaln, stdtr, stdtrit

from ..._arrays.linalg import TINY, at_least
from ..._arrays.place import HOST, Array, Place, detached, dtype_of, namespace
from ..block import Block
from ..components import FARTHEST, Components, differences, scores_from
from ..conditioning import LinearRegression, Regression, regress_on_columns
from ..covariance import CovarianceType
from ..forms import form_of
from ..parameters import Parameters
from ..sampling import Standard, Tiles
from ..statistics import NO_ROWS, Estimates, Request, Statistics
from .gaussian import Gaussian
from .protocol import Family, Naming

# Bounds on an estimated ν. Under the first, a component could shrink onto one row however many
# it has. Over the second, no sample can tell it from a normal.
FEWEST_DOF, MOST_DOF = 1.0, 500.0
FIRST_DOF = 4.0  # heavy enough that outliers hardly move the first steps
_FINITE_VARIANCE = 2.2  # the least ν assumed for a sample, whose own variance is always finite


class StudentParameters(Parameters):
    dof: Array  # (B, K)


class StudentEstimates(Estimates):
    mean_u: Array  # (B, K)
    mean_log: Array  # (B, K): of log(1 + δ / ν)

    def around(self, means: Array) -> Self:
        return self.replace(
            means=means, covariances=self.spread_by(self.means - means, self.mean_u)
        )


class StudentStatistics(Statistics):
    """The inherited counts and moments weigh each row by u as well. These two sums do not."""

    plain_counts: Array  # (B, K)
    logs: Array  # (B, K): of log(1 + δ / ν)

    @property
    def row_counts(self) -> Array:
        return self.plain_counts

    def estimates(self, centres: Array) -> Estimates:
        weighted, counts = super().estimates(centres), at_least(self.plain_counts, NO_ROWS)
        mean_u = at_least(self.counts, NO_ROWS) / counts
        scales = weighted.covariances * weighted.form.broadcast(mean_u)
        return StudentEstimates.extending(
            weighted, covariances=scales, mean_u=mean_u, mean_log=self.logs / counts
        )


class StudentComponents(Components):
    """A row scores ``constant − (ν + D) / 2 · log(1 + δ / ν)``."""

    dof: Array  # (B, K)

    description = "Student components"

    @property
    def powers(self) -> Array:
        """ν + D."""
        return self.dof + self.means.shape[-1]

    def evaluate(self, block: Block) -> tuple[Array, Any]:
        offsets = differences(block.rows, self.means)
        xp, distances = namespace(offsets), self.distances(offsets)
        farthest = FARTHEST[dtype_of(distances)]
        logs = xp.log1p(xp.where(distances < farthest, distances, farthest) / self.dof[..., None])
        return scores_from(self.powers[..., None] * logs, self.constants), (offsets, logs)

    def sums(
        self, block: Block, evaluated: Any, responsibilities: Array, request: Request
    ) -> Statistics:
        xp, (offsets, logs) = namespace(responsibilities), evaluated
        u = self.precision_multiples(evaluated)
        return StudentStatistics.extending(
            super().sums(block, offsets, responsibilities * u, request),
            plain_counts=xp.sum(responsibilities, axis=-1),
            logs=xp.sum(responsibilities * logs, axis=-1),
        )

    def precision_multiples(self, evaluated: Any) -> Array:
        logs = evaluated[1]
        return (self.powers / self.dof)[..., None] * namespace(logs).exp(-logs)

    def marginal(self, observed: Array) -> tuple[Components, Regression]:
        """It is a Student with the same ν, in fewer columns (Liu and Rubin, 1995)."""
        marginal, regression = regress_on_columns(self, observed)
        place, whole = Place.of(observed), self.means.shape[-1]
        dof, width = HOST.put(marginal.dof, "float64"), HOST.put(marginal.width, "float64")
        logs = place.put(digamma((dof + whole) / 2) - digamma((dof + width) / 2), place.wide)
        return marginal, _StudentRegression.extending(regression, hidden_logs=logs)

    def restricted(self, observed: Array, factors: Array) -> Any:
        normal, place = super().restricted(observed, factors), Place.of(observed)
        whole, n_observed = self.means.shape[-1], place.xp.sum(observed, axis=-1)
        dof, width = HOST.put(self.dof, "float64"), HOST.put(n_observed, "float64")
        change = _log_normaliser(dof, width) - _log_normaliser(dof, whole)
        constants = normal.constants + place.put(change, dtype_of(normal.constants))
        return MarginalStudent.extending(normal, constants=constants, width=n_observed)


class MarginalStudent(StudentComponents):
    width: Array  # (B, 1): the number of observed columns, which takes the place of D

    description = "Student components with missing values"

    @property
    def powers(self) -> Array:
        return self.dof + self.width


class _StudentRegression(LinearRegression):
    hidden_logs: Array  # (B, K): what the hidden columns add to log(1 + δ / ν), in expectation

    def lift(self, seen: Any, shift: Array = None) -> Statistics:
        logs = seen.logs + seen.plain_counts * self.hidden_logs
        return super().lift(seen.replace(logs=logs), shift)


class StandardStudent(Standard):
    dof: Array  # (B, K)

    def cdf(self, z: Array) -> Array:
        """The second term is zero. It gives torch the first two derivatives."""
        at = detached(z)
        density = namespace(z).exp(self.log_density((z + at) / 2))
        return self._on_host(stdtr, at) + (z - at) * density

    def log_cdf(self, z: Array) -> Array:
        """Where the mass underflows, the first term of its asymptotic series is used."""
        xp, dof, mass = namespace(z), self.dof[..., None, None], self.cdf(z)
        is_far = mass < float(np.finfo(dtype_of(z)).tiny)
        far = xp.where(is_far, -z, 1.0)
        asymptote = self.log_density(z) + xp.log(1 / far + far / dof)
        return xp.where(is_far, asymptote, xp.log(xp.where(is_far, 1.0, mass)))

    def log_density(self, z: Array) -> Array:
        dof = self.dof[..., None, None]
        peak = self._on_host(lambda dof, _: -betaln(dof / 2, 0.5) - np.log(dof) / 2, dof)
        return peak - (dof + 1) / 2 * namespace(z).log1p(z * z / dof)

    def quantile(self, levels: Array) -> Array:
        return self._on_host(stdtrit, levels)

    def squared_radii(self, tails: np.ndarray, width: np.ndarray) -> np.ndarray:
        """ν / (ν + δ) has a beta distribution."""
        dof = HOST.put(self.dof, "float64")[..., None]
        return dof * (1 / betaincinv(dof / 2, width / 2, tails).clip(min=1e-200) - 1)

    def _on_host(self, function: Callable[..., np.ndarray], values: Array) -> Array:
        dof = HOST.put(self.dof, "float64")[..., None, None]
        return Place.of(values).put(function(dof, HOST.put(values, "float64")), dtype_of(values))


@dataclass(frozen=True)
class Student(Family):
    kind: CovarianceType
    estimated: bool = True  # whether the M step updates the degrees of freedom
    first_dof: tuple[float, ...] = (FIRST_DOF,)  # one for all components, or one for each

    record = StudentParameters
    density = "Student"
    spread_name = "scales_"
    extra_names = ("dof_",)
    is_robust = True

    @classmethod
    def of(cls, kind: CovarianceType, parameters: Any) -> Self:
        return cls(kind, estimated=False)

    @property
    def waits(self) -> bool:
        return True

    @property
    def is_ordered(self) -> bool:
        return len(set(self.first_dof)) > 1

    def components(self, parameters: Any, log_priors: Array = None) -> Components:
        normal = Gaussian(self.kind).components(parameters, log_priors)
        place, width = Place.of(parameters.means), parameters.means.shape[-1]
        change = _log_normaliser(HOST.put(parameters.dof, "float64"), width)
        constants = normal.constants + place.put(change, place.wide)
        return StudentComponents.extending(normal, constants=constants, dof=parameters.dof)

    def for_distances(self, parameters: Any) -> Components:
        return Gaussian(self.kind).for_distances(parameters)

    def request(self) -> Request:
        return Request()

    def m_step(self, estimates: Estimates, previous: Any) -> Parameters:
        own, place = super().m_step(estimates, previous), Place.of(estimates.means)
        if previous is None:
            dof = np.broadcast_to(self.first_dof, own.weights.shape)
        elif self.estimated and isinstance(estimates, StudentEstimates):
            parts = previous.dof, estimates.mean_u, estimates.mean_log
            dof = _updated_dof(own.means.shape[-1], *[HOST.put(part, "float64") for part in parts])
        else:
            dof = previous.dof
        return StudentParameters.extending(own, dof=place.put(dof, place.wide))

    def resumed(self, parameters: Any) -> Parameters:
        own, place = super().resumed(parameters), Place.of(parameters.means)
        given = place.put(np.broadcast_to(self.first_dof, own.weights.shape), place.wide)
        return own if self.estimated else own.replace(dof=given)

    def to_free(self, parameters: Any) -> Parameters:
        return super().to_free(parameters).replace(dof=1 / parameters.dof)

    def from_free(self, free: Any, near: Any) -> Parameters:
        dof = near.dof
        if self.estimated:
            dof = 1 / namespace(dof).clip(free.dof, 1 / MOST_DOF, 1 / FEWEST_DOF)
        return super().from_free(free, near).replace(dof=dof)

    def null_split_gain(self, parameters: Any) -> np.ndarray | float:
        """Two normals can imitate its tails, and gain what a Student gains over one normal."""
        dof = np.maximum(HOST.put(parameters.dof)[0], _FINITE_VARIANCE)
        entropy = (dof + 1) / 2 * (digamma((dof + 1) / 2) - digamma(dof / 2)) + betaln(dof / 2, 0.5)
        return np.log(2 * math.pi * math.e / (dof - 2)) / 2 - entropy

    def standard(self, parameters: Any) -> Standard:
        return StandardStudent(dof=parameters.dof)

    def covariances(self, parameters: Any) -> Array:
        """Components that share a scale matrix still differ in these, by their ν."""
        each = _as_covariances(parameters.covariances, parameters)
        return each[..., 0] if self.kind.isotropic else each

    def within(self, parameters: Any) -> Array:
        each = _as_covariances(parameters.covariances, parameters)
        return super().within(parameters.replace(covariances=each))

    def draw(self, parameters: Any, roots: Array, tiles: Tiles) -> Array:
        normal = tiles.normal(self.form, roots)
        dof = HOST.put(parameters.dof, "float64").ravel()[tiles.owners, None, None]
        u = tiles.rng.chisquare(dof, (tiles.owners.size, 1, tiles.size)) / dof
        return normal * tiles.place.put(u**-0.5, tiles.dtype)

    def to_arrays(self, parameters: Any) -> dict[str, Array]:
        return super().to_arrays(parameters) | {"dof_": parameters.dof}

    def extra_shapes(self, n_components: int, n_features: int) -> dict[str, tuple[int, ...]]:
        return {"dof_": (n_components,)}

    def from_arrays(self, parameters: Parameters, arrays: Mapping[str, Array]) -> Parameters:
        if not namespace(arrays["dof_"]).all(arrays["dof_"] > 0):
            raise ValueError("dof_ must be positive.")
        return StudentParameters.extending(parameters, dof=arrays["dof_"])

    def cautions(self, parameters: Any, named: Naming) -> list[str]:
        is_bound = HOST.put(parameters.dof) < 1.001 * FEWEST_DOF
        if not (self.estimated and is_bound.any()):
            return []
        return [
            f"The degrees of freedom ended on their lower bound, {FEWEST_DOF:g}, in "
            f"{named(is_bound)}. If the tails there are heavier still, give dof a smaller number."
        ]

    def summary_columns(self, parameters: Any) -> dict[str, Array]:
        return {"dof": parameters.dof[0, :]}

    def parameter_counts(self, n_components: int, n_features: int) -> dict[str, int]:
        counts = super().parameter_counts(n_components, n_features)
        return counts | {"dof": n_components * self.estimated}


def _log_normaliser(dof: np.ndarray, width: np.ndarray | int) -> np.ndarray:
    """A Student's log-density at its mean, less that of the normal with its scale."""
    half = np.maximum(width, 1) / 2
    # betaln keeps its digits where the two log-gammas would cancel.
    return (gammaln(half) - betaln(dof / 2, half) - half * np.log(dof / 2)) * (width > 0)


def _as_covariances(scales: Array, parameters: StudentParameters) -> Array:
    """The scales times ν / (ν − 2), which is infinite up to two degrees of freedom."""
    xp, dof = namespace(scales), parameters.dof
    ratios = xp.where(dof > 2, dof / xp.where(dof > 2, dof - 2, 1.0), math.inf)
    return xp.where(scales == 0, 0.0, scales * form_of(scales, parameters.means).broadcast(ratios))


def _updated_dof(
    width: int, dof: np.ndarray, mean_u: np.ndarray, mean_log: np.ndarray
) -> np.ndarray:
    """Solve φ(ν/2) − φ((ν + D)/2) = mean(u − 1 − log u) for φ = log − digamma, from a table.

    Textbook EM keeps the old ν in the second φ, and then needs thousands of steps on light tails.
    """
    wanted = mean_u - 1 - np.log1p(width / dof) + mean_log
    grid = np.geomspace(MOST_DOF, FEWEST_DOF, 512)
    values = digamma((grid + width) / 2) - digamma(grid / 2) - np.log1p(width / grid)
    found = np.exp(np.interp(np.log(np.maximum(wanted, TINY)), np.log(values), np.log(grid)))
    return np.where(np.isfinite(wanted), found, dof)
