"""Online EM (Cappé and Moulines, 2009): each batch moves the estimates part of the way."""

from dataclasses import dataclass

from ..._arrays.linalg import transposed
from ..._arrays.place import Array, namespace
from ..._core.families import Family
from ..._core.parameters import Parameters
from ..._core.statistics import Estimates

_FORGETTING = 0.6  # any exponent in (0.5, 1] converges; a low one soon forgets a poor start


def step_size(batch_weight: float, seen_before: float) -> float:
    return (batch_weight / (batch_weight + seen_before)) ** _FORGETTING


@dataclass(frozen=True)
class Blend:
    old: Estimates
    step: float
    projections: Array = None  # those that `cross` is taken with

    @staticmethod
    def of(family: Family, parameters: Parameters, step: float, ridge: float) -> "Blend":
        bare = family.form.with_ridge(parameters.covariances, -ridge)  # the rule adds it again
        old = family.as_estimates(parameters.replace(covariances=bare))
        return Blend(old, step, family.components(parameters).projections)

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
        if new.cross is None:
            return pool
        part, gap = part[..., None, None], gap[..., None]
        between = part * (1 - part) * gap * (transposed(gap) @ self.projections)
        return pool.replace(cross=(1 - part) * old.cross + part * new.cross + between)
