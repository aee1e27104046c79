"""Mixtures of factor analysers: each covariance is W Wᵀ + Ψ, with Ψ diagonal. Nothing is D×D.

With L Lᵀ = I + Wᵀ Ψ⁻¹ W, the precision is Ψ⁻¹ − V Vᵀ for the projections V = Ψ⁻¹ W L⁻ᵀ.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ..._arrays.linalg import identity, transposed
from ..._arrays.place import Array, Place, namespace
from ..covariance import CovarianceType
from ..forms import DENSE, DIAGONAL
from ..parameters import Components, Parameters
from ..statistics import Estimates
from .gaussian import Family

LOW_RANK = CovarianceType("low_rank", DIAGONAL)


@dataclass(frozen=True)
class LowRank(Family):
    rank: int

    def components(self, parameters: Parameters, log_priors: Array = None) -> Components:
        diagonal = super().components(parameters, log_priors)
        projections, factors = _projections(parameters)
        constants = diagonal.constants + DENSE.log_determinant(factors)
        return diagonal.replace(constants=constants, projections=projections)

    def m_step(self, estimates: Estimates, previous: Parameters | None) -> Parameters:
        """EM with the factors' own covariance set free (Liu, Rubin and Wu, 1998), for speed."""
        own = super().m_step(estimates, previous)
        if previous is None or estimates.cross is None:
            return own.replace(loadings=self._first_loadings(estimates))
        projections, factors = _projections(previous)
        inner = identity(factors) + DENSE.symmetric(transposed(projections) @ estimates.cross)
        latent = factors @ inner @ transposed(factors)  # the mean of z zᵀ
        loadings = estimates.cross @ (transposed(factors) @ DENSE.factorise(latent)[0])
        explained = namespace(loadings).sum(loadings * loadings, axis=-1)
        return own.replace(covariances=own.covariances - explained, loadings=loadings)

    def _first_loadings(self, estimates: Estimates) -> Array:
        """Short ones in fixed, generic directions. Each step then acts as a power iteration."""
        place, n_features = Place.of(estimates.means), estimates.means.shape[-1]
        directions = np.random.default_rng(0).normal(size=(n_features, self.rank))
        deviations = place.xp.sqrt(abs(estimates.covariances) / n_features)
        return deviations[..., None] * place.put(directions, place.wide)

    def as_estimates(self, parameters: Parameters) -> Estimates:
        loadings, (projections, _) = parameters.loadings, _projections(parameters)
        cross = loadings @ (transposed(loadings) @ projections)
        cross = cross + parameters.covariances[..., None] * projections
        return (
            super().as_estimates(parameters).replace(covariances=parameters.variances, cross=cross)
        )

    def to_arrays(self, parameters: Parameters) -> dict[str, Array]:
        return {
            "weights_": parameters.weights,
            "means_": parameters.means,
            "loadings_": parameters.loadings,
            self.spread_name: parameters.covariances,
        }

    @property
    def spread_name(self) -> str:
        return "residual_variances_"

    def extra_shapes(self, n_components: int, n_features: int) -> dict[str, tuple[int, ...]]:
        return {"loadings_": (n_components, n_features, self.rank)}

    def from_arrays(self, parameters: Parameters, arrays: Mapping[str, Array]) -> Parameters:
        return parameters.replace(loadings=arrays["loadings_"])

    def n_spread_parameters(self, n_components: int, n_features: int) -> int:
        rotations = self.rank * (self.rank - 1) // 2  # which leave W Wᵀ as it is
        each = min(n_features * self.rank - rotations, n_features * (n_features - 1) // 2)
        return super().n_spread_parameters(n_components, n_features) + n_components * each

    def fewest_rows(self, n_features: int) -> int:
        return self.rank + 2

    def matrix_size(self, n_components: int, n_features: int) -> int:
        return n_components * n_features * (self.rank + 1)


def _projections(parameters: Parameters) -> tuple[Array, Array]:
    """V (B, K, D, rank) and L⁻ᵀ (B, K, rank, rank)."""
    scaled = parameters.factors[..., None] * parameters.loadings
    gram = transposed(scaled) @ scaled
    factors, _ = DENSE.factorise(identity(gram) + gram)
    return parameters.factors[..., None] * (scaled @ factors), factors
