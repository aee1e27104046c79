"""Rows with values that are missing at random, as NaN (Ghahramani and Jordan, 1994).

Rows that miss the same columns, a pattern, follow the same marginal mixture. Each pattern becomes a
member of a batch with its own rows, so an engine does the work and no Python loop sees a row.
Diagonal Gaussians need no such grouping, since their products can leave out single values.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..._arrays import records
from ..._arrays.linalg import matmul
from ..._arrays.place import Array, Place, cast, dtype_of, namespace, to_numpy, widened
from ..block import Block
from ..components import Components
from ..conditioning import Regression
from ..engine import Engine, Pass, Wanted
from ..forms import form_of
from ..products import MaskedProducts
from ..statistics import Request, Statistics
from .exact import EXACT, Observation, posterior_means

_NUMBERS = 2**20  # in the rows, or in the matrices, of one batch of patterns
_FEW_ROWS = 32  # patterns with up to so many all share a batch


@dataclass(frozen=True)
class Missing(Observation):
    within: Observation = EXACT  # how the values that are there were seen

    def prepare(
        self, engine: Engine, components: Components, request: Request, place: Place
    ) -> Pass:
        return _Pass(self.within, engine, components, request, place)

    def for_engine(self, request: Request) -> Request:
        return self.within.for_engine(request)


class _Patterns(NamedTuple):
    """Some patterns, each with its rows, padded to one length by repeating the last."""

    observed: np.ndarray  # (P, D)
    indices: np.ndarray  # (P, length)
    real: np.ndarray  # (P, length): false for padding

    def gather(self, block: Block, dtype: str) -> Block:
        """Each pattern's rows as a data set, with zeros for NaN and no weight on padding."""
        place = Place.of(block.rows)
        own = block.map(self._picked)
        weights = place.put(self.real, dtype)
        weights = weights if own.weights is None else weights * place.put(own.weights, dtype)
        rows = place.xp.where(place.xp.isnan(own.rows), 0.0, own.rows)
        return own.replace(rows=rows, weights=weights)

    def _picked(self, field: Array) -> Array:
        picked = records.pick(field[0, ...], self.indices.ravel())
        return namespace(field).reshape(picked, (*self.indices.shape, *field.shape[2:]))


class _Marginal(NamedTuple):
    """For P patterns and B members, P·B mixtures that read only the observed columns."""

    observation: Observation
    components: Components
    regression: Regression
    prepared: Pass


