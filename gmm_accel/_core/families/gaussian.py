"""The normal family. Every other family extends it, so its methods say what a family owns."""

from collections.abc import Mapping
from dataclasses import dataclass

from ..._arrays.linalg import at_least
from ..._arrays.place import Array, namespace
from ..covariance import CovarianceType
from ..forms import DENSE, Form
from ..parameters import Components, Parameters, gaussians, log_weights
from ..statistics import Estimates, Request


@dataclass(frozen=True)
class Family:
    """A density and its covariance constraint."""

    kind: CovarianceType

    @property
    def form(self) -> Form:
        return self.kind.form

    @property
    def waits(self) -> bool:
        """Whether an update reads values on the host, and so waits for a device."""
        return not self.kind.linear  # decompositions check their results there

    @property
    def is_robust(self) -> bool:
        """Whether it expects outliers, which its starts must then keep away from."""
        return False

    @property
    def is_ordered(self) -> bool:
        """Whether the settings tell the components apart, so that they cannot trade places."""
        return False

    def components(self, parameters: Parameters, log_priors: Array = None) -> Components:
        """What an engine scores rows by. `log_priors` stand in for the logs of the weights."""
        log_priors = log_weights(parameters.weights) if log_priors is None else log_priors
        return gaussians(log_priors, parameters.means, parameters.factors)

    def request(self) -> Request:
        """What the M step needs of a pass."""
        return Request(pooled=self.kind.shared and self.form is DENSE)

    def m_step(self, estimates: Estimates, previous: Parameters | None) -> Parameters:
        """The most likely parameters, without factors. A start has no `previous` ones."""
        before = previous and previous.covariances
        covariances = self.kind.constrain(estimates.covariances, estimates.shares, before)
        return Parameters(weights=estimates.shares, means=estimates.means, covariances=covariances)

    def as_estimates(self, parameters: Parameters) -> Estimates:
        """What a pass would estimate on rows that follow these parameters exactly."""
        shares, means = parameters.weights, parameters.means
        return Estimates(shares=shares, means=means, covariances=parameters.covariances)

    def to_free(self, parameters: Parameters) -> Parameters:
        """Coordinates in which it makes sense to extrapolate."""
        logits = namespace(parameters.means).log(at_least(parameters.weights, 1e-300))
        return parameters.replace(weights=logits, factors=None)

    def from_free(self, free: Parameters, near: Parameters) -> Parameters:
        """The inverse of `to_free`. The covariances may be singular, or break the constraint."""
        xp = namespace(free.means)
        odds = xp.exp(free.weights - xp.max(free.weights, axis=1, keepdims=True))
        return free.replace(weights=odds / xp.sum(odds, axis=1, keepdims=True))

    def to_arrays(self, parameters: Parameters) -> dict[str, Array]:
        """A batch of each fitted attribute, in the shape that users see."""
        squeeze, factors = self.kind.squeeze, parameters.factors
        return {
            "weights_": parameters.weights,
            "means_": parameters.means,
            "precisions_cholesky_": squeeze(factors),
            self.spread_name: squeeze(parameters.covariances),
            "precisions_": squeeze(self.form.precisions(factors)),
        }

    @property
    def spread_name(self) -> str:
        """The attribute that holds `Parameters.covariances`."""
        return "covariances_"

    def extra_shapes(self, n_components: int, n_features: int) -> dict[str, tuple[int, ...]]:
        """The attributes that this family needs beside weights, means and covariances."""
        return {}

    def from_arrays(self, parameters: Parameters, arrays: Mapping[str, Array]) -> Parameters:
        """The parameters with those of `extra_shapes` added, from a finite batch of each."""
        return parameters

    def n_spread_parameters(self, n_components: int, n_features: int) -> int:
        """Free parameters of all the covariances."""
        return self.kind.n_parameters(n_components, n_features)

    def n_parameters(self, n_components: int, n_features: int) -> int:
        """Free parameters of the whole mixture."""
        spread = self.n_spread_parameters(n_components, n_features)
        return spread + n_components * (n_features + 1) - 1

    def fewest_rows(self, n_features: int) -> int:
        """The rows that one component needs for its parameters to be determined."""
        return self.kind.fewest_rows(n_features)

    def matrix_size(self, n_components: int, n_features: int) -> int:
        """Numbers in the statistics of one member, which is about a pass's work for each row."""
        if self.request().pooled:
            return n_features * (n_features + n_components)
        return n_components * n_features**self.form.axes
