"""Online EM (Cappé and Moulines, 2009): each batch moves the estimates part of the way."""

from dataclasses import dataclass

from ..._arrays import records
from ..._arrays.linalg import at_least, transposed
from ..._arrays.place import Array, namespace
from ..._core.families import Family
from ..._core.parameters import Parameters
from ..._core.statistics import Estimates

_FORGETTING = 0.6  # any exponent in (0.5, 1] converges; a low one soon forgets a poor start
# A covariance from the fewest rows that determine it is so narrow that it wins no new ones. With
# this many times as many, its smallest variance is within a factor of two or three.
_ENOUGH = 8


def first_shrinkage(rows_each: float, fewest_rows: int) -> float:
    """The share of a first covariance that the pooled one fills, in place of rows that it lacks."""
    return max(0.0, 1 - rows_each / (_ENOUGH * fewest_rows))


def step_size(batch_weight: float, seen_before: float) -> float:
    return (batch_weight / (batch_weight + seen_before)) ** _FORGETTING


@dataclass(frozen=True)
class Blend:
    old: Estimates
    step: float
    inertia: float  # the share of the rows that any covariance counts as having at least
    projections: Array = None  # those that `cross` is taken with

    @staticmethod
    def of(
        family: Family, parameters: Parameters, step: float, row_share: float, ridge: float
    ) -> "Blend":
        """`row_share` is what one row of the batch will be of the pool."""
        bare = family.form.with_ridge(parameters.covariances, -ridge)  # the rule adds it again
        old = family.as_estimates(parameters.replace(covariances=bare))
        inertia = _ENOUGH * family.fewest_rows(parameters.means.shape[-1]) * row_share
        return Blend(
            old,
            step,
            0.0 if family.kind.shared else inertia,
            family.components(parameters).projections,
        )

    def blended(self, new: Estimates) -> Estimates:
        """The estimates of a pool with a share `step` of the new rows and the rest of the old."""
        old, xp, form, background = self.old, namespace(new.means), new.form, None
        kept, added = (1 - self.step) * old.shares, self.step * new.shares
        if new.background is not None:
            background = (1 - self.step) * old.background + self.step * new.background
            kept = kept * ((1 - old.background) / (1 - background))[:, None]
            added = added * ((1 - new.background) / (1 - background))[:, None]
        shares = kept + added
        part, gap = added / xp.where(shares > 0, shares, 1.0), new.means - old.means
        whole = form.broadcast(xp.sum(added, axis=1, keepdims=True) if new.is_pooled else part)
        within = (1 - whole) * old.covariances + whole * new.covariances
        pool = Estimates(
            shares=shares, means=old.means + part[..., None] * gap, covariances=within,
            background=background,
        )  # fmt: skip
        pool = pool.replace(covariances=pool.spread_by(gap, part * (1 - part)))
        if new.cross is not None:
            part, gap = part[..., None, None], gap[..., None]
            between = part * (1 - part) * gap * (transposed(gap) @ self.projections)
            pool = pool.replace(cross=(1 - part) * old.cross + part * new.cross + between)
        return self._steadied(pool) if self.inertia else pool

    def _steadied(self, pool: Estimates) -> Estimates:
        """The pool, with old covariances standing in for the rows that light components lack."""
        xp, old = namespace(pool.means), self.old
        lacking = (1 - self.step) * at_least(self.inertia - old.shares, 0.0)
        held = lacking / xp.where(lacking > 0, lacking + pool.shares, 1.0)

        def towards(new: Array, before: Array) -> Array:
            return new + xp.reshape(held, (*held.shape, *[1] * (new.ndim - 2))) * (before - new)

        covariances, cross = records.apply(
            towards, (pool.covariances, pool.cross), (old.covariances, old.cross)
        )
        return pool.replace(covariances=covariances, cross=cross)
