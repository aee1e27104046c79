"""Online EM (Cappé and Moulines, 2009): each batch moves the estimates part of the way."""

from dataclasses import dataclass

import numpy as np

from .._arrays.place import Array, namespace
from .._core.maximisation import blend
from .._core.parameters import Parameters
from .._core.statistics import Estimates
from .data import Data
from .rules import Rule
from .step import Move, Step

_FORGETTING = 0.6  # any exponent in (0.5, 1] converges; a low one soon forgets a poor start


def step_size(batch_weight: float, seen_before: float) -> float:
    return (batch_weight / (batch_weight + seen_before)) ** _FORGETTING


def online_step(data: Data, rule: Rule, parameters: Parameters, size: float) -> Move:
    return Step(data, _Online(rule.kind, rule.ridge, rule, parameters, size))(parameters)


@dataclass(frozen=True)
class _Online(Rule):
    rule: Rule
    old: Parameters
    size: float

    def update(self, estimates: Estimates, previous: Parameters | None) -> tuple[Parameters, Array]:
        return self.rule.update(self._blended(estimates), previous)

    def mend(self, estimates: Estimates) -> tuple[Parameters, np.ndarray, np.ndarray]:
        return self.rule.mend(self._blended(estimates))

    def _blended(self, estimates: Estimates) -> Estimates:
        weights, means, covariances, _ = self.old
        ones = namespace(means).ones_like(means[:, :1, :])
        ridge = self.kind.form.from_diagonal(self.ridge * ones)  # the rule adds it again
        return blend(Estimates(weights, means, covariances - ridge), estimates, self.size)
