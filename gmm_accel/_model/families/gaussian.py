"""Normal components."""

from dataclasses import dataclass
from typing import Any, Self

from ..._arrays.place import Array, namespace
from ..block import Block
from ..components import Components, differences, scores_from
from ..conditioning import Regression, regress_on_columns
from ..covariance import CovarianceType
from ..forms import DENSE, form_of
from ..parameters import LOG_TWO_PI, Parameters, log_weights
from ..products import DiagonalProducts, MaskedProducts, Products, TiedProducts
from ..sampling import Standard, Tiles
from ..statistics import Request
from .protocol import Family


class GaussianComponents(Components):
    """A row at the squared distance δ scores ``constant − δ / 2``."""

    def evaluate(self, block: Block) -> tuple[Array, Any]:
        offsets = differences(block.rows, self.means)
        return scores_from(self.distances(offsets), self.constants), offsets

    def marginal(self, observed: Array) -> tuple[Components, Regression]:
        return regress_on_columns(self, observed)

    def products(self, request: Request) -> type[Products] | None:
        if self.form is DENSE:
            is_tied = self.factors.shape[1] < self.means.shape[1]
            return TiedProducts if is_tied and request.pooled else None
        if request.centres is not None:
            return None
        return MaskedProducts if request.observation == "missing" else DiagonalProducts


def gaussians(log_priors: Array, means: Array, factors: Array) -> GaussianComponents:
    """Components whose scores are a log-prior plus a normal log-density."""
    width = int(means.shape[-1])  # under torch.jit.trace it is a tensor, which would give float32
    normaliser = form_of(factors, means).log_determinant(factors) - width * LOG_TWO_PI / 2
    return GaussianComponents(means=means, factors=factors, constants=log_priors + normaliser)


@dataclass(frozen=True)
class Gaussian(Family):
    kind: CovarianceType

    record = Parameters
    density = "normal"

    @classmethod
    def of(cls, kind: CovarianceType, parameters: Any) -> Self:
        return cls(kind)

    def components(self, parameters: Any, log_priors: Array = None) -> Components:
        log_priors = log_weights(parameters.weights) if log_priors is None else log_priors
        return gaussians(log_priors, parameters.means, parameters.factors)

    def for_distances(self, parameters: Any) -> Components:
        means, factors = parameters.means, parameters.factors
        zeros = namespace(means).zeros_like(parameters.weights)
        return GaussianComponents(means=means, factors=factors, constants=zeros)

    def standard(self, parameters: Any) -> Standard:
        return Standard()

    def draw(self, parameters: Any, roots: Array, tiles: Tiles) -> Array:
        return tiles.normal(self.form, roots)
