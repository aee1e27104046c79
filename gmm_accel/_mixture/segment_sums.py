"""Statistics of each segment of the rows. Segments of similar length are summed as one batch."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from .._arrays import records
from .._arrays.place import Array, Place, cast, is_recorded, to_numpy
from .._arrays.validation import as_array
from .._data.sources import ArraySource
from .._em.passes import Reader
from .._em.scoring import Scorer
from .._engines.threads import in_order
from .._model.block import Block
from .._model.components import Components
from .._model.statistics import Request, Statistics

# Numbers in a group's moments: enough to fill a GPU, or few enough to stay in a CPU's cache.
_GPU_MOMENTS, _CPU_MOMENTS = 2**24, 2**18
_LEAST_FILL = 0.75  # of a group's longest segment, which bounds the work on padding
_FREE_PADDING = 32  # rows; engines round a length up by about as many


def checked_lengths(lengths: Any, n_rows: int) -> np.ndarray:
    values = to_numpy(as_array(lengths, "lengths"))
    if values.ndim != 1 or not values.size or values.dtype.kind not in "iu":
        raise ValueError(
            "lengths must hold one integer for each segment; "
            f"got {values.dtype} of shape {values.shape}."
        )
    if values.min() < 0:
        raise ValueError(f"lengths must not be negative, but has {values.min()}.")
    if values.sum() != n_rows:
        raise ValueError(f"lengths sum to {values.sum()}, but X has {n_rows} rows.")
    return values.astype(np.int64)


def statistics_of(scorer: Scorer, source: ArraySource, lengths: Any = None) -> Statistics:
    """Sums around the means for each member, or for each segment, in the rows' place and dtype."""
    layout = source.layout
    with layout.place.active():
        reader = replace(scorer.reader(source)[1], request=Request())

        def sums(reader: Reader, block: Block) -> Statistics:
            own = source.holding(block).total(lambda part: reader.accumulate(1.0, part))
            own = Statistics(counts=own.counts, first=own.first, second=own.second)
            return records.transfer(own, layout.place, layout.dtype)

        if lengths is None:
            return sums(reader, source.whole)
        return _by_segment(sums, reader, source, checked_lengths(lengths, source.whole.n_rows))


def _by_segment(
    sums: Callable[[Reader, Block], Statistics],
    reader: Reader,
    source: ArraySource,
    lengths: np.ndarray,
) -> Statistics:
    components, layout, starts = reader.components, source.layout, np.cumsum(lengths) - lengths

    @cache
    def reader_for(n_segments: int) -> Reader:
        return replace(reader, components=records.repeated(components, n_segments))

    def summed(segments: np.ndarray) -> tuple[np.ndarray, Statistics]:
        with layout.place.active():
            return segments, sums(
                reader_for(len(segments)), _padded(source, starts[segments], lengths[segments])
            )

    most_rows = layout.block_elements // layout.n_features
    groups = list(_groups(lengths, _most_segments(components, layout.place), most_rows))
    # Half of a short segment's work lies outside the engine, so with NumPy the groups get threads.
    parts = in_order(summed, groups, None if layout.place.backend == "numpy" else 1)
    tracked = is_recorded(*records.arrays((source.whole, components)))
    if layout.place.backend == "numpy" or (layout.place.is_cpu and not tracked):
        return _written_in_place(parts, len(lengths))
    order, results = zip(*parts, strict=True)
    return records.take(records.concatenate(results), np.argsort(np.concatenate(order)))


def _most_segments(components: Components, place: Place) -> int:
    _, n_components, n_features = components.means.shape
    budget = _GPU_MOMENTS if place.is_gpu else _CPU_MOMENTS
    return budget // (n_components * n_features**components.form.axes)


def _groups(lengths: np.ndarray, most_segments: int, most_rows: int) -> Iterator[np.ndarray]:
    """The segments, shortest first, in groups of 2ⁿ, so that a few prepared passes serve all."""
    order = np.argsort(lengths, kind="stable")
    ordered, start = lengths[order], 0
    while start < len(order):
        longest = int(ordered[start] / _LEAST_FILL) + _FREE_PADDING
        alike = int(np.searchsorted(ordered, longest, side="right")) - start
        size = 1 << (max(1, min(alike, most_segments, most_rows // longest)).bit_length() - 1)
        yield order[start : (start := start + size)]


def _padded(source: ArraySource, starts: np.ndarray, lengths: np.ndarray) -> Block:
    """Segments as data sets of one length. A short one is padded with the next rows, unweighted."""
    whole, place = source.whole, source.layout.place
    if len(starts) == 1 and lengths[0]:
        return whole.span(slice(int(starts[0]), int(starts[0] + lengths[0])))
    steps = np.arange(max(1, lengths.max()))
    rows = place.put(np.minimum(starts[:, None] + steps, whole.n_rows - 1).ravel())

    def gathered(field: Array) -> Array:
        picked = place.xp.take(field[0, ...], rows, axis=0)
        return place.xp.reshape(picked, (len(starts), len(steps), *field.shape[2:]))

    block, dtype = whole.map(gathered), source.layout.dtype
    inside = place.put(steps < lengths[:, None], dtype)
    weights = inside if block.weights is None else inside * cast(block.weights, dtype)
    return block.replace(weights=weights)


def _written_in_place(
    parts: Iterator[tuple[np.ndarray, Statistics]], n_segments: int
) -> Statistics:
    """The groups' results in the order of the segments, without a second copy of them all."""

    def empty(field: Array) -> Array:
        xp = Place.of(field).xp
        return xp.empty((n_segments, *field.shape[1:]), dtype=field.dtype, device=field.device)

    whole = None
    for segments, part in parts:
        whole = whole or part.map(empty)
        for target, values in zip(records.arrays(whole), records.arrays(part), strict=True):
            target[segments] = values
    assert whole
    return whole
