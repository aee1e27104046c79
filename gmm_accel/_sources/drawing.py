"""Drawing rows at random, evenly from the whole of a source."""

import math
from functools import partial

import numpy as np

from .._arrays import records
from .._arrays.place import HOST, Place, cast, namespace, widened
from .._core.block import Block
from .array import ArraySource
from .base import Source
from .data_summary import DataSummary

_ROWS_PER_LABEL = 16


def draw(source: Source, summary: DataSummary, n_rows: int, rng: np.random.Generator) -> Block:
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
        pick = partial(by_strata, n_rows / float(summary.weight[0]), int(rng.integers(2**63)))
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
