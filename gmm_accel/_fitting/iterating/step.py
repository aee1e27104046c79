"""One iteration of EM."""

from dataclasses import dataclass, replace

import numpy as np

from ..._arrays import records
from ..._arrays.place import Array, cast, detached, dtype_of, namespace, to_numpy
from ..._arrays.records import Record
from ..._core.parameters import Components, Parameters
from ..._core.products import has_products, shrunk
from ..._core.statistics import Estimates, Precision, cancelled
from ..data import Data
from ..rules.rule import Rule


class Expectation(Record):
    """What an E step found, where the parameters live."""

    parameters: Parameters  # that it began from
    components: Components  # as the engine saw them
    estimates: Estimates
    mean_log_likelihood: Array  # (B,)


@dataclass(frozen=True)
class Move:
    """New parameters, and on the host what the loop must know of them."""

    parameters: Parameters
    objective: np.ndarray  # (B,) per row, at the parameters that the step began from
    failed: np.ndarray  # (B,)
    restarted: np.ndarray  # (B, K)
    leapt: bool = False  # then a gain of nothing only means that the leap was turned down


@dataclass(frozen=True)
class Step:
    data: Data
    rule: Rule

    def select(self, members: np.ndarray) -> "Step":
        return Step(self.data.select(members), self.rule.select(members))

    def __call__(self, parameters: Parameters) -> Move:
        return self.finish(self.e_step(parameters))

    def e_step(self, parameters: Parameters, precision: Precision | None = None) -> Expectation:
        components, level = self.components(parameters)
        request = replace(self.rule.request(), precision=precision)
        estimates, total = self.data.estimates(components, request)
        return Expectation(
            parameters=parameters, components=components, estimates=estimates,
            mean_log_likelihood=self.data.mean(total) + level,
        )  # fmt: skip

    def finish(self, seen: Expectation) -> Move:
        """The M step, with whatever it turns out to need: another pass, or a repair."""
        updated, troubled = self.rule.m_step(seen.estimates, seen.parameters)
        objective, troubled, jumped = to_numpy(self.news(seen, updated, troubled))  # the one wait
        if jumped.any():
            seen = self.recentred(seen, jumped > 0)
            updated, troubled = self.rule.m_step(seen.estimates, seen.parameters)
        failed, restarted = to_numpy(troubled) > 0, np.zeros(updated.weights.shape, bool)
        if repaired := failed.any():
            updated, failed, restarted = self.rule.repair(seen.estimates, seen.parameters)
        if self.rule.prior and (repaired or jumped.any()):
            objective = to_numpy(self.objective(seen, updated))
        return Move(updated, objective, failed, restarted)

    def components(self, parameters: Parameters) -> tuple[Components, Array]:
        """The components in the rows' dtype, and the level (B,) that was taken from their scores.

        What the constants share would only be rounded, and blur small gains in likelihood.
        """
        exact = self.rule.components(parameters)
        level = detached(namespace(exact.means).max(exact.constants, axis=1))
        return exact.lowered(level).rounded(self.data.source.layout.dtype), level

    def objective(self, seen: Expectation, updated: Parameters) -> Array:
        if not (prior := self.rule.prior):
            return seen.mean_log_likelihood
        return seen.mean_log_likelihood + prior.log_prior(seen.parameters, seen.estimates, updated)

    def news(self, seen: Expectation, updated: Parameters, troubled: Array) -> Array:
        """In one array (3, B): the objective, who needs a repair, and who needs another pass."""
        objective, xp = self.objective(seen, updated), namespace(troubled)
        flags = troubled, self.jumped(seen, updated)
        return xp.stack([objective, *[xp.astype(flag, objective.dtype) for flag in flags]])

    def jumped(self, seen: Expectation, updated: Parameters) -> Array:
        """Members (B,) whose moments were taken so far from their means that they cancelled."""
        components, estimates, request = seen.components, seen.estimates, self.rule.request()
        if "covariances" in self.rule.fixed:
            xp = namespace(estimates.means)
            return xp.zeros_like(estimates.means[:, 0, 0], dtype=xp.bool)
        far = cancelled(estimates, components.means)
        plain_products = has_products(components, request) and components.projections is None
        centred = self.data.sparse or not plain_products
        return far if centred else far | shrunk(components, updated)

    def recentred(self, seen: Expectation, jumped: Array) -> Expectation:
        """The E step again for those members, with moments around the means that it found."""
        centres = cast(detached(seen.estimates.means), dtype_of(seen.components.means))
        again, _ = self.data.estimates(
            seen.components, replace(self.rule.request(), centres=centres)
        )
        return seen.replace(estimates=records.choose(jumped, again, seen.estimates))
