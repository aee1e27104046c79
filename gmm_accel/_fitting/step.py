"""One iteration: a pass over the data, then the rule's update."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._arrays import records
from .._arrays.place import cast, namespace, to_numpy
from .._core.maximisation import cancelled
from .._core.parameters import Parameters
from .data import Data
from .rules import Rule


class Move(NamedTuple):
    parameters: Parameters
    objective: np.ndarray  # (B,) per row, at the parameters that the step began from
    failed: np.ndarray  # (B,)
    restarted: np.ndarray  # (B, K)


@dataclass(frozen=True)
class Step:
    data: Data
    rule: Rule

    def select(self, members: np.ndarray) -> "Step":
        return Step(self.data.select(members), self.rule.select(members))

    def __call__(self, parameters: Parameters) -> Move:
        xp, dtype, rule = namespace(parameters.means), self.data.source.layout.dtype, self.rule
        exact = rule.components(parameters)
        # What the constants share would only be rounded, and blur small gains in likelihood.
        level = xp.max(exact.constants, axis=1)
        components = exact._replace(constants=exact.constants - level[:, None]).rounded(dtype)
        estimates, total = self.data.estimates(components, None, rule.hard)
        updated, troubled = rule.update(estimates, parameters)
        flags = troubled, cancelled(components, estimates, updated)
        news = xp.stack([total, level, *[xp.astype(flag, total.dtype) for flag in flags]])
        total, level, troubled, jumped = to_numpy(news)  # the one wait for the device
        if jumped.any():
            again, _ = self.data.estimates(components, cast(estimates.means, dtype), rule.hard)
            estimates = records.choose(jumped > 0, again, estimates)
            updated, troubled = rule.update(estimates, parameters)
        failed, restarted = to_numpy(troubled) > 0, np.zeros(updated.weights.shape, bool)
        if failed.any():
            updated, failed, restarted = rule.mend(estimates)
        objective = self.data.mean(total) + level + rule.bonus(estimates, exact, updated)
        return Move(updated, objective, failed, restarted)
