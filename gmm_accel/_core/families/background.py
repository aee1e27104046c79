"""Any family, beside a uniform component that takes the rows which belong to no group."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ..._arrays import records
from ..._arrays.place import Array, namespace
from ..parameters import Components, Parameters, Uniform, log_weights
from ..statistics import Estimates, Request
from .gaussian import Family

FIRST_WEIGHT = 0.05


@dataclass(frozen=True)
class WithBackground(Family):
    inner: Family
    first: Uniform | None = None  # each data set's, for starts

    @property
    def waits(self) -> bool:
        return self.inner.waits

    @property
    def is_robust(self) -> bool:
        return True

    @property
    def is_ordered(self) -> bool:
        return self.inner.is_ordered

    def components(self, parameters: Parameters, log_priors: Array = None) -> Components:
        uniform = _uniform(parameters)
        score = log_weights(uniform.weight) + uniform.log_density
        return self.inner.components(parameters, log_priors).replace(background=score)

    def request(self) -> Request:
        return self.inner.request()

    def m_step(self, estimates: Estimates, previous: Parameters | None) -> Parameters:
        own = self.inner.m_step(estimates, previous)
        if previous is None:
            assert self.first
            sets = np.arange(own.weights.shape[0]) % self.first.weight.shape[0]
            return _beside(own, records.take(self.first, sets))
        if estimates.background is None:
            return _beside(own, _uniform(previous))
        return _beside(own, _uniform(previous).replace(weight=estimates.background))

    def as_estimates(self, parameters: Parameters) -> Estimates:
        weight, own = _uniform(parameters).weight, self.inner.as_estimates(parameters)
        total = namespace(weight).sum(own.shares, axis=1, keepdims=True)
        return own.replace(shares=own.shares / total, background=weight)

    def to_free(self, parameters: Parameters) -> Parameters:
        uniform = _uniform(parameters)
        logit = namespace(uniform.weight).log((uniform.weight + 1e-300) / (1 - uniform.weight))
        return self.inner.to_free(parameters).replace(background=uniform.replace(weight=logit))

    def from_free(self, free: Parameters, near: Parameters) -> Parameters:
        weight = 1 / (1 + namespace(free.means).exp(-_uniform(free).weight))
        return _beside(self.inner.from_free(free, near), _uniform(near).replace(weight=weight))

    def to_arrays(self, parameters: Parameters) -> dict[str, Array]:
        uniform = _uniform(parameters)
        return self.inner.to_arrays(parameters) | {
            "background_weight_": uniform.weight,
            "background_log_density_": uniform.log_density,
            "background_bounds_": uniform.bounds,
        }

    @property
    def spread_name(self) -> str:
        return self.inner.spread_name

    def extra_shapes(self, n_components: int, n_features: int) -> dict[str, tuple[int, ...]]:
        return self.inner.extra_shapes(n_components, n_features) | {
            "background_weight_": (),
            "background_log_density_": (),
            "background_bounds_": (2, n_features),
        }

    def from_arrays(self, parameters: Parameters, arrays: Mapping[str, Array]) -> Parameters:
        weight, log_density = arrays["background_weight_"], arrays["background_log_density_"]
        if not 0 <= float(weight[0]) < 1:
            raise ValueError(f"background_weight_ must lie in [0, 1); got {float(weight[0])}.")
        uniform = Uniform(
            weight=weight, log_density=log_density, bounds=arrays["background_bounds_"]
        )
        return _beside(self.inner.from_arrays(parameters, arrays), uniform)

    def n_spread_parameters(self, n_components: int, n_features: int) -> int:
        return self.inner.n_spread_parameters(n_components, n_features)

    def n_parameters(self, n_components: int, n_features: int) -> int:
        """Its weight and its volume count as one each, as in mclust."""
        return self.inner.n_parameters(n_components, n_features) + 2

    def fewest_rows(self, n_features: int) -> int:
        return self.inner.fewest_rows(n_features)

    def matrix_size(self, n_components: int, n_features: int) -> int:
        return self.inner.matrix_size(n_components, n_features)


def _uniform(parameters: Parameters) -> Uniform:
    assert parameters.background
    return parameters.background


def _beside(own: Parameters, uniform: Uniform) -> Parameters:
    """Parameters whose weights sum to one, made to share that with a background."""
    return own.replace(weights=own.weights * (1 - uniform.weight[:, None]), background=uniform)
