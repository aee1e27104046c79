"""Plain EM and SQUAREM for a model that stays on a card, in a few Triton kernels.

Between two passes, the portable code makes about 200 small array operations, and launching those
takes the host longer than most passes take the card. These subclasses compute the same numbers
with 30 to 40. They repeat the formulas, so `check` compares them with the portable ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from .._arrays import records
from .._arrays.backends import device_name
from .._arrays.place import HOST, Array, Place, namespace, to_numpy
from .._data.sources import ArraySource
from .._engines.portable import Portable
from .._engines.selection import Choice, attempt
from .._model.block import Block
from .._model.components import Components
from .._model.families.gaussian import GaussianComponents
from .._model.forms import DENSE
from .._model.parameters import Parameters
from .._model.statistics import Estimates, Statistics
from .asynchronous import cycle
from .floor import ADMITTED, ROWS_FOR_A_SIZE, Floor
from .passes import Data
from .rule import EMPTY, FADING, Rule
from .solvers import GROWTH, LEAST_MAX_STEP, RETREAT, Proposal, Squarem
from .step import Attempt, Expectation, Step

_checked: set[tuple] = set()  # the variants that have passed in this process


def fused(step: Step, parameters: Parameters) -> Step:
    """The step in kernels, if there are any for its rule and the place of the parameters."""
    place, engine, kind = Place.of(parameters.means), step.data.engine, step.rule.family.kind
    if place == HOST or engine.name != "triton" or parameters.weights.shape[1] == 1:
        return step
    if kind.shared or not (kind.linear and replace(step.rule, fades=False).is_plain):
        return step
    dtype = step.data.source.layout.dtype
    variant = device_name(place.device), kind.form.axes, dtype
    if engine.second and variant not in _checked:  # an engine that the user named is not checked
        if not attempt(place, partial(check, step.rule, place, dtype)):
            return step
        _checked.add(variant)
    return FusedStep(step.data, step.rule)


def _kernels(name: str) -> Any:
    """Imported late, since that imports torch and Triton."""
    return import_module(f".._engines.triton.{name}", __package__)


@dataclass(frozen=True)
class FusedStep(Step):
    """For normal components that each have their own covariance, without a prior."""

    def components(self, parameters: Parameters) -> tuple[Components, Array]:
        dtype = self.data.source.layout.dtype
        constants, baseline, means, factors = _kernels("update").components(
            parameters.weights, parameters.means, parameters.factors, dtype=dtype
        )
        return GaussianComponents(constants=constants, means=means, factors=factors), baseline

    def estimates(self, statistics: Statistics, centres: Array) -> Estimates:
        return _kernels("update").estimates(statistics, centres)

    def m_step(self, expectation: Expectation) -> Attempt:
        kernels, rule = _kernels("update"), self.rule_for(expectation)
        estimates = expectation.estimates
        form, floor = rule.family.form, _floor_of(rule, estimates.means)
        covariances = rule.family.kind.average_columns(estimates.covariances)
        if rule.n_rows is not None:
            covariances = kernels.borrowing(
                covariances, estimates.weights, rule.n_rows,
                enough=rule.enough_rows, rows_for_a_size=ROWS_FOR_A_SIZE,
            )  # fmt: skip
        covariances = form.with_ridge(covariances, rule.ridge)
        covariances = covariances if form is DENSE else floor.lifted(form, covariances)
        factors, failed = kernels.factorise(covariances)
        updated = Parameters(
            weights=estimates.weights,
            means=estimates.means,
            covariances=covariances,
            factors=factors,
        )
        diagnostics = kernels.diagnostics(
            expectation.mean_log_likelihood, expectation.parameters.weights, expectation.components,
            estimates.covariances, updated, failed, floor.absolute,
            relative_floor=floor.relative, empty=EMPTY * rule.restarts, fading=FADING * rule.fades,
            least_weight=self.least_weight(expectation),
            has_products=bool(self.products(expectation.components)),
        )  # fmt: skip
        return Attempt(parameters=updated, diagnostics=diagnostics)


class FusedSquarem(Squarem):
    def proposal(self, path: Sequence[Parameters]) -> Proposal:
        floor = _floor_of(self.step.rule, path[-1].means)
        start, if_accepted, if_rejected = _kernels("squarem").proposal(
            tuple(path), self.max_step, floor.absolute,
            relative_floor=floor.relative, admitted=ADMITTED,
            growth=GROWTH, retreat=RETREAT, least_max_step=LEAST_MAX_STEP,
        )  # fmt: skip
        return Proposal(start=start, if_accepted=if_accepted, if_rejected=if_rejected)


def _floor_of(rule: Rule, means: Array) -> Floor:
    """The kernels take a floor of zero for none."""
    return rule.floor or Floor(namespace(means).zeros_like(means[:1, :1, :]), 0.0)


def check(rule: Rule, place: Place, dtype: str) -> bool:
    """Raise unless a cycle of SQUAREM on made-up rows gives the portable iterates.

    Its components have so few rows that they borrow, and more entries than one tile of a kernel.
    """
    rng, form, trial = np.random.default_rng(0), rule.family.form, _kernels("trial")
    batch, k, d = 2, 3, 23 if form is DENSE else 520
    n_rows = 90 if form is DENSE else 15
    rows = rng.normal(size=(batch, n_rows, d)) / np.sqrt(d)
    portable = Choice(Portable(1), None)
    data = Data(ArraySource(Block(rows=place.put(rows, dtype))), portable, np.full(batch, n_rows))
    floor = Floor.of(place.put(rng.uniform(1e-6, 2e-6, (batch, 1, d))), dtype, rule.family.kind)
    rule = Rule(family=rule.family, floor=floor, n_rows=place.put(data.weight[:, None] * 1.0))
    covariances = form.from_diagonal(np.ones((batch, k, d)))
    start = Parameters(
        weights=rng.dirichlet(np.full(k, 30), batch),
        means=rows[:, :k],
        covariances=covariances,
        factors=covariances,
    ).map(place.put)
    cycles = []
    for solver in FusedSquarem(FusedStep(data, rule), start), Squarem(Step(data, rule), start):
        solver.max_step = place.put(np.array([1.5, 100.0]))
        cycles.append(records.arrays(cycle(solver, start, 0.0)))
    for found, right in zip(*cycles, strict=True):
        trial.compare(to_numpy(found), to_numpy(right), trial.TOLERANCE[dtype])
    return True
