"""A mixture of linear regressions, which models the last columns of a row given the others.

A component's weighted least-squares fit follows from the weighted moments of the whole rows, so the
statistics, the M step and the parameters are those of a normal component. Only the score differs.
A precision factor is upper triangular, so its last columns whiten the targets' residuals, and the
others whiten the inputs. The score leaves those others out.
"""

from dataclasses import dataclass
from typing import Any

from ..._arrays.linalg import invert_upper, transposed
from ..._arrays.place import Array, namespace
from ..._arrays.records import Record
from ..components import Components
from ..forms import DENSE
from ..parameters import LOG_TWO_PI, Parameters, log_weights
from .gaussian import Gaussian, GaussianComponents


@dataclass(frozen=True)
class Regressions(Gaussian):
    """Its type is "full". It is never stored, since its result is `Lines`."""

    n_targets: int

    is_conditional = True

    def components(self, parameters: Any, log_priors: Array = None) -> Components:
        xp, t, whole = namespace(parameters.means), self.n_targets, parameters.factors
        log_priors = log_weights(parameters.weights) if log_priors is None else log_priors
        normalisers = DENSE.log_determinant(whole[..., -t:, -t:]) - t * LOG_TWO_PI / 2
        factors = xp.concat([xp.zeros_like(whole[..., :-t]), whole[..., -t:]], axis=-1)
        return GaussianComponents(
            means=parameters.means, factors=factors, constants=log_priors + normalisers
        )

    def parameter_counts(self, n_components: int, n_features: int) -> dict[str, int]:
        t = self.n_targets
        return {
            "weights": n_components - 1,
            "means": n_components * t * (n_features - t + 1),  # the slopes and the intercepts
            "covariances": self.kind.n_parameters(n_components, t),
        }


class Lines(Record):
    """Each component's regression of T targets on D inputs. There is no batch axis."""

    weights: Array  # (K,)
    slopes: Array  # (K, T, D)
    intercepts: Array  # (K, T)
    covariances: Array  # (K, T, T), of the residuals

    @staticmethod
    def of(parameters: Parameters, n_targets: int) -> "Lines":
        """From one member's dense normal components of the whole rows."""
        xp, t, means = namespace(parameters.means), n_targets, parameters.means[0, ...]
        factors = xp.broadcast_to(parameters.factors[0, ...], (*means.shape, means.shape[1]))
        roots = invert_upper(factors[:, -t:, -t:])
        slopes = 0 - transposed(factors[:, :-t, -t:] @ roots)  # a minus sign would give -0.0
        return Lines(
            weights=parameters.weights[0, :],
            slopes=slopes,
            intercepts=means[:, -t:] - (slopes @ means[:, :-t, None])[..., 0],
            covariances=transposed(roots) @ roots,
        )

    def means(self, inputs: Array) -> Array:
        """Each component's predictions (K, T, N) for inputs (N, D)."""
        xp, (k, t, d) = namespace(inputs), self.slopes.shape
        products = xp.reshape(self.slopes, (k * t, d)) @ transposed(inputs)
        return xp.reshape(products, (k, t, -1)) + self.intercepts[..., None]

    def log_densities(self, inputs: Array, targets: Array) -> Array:
        """Each component's own (N, K), of targets (N, T)."""
        xp, factors = namespace(inputs), DENSE.factorise(self.covariances)[0]
        white = transposed(factors) @ (transposed(targets) - self.means(inputs))
        distances = transposed(xp.sum(white * white, axis=1))
        return DENSE.log_determinant(factors) - (distances + targets.shape[1] * LOG_TWO_PI) / 2
