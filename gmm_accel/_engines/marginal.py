"""Exact EM with NaN as unobserved, on top of any engine.

Diagonal products leave gaps out as they go. Otherwise, rows that miss the same columns see the same
marginal mixture. Each such pattern becomes a member of a batch with its own rows, so the engine
below does the work and no Python loop sees a row.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._arrays import records
from .._arrays.backends import quick_dtype
from .._arrays.linalg import matmul, transposed
from .._arrays.place import Array, Place, cast, dtype_of, namespace, to_numpy, widened
from .._core import expectation
from .._core.block import Block
from .._core.conditioning import Regression, regress
from .._core.forms import DIAGONAL
from .._core.parameters import LOG_TWO_PI, Components
from .._core.products import precision_for, reach
from .._core.statistics import Request, Statistics
from .base import Engine, Pass, Wanted
from .patterns import Patterns, group, keys


@dataclass(frozen=True)
class Marginalising:
    engine: Engine

    @property
    def name(self) -> str:
        return self.engine.name

    def supports(self, components: Components, request: Request) -> bool:
        return self.engine.supports(components, request)

    def prepare(self, components: Components, request: Request, place: Place) -> "_Pass":
        return _Pass(self.engine, components, request, place)


@dataclass(frozen=True)
class _Pass:
    engine: Engine
    components: Components
    request: Request
    place: Place

    def accumulate(self, block: Block) -> Statistics:
        place, dtype = self.place, dtype_of(self.components.means)
        holes = place.xp.isnan(cast(block.rows, dtype))
        if not place.xp.any(holes):
            return self._complete.accumulate(block)
        if self._masked:
            return self._masked.accumulate(block)
        if block.rows.shape[0] > 1:  # each data set has its own patterns
            return records.concatenate([self._alone(b, block) for b in range(block.rows.shape[0])])
        holes = to_numpy(holes)[0]
        weights = place.put(~keys(holes).any(axis=0), dtype)[None, :]
        weights = weights if block.weights is None else weights * place.put(block.weights, dtype)
        total = self._complete.accumulate(block.replace(weights=weights))
        for patterns in group(holes, self._matrix_size, complete=False):
            total = records.add(total, self._lifted(patterns.gather(block, dtype), patterns))
        return total

    def score(self, block: Block, wanted: Wanted) -> Array:
        """As for any engine, on one mixture."""
        xp, means = self.place.xp, self.components.means
        block = block.replace(rows=cast(block.rows, dtype_of(means)))
        if wanted != "expected":
            return (
                self._masked.score(block, wanted) if self._masked else self._grouped(block, wanted)
            )
        if self._masked:
            filled = matmul(self._masked.score(block, "responsibilities"), self.place.put(means))
        else:
            filled = self._grouped(block, wanted)
        return xp.where(xp.isnan(block.rows), filled, block.rows)

    @cached_property
    def _complete(self) -> Pass:
        return self.engine.prepare(self.components, self.request, self.place)

    @cached_property
    def _masked(self) -> Pass | None:
        """A pass that needs no grouping, if there is one."""
        components, request = self.components, self.request
        if components.form is not DIAGONAL or request.centres is not None:
            return None
        precision = precision_for(
            float(reach(components)), components, request, quick_dtype(self.place)
        )
        if precision == "centred":
            return None
        return self.engine.prepare(
            components, replace(request, gaps=True, precision=precision), self.place
        )

    @property
    def _matrix_size(self) -> int:
        return int(np.prod([*self.components.means.shape[:2], *self.components.factors.shape[2:]]))

    def _alone(self, b: int, block: Block) -> Statistics:
        everything = block, self.components, self.request.centres
        block, components, centres = records.apply(lambda part: part[b : b + 1, ...], everything)
        request = replace(self.request, centres=centres)
        return _Pass(self.engine, components, request, self.place).accumulate(block)

    def _marginal(self, patterns: Patterns) -> tuple[Pass, Regression]:
        """A pass for members (P·B) that read only the observed columns, and their regressions."""
        home, form = Place.of(self.components.means), self.components.form
        xp, whole = home.xp, self.components.map(widened)
        observed = home.put(patterns.observed, home.wide)[:, None, None, :]
        regression = regress(whole.means, form.covariances(whole.factors), observed)
        change = form.log_determinant(regression.factors) - form.log_determinant(whole.factors)
        marginals = Components(
            means=xp.broadcast_to(whole.means, (observed.shape[0], *whole.means.shape)),
            factors=regression.factors * form.outer(observed, observed),
            constants=whole.constants + change + xp.sum(1 - observed, axis=-1) * (LOG_TWO_PI / 2),
        )
        marginals, regression = records.apply(
            lambda field: xp.reshape(field, (-1, *field.shape[2:])), (marginals, regression)
        )
        centres = _for_each(patterns, self.request.centres)
        request = replace(self.request, centres=centres, precision="centred")
        rounded = marginals.rounded(dtype_of(self.components.means))
        return self.engine.prepare(rounded, request, self.place), regression

    def _lifted(self, runs: Block, patterns: Patterns) -> Statistics:
        """The expected statistics of whole rows, from those of their observed columns."""
        xp, batch = namespace(self.components.means), self.components.means.shape[0]
        marginal, regression = self._marginal(patterns)
        if batch > 1:
            runs = records.take(runs, np.repeat(np.arange(runs.rows.shape[0]), batch))
        shift = _for_each(patterns, self.request.shift_from(self.components.means))
        lifted = regression.lift(marginal.accumulate(runs), shift)
        return lifted.map(
            lambda field: xp.sum(xp.reshape(field, (-1, batch, *field.shape[1:])), axis=0)
        )

    def _grouped(self, block: Block, wanted: Wanted) -> Array:
        xp, holes = self.place.xp, to_numpy(self.place.xp.isnan(block.rows))[0]
        parts, slots, filled = [], np.empty(len(holes), np.int64), 0
        for patterns in group(holes, self._matrix_size, complete=True):
            marginal, regression = self._marginal(patterns)
            runs = patterns.gather(block, dtype_of(block.rows))
            part = marginal.score(runs, "responsibilities" if wanted == "expected" else wanted)
            if wanted == "expected":
                part = _expectations(runs.rows, part, self.components.means, regression)
            parts.append(records.apply(lambda own: xp.reshape(own, (-1, *own.shape[2:])), part))
            slots[patterns.indices[patterns.real]] = filled + np.flatnonzero(patterns.real)
            filled += patterns.real.size
        in_order = records.take(records.concatenate(parts), slots)
        return records.apply(lambda field: field[None, ...], in_order)


def _for_each(patterns: Patterns, values: Array) -> Array:
    """Values (B, ...) repeated for each pattern: (P·B, ...)."""
    count = len(patterns.observed)
    return records.apply(lambda own: namespace(own).concat([own] * count), values)


def _expectations(rows: Array, shares: Array, means: Array, regression: Regression) -> Array:
    """The expected rows (P, length, D) under the mixture, a few at a time."""
    place, parts = Place.of(rows), []
    means, regression = place.put(means), records.transfer(regression, place, dtype_of(rows))
    step = -(-rows.shape[1] // means.shape[1])
    for start in range(0, rows.shape[1], step):
        span = slice(start, min(start + step, rows.shape[1]))
        offsets = expectation.differences(transposed(rows[:, span, :]), means)
        each = place.xp.permute_dims(regression.expected(means, offsets), (0, 3, 2, 1))
        parts.append(matmul(each, shares[:, span, :, None])[..., 0])
    return place.xp.concat(parts, axis=1)
