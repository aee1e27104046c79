"""One mixture whose components each belong to a class, on rows that are stacked by class.

Class g owns the g-th run of components, and reads data set g alone. So a row meets only its own
class's components, while the M step sees them all, and can give them one covariance.
"""

from dataclasses import dataclass, replace

from .._arrays import records
from .._arrays.place import Array, Place, namespace
from .._core.block import Block
from .._core.parameters import Components
from .._core.statistics import Request, Statistics
from .base import Engine, Pass, Wanted


@dataclass(frozen=True)
class ByClass:
    engine: Engine
    n_classes: int

    @property
    def name(self) -> str:
        return self.engine.name

    def supports(self, components: Components, request: Request) -> bool:
        return self.engine.supports(components.map(self._apart), request)

    def prepare(self, components: Components, request: Request, place: Place) -> "_Pass":
        apart = components.map(self._apart)
        request = replace(request, centres=records.apply(self._apart, request.centres))
        return _Pass(self.engine.prepare(apart, request, place), request.pooled)

    def _apart(self, field: Array) -> Array:
        return apart(field, self.n_classes)


@dataclass(frozen=True)
class _Pass:
    inner: Pass
    pooled: bool

    def accumulate(self, block: Block) -> Statistics:
        sums = self.inner.accumulate(block)
        total = namespace(sums.counts).sum(sums.log_likelihood, keepdims=True)
        sums = sums.replace(log_likelihood=None).map(together).replace(log_likelihood=total)
        return sums.pooled() if self.pooled else sums

    def score(self, block: Block, wanted: Wanted) -> Array:
        """Each class's results, under its own components."""
        return self.inner.score(block, wanted)


def apart(field: Array, n_classes: int) -> Array:
    """From (1, G · K, ...) to (G, K, ...). What all components share is repeated."""
    xp, (_, count, *rest) = namespace(field), field.shape
    if count == 1:
        return xp.broadcast_to(field, (n_classes, 1, *rest))
    return xp.reshape(field, (n_classes, -1, *rest))


def together(field: Array) -> Array:
    """From (G, K, ...) to (1, G · K, ...)."""
    return namespace(field).reshape(field, (1, -1, *field.shape[2:]))
