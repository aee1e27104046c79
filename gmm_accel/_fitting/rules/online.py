"""Online EM (Cappé and Moulines, 2009): each batch moves the estimates part of the way."""

from dataclasses import dataclass

from ..._arrays.linalg import at_least
from ..._arrays.place import namespace
from ..._core.families import Family
from ..._core.statistics import Estimates

_FORGETTING = 0.6  # any exponent in (0.5, 1] converges; a low one soon forgets a poor start
# A covariance from the fewest rows that determine it is so narrow that it wins no new ones. With
# this many times as many, its smallest variance is within a factor of two or three.
_ENOUGH = 8


def first_shrinkage(rows_each: float, fewest_rows: int) -> float:
    """The weight of the pooled covariance in a first one, in place of the rows that it lacks."""
    return max(0.0, 1 - rows_each / (_ENOUGH * fewest_rows))


def step_size(batch_weight: float, seen_before: float) -> float:
    return (batch_weight / (batch_weight + seen_before)) ** _FORGETTING


def least_weight(fewest_rows: int, row_weight: float) -> float:
    """The weight of enough rows for a steady covariance, where one row has `row_weight`."""
    return _ENOUGH * fewest_rows * row_weight


@dataclass(frozen=True)
class Blend:
    old: Estimates
    step: float
    least_weight: float = 0.0  # a lighter component keeps more of its old covariance

    def blended(self, family: Family, new: Estimates) -> Estimates:
        blended = family.blend(self.old, new, self.step)
        if not self.least_weight:
            return blended
        # The old covariance stands in for the rows that a light component lacks.
        lacking = (1 - self.step) * at_least(self.least_weight - self.old.weights, 0.0)
        total = namespace(lacking).where(lacking > 0, lacking + blended.weights, 1.0)
        return blended.towards(self.old, lacking / total)
