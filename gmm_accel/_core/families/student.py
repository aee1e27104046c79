"""Student's t components: normals whose precision each row scales by a gamma variable u.

The degrees of freedom are K numbers that need special functions, so their part runs on the host.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import betaln, digamma, gammaln

from ..._arrays.place import HOST, Array, Place, namespace
from ..parameters import Components, Parameters
from ..statistics import Estimates, Request, Tails
from .gaussian import Family

# Estimates stay within these. Under the first a component could shrink onto one row however many
# it has, and past the second no table of rows tells it from a normal.
FEWEST_DOF, MOST_DOF = 1.0, 500.0
FIRST_DOF = 4.0  # heavy enough that outliers hardly move the first steps
_FINITE_VARIANCE = 2.2  # a sample has one, however heavy its tails


@dataclass(frozen=True)
class Student(Family):
    estimated: bool = True
    first_dof: tuple[float, ...] = (FIRST_DOF,)  # one for all components, or one for each

    @property
    def waits(self) -> bool:
        return True

    @property
    def is_robust(self) -> bool:
        return True

    @property
    def is_ordered(self) -> bool:
        return len(set(self.first_dof)) > 1

    def components(self, parameters: Parameters, log_priors: Array = None) -> Components:
        normal, home = super().components(parameters, log_priors), Place.of(parameters.means)
        half_dof, half_width = (
            HOST.put(parameters.dof, "float64") / 2,
            parameters.means.shape[-1] / 2,
        )
        # betaln keeps its digits where the two log-gammas would cancel.
        change = gammaln(half_width) - betaln(half_dof, half_width) - half_width * np.log(half_dof)
        constants = normal.constants + home.put(change, home.wide)
        return normal.replace(constants=constants, dof=parameters.dof)

    def request(self) -> Request:
        return Request()

    def m_step(self, estimates: Estimates, previous: Parameters | None) -> Parameters:
        own, home = super().m_step(estimates, previous), Place.of(estimates.means)
        if previous is None:
            dof = np.broadcast_to(self.first_dof, own.weights.shape)
        elif self.estimated and estimates.tails:
            tails = estimates.tails.map(lambda field: HOST.put(field, "float64"))
            dof = _likelier_dof(HOST.put(previous.dof, "float64"), tails, own.means.shape[-1])
        else:
            dof = previous.dof
        return own.replace(dof=home.put(dof, home.wide))

    def to_free(self, parameters: Parameters) -> Parameters:
        return super().to_free(parameters).replace(dof=1 / parameters.dof)

    def from_free(self, free: Parameters, near: Parameters) -> Parameters:
        dof = near.dof
        if self.estimated:
            dof = 1 / namespace(dof).clip(free.dof, 1 / MOST_DOF, 1 / FEWEST_DOF)
        return super().from_free(free, near).replace(dof=dof)

    def to_arrays(self, parameters: Parameters) -> dict[str, Array]:
        return super().to_arrays(parameters) | {"dof_": parameters.dof}

    @property
    def spread_name(self) -> str:
        return "scales_"

    def extra_shapes(self, n_components: int, n_features: int) -> dict[str, tuple[int, ...]]:
        return {"dof_": (n_components,)}

    def from_arrays(self, parameters: Parameters, arrays: Mapping[str, Array]) -> Parameters:
        if not namespace(arrays["dof_"]).all(arrays["dof_"] > 0):
            raise ValueError("dof_ must be positive.")
        return parameters.replace(dof=arrays["dof_"])

    def n_parameters(self, n_components: int, n_features: int) -> int:
        return super().n_parameters(n_components, n_features) + n_components * self.estimated


def variance_ratios(dof: Array) -> Array:
    """A Student's covariance over its scale, which is infinite up to two degrees of freedom."""
    xp = namespace(dof)
    return xp.where(dof > 2, dof / xp.where(dof > 2, dof - 2, 1.0), math.inf)


def gain_over_normal(dof: np.ndarray) -> np.ndarray:
    """The log-likelihood per row by which a Student in one column beats the best normal."""
    dof = np.maximum(dof, _FINITE_VARIANCE)
    entropy = (dof + 1) / 2 * (digamma((dof + 1) / 2) - digamma(dof / 2)) + betaln(dof / 2, 0.5)
    return np.log(2 * math.pi * math.e / (dof - 2)) / 2 - entropy


def _likelier_dof(dof: np.ndarray, tails: Tails, n_features: int) -> np.ndarray:
    """Solve φ(ν/2) − φ((ν + D)/2) = mean(u − 1 − log u) for φ = log − digamma, from a table.

    Textbook EM keeps the old ν in the second φ, and then needs thousands of steps on light tails.
    """
    wanted = tails.counts - 1 - np.log1p(n_features / dof) + tails.logs
    grid = np.geomspace(MOST_DOF, FEWEST_DOF, 512)
    values = digamma((grid + n_features) / 2) - digamma(grid / 2) - np.log1p(n_features / grid)
    found = np.exp(np.interp(np.log(np.maximum(wanted, 1e-300)), np.log(values), np.log(grid)))
    return np.where(np.isfinite(wanted), found, dof)
