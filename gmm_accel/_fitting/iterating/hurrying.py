"""Hurrying the slow tail of small fits, where a step costs Python far more than the arithmetic.

Each step is then preceded by a burst of compiled ones, a few times as costly as itself. The trace
and SQUAREM see the two as one longer step.
"""

from dataclasses import dataclass

import numpy as np

from ..._arrays import records
from ..._arrays.place import HOST
from ..._core.families import Family
from ..._core.parameters import Parameters
from ..._engines.selection import Choice
from ..._sources.array import ArraySource
from .step import Move, Step

_FIRST_PASS = 24  # most fits, and every heat of a race, are over by then
# In multiply-adds: the work of a burst, and what a pair and a member cost beside their matrices.
_BURST, _PAIR, _MEMBER = 2**26, 32, 2**13
_FEWEST_STEPS, _MOST_STEPS = 4, 64
_CLEARANCE = 100  # over the floor, which only the usual step may apply


def hurried(step: Step, parameters: Parameters, passes: int) -> Step:
    """The step to take after so many passes: with a burst, if that pays."""
    data, rule, (batch, k, d) = step.data, step.rule, parameters.means.shape
    if passes < _FIRST_PASS or not isinstance(data.source, ArraySource) or data.unit != 1:
        return step
    work = batch * (data.source.whole.n_rows * k * (d * (d + 4) + _PAIR) + k * d**3 + _MEMBER)
    fused = isinstance(data.engine, Choice) and data.engine.name == "numba"
    plain = type(rule.family) is Family and rule.family.kind.linear
    changed = rule.prior or rule.shrinkage or rule.fixed or data.source.layout.labelled
    if changed or not (fused and plain) or (count := _BURST // work) < _FEWEST_STEPS:
        return step
    return _Hurried(data, rule, min(count, _MOST_STEPS))


@dataclass(frozen=True)
class _Hurried(Step):
    count: int

    def __call__(self, parameters: Parameters) -> Move:
        from ..._engines.numba.bursts import plain_steps

        source, rule, (batch, _, d) = self.data.source, self.rule, parameters.means.shape
        assert isinstance(source, ArraySource)
        least = _CLEARANCE * rule.floor.under(parameters).max(axis=1) if rule.floor else 0.0
        further = plain_steps(
            source.whole.map(HOST.put), parameters, rule.family.kind, rule.ridge,
            np.broadcast_to(least, (batch, d)), self.count, source.layout.dtype,
        )  # fmt: skip
        factors, singular = further.form.factorise(further.covariances)
        further = further.replace(factors=factors)
        return super().__call__(
            records.choose(singular.any(axis=1), parameters, further) if singular.any() else further
        )
