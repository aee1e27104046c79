"""Rows with values that are missing at random, as NaN (Ghahramani and Jordan, 1994).

Rows that miss the same columns, a pattern, follow the same marginal mixture. Each pattern becomes a
member of a batch with its own rows, so an engine does the work and no Python loop sees a row.
Under dense normals, the rows of rare patterns are instead taken one by one, all in a few arrays.
Diagonal Gaussians need no such grouping, since their products can leave out single values.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ..._arrays import records
from ..._arrays.linalg import matmul
from ..._arrays.place import Array, Place, cast, dtype_of, namespace, widened
from ..._arrays.records import Memo
from ..block import Block
from ..components import Components, Engine, Pass, Wanted
from ..conditioning import Regression
from ..families.gaussian import GaussianComponents
from ..forms import DENSE, form_of
from ..products import MaskedProducts
from ..statistics import Request, Statistics
from .exact import EXACT, Observation, posterior_means
from .patterns import Alike, Grouping, Limits, Patterns
from .row_by_row import RowByRow

_NUMBERS, _GPU_NUMBERS = 2**20, 2**24  # in the rows, or in the matrices, of one batch of patterns
# For one component, about the nanoseconds on a CPU of a marginal beside its D³, of each column of a
# row that is taken by itself, and of each step of that row's inverse. A GPU has a lead on the rows.
_MARGINAL, _PER_COLUMN, _INVERSE, _GPU_LEAD = 6000, 12, 6, 256
_SMALL_SET = 2**17  # rows times the numbers in the covariances


@dataclass(frozen=True)
class Missing(Observation):
    within: Observation = EXACT  # how the values that are there were seen

    def prepare(
        self, engine: Engine, components: Components, request: Request, place: Place
    ) -> Pass:
        return _Pass(self.within, engine, components, request, place)

    def for_engine(self, request: Request) -> Request:
        return self.within.for_engine(request)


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
        if not block.remembered("has missing values", partial(_has_missing, block.rows, dtype)):
            return self._complete.accumulate(block)
        if self._masked:
            return self._masked.accumulate(block)
        if block.rows.shape[0] > 1:
            return self._of_several_sets(block)
        grouping, block = self._grouping(block), without_hidden_errors(block)
        weights = place.put(grouping.is_complete, dtype)
        weights = weights if block.weights is None else weights * place.put(block.weights, dtype)
        total = self._complete.accumulate(block.replace(weights=weights))
        for patterns in grouping.frequent:
            total = records.add(total, self._lifted(patterns.gather(block, dtype), patterns))
        for n_missing, indices in grouping.rare:
            rows = block.map(partial(records.pick, indices=indices, axis=1))
            total = records.add(total, self._row_by_row.accumulate(rows, n_missing))
        return total

    def score(self, block: Block, wanted: Wanted) -> Array:
        """As for any pass, on one mixture."""
        xp, means = self.place.xp, self.components.means
        given, block = block, block.replace(rows=cast(block.rows, dtype_of(means)))
        if not self._masked:
            grouping = self._grouping(given)
            found = self._score_by_pattern(without_hidden_errors(block), grouping, wanted)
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
    def _row_by_row(self) -> RowByRow:
        return RowByRow(self.components, self.request, self.place)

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

    def _of_several_sets(self, block: Block) -> Statistics:
        """Each has its own patterns. Small sets are taken row by row, all at once."""
        xp, (n_sets, n_rows, width) = self.place.xp, block.rows.shape
        work = n_rows * self.components.means.shape[1] * width * width
        if not (self._is_dense_normal and work <= _SMALL_SET):
            return records.concatenate([self._alone(b, block) for b in range(n_sets)])
        groups = block.remembered(
            "missing counts", lambda: Alike.groups(xp.count_nonzero(block.is_unknown, axis=2))
        )
        return self._row_by_row.accumulate_groups(block, groups, self._complete)

    @property
    def _is_dense_normal(self) -> bool:
        components = self.components
        is_normal = type(components) is GaussianComponents and not components.background
        return is_normal and components.form is DENSE and self.within is EXACT

    def _alone(self, b: int, block: Block) -> Statistics:
        everything, memo = (block, self.components, self.request.centres), block.remembered(b, Memo)
        block, components, centres = records.apply(lambda part: part[b : b + 1, ...], everything)
        request = replace(self.request, centres=centres)
        return replace(self, components=components, request=request).accumulate(
            block.replace(memo=memo)
        )

    def _marginal(self, patterns: Patterns) -> _Marginal:
        means = self.components.means
        place, observed = Place.of(means), np.repeat(patterns.observed, means.shape[0], axis=0)
        observed = place.put(observed[:, None, :], place.wide)
        components, regression = self.components.map(widened).marginal(observed)
        components, within = components.rounded(dtype_of(means)), self.within.of_columns(observed)
        centres = records.repeated(self.request.centres, observed.shape[0])
        request = replace(self.request, centres=centres, precision="centred")
        prepared = within.prepare(self.engine, components, request, self.place)
        return _Marginal(within, components, regression, prepared)

    def _lifted(self, rows: Block, patterns: Patterns) -> Statistics:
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

    def _score_by_pattern(self, block: Block, grouping: Grouping, wanted: Wanted) -> Array:
        """All the rows are scored as if complete, and the others' own results replace theirs."""
        xp = self.place.xp
        filled = block.replace(rows=xp.where(xp.isnan(block.rows), 0.0, block.rows))
        is_seen = wanted == "expected" and self.within is EXACT
        parts = [filled.rows if is_seen else self._complete.score(filled, wanted)]
        if grouping.is_complete is None:
            return parts[0]
        for patterns in grouping.frequent:
            rows = patterns.gather(block, dtype_of(block.rows))
            if wanted == "expected":
                part = self._expected(rows, patterns)
            else:
                part = self._marginal(patterns).prepared.score(rows, wanted)
            parts.append(records.apply(lambda own: xp.reshape(own, (1, -1, *own.shape[2:])), part))
        for n_missing, indices in grouping.rare:
            rows = block.map(partial(records.pick, indices=indices, axis=1))
            parts.append(self._row_by_row.score(rows, n_missing, wanted))
        in_order = partial(records.pick, indices=grouping.slots, axis=1)
        return records.apply(in_order, records.concatenate(parts, axis=1))

    def _expected(self, block: Block, patterns: Patterns) -> Array:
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

    def _grouping(self, block: Block) -> Grouping:
        """It is kept with a block that every pass reads, and so is found once for a fit."""
        components, (batch, k, d) = self.components, self.components.means.shape
        numbers = _GPU_NUMBERS if self.place.is_gpu else _NUMBERS
        most_patterns = numbers // (batch * k * components.numbers_per_component)
        # In powers of four, so that a shrinking batch of starts seldom needs another grouping.
        most_patterns = 4 ** (max(most_patterns.bit_length() - 1, 0) // 2)
        limits = Limits(most_patterns, max(1, numbers // d), self._rare_under())
        dtype = dtype_of(components.means)
        return block.remembered(limits, lambda: Grouping.of(cast(block.rows, dtype), limits))

    def _rare_under(self) -> tuple[int, ...]:
        """For each number of missing values, the rows that repay a pattern's own marginal."""
        components, (_, k, d) = self.components, self.components.means.shape
        if not self._is_dense_normal:
            return (0,) * (d + 1)
        m = np.arange(d + 1)
        marginal = (_MARGINAL + d**3) * components.factors.shape[1] / k
        row = (_PER_COLUMN * d + d * d / 4 + _INVERSE * m**3) / (
            _GPU_LEAD if self.place.is_gpu else 1
        )
        # With most values missing, Λ_MM is as ill-conditioned as Λ.
        return tuple(np.where(2 * m <= d, marginal / row, 0).astype(int).tolist())


def without_hidden_errors(block: Block) -> Block:
    """The block with zeros for the errors of missing values, which may be anything, even NaN."""
    if block.errors is None or "float" not in dtype_of(block.rows):
        return block
    xp, form = namespace(block.rows), form_of(block.errors, block.rows)
    observed = xp.astype(~xp.isnan(block.rows), xp.int8)
    return block.replace(errors=xp.where(form.outer(observed, observed) > 0, block.errors, 0))


def _has_missing(rows: Array, dtype: str) -> bool:
    return bool(namespace(rows).any(namespace(rows).isnan(cast(rows, dtype))))
