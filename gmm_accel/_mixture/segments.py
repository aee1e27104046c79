"""The statistics of a set of rows or of each segment, and MAP adaptation and Fisher vectors.

Segments of similar length are padded to one length, and summed as one batch.
"""

import math
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from .._arrays import records
from .._arrays.linalg import at_least
from .._arrays.place import (
    HOST,
    Array,
    Place,
    cast,
    dtype_of,
    is_recorded,
    namespace,
    to_numpy,
    widened,
)
from .._arrays.validation import as_array, check_choice, check_number
from .._data.sources import ArraySource
from .._em.passes import Reader
from .._em.scoring import Scorer
from .._engines.threads import in_order
from .._model.block import Block
from .._model.components import Components
from .._model.covariance import CovarianceType, unconstrained
from .._model.density import Density
from .._model.forms import DENSE
from .._model.parameters import PARTS, Parameters
from .._model.statistics import NO_ROWS, Request
from .._model.statistics import Statistics as Sums
from .scoring import source_for

# Numbers in a group's moments: enough to fill a GPU, or few enough to stay in a CPU's cache.
_GPU_MOMENTS, _CPU_MOMENTS = 2**24, 2**18
_LEAST_FILL = 0.75  # of a group's longest segment, which bounds the work on padding
_FREE_PADDING = 32  # rows; engines round a length up by about as many
_HUGE = 1e12  # times its largest variance, at which a column affects no responsibility


class Statistics(NamedTuple):
    """What `Mixture.statistics` returns: sums over rows, each weighted by its responsibility.

    Segments, or the members of a batch, add a leading axis.

    Attributes
    ----------
    counts : array (K,)
    first : array (K, D)
        Of each row's difference from the component's mean.
    second : array (K, D, D), or (K, D) for diagonal and low-rank types
        Of that difference's outer product, or of its square.
    """

    counts: Array
    first: Array
    second: Array


def statistics(density: Density, X: Any, lengths: Any, sample_weight: Any) -> Statistics:
    sums = _sums(density, X, lengths, sample_weight)
    parts = sums.counts, sums.first, sums.second
    return Statistics(*(map(density.without_batch, parts) if lengths is None else parts))


def adapt(
    density: Density, X: Any, relevance: float, parts: Collection[str], lengths: Any
) -> Density:
    check_number("relevance", relevance, 0)
    if relevance == 0:
        raise ValueError("relevance must be above 0. For a step of plain EM, call em_step.")
    parts = (parts,) if isinstance(parts, str) else tuple(parts)
    for part in parts:
        check_choice("Each of parts", part, PARTS)
    if "covariances" in parts and not density.family.has_whole_covariances:
        raise ValueError("A low-rank mixture adapts only its weights and its means.")
    kind = unconstrained(density.kind) if "covariances" in parts else density.kind
    sums = _sums(density, X, lengths)
    with Place.of(sums.counts).active():
        stored = _adapted(kind, _parameters_like(density, sums), sums, relevance, parts)
    if density.redundancy:  # the kept columns' factors must come from their own covariances
        stored = stored.replace(factors=None)
    shape = density.batch_shape if lengths is None else (stored.means.shape[0],)
    return density.holding(stored, kind=kind, batch_shape=shape, logs=None)


def _adapted(
    kind: CovarianceType, prior: Parameters, sums: Sums, relevance: float, parts: Collection[str]
) -> Parameters:
    """Reynolds, Quatieri and Dunn (2000): each component's prior counts as `relevance` rows."""
    xp, form, pool = namespace(sums.counts), prior.form, sums.counts + relevance
    result = records.repeated(prior, pool.shape[0])
    shift = sums.first / pool[..., None]
    total = at_least(xp.sum(sums.counts, axis=1, keepdims=True), NO_ROWS)
    blended = (sums.counts * (sums.counts / total) + relevance * prior.weights) / pool
    weights = blended / xp.sum(blended, axis=1, keepdims=True)
    if "weights" in parts:
        result = result.with_weights(weights)
    if "means" in parts:
        result = result.replace(means=prior.means + shift)
    if "covariances" in parts:
        own = (sums.second + relevance * prior.covariances) / form.broadcast(pool)
        own = own - form.outer(shift, shift) if "means" in parts else own
        result = result.replace(covariances=kind.constrain(own, weights), factors=None)
    return result


def fisher_vectors(density: Density, X: Any, lengths: Any, improved: bool) -> Array:
    if density.kind.form is DENSE or not density.stored.is_plain:
        raise ValueError(
            "fisher_vectors needs normal components of a diagonal type, such as 'diag', and no "
            f"background; this is {density.describe()}."
        )
    sums = _sums(density, X, lengths)
    with Place.of(sums.counts).active():
        vectors = _gradients(_parameters_like(density, sums), sums)
        vectors = _improved(vectors) if improved else vectors
    return density.without_batch(vectors) if lengths is None else vectors


