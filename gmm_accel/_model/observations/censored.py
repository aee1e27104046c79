"""Rows with censored values, which are known only to lie beyond a limit (Lee and Scott, 2012).

Given a row's observed values, its censored and missing ones are normal. The row's likelihood is the
density of the observed values, times that normal's mass beyond the limits. The E step also needs
the mean and the covariance of that mass. All three are exact for independent columns, and for one
censored value. For several correlated ones they come from expectation propagation (Cunningham,
Hennig and Lacoste-Julien, 2011).
"""

from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple

from ..._arrays import records
from ..._arrays.linalg import log_normal_cdf
from ..._arrays.place import Array, Place, namespace
from ..block import Block
from ..components import Components, Engine, Pass, Wanted, as_columns, differences, scores_from
from ..forms import DENSE, DIAGONAL
from ..parameters import LOG_TWO_PI
from ..statistics import Request, Statistics
from . import EXACT, Observation, is_plain_normal, with_seen_values
from .missing import Completing, Missing, RowByRow
from .patterns import Alike, by_count

SWEEPS = 3  # of expectation propagation over a row's censored values
# Beyond this many standard deviations the exact formulas cancel. A tail that begins further out
# gets its asymptotic mean, and the variance of a tail that begins here.
FAR = 100.0


@dataclass(frozen=True)
class Censored(Observation):
    within: Observation = EXACT  # how the rows that have no censored value were seen

    def prepare(
        self, engine: Engine, components: Components, request: Request, place: Place
    ) -> Pass:
        if not (is_plain_normal(components) and self.within in (EXACT, Missing())):
            raise ValueError("censoring needs normal components, and no background or errors.")
        density = _Dense if components.form is DENSE else _Diagonal
        return _Pass(
            RowByRow(engine, components, request, place, density),
            self.within.prepare(engine, components, request, place),
            Missing().prepare(engine, components, request, place),
        )


def with_missing(observation: Observation) -> Observation:
    """The same way of seeing rows, where values may be missing too."""
    if isinstance(observation, Censored):
        return replace(observation, within=with_missing(observation.within))
    return observation if isinstance(observation, Missing) else Missing(observation)


@dataclass(frozen=True)
class _Pass:
    censored: RowByRow
    rest: Pass
    imputing: Pass  # for the rest's expected values, which no engine gives

    def accumulate(self, block: Block) -> Statistics:
        parts = (self.censored.accumulate(block, group, self.rest) for group in _groups(block))
        return reduce(records.add, parts)

    def score(self, block: Block, wanted: Wanted) -> Array:
        """For one data set only."""
        xp, groups = namespace(block.rows), _groups(block)
        rest = self.imputing if wanted == "expected" else self.rest
        parts = [self.censored.score(block, group, rest, wanted) for group in groups]
        order = xp.argsort(xp.concat([group.indices[0, :] for group in groups]))
        in_order = partial(records.pick, indices=order, axis=1)
        found = records.apply(in_order, records.concatenate(parts, axis=1))
        return with_seen_values(block, found) if wanted == "expected" else found


def _groups(block: Block) -> list[Alike]:
    """A row without censored values counts as having no unknown ones, even if some are missing."""

    def grouped() -> list[Alike]:
        is_censored = namespace(block.rows).any(block.censored != 0, axis=2, keepdims=True)
        return by_count(block.is_unknown & is_censored)

    return block.remembered("censored counts", grouped)


class _Dense(Completing):
    def evaluate(self, block: Block) -> tuple[Array, Any]:
        scores, (offsets, covariances) = super().evaluate(block)
        means = self.of_hidden(offsets - differences(block.rows, self.means))
        tail = _joint_tail(means, covariances, _sides(self, block))
        return scores + tail.log_mass, (offsets + self.in_place(tail.means - means), tail.spreads)


