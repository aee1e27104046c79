"""One iteration of EM: an E step over all the rows, then an M step.

Two things can go wrong in an iteration, and both are rare. The M step may give a singular
covariance or an empty component, which needs a repair. Or a mean may move so far that the second
moments, which are summed around the old means, lose their precision; they are then summed again
around the new ones (recentring).
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .._arrays import records
from .._arrays.place import Array, cast, detached, dtype_of, namespace, to_numpy
from .._arrays.records import Record
from .._model.components import Components
from .._model.forms import DENSE
from .._model.parameters import Parameters
from .._model.statistics import Estimates, Precision
from .passes import Data
from .rule import Rule


class Expectation(Record):
    """The result of an E step."""

    parameters: Parameters  # from which it began
    components: Components  # those parameters, as the engine took them
    estimates: Estimates
    mean_log_likelihood: Array  # (B,)
    n_rows: Array = None  # (B, K): replaces `Rule.n_rows` where the weights are uneven


class Attempt(Record):
    """The result of an M step that has not been checked. It may still be on a GPU."""

    parameters: Parameters
    objective: Array  # (B,) per row, at the parameters that the step began from
    needs_repair: Array  # (B,)
    needs_recentring: Array  # (B,)

    def diagnostics(self) -> Array:
        """The objective and the two flags as one array (3, B), so that one transfer reads them."""
        xp, dtype = namespace(self.objective), self.objective.dtype
        flags = xp.astype(self.needs_repair, dtype), xp.astype(self.needs_recentring, dtype)
        return xp.stack([self.objective, *flags])

    def on_host(self) -> "Attempt":
        """The same, with the diagnostics as NumPy arrays. On a GPU this waits for the step."""
        if isinstance(self.objective, np.ndarray):
            return self
        objective, repair, recentre = to_numpy(self.diagnostics())
        return self.replace(
            objective=objective, needs_repair=repair > 0, needs_recentring=recentre > 0
        )


class Update(Record):
    """New parameters, with what the loop must know of them as NumPy arrays."""

    parameters: Parameters
    objective: np.ndarray  # (B,) per row, at the parameters that the step began from
    failed: np.ndarray  # (B,): a covariance is singular, and could not be repaired
    restarted: np.ndarray  # (B, K)

    @classmethod
    def to(cls, parameters: Parameters, objective: np.ndarray) -> Self:
        """An update to these parameters, in which nothing failed or restarted."""
        none = np.zeros(parameters.weights.shape, bool)
        return cls(parameters=parameters, objective=objective, failed=none[:, 0], restarted=none)


class Shortcut(Update):
    """An update that is not one plain EM step. Its gain says nothing about convergence."""


@dataclass(frozen=True)
class Step:
    """Called with parameters, it makes one iteration, with any recentring and repair."""

    data: Data
    rule: Rule

    def __call__(self, parameters: Parameters) -> Update:
        expectation = self.e_step(parameters)
        attempt = self.m_step(expectation).on_host()
        if attempt.needs_recentring.any():
            expectation = self.recentred(expectation, attempt.needs_recentring)
            attempt = self.m_step(expectation).on_host()
        if attempt.needs_repair.any():
            return self._repaired(expectation)
        return Update.to(attempt.parameters, attempt.objective)

    @property
    def counts_own_rows(self) -> bool:
        """Whether borrowing uses each component's own effective sample size (Kish's).

        They do not in `partial_fit`, since that size needs all the rows and it sees one batch.
        """
        return bool(self.data.uneven) and self.rule.n_rows is not None and not self.rule.blend

    @property
    def waits(self) -> bool:
        """Whether it reads values on the host."""
        return self.rule.waits or self.counts_own_rows

    def e_step(self, parameters: Parameters, precision: Precision | None = None) -> Expectation:
        components, baseline = self.components(parameters)
        request = self.rule.request
        request = replace(request, precision=precision) if precision else request
        estimates, total = self.data.estimates(components, request)
        for_pooled = parameters.means.shape[-1] + 1 if parameters.form is DENSE else 0
        may_borrow = self.counts_own_rows and self.data.may_have_under(
            max(self.rule.enough_rows, for_pooled), estimates.counts(1.0)
        )
        return Expectation(
            parameters=parameters,
            components=components,
            estimates=estimates,
            mean_log_likelihood=self.data.mean(total) + baseline,
            n_rows=self.data.sizes(components, request, estimates) if may_borrow else None,
        )

    def m_step(self, expectation: Expectation) -> Attempt:
        """The M step, unchecked. It reads no value on the host, so a GPU need not wait."""
        rule = self._rule_for(expectation)
        updated, needs_repair = rule.m_step(expectation.estimates, expectation.parameters)
        return Attempt(
            parameters=updated,
            objective=self._objective(expectation, updated),
            needs_repair=needs_repair,
            needs_recentring=self.needs_recentring(expectation, updated),
        )

    def components(self, parameters: Parameters) -> tuple[Components, Array]:
        """The components in the rows' dtype, and a baseline (B,) that their log-densities lack.

        The baseline is the largest normalising constant. Left in, its rounding in float32 would
        hide small gains in likelihood.
        """
        exact = self.rule.components(parameters)
        baseline = detached(namespace(exact.means).max(exact.constants, axis=1))
        return exact.lowered(baseline).rounded(self.data.source.layout.dtype), baseline

    def needs_recentring(self, expectation: Expectation, updated: Parameters) -> Array:
        """Members (B,) whose moments were summed so far from their means that they cancelled."""
        components, estimates = expectation.components, expectation.estimates
        if "covariances" in self.rule.fixed.whole:
            xp = namespace(estimates.means)
            return xp.zeros_like(estimates.means[:, 0, 0], dtype=xp.bool)
        if self.rule.blend:  # one row of a batch has no variance, but the blend has
            estimates = estimates.replace(covariances=updated.covariances)
        far = estimates.cancelled(components.means)
        products = None if self.data.sparse else components.products(self.rule.request)
        return far | products.cancelled(components, updated) if products else far

    def recentred(self, expectation: Expectation, members: Array) -> Expectation:
        """The E step again for the marked members, with moments around the means that it found."""
        components, estimates = expectation.components, expectation.estimates
        centres = cast(detached(estimates.means), dtype_of(components.means))
        again, _ = self.data.estimates(components, replace(self.rule.request, centres=centres))
        return expectation.replace(estimates=records.choose(members, again, estimates))

    def select(self, members: np.ndarray) -> "Step":
        return Step(self.data.select(members), self.rule.select(members))

    def _rule_for(self, expectation: Expectation) -> Rule:
        own = expectation.n_rows
        return self.rule if own is None else replace(self.rule, n_rows=own)

    def _objective(self, expectation: Expectation, updated: Parameters) -> Array:
        if not (prior := self.rule.prior):
            return expectation.mean_log_likelihood
        log_prior = prior.log_prior(expectation.parameters, expectation.estimates, updated)
        return expectation.mean_log_likelihood + log_prior

    def _repaired(self, expectation: Expectation) -> Update:
        rule = self._rule_for(expectation)
        updated, failed, restarted = rule.repair(expectation.estimates, expectation.parameters)
        objective = to_numpy(self._objective(expectation, updated))
        return Update(parameters=updated, objective=objective, failed=failed, restarted=restarted)