def _gradients(mixture: Parameters, sums: Sums) -> Array:
    """Whitened mean gradients (B, K + 2 K D) in the weights, the means and the deviations.

    The order and the signs are scikit-image's. No rows, or a component of no weight, give zeros.
    """
    xp, weights, variances = namespace(sums.counts), mixture.weights, mixture.covariances
    total = xp.sum(sums.counts, axis=1, keepdims=True)
    scale = 1 / (at_least(total, NO_ROWS**0.5) * xp.sqrt(xp.where(weights > 0, weights, 1.0)))
    parts = (
        (sums.counts - total * weights) * scale,
        sums.first / xp.sqrt(variances) * scale[..., None],
        (sums.counts[..., None] - sums.second / variances) * (scale[..., None] / math.sqrt(2)),
    )
    return xp.concat([xp.reshape(part, (total.shape[0], -1)) for part in parts], axis=1)


def _improved(vectors: Array) -> Array:
    """Signed square roots, scaled to unit length. At zero their gradient is zero, not infinite."""
    xp, sizes = namespace(vectors), abs(vectors)
    length = xp.sqrt(at_least(xp.sum(sizes, axis=1, keepdims=True), NO_ROWS))
    return vectors / (xp.sqrt(xp.where(sizes > NO_ROWS, sizes, 1.0)) * length)


def _parameters_like(density: Density, sums: Sums) -> Parameters:
    """In the place and the dtype of the sums. The factors stay in the widest dtype."""
    wide = density.parameters(place := Place.of(sums.counts))
    return records.transfer(wide, place, dtype_of(sums.counts)).replace(factors=wide.factors)


def _sums(density: Density, X: Any, lengths: Any, sample_weight: Any = None) -> Sums:
    """Sums around the means for each member, or for each segment, in the rows' place and dtype."""
    if density.family.density != "normal":
        raise ValueError(
            "statistics and adapt need normal components: a Student has no such sums. "
            "Weigh the rows by responsibilities(X) instead."
        )
    if density.batch_shape and lengths is not None:
        raise ValueError("lengths needs one mixture, not a batch. Give a batch rows (B, N, D).")
    scorer = Scorer(_components_for_sums(density), "Mixture")
    source = source_for(density, X, sample_weight)
    with source.layout.place.active():
        reader = replace(scorer.reader(source)[1], request=Request())
        if lengths is None:
            return _summed(reader, source)
        return _by_segment(reader, source, _checked_lengths(lengths, source.whole.n_rows))


def _components_for_sums(density: Density) -> Components:
    """Every column is summed, so a redundant one stays in, with a huge variance."""
    if not (redundancy := density.redundancy):
        return density.components()
    place, stored, is_redundant = density.place, density.stored, redundancy.is_redundant
    variances = _HUGE * density.in_full().parameters(HOST).variances.max(axis=1)
    huge = redundancy.standard().replace(variances=variances * is_redundant)
    # The weights make up for those columns' normalisers, which a background does not have.
    logs = np.log(2 * np.pi * variances) * is_redundant
    normalisers = place.put(logs.sum(axis=1, keepdims=True) / 2, place.wide)
    with place.active():
        wide = huge.filled(stored.map(widened)).replace(means=widened(stored.means))
        logs = widened(density.log_weights) + normalisers
        return density.holding(wide, logs=logs, redundancy=None).components()


def _summed(reader: Reader, source: ArraySource) -> Sums:
    own = source.total(lambda block: reader.accumulate(1.0, block))
    own = Sums(counts=own.counts, first=own.first, second=own.second)
    return records.transfer(own, source.layout.place, source.layout.dtype)


def _checked_lengths(lengths: Any, n_rows: int) -> np.ndarray:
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


def _by_segment(reader: Reader, source: ArraySource, lengths: np.ndarray) -> Sums:
    components, layout, starts = reader.components, source.layout, np.cumsum(lengths) - lengths

    @cache
    def reader_for(n_segments: int) -> Reader:
        return replace(reader, components=records.repeated(components, n_segments))

    def summed(segments: np.ndarray) -> tuple[np.ndarray, Sums]:
        with layout.place.active():
            block = _padded(source, starts[segments], lengths[segments])
            return segments, _summed(reader_for(len(segments)), source.holding(block))

    most_rows = layout.block_elements // layout.n_features
    moments = components.means.shape[1] * layout.n_features**components.form.axes  # of a segment
    most_segments = (_GPU_MOMENTS if layout.place.is_gpu else _CPU_MOMENTS) // moments
    groups = list(_groups(lengths, most_segments, most_rows))
    # Half of a short segment's work lies outside the engine, so with NumPy the groups get threads.
    parts = in_order(summed, groups, None if layout.place.backend == "numpy" else 1)
    tracked = is_recorded(*records.arrays((source.whole, components)))
    if layout.place.backend == "numpy" or (layout.place.is_cpu and not tracked):
        return _written_in_place(parts, len(lengths))
    order, results = zip(*parts, strict=True)
    return records.take(records.concatenate(results), np.argsort(np.concatenate(order)))


def _groups(lengths: np.ndarray, most_segments: int, most_rows: int) -> Iterator[np.ndarray]:
    """The segments, shortest first, in groups of 2ⁿ, so that prepared passes are reused."""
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


def _written_in_place(parts: Iterator[tuple[np.ndarray, Sums]], n_segments: int) -> Sums:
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