class _Diagonal(Completing):
    """Its factors and precisions are diagonal, and the residuals are variances (B, K, m, rows)."""

    def evaluate(self, block: Block) -> tuple[Array, Any]:
        xp, offsets = namespace(block.rows), differences(block.rows, self.means)
        seen = xp.where(self.places[:, None, ...] == self.hidden.shape[1], offsets, 0.0)
        variances = self.of_hidden(xp.broadcast_to(1 / self.precisions[..., None], offsets.shape))
        means = -self.of_hidden(offsets)
        tail = _tail(means, variances, _sides(self, block))
        # The constants include every column's normaliser, so the unknown columns' are taken out.
        of_unknown = xp.sum(2 * tail.log_mass + xp.log(variances) + LOG_TWO_PI, axis=-2)
        distances = xp.sum(self.precisions[..., None] * seen * seen, axis=-2) - of_unknown
        completed = seen + self.in_place(tail.means - means)
        return scores_from(distances, self.constants), (completed, tail.spreads)

    def sums(
        self, block: Block, evaluated: Any, responsibilities: Array, request: Request
    ) -> Statistics:
        xp, (offsets, variances) = namespace(responsibilities), evaluated
        first, second = DIAGONAL.scatter(offsets, responsibilities)
        second = second + xp.sum(self.in_place(variances * responsibilities[..., None, :]), axis=-1)
        return Statistics(counts=xp.sum(responsibilities, axis=-1), first=first, second=second)


def _sides(density: Completing, block: Block) -> Array:
    """`Block.censored` of the unknown values (B, 1, m, rows). A missing one has zero."""
    xp, sides = namespace(block.rows), density.of_hidden(as_columns(block.censored)[:, None, ...])
    batch, n_sets = density.means.shape[0], sides.shape[0]
    return sides if n_sets in (1, batch) else xp.tile(sides, (batch // n_sets, 1, 1, 1))


class _Tail(NamedTuple):
    """The part of a normal that lies beyond its limits, which are at zero."""

    log_mass: Array
    means: Array
    spreads: Array  # variances or covariances


def _tail(means: Array, variances: Array, sides: Array) -> _Tail:
    """Each normal's own tail: above zero if its side is 1, below for -1, and all of it for 0."""
    xp, deviations = namespace(means), namespace(means).sqrt(variances)
    z = xp.where(sides == 0, FAR, sides * means / deviations)
    log_mass, is_far = log_normal_cdf(z), z < -FAR
    near, far = xp.where(is_far, 0.0, z), xp.where(is_far, z, -1.0)
    log_density = -(near * near + LOG_TWO_PI) / 2
    hazard = xp.exp(log_density - xp.where(is_far, 0.0, log_mass))  # the inverse Mills ratio
    shift = xp.where(is_far, -far - 1 / far, hazard)
    fraction = xp.where(is_far, FAR**-2, 1 - hazard * (near + hazard))
    return _Tail(log_mass, means + sides * deviations * shift, variances * fraction)


def _joint_tail(means: Array, covariances: Array, sides: Array) -> _Tail:
    """The tail of normals with means (B, K, m, rows) and covariances (B, K or 1, m, m, rows).

    A normal factor, the *site*, stands in for each limit. In turn each site is divided out, which
    leaves the *cavity*, and is chosen anew to give the moments of the cavity's tail.
    """
    m = means.shape[-2]
    sites, log_mass = [_Normal(0.0, 0.0, 0.0)] * m, 0.0
    for j in [0] if m == 1 else [*range(m)] * SWEEPS:
        mean, variance = means[..., j, :], covariances[..., j, j, :]
        rest = _Normal.of(mean, variance).over(sites[j])
        cavity = rest.shift / rest.precision, 1 / rest.precision
        tail = _tail(*cavity, sides[..., j, :])
        normalised = _Normal.of(*cavity)
        log_mass = log_mass + (rest.log_at_zero - normalised.log_at_zero) + tail.log_mass
        sites[j] = _Normal.of(tail.means, tail.spreads, tail.log_mass).over(normalised)

        # The other values are updated by their regression on this one.
        slopes = covariances[..., j, :] / variance[..., None, :]
        outer = slopes[..., :, None, :] * slopes[..., None, :, :]
        means = means + slopes * (tail.means - mean)[..., None, :]
        covariances = covariances + outer * (tail.spreads - variance)[..., None, None, :]
    return _Tail(log_mass, means, covariances)


class _Normal(NamedTuple):
    """The function exp(log_at_zero + shift · x − precision · x² / 2)."""

    precision: Array
    shift: Array
    log_at_zero: Array

    @staticmethod
    def of(mean: Array, variance: Array, log_mass: Array = 0.0) -> "_Normal":
        log_variance, shift = namespace(variance).log(variance), mean / variance
        log_at_zero = log_mass - (mean * shift + log_variance + LOG_TWO_PI) / 2
        return _Normal(1 / variance, shift, log_at_zero)

    def over(self, other: "_Normal") -> "_Normal":
        return _Normal(*(own - others for own, others in zip(self, other, strict=True)))
