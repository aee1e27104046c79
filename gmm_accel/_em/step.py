"""One iteration of EM: an E step over all the rows, then an M step.

An iteration is first attempted without reading any value, so that a GPU need not wait. Its
diagnostics then show whether one of these rare things is needed:

- The M step gave a singular covariance or an empty component, which needs a *repair*.
- A mean moved so far that the second moments, which are summed around the old means, lost their
  precision. They are summed again around the new ones (*recentring*).
- Uneven weights may have left a component too few rows. Another pass finds its *sample size*.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from .._arrays import records
from .._arrays.place import Array, cast, detached, dtype_of, namespace, to_numpy
from .._arrays.records import Record
from .._model.components import Components
from .._model.forms import DENSE
from .._model.observations import EXACT
from .._model.parameters import Parameters
from .._model.statistics import Estimates, Precision, Statistics
from .passes import Data
from .rule import Rule

_ACCURACY: dict[Precision | None, int] = {None: 0, "float32": 0, "float64": 1, "centred": 2}


class Expectation(Record):
    """The result of an E step."""

    parameters: Parameters  # from which it began
    components: Components  # those parameters, as the engine took them
    estimates: Estimates
    mean_log_likelihood: Array  # (B,)
    n_rows: Array = None  # (B, K): replaces `Rule.n_rows` where the weights are uneven


class Diagnostics(NamedTuple):
    """Arrays (B,) of one floating dtype, in which a flag that is not set is zero."""

    objective: Array  # per row, at the parameters that the step began from
    needs_repair: Array
    needs_recentring: Array
    needs_sizes: Array
    separation: Array  # of those parameters' means, if the pass could use matrix products


class Attempt(Record):
    """The result of an M step that has not been checked. It may still be on a GPU."""

    parameters: Parameters
    diagnostics: Array  # (B, 5): `Diagnostics` as one array, so that one transfer reads them

    @property
    def objective(self) -> Array:
        return self.diagnostics[:, 0]

    def read(self) -> Diagnostics:
        """The diagnostics as NumPy arrays. On a GPU this waits for the step."""
        return Diagnostics(*to_numpy(self.diagnostics).T)


class Update(Record):
    """New parameters, with what the loop must know of them as NumPy arrays."""

    parameters: Parameters
    objective: np.ndarray  # (B,) per row, at the parameters that the step began from
    failed: np.ndarray  # (B,): a covariance is singular, and could not be repaired
    restarted: np.ndarray  # (B, K)
    separation: Any = None  # (B,): as in `Diagnostics`

    @classmethod
    def to(cls, parameters: Parameters, objective: np.ndarray) -> Self:
        """An update to these parameters, in which nothing failed or restarted."""
        none = np.zeros(parameters.weights.shape, bool)
        return cls(parameters=parameters, objective=objective, failed=none[:, 0], restarted=none)


class Shortcut(Update):
    """An update that is not one plain EM step. Its gain says nothing about convergence."""


@dataclass(frozen=True)
class Step:
    """Called with parameters, it makes one iteration, with whatever its diagnostics call for."""

    data: Data
    rule: Rule

    def __call__(self, parameters: Parameters, guess: float | None = None) -> Update:
        """`guess` is as for `e_step`. If it turns out too low, the pass is repeated."""
        expectation = self.e_step(parameters, guess)
        found = (attempt := self.m_step(expectation)).read()
        if guess is not None and not self.suffices(expectation.components, guess, found):
            return self(parameters)
        if found.needs_sizes.any():
            sizes = self.data.sizes(
                expectation.components, self.rule.request, expectation.estimates
            )
            expectation = expectation.replace(n_rows=sizes)
            found = (attempt := self.m_step(expectation)).read()
        if found.needs_recentring.any():
            expectation = self.recentred(expectation, found.needs_recentring > 0)
            found = (attempt := self.m_step(expectation)).read()
        if found.needs_repair.any():
            return self._repaired(expectation)
        return Update.to(attempt.parameters, found.objective).replace(separation=found.separation)

    def select(self, members: np.ndarray) -> Self:
        return replace(self, data=self.data.select(members), rule=self.rule.select(members))

    # The E step.

    def e_step(self, parameters: Parameters, guess: float | None = None) -> Expectation:
        """With a `guess` at the means' separation, the engine need not wait to read that."""
        components, baseline = self.components(parameters)
        request = self.rule.request
        if guess is not None:
            request = replace(request, precision=self.precision(components, guess))
        statistics = self.data.statistics(components, request)
        return Expectation(
            parameters=parameters,
            components=components,
            estimates=self.estimates(statistics, components.means),
            mean_log_likelihood=self.data.mean(statistics.log_likelihood) + baseline,
        )

    def components(self, parameters: Parameters) -> tuple[Components, Array]:
        """The components in the rows' dtype, and a baseline (B,) that their log-densities lack.

        The baseline is the largest normalising constant. Left in, its rounding in float32 would
        hide small gains in likelihood.
        """
        exact = self.rule.components(parameters)
        baseline = detached(namespace(exact.means).max(exact.constants, axis=1))
        return exact.lowered(baseline).rounded(self.data.source.layout.dtype), baseline

    def estimates(self, statistics: Statistics, centres: Array) -> Estimates:
        return statistics.estimates(centres)

    def recentred(self, expectation: Expectation, members: Array) -> Expectation:
        """The E step again for the marked members, with moments around the means that it found."""
        components, estimates = expectation.components, expectation.estimates
        centres = cast(detached(estimates.means), dtype_of(components.means))
        again, _ = self.data.estimates(components, replace(self.rule.request, centres=centres))
        return expectation.replace(estimates=records.choose(members, again, estimates))

    # Matrix products, whose accuracy depends on the separation of the means.

    def products(self, components: Components) -> Any:
        """The subclass of `Products` that a pass may use, or None."""
        return None if self.data.sparse else components.products(self.rule.request)

    def separation(self, components: Components) -> Array:
        """The largest in each member (B,), or zero without products."""
        xp, products = namespace(components.means), self.products(components)
        if not products:
            return xp.zeros_like(components.constants[:, 0])
        return xp.max(detached(products.separations(components)), axis=(1, 2))

    def precision(self, components: Components, separation: float) -> Precision | None:
        """That which exact rows need at this separation. None leaves the choice to the engine."""
        if not (products := self.products(components)) or self.data.observation is not EXACT:
            return None
        widest = components.widest_dtype(self.data.source.layout.place)
        return products.precision(separation, components, self.rule.request, widest)

    def suffices(self, components: Components, guess: float, found: Diagnostics) -> bool:
        """Whether a pass with this guess was accurate enough for the separation that it had."""
        used, needed = (self.precision(components, s) for s in (guess, found.separation.max()))
        return _ACCURACY[used] >= _ACCURACY[needed]

    # The M step.

    def m_step(self, expectation: Expectation) -> Attempt:
        """The M step, unchecked. It reads no value on the host, so a GPU need not wait."""
        estimates, separation = expectation.estimates, self.separation(expectation.components)
        updated, needs_repair = self.rule_for(expectation).m_step(estimates, expectation.parameters)
        xp, least = namespace(updated.means), self.least_weight(expectation)
        found = Diagnostics(
            objective=self._objective(expectation, updated),
            needs_repair=needs_repair,
            needs_recentring=self.needs_recentring(expectation, updated, separation),
            needs_sizes=xp.any(estimates.counts(1.0) < least, axis=1),
            separation=separation,
        )
        columns = [cast(column, dtype_of(updated.means))[:, None] for column in found]
        return Attempt(parameters=updated, diagnostics=xp.concat(columns, axis=1))

    def rule_for(self, expectation: Expectation) -> Rule:
        own = expectation.n_rows
        return self.rule if own is None else replace(self.rule, n_rows=own)

    @property
    def counts_own_rows(self) -> bool:
        """Whether borrowing uses each component's own effective sample size (Kish's).

        It does not in `partial_fit`, since that size needs all the rows and it sees one batch.
        """
        return bool(self.data.uneven) and self.rule.n_rows is not None and not self.rule.blend

    def least_weight(self, expectation: Expectation) -> float:
        """The mixing weight under which a component may borrow, so its own size must be found."""
        if not (self.data.uneven and self.counts_own_rows):
            return 0.0
        parameters = expectation.parameters
        for_pooled = parameters.means.shape[-1] + 1 if parameters.form is DENSE else 0
        return max(self.rule.enough_rows, for_pooled) * self.data.uneven.heaviest

    def needs_recentring(
        self, expectation: Expectation, updated: Parameters, separation: Array
    ) -> Array:
        """Members (B,) whose moments were summed so far from their means that they cancelled."""
        components, estimates = expectation.components, expectation.estimates
        if "covariances" in self.rule.fixed.whole:
            xp = namespace(estimates.means)
            return xp.zeros_like(estimates.means[:, 0, 0], dtype=xp.bool)
        far = estimates.cancelled(components.means, updated.form.diagonal(updated.covariances))
        products = self.products(components)
        return far | products.cancelled(components, updated, separation) if products else far

    def _objective(self, expectation: Expectation, updated: Parameters) -> Array:
        if not (prior := self.rule.prior):
            return expectation.mean_log_likelihood
        log_prior = prior.log_prior(expectation.parameters, expectation.estimates, updated)
        return expectation.mean_log_likelihood + log_prior

    def _repaired(self, expectation: Expectation) -> Update:
        rule = self.rule_for(expectation)
        updated, failed, restarted = rule.repair(expectation.estimates, expectation.parameters)
        objective = to_numpy(self._objective(expectation, updated))
        return Update(parameters=updated, objective=objective, failed=failed, restarted=restarted)