@dataclass(frozen=True)
class _Pass:
    within: Observation
    engine: Engine
    components: Components
    request: Request
    place: Place

    def accumulate(self, block: Block) -> Statistics:
        place, dtype = self.place, dtype_of(self.components.means)
        missing = place.xp.isnan(cast(block.rows, dtype))
        if not place.xp.any(missing):
            return self._complete.accumulate(block)
        if self._masked:
            return self._masked.accumulate(block)
        if block.rows.shape[0] > 1:  # each data set has its own patterns
            return records.concatenate([self._alone(b, block) for b in range(block.rows.shape[0])])
        block, missing = without_hidden_errors(block), to_numpy(missing)[0]
        weights = place.put(~_keys(missing).any(axis=0), dtype)[None, :]
        weights = weights if block.weights is None else weights * place.put(block.weights, dtype)
        total = self._complete.accumulate(block.replace(weights=weights))
        for patterns in self._grouped(missing, with_complete=False):
            total = records.add(total, self._lifted(patterns.gather(block, dtype), patterns))
        return total

    def score(self, block: Block, wanted: Wanted) -> Array:
        """As for any pass, on one mixture."""
        xp, means = self.place.xp, self.components.means
        block = block.replace(rows=cast(block.rows, dtype_of(means)))
        if not self._masked:
            found = self._score_by_pattern(without_hidden_errors(block), wanted)
        elif wanted == "expected":
            found = matmul(self._masked.score(block, "responsibilities"), self.place.put(means))
        else:
            found = self._masked.score(block, wanted)
        if wanted == "expected" and self.within is EXACT:
            return xp.where(xp.isnan(block.rows), found, block.rows)
        return found

    @cached_property
    def _complete(self) -> Pass:
        return self.within.prepare(self.engine, self.components, self.request, self.place)

    @cached_property
    def _masked(self) -> Pass | None:
        """A pass that needs no grouping, if there is one."""
        components, request = self.components, replace(self.request, observation="missing")
        if self.within is not EXACT or components.background:
            return None
        if components.products(request) is not MaskedProducts:
            return None
        separation = float(MaskedProducts.separation(components))
        widest = components.widest_dtype(self.place)
        precision = MaskedProducts.precision(separation, components, request, widest)
        if precision == "centred":
            return None
        return self.engine.prepare(components, replace(request, precision=precision), self.place)

    def _alone(self, b: int, block: Block) -> Statistics:
        everything = block, self.components, self.request.centres
        block, components, centres = records.apply(lambda part: part[b : b + 1, ...], everything)
        request = replace(self.request, centres=centres)
        return replace(self, components=components, request=request).accumulate(block)

    def _marginal(self, patterns: _Patterns) -> _Marginal:
        means = self.components.means
        place, observed = Place.of(means), np.repeat(patterns.observed, means.shape[0], axis=0)
        observed = place.put(observed[:, None, :], place.wide)
        components, regression = self.components.map(widened).marginal(observed)
        components, within = components.rounded(dtype_of(means)), self.within.of_columns(observed)
        centres = records.repeated(self.request.centres, observed.shape[0])
        request = replace(self.request, centres=centres, precision="centred")
        prepared = within.prepare(self.engine, components, request, self.place)
        return _Marginal(within, components, regression, prepared)

    def _lifted(self, rows: Block, patterns: _Patterns) -> Statistics:
        """The expected statistics of whole rows, from those of their observed columns."""
        xp, batch = namespace(self.components.means), self.components.means.shape[0]
        marginal, count = self._marginal(patterns), len(patterns.observed)
        if batch > 1:
            rows = records.take(rows, np.repeat(np.arange(count), batch))
        shift = records.repeated(self.request.shift_from(self.components.means), count * batch)
        lifted = marginal.regression.lift(marginal.prepared.accumulate(rows), shift)
        return lifted.map(
            lambda field: xp.sum(xp.reshape(field, (count, batch, *field.shape[1:])), axis=0)
        )

    def _score_by_pattern(self, block: Block, wanted: Wanted) -> Array:
        xp, missing = self.place.xp, to_numpy(self.place.xp.isnan(block.rows))[0]
        parts, slots, filled = [], np.empty(len(missing), np.int64), 0
        for patterns in self._grouped(missing, with_complete=True):
            rows = patterns.gather(block, dtype_of(block.rows))
            if wanted == "expected":
                part = self._expected(rows, patterns)
            else:
                part = self._marginal(patterns).prepared.score(rows, wanted)
            parts.append(records.apply(lambda own: xp.reshape(own, (-1, *own.shape[2:])), part))
            slots[patterns.indices[patterns.real]] = filled + np.flatnonzero(patterns.real)
            filled += patterns.real.size
        in_order = records.take(records.concatenate(parts), slots)
        return records.apply(lambda field: field[None, ...], in_order)

    def _expected(self, block: Block, patterns: _Patterns) -> Array:
        marginal, place, dtype = self._marginal(patterns), self.place, dtype_of(block.rows)
        responsibilities = marginal.prepared.score(block, "responsibilities")
        regression = records.transfer(marginal.regression, place, dtype)
        seen = marginal.observation.true_offsets(marginal.components, place)
        means = self.components.means
        expected = posterior_means(
            block, responsibilities, means, lambda some: regression.offsets(seen(some))
        )
        if uniform := self.components.background:
            centre = place.put(uniform.mean) * place.put(~patterns.observed, dtype)
            return expected + responsibilities[..., -1:] * centre[:, None, :]
        return expected

    def _grouped(self, missing: np.ndarray, *, with_complete: bool) -> Iterator[_Patterns]:
        """Batches of patterns whose numbers of rows are within a factor of two of each other."""
        batch, k, d = self.components.means.shape
        most_patterns = _NUMBERS // (batch * k * self.components.numbers_per_component)
        (order, changes), most_rows = _sorted(missing), max(1, _NUMBERS // d)
        changes[::most_rows] = True
        starts = np.flatnonzero(changes)
        counts = np.diff(starts, append=len(order))
        if not with_complete:
            incomplete = missing[order[starts]].any(axis=1)
            starts, counts = starts[incomplete], counts[incomplete]
        octaves = np.ceil(np.log2(np.maximum(counts, _FEW_ROWS)))
        for octave in np.unique(octaves):
            members = np.flatnonzero(octaves == octave)
            offsets = np.arange(counts[members].max())
            step = max(1, min(most_rows // len(offsets), most_patterns))
            for some in np.split(members, range(step, len(members), step)):
                indices = order[starts[some, None] + np.minimum(offsets, counts[some, None] - 1)]
                yield _Patterns(~missing[indices[:, 0]], indices, offsets < counts[some, None])


def without_hidden_errors(block: Block) -> Block:
    """The block with zeros for the errors of missing values, which may be anything, even NaN."""
    if block.errors is None or "float" not in dtype_of(block.rows):
        return block
    xp, form = namespace(block.rows), form_of(block.errors, block.rows)
    observed = xp.astype(~xp.isnan(block.rows), xp.int8)
    return block.replace(errors=xp.where(form.outer(observed, observed) > 0, block.errors, 0))


def count_patterns(missing: np.ndarray) -> int:
    return int(_sorted(missing)[1].sum())


def _keys(missing: np.ndarray) -> np.ndarray:
    """Each row's pattern as bytes (bytes, N), which NumPy sorts by radix."""
    padded = np.zeros((len(missing), -(-missing.shape[1] // 8) * 8), bool)
    padded[:, : missing.shape[1]] = missing
    return np.packbits(padded).reshape(len(missing), -1).T


def _sorted(missing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An order of the rows by pattern, and where in it a new pattern begins."""
    packed = _keys(missing)
    order = np.lexsort(packed)
    ordered = packed[:, order]
    return order, np.r_[True, (ordered[:, 1:] != ordered[:, :-1]).any(axis=0)]
