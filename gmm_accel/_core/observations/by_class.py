"""Rows whose classes are known, stacked as one data set for each class.

Class g has components g·K to g·K + K − 1 of one large mixture. A row is scored only on its class's
components, while the M step sees them all, and can give them one covariance.
"""

from dataclasses import dataclass, replace
from functools import partial

from ..._arrays import records
from ..._arrays.place import Array, Place, namespace
from ..block import Block
from ..components import Components
from ..engine import Engine, Pass, Wanted
from ..statistics import Request, Statistics
from .exact import Observation


@dataclass(frozen=True)
class ByClass(Observation):
    within: Observation  # how the rows themselves were seen
    n_classes: int

    def prepare(
        self, engine: Engine, components: Components, request: Request, place: Place
    ) -> Pass:
        each = partial(apart, n_classes=self.n_classes)
        request = replace(request, centres=records.apply(each, request.centres))
        inner = self.within.prepare(engine, components.map(each), request, place)
        return _Pass(inner, request.pooled)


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
