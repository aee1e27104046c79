"""Statistics of each run of rows, from few passes: runs of like length form a batch of sets."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from .._arrays import records
from .._arrays.place import Array, Place, cast, is_recorded, to_numpy
from .._arrays.validation import as_array
from .._core.block import Block
from .._core.parameters import Components
from .._core.statistics import Request, Statistics
from .._engines.threads import in_order
from .._sources.array import ArraySource
from .data import Reader
from .scoring import Scorer

# Numbers in a group's moments: enough to fill a GPU, or few enough to stay in a CPU's cache.
_GPU_MOMENTS, _CPU_MOMENTS = 2**24, 2**18
_LEAST_FILL = 0.75  # of a group's longest run, which bounds the work on padding
_FREE_PADDING = 32  # rows; engines round a length up by about as many


def checked_lengths(lengths: Any, n_rows: int) -> np.ndarray:
    values = to_numpy(as_array(lengths, "lengths"))
    if values.ndim != 1 or not values.size or values.dtype.kind not in "iu":
        raise ValueError(
            "lengths must hold one integer for each run; "
            f"got {values.dtype} of shape {values.shape}."
        )
    if values.min() < 0:
        raise ValueError(f"lengths must not be negative, but has {values.min()}.")
    if values.sum() != n_rows:
        raise ValueError(f"lengths sum to {values.sum()}, but X has {n_rows} rows.")
    return values.astype(np.int64)


def statistics_of(scorer: Scorer, source: ArraySource, lengths: Any = None) -> Statistics:
    """Sums around the means for each member, or for each run, in the rows' place and dtype."""
    layout = source.layout
    with layout.place.active():
        reader = replace(scorer.reader(source)[1], request=Request())

        def sums(reader: Reader, block: Block) -> Statistics:
            own = source.holding(block).total(lambda part: reader.accumulate(1.0, part))
            return records.transfer(own.replace(latent=None), layout.place, layout.dtype)

        if lengths is None:
            return sums(reader, source.whole)
        return _by_run(sums, reader, source, checked_lengths(lengths, source.whole.n_rows))


def _by_run(
    sums: Callable[[Reader, Block], Statistics],
    reader: Reader,
    source: ArraySource,
    lengths: np.ndarray,
) -> Statistics:
    components, layout, starts = reader.components, source.layout, np.cumsum(lengths) - lengths

    @cache
    def reader_for(n_runs: int) -> Reader:
        return replace(reader, components=records.repeated(components, n_runs))

    def summed(runs: np.ndarray) -> tuple[np.ndarray, Statistics]:
        with layout.place.active():
            return runs, sums(reader_for(len(runs)), _padded(source, starts[runs], lengths[runs]))

    most_rows = layout.block_elements // layout.n_features
    groups = list(_groups(lengths, _most_runs(components, layout.place), most_rows))
    # Half of a short run's work lies outside the engine, so NumPy's groups share the threads too.
    parts = in_order(summed, groups, None if layout.place.backend == "numpy" else 1)
    tracked = is_recorded(*records.arrays((source.whole, components)))
    if layout.place.backend == "numpy" or (layout.place.is_cpu and not tracked):
        return _written_in_place(parts, len(lengths))
    order, results = zip(*parts, strict=True)
    return records.take(records.concatenate(results), np.argsort(np.concatenate(order)))


def _most_runs(components: Components, place: Place) -> int:
    _, n_components, n_features = components.means.shape
    budget = _GPU_MOMENTS if place.is_gpu else _CPU_MOMENTS
    return budget // (n_components * n_features**components.form.axes)


def _groups(lengths: np.ndarray, most_runs: int, most_rows: int) -> Iterator[np.ndarray]:
    """The runs, shortest first, in groups of 2ⁿ, so that a few prepared passes serve them all."""
    order = np.argsort(lengths, kind="stable")
    ordered, start = lengths[order], 0
    while start < len(order):
        longest = int(ordered[start] / _LEAST_FILL) + _FREE_PADDING
        alike = int(np.searchsorted(ordered, longest, side="right")) - start
        size = 1 << (max(1, min(alike, most_runs, most_rows // longest)).bit_length() - 1)
        yield order[start : (start := start + size)]


def _padded(source: ArraySource, starts: np.ndarray, lengths: np.ndarray) -> Block:
    """Runs as data sets of one length. The rows that follow a short run pad it, without weight."""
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


def _written_in_place(parts: Iterator[tuple[np.ndarray, Statistics]], n_runs: int) -> Statistics:
    """The groups' results in the order of the runs, without a second copy of them all."""

    def empty(field: Array) -> Array:
        xp = Place.of(field).xp
        return xp.empty((n_runs, *field.shape[1:]), dtype=field.dtype, device=field.device)

    whole = None
    for runs, part in parts:
        whole = whole or part.map(empty)
        for target, values in zip(records.arrays(whole), records.arrays(part), strict=True):
            target[runs] = values
    assert whole
    return whole
