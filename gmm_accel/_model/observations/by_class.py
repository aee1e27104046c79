"""Rows whose classes are known, stacked as data sets that each hold rows of one class.

The classes' components follow one another in one large mixture. A row is scored only on its class's
components, while the M step sees them all, and can give them one covariance.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..._arrays import records
from ..._arrays.place import Array, Place, namespace
from ..block import Block
from ..components import Components, Engine, Pass, Wanted
from ..statistics import Request, Statistics
from . import Observation


@dataclass(frozen=True)
class ByClass(Observation):
    within: Observation  # how the rows themselves were seen
    counts: tuple[int, ...]  # of each class's components
    classes: tuple[int, ...]  # of each data set, rising

    def prepare(
        self, engine: Engine, components: Components, request: Request, place: Place
    ) -> Pass:
        classes, (slots, is_own) = np.array(self.classes), slots_of(self.counts)
        each = partial(apart, slots=slots[classes])
        request = replace(request, centres=records.apply(each, request.centres))
        components = components.map(each)
        never = namespace(components.constants).full_like(components.constants, -math.inf)
        constants = records.where(is_own[classes], components.constants, never)
        inner = self.within.prepare(engine, components.replace(constants=constants), request, place)
        return _Pass(inner, classes, is_own, request.pooled)


@dataclass(frozen=True)
class _Pass:
    inner: Pass
    classes: np.ndarray
    is_own: np.ndarray
    pooled: bool

    def accumulate(self, block: Block) -> Statistics:
        sums = self.inner.accumulate(block)
        total = namespace(sums.counts).sum(sums.log_likelihood, keepdims=True)
        sums = sums.replace(log_likelihood=None).map(self._joined).replace(log_likelihood=total)
        return sums.pooled() if self.pooled else sums

    def score(self, block: Block, wanted: Wanted) -> Array:
        """Each data set's results, under its class's components."""
        return self.inner.score(block, wanted)

    def _joined(self, field: Array) -> Array:
        field = together(_summed(field, self.classes))
        is_pooled = field.shape[1] < self.is_own.size
        return field if is_pooled else records.pick(field, np.flatnonzero(self.is_own), axis=1)


def slots_of(counts: Sequence[int] | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each class's components (C, largest K), padded with its last, and which are not padding."""
    own, places = np.array(counts)[:, None], np.arange(max(counts))
    return np.cumsum(own, axis=0) - own + np.minimum(places, own - 1), places < own


def apart(field: Array, slots: np.ndarray) -> Array:
    """From (1, all components, ...) to (*slots.shape, ...). A shared field is repeated."""
    xp, (_, count, *rest) = namespace(field), field.shape
    if count == 1:
        return xp.broadcast_to(field, (len(slots), 1, *rest))
    return xp.reshape(records.pick(field, slots.ravel(), axis=1), (*slots.shape, *rest))


def together(field: Array) -> Array:
    """From (G, K, ...) to (1, G · K, ...)."""
    return namespace(field).reshape(field, (1, -1, *field.shape[2:]))


def _summed(field: Array, classes: np.ndarray) -> Array:
    """The sum of each class's data sets, added in pairs, since the array API has no scatter."""
    xp = namespace(field)
    while len(classes) > classes[-1] + 1:
        ranks = np.arange(len(classes)) - np.searchsorted(classes, classes)
        firsts = np.flatnonzero(ranks % 2 == 0)
        has_second = np.append(classes, -1)[firsts + 1] == classes[firsts]
        first, second = (records.pick(field, at) for at in (firsts, firsts + has_second))
        field = first + records.where(has_second, second, xp.zeros_like(second))
        classes = classes[firsts]
    return field
