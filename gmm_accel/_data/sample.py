"""A sample: rows in memory that stand for a source, for the starts and the resolutions.

It is drawn evenly from the whole source, by the rows' weights.

Some values say nothing about their rows: the missing ones, and the *vague* ones, whose measurement
errors dwarf their column's spread. EM weighs both correctly, but whatever reads the rows without
their errors must leave both out. The starts see stand-ins for them, and for censored values.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from .._arrays import records
from .._arrays.linalg import at_least, matmul, positive, tiny, transposed
from .._arrays.place import HOST, Array, Place, cast, dtype_of, namespace, to_numpy, widened
from .._arrays.random import stream
from .._arrays.validation import working_dtype
from .._model.block import Block, weights_of
from .._model.forms import form_of
from .sources import ArraySource, Source
from .summary import DataSummary

_THIN_ELEMENTS, _FEWEST_THIN_ROWS = 2**20, 1000
_LEAST_DISTINCT = 0.05  # of a thinned sample's rows
_ROWS_PER_LABEL = 16
_VAGUE = 10  # a value is vague if its error's variance is this many times its column's
_ROUNDS = 4  # of estimating a column's variance, and of trying the next nearest donor
_MEAN_DEPTH = 0.5  # how far a censored value lies beyond its limit, in its column's deviations
# Missing values are copied from a random set of rows, the donors. Their number is chosen so that
# the matrix of distances to them stays small.
_MOST_DONORS, _FEWEST_DONORS, _MOST_DISTANCES = 256, 8, 2**22


@dataclass(frozen=True)
class Sample:
    block: Block  # its weights average one
    n_whole: int  # the rows with weight that it stands for
    marginalize: bool
    common_error: Array

    @staticmethod
    def of(source: Source, summary: DataSummary, n_rows: int, seed: int) -> "Sample":
        n_whole, block = int(summary.positive.max()), draw(source, summary, n_rows, seed)
        if summary.n_labels and n_rows < n_whole:
            block = with_every_label(block, source, float(summary.weight[0]))
        return Sample(block, n_whole, summary.has_missing, source.common_error)

    @property
    def fraction(self) -> float:
        """Of the source's rows."""
        return min(self.block.n_rows / self.n_whole, 1.0)

    def thinned(self, n_rows: int | None = None) -> "Sample":
        """A random part that is drawn by weight, by default of about a million numbers.

        The sample stays whole if that part would be mostly repeats of a few rows, and so might lack
        all the others. So does a stack with weights, whose padding differs from set to set.
        """
        block, (n_sets, count, width) = self.block, self.block.rows.shape
        n_rows = n_rows or max(_THIN_ELEMENTS // width, _FEWEST_THIN_ROWS)
        if count <= n_rows or (n_sets > 1 and block.weights is not None):
            return self
        if n_rows not in self._thinned:
            self._thinned[n_rows] = self._thinned_to(n_rows)
        return self._thinned[n_rows] or self

    @cached_property
    def _thinned(self) -> "dict[int, Sample | None]":
        return {}

    def _thinned_to(self, n_rows: int) -> "Sample | None":
        block, count, weight = self.block, self.block.n_rows, float(self.weight[0])
        if block.weights is None:
            kept = np.sort(stream("thinning").choice(count, n_rows, replace=False, shuffle=False))
            part = block.map(lambda field: records.pick(field, kept, axis=1))
        else:
            seed = int(stream("thinning").integers(2**63))
            part = gathered(ArraySource(block), partial(by_strata, n_rows / weight, seed))
        if to_numpy(count_distinct(part.rows)).min() < _LEAST_DISTINCT * n_rows:
            return None
        if block.labels is not None:
            part = with_every_label(part, ArraySource(block), weight)
        return replace(self, block=part)

    @cached_property
    def error_limits(self) -> Array:
        """The error variances (G, 1, D) above which values are vague, or None if no value is."""
        return error_limits(self.block)

    @cached_property
    def known_values(self) -> np.ndarray:
        return known_values(self.block, self.error_limits)

    @cached_property
    def filled(self) -> Block:
        """The rows without errors, and with stand-ins for missing, vague and censored values."""
        block = plain_rows(self.block, self.error_limits)
        is_complete = not self.marginalize and self.error_limits is None
        block = block if is_complete else block.replace(rows=filled_in(block.rows))
        return block if block.censored is None else beyond_limits(block)

    @cached_property
    def source(self) -> ArraySource:
        source = ArraySource(self.block)
        source.common_error = self.common_error
        return source

    @cached_property
    def weight(self) -> np.ndarray:
        """The total (G,) of each data set."""
        if self.block.weights is None:
            return np.full(self.block.rows.shape[0], float(self.block.n_rows))
        return HOST.put(namespace(self.block.rows).sum(weights_of(self.block), axis=1), "float64")


def count_distinct(rows: Array) -> Array:
    """In each data set (G,). A weighted sum of its values identifies a row."""
    place, xp = Place.of(rows), namespace(rows)
    multiples = place.put(np.sqrt(np.arange(2, rows.shape[-1] + 2)), place.wide)
    keys = xp.sort(xp.sum(widened(rows) * multiples, axis=-1), axis=1)
    return 1 + xp.count_nonzero(keys[:, 1:] != keys[:, :-1], axis=1)


def draw(source: Source, summary: DataSummary, n_rows: int, seed: int) -> Block:
    """About `n_rows` rows in the working dtype that stand for the source, or all if it has no more.

    Each block's weight is cut into equal strata and a random row is drawn from each. So neither
    the order of the rows nor how they fall into blocks does harm, and rows without weight have no
    effect. The weights of the result average one.
    """
    layout, whole = source.layout, summary.positive.max() <= n_rows
    if isinstance(source, ArraySource):
        if len(summary.positive) > 1:
            return _without_weightless_values(layout.moved(source.whole), summary, layout.dtype)
        if whole and source.whole.weights is None:
            return source.whole.map(lambda field: layout.place.put(field, layout.dtype))
    if whole:
        pick = partial(_all_with_weight, float(summary.weight[0] / summary.positive[0]))
    else:
        seed = int(np.random.default_rng([seed]).integers(2**63))
        pick = partial(by_strata, n_rows / float(summary.weight[0]), seed)
    sample = gathered(source, pick)
    return sample.replace(weights=None) if layout.place.xp.all(sample.weights == 1) else sample


def with_every_label(sample: Block, source: Source, weight: float) -> Block:
    """A sample with a few more rows of each label, so that it holds the rare ones too.

    Each of those stands for itself alone, out of the source's total `weight`.
    """
    place, dtype = Place.of(sample.rows), source.layout.dtype
    rare = gathered(source, partial(_first_of_each_label, weight / sample.n_rows))
    rare = _first_of_each_label(1.0, 0, rare).map(lambda field: place.put(field, dtype))
    if sample.weights is None:
        sample = sample.replace(weights=place.xp.ones_like(sample.rows[..., 0]))
    return records.concatenate([sample, rare], axis=1)


def gathered(source: Source, pick: partial[Block]) -> Block:
    """The rows that a function of a position and a block picks, in the working dtype and place."""
    place, dtype = source.layout.place, source.layout.dtype
    to = place if isinstance(source, ArraySource) else HOST
    parts = list(source.each(partial(_picked, pick, to, dtype)))
    return records.transfer(records.concatenate(parts, axis=1), place)


def _picked(pick: partial[Block], to: Place, dtype: str, position: int, block: Block) -> Block:
    return pick(position, block).map(lambda field: to.put(field, dtype))


def _all_with_weight(unit: float, _: int, block: Block) -> Block:
    if block.weights is None:
        return block.replace(weights=np.ones((1, block.n_rows)))
    weights = widened(block.weights) / unit
    (kept,) = namespace(weights).nonzero(weights[0, :] > 0)
    return block.replace(weights=weights).map(lambda field: records.pick(field, kept, axis=1))


def _first_of_each_label(unit: float, position: int, block: Block) -> Block:
    block = _all_with_weight(unit, position, block)
    labels = HOST.put(block.labels, "float64")[0]
    order = np.flatnonzero(labels >= 0)
    order = order[np.argsort(labels[order], kind="stable")]
    ranks = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
    return block.map(lambda field: records.pick(field, order[ranks < _ROWS_PER_LABEL], axis=1))


def by_strata(rate: float, seed: int, position: int, block: Block) -> Block:
    """`rate` rows for each unit of weight."""
    place, rng = Place.of(block.rows), np.random.default_rng([seed, position])
    total = float(block.n_rows)
    if block.weights is not None:
        block = _all_with_weight(1.0, position, block)
        running = place.xp.cumulative_sum(block.weights[0, :], include_initial=True)
        total = float(running[-1])
    count = math.ceil(total * rate)
    marks = (np.arange(count) + rng.random(count)) / rate
    marks = marks[marks < total]
    if block.weights is None:
        chosen = marks.astype(np.int64)
    else:
        chosen = place.xp.searchsorted(running[1:], place.put(marks, place.wide), side="left")
    drawn = block.replace(weights=None).map(lambda field: records.pick(field, chosen, axis=1))
    return drawn.replace(weights=np.ones((1, len(marks))))


def _without_weightless_values(block: Block, summary: DataSummary, dtype: str) -> Block:
    """A stack cannot drop its padding, so padding takes the value of the set's heaviest row."""
    rows = cast(block.rows, dtype)
    if block.weights is None:
        return block.replace(rows=rows)
    xp, unit = namespace(rows), Place.of(rows).put(summary.weight / summary.positive)
    weights = cast(widened(block.weights) / unit[:, None], dtype)
    stand_in = records.gather(rows, xp.argmax(weights, axis=1, keepdims=True))
    return block.replace(rows=xp.where(weights[..., None] > 0, rows, stand_in), weights=weights)


def error_limits(block: Block) -> Array:
    """The error variances (G, 1, D) above which values are vague, or None if no value is.

    A column's variance is estimated with weights that fall as errors grow. The weights depend on
    that variance, so the two are updated a few times.
    """
    if block.errors is None:
        return None
    xp, rows = namespace(block.rows), widened(block.rows)
    seen = ~xp.isnan(rows)
    rows, errors = xp.where(seen, rows, 0.0), xp.where(seen, _error_variances(block), math.inf)
    least = xp.min(errors, axis=1, keepdims=True)
    variances = xp.clip(_smallest_positive(errors), max=1 / tiny(errors))
    for _ in range(_ROUNDS):
        weights = (1 + (errors - least) / variances) ** -2
        weights = weights / xp.sum(weights, axis=1, keepdims=True)
        offsets = rows - xp.sum(weights * rows, axis=1, keepdims=True)
        variances = positive(xp.sum(weights * offsets * offsets, axis=1, keepdims=True))
    limits = _VAGUE * (variances + least)
    return limits if xp.any(seen & (errors > limits)) else None


def plain_rows(block: Block, limits: Array) -> Block:
    """The block for all that reads rows outside an E step: starts, resolutions and priors.

    It has no errors, and has NaN for the values whose errors exceed the limits.
    """
    if limits is None:
        return block.replace(errors=None)
    xp, limits = namespace(block.rows), Place.of(block.rows).put(limits)
    rows = cast(block.rows, working_dtype(dtype_of(block.rows), Place.of(block.rows)))
    return block.replace(
        rows=xp.where(_error_variances(block) > limits, math.nan, rows), errors=None
    )


def known_values(block: Block, limits: Array) -> np.ndarray:
    """The rows (G, N, D) on the host, with NaN where they are vague, censored or without weight."""
    rows = HOST.put(plain_rows(block, limits).rows, "float64")
    if block.censored is not None:
        rows = np.where(HOST.put(block.censored) == 0, rows, np.nan)
    if block.weights is not None:
        rows = np.where(HOST.put(block.weights)[..., None] > 0, rows, np.nan)
    return rows


def filled_in(rows: Array) -> Array:
    """Rows (G, N, D) in which each NaN has the value of a similar row (hot-deck imputation).

    A column's mean would do badly: between groups that lie far apart it belongs to none of them,
    and a start would take the filled rows for a group.
    """
    xp, (n_sets, n_rows, _) = namespace(rows), rows.shape
    medians = _medians(rows)
    offsets = widened(rows - medians)
    spreads = xp.mean(xp.where(xp.isnan(rows), 0.0, abs(offsets)), axis=1, keepdims=True)
    points = offsets / positive(spreads)

    count = min(max(_MOST_DISTANCES // (n_sets * n_rows), _FEWEST_DONORS), _MOST_DONORS, n_rows)
    donors = stream("donors").choice(n_rows, count, replace=False)
    distances = _distances(points, records.pick(points, donors, axis=1))
    values, places = records.pick(rows, donors, axis=1), xp.arange(count, device=rows.device)
    for _ in range(min(_ROUNDS, count)):  # the nearest donor may lack the same value
        nearest = xp.argmin(distances, axis=-1)
        rows = xp.where(xp.isnan(rows), records.gather(values, nearest), rows)
        distances = xp.where(places == nearest[..., None], math.inf, distances)
    return xp.where(xp.isnan(rows), medians, rows)


def beyond_limits(block: Block, expected: Array = None) -> Block:
    """The block with random stand-ins for its censored values, and no censoring.

    Left on their limit, they would look like a group without spread. Their distances from the limit
    are exponential, which approximates a normal's tail. Their means are the `expected` rows if
    those are given, and otherwise depend on the column's spread.
    """
    place, rows = Place.of(block.rows), block.rows
    xp, sides = place.xp, cast(block.censored, dtype_of(rows))
    draws = place.put(stream("censored values").exponential(size=rows.shape[1:]), dtype_of(rows))
    if expected is None:
        expected = rows + sides * (_MEAN_DEPTH * xp.std(rows, axis=1, keepdims=True))
    stand_ins = xp.where(sides == 0, expected, rows + draws * (expected - rows))
    return block.replace(rows=stand_ins, censored=None)


def _error_variances(block: Block) -> Array:
    return widened(form_of(block.errors, block.rows).diagonal(block.errors))


def _smallest_positive(values: Array) -> Array:
    xp = namespace(values)
    return xp.min(xp.where(values > 0, values, math.inf), axis=1, keepdims=True)


def _medians(rows: Array) -> Array:
    """The median (G, 1, D) of each column's observed values, or zero if it has none."""
    xp, missing = namespace(rows), namespace(rows).isnan(rows)
    ordered = xp.sort(xp.where(missing, math.inf, rows), axis=1, stable=False)
    middle = xp.count_nonzero(~missing, axis=1, keepdims=True) // 2
    medians = xp.take_along_axis(ordered, middle, axis=1)
    return xp.where(xp.isinf(medians), 0.0, medians)


def _distances(left: Array, right: Array) -> Array:
    """Mean squared differences (G, N, M) over the columns that both rows have."""
    xp = namespace(left)
    left_seen, right_seen = (widened(~xp.isnan(part)) for part in (left, right))
    left, right = (xp.where(xp.isnan(part), 0.0, part) for part in (left, right))
    squares = matmul(
        xp.concat([left * left, left_seen, -2 * left], axis=-1),
        transposed(xp.concat([right_seen, right * right, right], axis=-1)),
    )
    shared = matmul(left_seen, transposed(right_seen))
    return xp.where(shared > 0, squares / at_least(shared, 1.0), 1 / tiny(squares))
