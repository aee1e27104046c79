"""Rows with values that are missing at random, as NaN (Ghahramani and Jordan, 1994).

Rows that miss the same columns, a *pattern*, follow the same marginal mixture. Each pattern becomes
a member of a batch with its own rows, so an engine does the work and no Python loop sees a row.
Under dense normals, the rows of rare patterns are instead completed one by one, by `RowByRow`.
Diagonal Gaussians need no grouping, since their products can leave out single values.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple

import numpy as np

from ..._arrays import records
from ..._arrays.linalg import matmul, sums_by_key, transposed
from ..._arrays.place import Array, Place, cast, dtype_of, namespace, widened
from ..._arrays.records import Memo
from ..block import Block, rows_at_once, spans
from ..components import (
    FITTING_CUT,
    Components,
    Engine,
    Evaluator,
    Pass,
    Wanted,
    as_columns,
    differences,
    scores_from,
)
from ..conditioning import Regression
from ..forms import DENSE, form_of
from ..parameters import LOG_TWO_PI
from ..products import MaskedProducts
from ..statistics import Request, Statistics
from . import (
    EXACT,
    Observation,
    e_step,
    is_plain_normal,
    posterior_means,
    score_rows,
    total_as_requested,
    with_seen_values,
)
from .noisy import inverted
from .patterns import Alike, Grouping, Limits, Patterns, by_count, weighted_only

_NUMBERS, _GPU_NUMBERS = 2**20, 2**24  # in the rows, or in the matrices, of one batch of patterns
# Rough costs for one component on a CPU, in nanoseconds. They decide which patterns are rare.
_MARGINAL = 6000  # of a pattern's marginal, in addition to D³
_PER_COLUMN, _INVERSE = 12, 6  # of a row by itself: for each column, and each step of its inverse
_GPU_LEAD = 256  # how many times less such a row costs on a GPU
_FUSED_LEAD = 20  # and in an engine's own kernel, beside what it would cost in a pattern
_MOST_INFLATION = 100  # of a variance; rounding in the inverse of Λ_MM grows by as much
_SMALL_SET = 2**17  # up to this N × K × D², a batch of data sets is taken row by row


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
        dtype = dtype_of(self.components.means)
        if not block.remembered("has missing values", partial(_has_missing, block.rows, dtype)):
            return self._complete.accumulate(block)
        if self._masked:
            return self._masked.accumulate(block)
        if block.rows.shape[0] > 1:
            return self._of_several_sets(block)
        grouping, block = self._grouping(block), without_hidden_errors(block)
        if grouping.few_complete:
            total = self._complete.accumulate(grouping.few_complete.gather(block, dtype))
        else:
            total = self._complete.accumulate(weighted_only(block, grouping.is_complete, dtype))
        for patterns in grouping.frequent:
            total = records.add(total, self._lifted(block, patterns))
        for group in grouping.rare:
            total = records.add(total, self._row_by_row.accumulate(block, group, self._complete))
        return total

    def score(self, block: Block, wanted: Wanted) -> Array:
        """For a batch of one mixture only."""
        means = self.components.means
        given, block = block, block.replace(rows=cast(block.rows, dtype_of(means)))
        if not self._masked:
            grouping = self._grouping(given)
            found = self._score_by_pattern(without_hidden_errors(block), grouping, wanted)
        elif wanted == "expected":
            found = matmul(self._masked.score(block, "responsibilities"), self.place.put(means))
        else:
            found = self._masked.score(block, wanted)
        if wanted == "expected" and self.within is EXACT:
            return with_seen_values(block, found)
        return found

    @cached_property
    def _complete(self) -> Pass:
        return self.within.prepare(self.engine, self.components, self.request, self.place)

    @cached_property
    def _row_by_row(self) -> "RowByRow":
        return RowByRow(self.engine, self.components, self.request, self.place)

    @cached_property
    def _masked(self) -> Pass | None:
        """A pass by `MaskedProducts`, which needs no grouping, if that is accurate enough."""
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
        """Each data set has its own patterns. Small sets are taken row by row, all at once."""
        n_sets, n_rows, width = block.rows.shape
        work = n_rows * self.components.means.shape[1] * width * width
        if not (self._is_dense_normal and work <= _SMALL_SET):
            return records.concatenate([self._alone(b, block) for b in range(n_sets)])
        groups = block.remembered("missing counts", lambda: by_count(block.is_unknown))
        parts = (self._row_by_row.accumulate(block, group, self._complete) for group in groups)
        return reduce(records.add, parts)

    @property
    def _is_dense_normal(self) -> bool:
        is_dense = self.components.form is DENSE
        return is_dense and is_plain_normal(self.components) and self.within is EXACT

    def _alone(self, b: int, block: Block) -> Statistics:
        """The statistics of member b, on its own data set."""
        everything, memo = (block, self.components, self.request.centres), block.remembered(b, Memo)
        block, components, centres = records.apply(lambda part: part[b : b + 1, ...], everything)
        alone = replace(self, components=components, request=replace(self.request, centres=centres))
        return alone.accumulate(block.replace(memo=memo))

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

    def _lifted(self, block: Block, patterns: Patterns) -> Statistics:
        """The expected statistics of whole rows, from those of their observed columns."""
        xp, batch = namespace(self.components.means), self.components.means.shape[0]
        marginal, count = self._marginal(patterns), len(patterns.observed)
        rows = _zero_filled(patterns.gather(block, dtype_of(self.components.means)))
        if batch > 1:
            rows = records.take(rows, np.repeat(np.arange(count), batch))
        shift = records.repeated(self.request.shift_from(self.components.means), count * batch)
        lifted = marginal.regression.lift(marginal.prepared.accumulate(rows), shift)
        by_pattern = lifted.map(lambda field: xp.reshape(field, (count, batch, *field.shape[1:])))
        return by_pattern.map(partial(xp.sum, axis=0))

    def _score_by_pattern(self, block: Block, grouping: Grouping, wanted: Wanted) -> Array:
        """Score all rows as if they were complete, then replace the results of the others."""
        xp, filled = self.place.xp, _zero_filled(block)
        is_seen = wanted == "expected" and self.within is EXACT
        parts = [filled.rows if is_seen else self._complete.score(filled, wanted)]
        if grouping.is_complete is None:
            return parts[0]
        for patterns in grouping.frequent:
            rows = _zero_filled(patterns.gather(block, dtype_of(block.rows)))
            if wanted == "expected":
                part = self._expected(rows, patterns)
            else:
                part = self._marginal(patterns).prepared.score(rows, wanted)
            parts.append(records.apply(lambda own: xp.reshape(own, (1, -1, *own.shape[2:])), part))
        for group in grouping.rare:
            parts.append(self._row_by_row.score(block, group, self._complete, wanted))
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
        """The block's grouping, which its memo keeps for the whole fit."""
        components, (batch, k, d) = self.components, self.components.means.shape
        numbers = _GPU_NUMBERS if self.place.is_gpu else _NUMBERS
        most_patterns = numbers // (batch * k * components.numbers_per_component)
        # In powers of four, so that a shrinking batch of starts seldom needs another grouping.
        most_patterns = 4 ** (max(most_patterns.bit_length() - 1, 0) // 2)
        limits = Limits(most_patterns, max(1, numbers // d), self._rare_under())
        dtype = dtype_of(components.means)
        return block.remembered(limits, lambda: Grouping.of(cast(block.rows, dtype), limits))

    def _rare_under(self) -> tuple[int, ...]:
        """For each number of missing values, the rows at which a marginal becomes cheaper."""
        components, (_, k, d) = self.components, self.components.means.shape
        if not self._is_dense_normal:
            return (0,) * (d + 1)
        m = np.arange(d + 1)
        marginal = (_MARGINAL + d**3) * components.factors.shape[1] / k
        row = _PER_COLUMN * d + d * d / 4 + _INVERSE * m**3
        if self.place.is_gpu:
            row /= _GPU_LEAD
        elif self._row_by_row.is_fused:
            row /= _FUSED_LEAD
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


def _rounded(dtype: str, result: Array) -> Array:
    return cast(result, dtype) if "float" in dtype_of(result) else result


def _zero_filled(block: Block) -> Block:
    xp = namespace(block.rows)
    return block.replace(rows=xp.where(xp.isnan(block.rows), 0.0, block.rows))


class Completing(Evaluator):
    """Dense normal components, for rows that each have m unknown values.

    With the precision Λ, and z a row's offset from the mean with zeros in its unknown columns M,
    the unknown offsets are expected at −Λ_MM⁻¹ (Λ z)_M, with the covariance Λ_MM⁻¹. That needs an
    m × m inverse for each row, where a marginal needs a D × D one for each pattern.
    """

    means: Array  # (B, K, D)
    factors: Array  # (B, K or 1, D, D)
    precisions: Array  # (B, K or 1, D, D)
    hidden: Array  # (G, m, rows): each row's unknown columns
    places: Array  # (G, D, rows): each column's place among those, or m if it is observed

    @property
    def pairs(self) -> Array:
        """The flat index (G, m · m · rows) in a D × D matrix of each pair of unknown columns."""
        pairs = self.hidden[:, :, None, :] * self.means.shape[2] + self.hidden[:, None, :, :]
        return namespace(pairs).reshape(pairs, (pairs.shape[0], -1))

    def evaluate(self, block: Block) -> tuple[Array, Any]:
        """A row's density is the completed row's, divided by the filled values' given the rest."""
        xp, (_, m, n_rows) = namespace(block.rows), self.hidden.shape
        seen = xp.where(self.places[:, None, ...] == m, differences(block.rows, self.means), 0.0)
        blocks = _taken(self.precisions, self.pairs)
        blocks = xp.reshape(blocks, (*blocks.shape[:2], m, m, n_rows))
        residuals, log_determinants = inverted(blocks)
        pulls = self.of_hidden(matmul(self.precisions, seen))
        offsets = seen - self.in_place(xp.sum(residuals * pulls[..., None, :, :], axis=-2))
        white = matmul(transposed(self.factors), offsets)
        distances = xp.sum(white * white, axis=-2) + log_determinants - m * LOG_TWO_PI
        return scores_from(distances, self.constants), (offsets, residuals)

    def sums(
        self, block: Block, evaluated: Any, responsibilities: Array, request: Request
    ) -> Statistics:
        xp, (offsets, residuals) = namespace(responsibilities), evaluated
        first, second = DENSE.scatter(offsets, responsibilities)
        second = second + self._in_their_columns(residuals * responsibilities[..., None, None, :])
        return Statistics(counts=xp.sum(responsibilities, axis=-1), first=first, second=second)

    def expected(self, block: Block) -> Array:
        """The rows (B, N, D) with their unknown values filled in."""
        responsibilities = score_rows(self, block, "responsibilities", dtype_of(self.means))
        _, (offsets, _) = self.evaluate(block.replace(rows=as_columns(block.rows)))
        weighted = (offsets + self.means[..., None]) * transposed(responsibilities)[..., None, :]
        return transposed(namespace(weighted).sum(weighted, axis=1))

    def of_hidden(self, values: Array) -> Array:
        """From (B, K, D, rows), the values (B, K, m, rows) in each row's unknown columns."""
        return _by_row(values, self.hidden)

    def in_place(self, values: Array) -> Array:
        """The inverse of `of_hidden`, with zeros in the observed columns."""
        xp = namespace(values)
        return _by_row(xp.concat([values, xp.zeros_like(values[..., :1, :])], axis=-2), self.places)

    def _in_their_columns(self, residuals: Array) -> Array:
        """The sums (B, K, D, D) of the rows' matrices (B, K, m, m, rows).

        The columns are scaled alike first, so that a large one's rounding spoils no small one.
        """
        xp, d, leading = namespace(residuals), self.means.shape[2], residuals.shape[:2]
        roots, pairs = xp.sqrt(DENSE.diagonal(self.precisions)), self.pairs
        units, n_sets = DENSE.outer(roots, roots), pairs.shape[0]
        terms = _sets_joined(xp.reshape(residuals, (*leading, -1)) * _taken(units, pairs), n_sets)
        sums = sums_by_key(terms, _into_joined(pairs, d * d), n_sets * d * d)
        return xp.reshape(_sets_apart(sums, n_sets), (*leading, d, d)) / units


@dataclass(frozen=True)
class RowByRow:
    """Passes over groups of rows with equally many unknown values.

    An engine that has a kernel for such rows makes them. Otherwise `density` does, in the
    widest dtype.
    """

    engine: Engine
    components: Components
    request: Request
    place: Place
    density: type[Completing] = Completing

    def accumulate(self, block: Block, group: Alike, rest: Pass) -> Statistics:
        """The sums of a group's rows. If they have no unknown values, `rest` takes them."""
        block, means = group.gather(block, self.place.wide), self.components.means
        if not group.n_unknown:
            return rest.accumulate(block.replace(censored=None))
        if self.is_fused:
            return self._fused(block, group).accumulate(block)
        cut = FITTING_CUT[dtype_of(means)]
        parts = (
            e_step(density, piece.replace(rows=as_columns(piece.rows)), self.request, cut)
            for density, piece in self._pieces(block, group.n_unknown)
        )
        total = records.transfer(reduce(records.add, parts), Place.of(means))
        return total_as_requested(total, means, self.request)

    def score(self, block: Block, group: Alike, rest: Pass, wanted: Wanted) -> Array:
        """Likewise, what is wanted of a group's rows."""
        block, dtype = group.gather(block, self.place.wide), dtype_of(self.components.means)
        if not group.n_unknown:
            return rest.score(block.replace(censored=None), wanted)
        if self.is_fused and wanted != "expected":
            found = self._fused(block, group).score(block, wanted)
            return records.apply(partial(_rounded, dtype), found)
        pieces = self._pieces(block, group.n_unknown)
        if wanted == "expected":
            parts = [cast(density.expected(piece), dtype) for density, piece in pieces]
        else:
            parts = [score_rows(density, piece, wanted, dtype) for density, piece in pieces]
        return records.concatenate(parts, axis=1)

    @cached_property
    def is_fused(self) -> bool:
        return self.engine.supports(self.components, self._fused_request)

    def _fused(self, block: Block, group: Alike) -> Pass:
        """In the rows' own dtype, where the inverse and the tail are accurate in it."""
        is_easy = group.n_unknown == 1 or (block.censored is None and self._is_well_conditioned)
        return self._fused_passes[is_easy]

    @cached_property
    def _fused_passes(self) -> tuple[Pass, ...]:
        both = self.components.map(widened), self.components
        return tuple(self.engine.prepare(each, self._fused_request, self.place) for each in both)

    @property
    def _fused_request(self) -> Request:
        return replace(self.request, observation="incomplete")

    @cached_property
    def _is_well_conditioned(self) -> bool:
        """Whether the other columns leave enough of each one's variance, in every component."""
        form, factors = self.components.form, widened(self.components.factors)
        roots, xp = form.invert(factors), namespace(factors)
        inflation = xp.sum(roots * roots, axis=-2) * form.precision_diagonal(factors)
        return bool(xp.max(inflation) < _MOST_INFLATION)

    @cached_property
    def _parameters(self) -> tuple[Array, ...]:
        wide = self.components.map(widened)
        precisions = wide.form.precisions(wide.factors)
        return records.transfer((wide.means, wide.factors, precisions, wide.constants), self.place)

    def _pieces(self, block: Block, m: int) -> Iterator[tuple[Completing, Block]]:
        means, factors, precisions, constants = self._parameters
        xp, (batch, k, d) = self.place.xp, means.shape
        per_row = batch * k * max(d, m**self.components.form.axes)
        for span in spans(block.n_rows, rows_at_once(self.place, per_row, fewest=64)):
            piece = block.span(span).map(widened)
            ranks = xp.cumulative_sum(xp.astype(unknown := piece.is_unknown, xp.int64), axis=2) - 1
            places = xp.where(unknown & (ranks < m), ranks, m)  # padding may have any number
            density = self.density(
                means=means, factors=factors, precisions=precisions, constants=constants,
                places=as_columns(places), hidden=as_columns(xp.argsort(places)[..., :m]),
            )  # fmt: skip
            ignored = xp.isnan(piece.rows)
            if piece.weights is not None:  # a row of weight zero may hold anything
                ignored = ignored | (piece.weights[..., None] == 0)
            yield density, piece.replace(rows=xp.where(ignored, 0.0, piece.rows))


# The array API's `take` uses the same indices along all leading axes. Each data set has its own, so
# the sets are laid end to end along the last axis.


def _by_row(values: Array, lines: Array) -> Array:
    """For each row, these lines (G, M, rows) of values (B, K, lines, rows)."""
    xp, (n_sets, _, n_rows) = namespace(values), lines.shape
    flat = xp.reshape(lines * n_rows + xp.arange(n_rows, device=lines.device), (n_sets, -1))
    return xp.reshape(_taken(values, flat), (*values.shape[:2], -1, n_rows))


def _taken(values: Array, flat: Array) -> Array:
    """The entries (B, K, n) of values (B, K, ...) at each data set's flat indices (G, n)."""
    xp, n_sets = namespace(values), flat.shape[0]
    indices = _into_joined(flat, math.prod(values.shape[2:]))
    return _sets_apart(xp.take(_sets_joined(values, n_sets), indices, axis=2), n_sets)


def _into_joined(flat: Array, size: int) -> Array:
    """Indices (G, n) into `size` values of each set, as indices (G · n,) into all of them."""
    xp = namespace(flat)
    return xp.reshape(flat + size * xp.arange(flat.shape[0], device=flat.device)[:, None], (-1,))


def _sets_joined(values: Array, n_sets: int) -> Array:
    """From (B, K, ...) to (B / G, K, G · n)."""
    xp, (batch, k, *_) = namespace(values), values.shape
    apart = xp.reshape(values, (batch // n_sets, n_sets, k, -1))
    return xp.reshape(xp.permute_dims(apart, (0, 2, 1, 3)), (batch // n_sets, k, -1))


def _sets_apart(values: Array, n_sets: int) -> Array:
    """From (B / G, K, G · n) to (B, K, n)."""
    xp, (count, k, _) = namespace(values), values.shape
    apart = xp.reshape(values, (count, k, n_sets, -1))
    return xp.reshape(xp.permute_dims(apart, (0, 2, 1, 3)), (count * n_sets, k, -1))
