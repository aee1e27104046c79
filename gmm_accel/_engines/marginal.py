"""Exact EM with NaN as unobserved, on top of any engine.

Rows that miss the same columns see the same marginal mixture. Each such pattern becomes a member
of a batch with its own rows, so the engine below does the work and no Python loop sees a row.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._arrays import records
from .._arrays.linalg import matmul, transposed
from .._arrays.place import Array, Place, cast, dtype_of, namespace, to_numpy, widened
from .._core import expectation
from .._core.conditioning import Regression, expected_rows, regress
from .._core.parameters import LOG_TWO_PI, Components
from .._core.statistics import Block, Statistics
from .base import Engine, Wanted

_ELEMENTS = 2**20  # in the rows, or in the matrices, of one batch of patterns


class _Patterns(NamedTuple):
    """Some patterns, each with a run of its rows, padded to one length by repeating the last."""

    observed: np.ndarray  # (P, D)
    indices: np.ndarray  # (P, length)
    real: np.ndarray  # (P, length): false for padding

    def gather(self, values: Array) -> Array:
        picked = records.pick(values, self.indices.ravel())
        return namespace(values).reshape(picked, (*self.indices.shape, *values.shape[1:]))

    def rows(self, table: Array) -> Array:
        rows = self.gather(table)
        return namespace(rows).where(namespace(rows).isnan(rows), 0.0, rows)


class Marginalising(NamedTuple):
    engine: Engine

    @property
    def name(self) -> str:
        return self.engine.name

    def accumulate(
        self, block: Block, components: Components, centres: Array = None, hard: bool = False
    ) -> Statistics:
        place, (n_sets, n_rows, _) = Place.of(block.rows), block.rows.shape
        if n_sets > 1:  # each data set has its own patterns
            alone = (_member(b, block, components, centres) for b in range(n_sets))
            return records.concatenate([self.accumulate(*parts, hard) for parts in alone])
        table = block.rows[0, ...]
        holes = to_numpy(place.xp.isnan(cast(table, dtype_of(components.means))))
        keys = _keys(holes)
        if not keys.any():
            return self.engine.accumulate(block, components, centres, hard)
        dtype = dtype_of(components.means)
        weights = np.ones(n_rows, dtype) if block.weights is None else block.weights[0, :]
        weights = place.put(weights, dtype)
        complete = Block(block.rows, weights[None, :] * place.put(~keys.any(axis=0), dtype))
        total = self.engine.accumulate(complete, components, centres, hard)
        for patterns in _group(holes, keys, _matrix_size(components), complete=False):
            shares = patterns.gather(weights) * place.put(patterns.real, dtype)
            part = self._lifted(Block(patterns.rows(table), shares), patterns, components, hard)
            if centres is not None:
                part = part.moved(widened(centres) - widened(components.means))
            total = records.add(total, part)
        return total

    def _lifted(
        self, block: Block, patterns: _Patterns, components: Components, hard: bool
    ) -> Statistics:
        """The expected statistics of whole rows, from those of their observed columns."""
        xp, form, batch = namespace(components.means), components.form, components.means.shape[0]
        marginals, regression = _marginals(components, patterns.observed)
        seen = self.engine.accumulate(_for_each_member(block, batch), marginals, None, hard)
        counts, first, second, log_likelihood = records.apply(
            lambda field: xp.reshape(field, (-1, batch, *field.shape[1:])), seen
        )
        gains = regression.gains
        first = form.apply(gains, first[..., None])[..., 0]
        second = form.multiply(form.multiply(gains, second), form.transpose(gains))
        second = second + form.spread(counts) * regression.residuals
        lifted = Statistics(counts, first, second, log_likelihood)
        return records.apply(lambda field: xp.sum(field, axis=0), lifted)

    def score(self, rows: Array, components: Components, wanted: Wanted | None) -> Array:
        """As for any engine, on one mixture. With `wanted` None, the rows with gaps filled."""
        place, table = Place.of(rows), cast(rows[0, ...], dtype_of(components.means))
        holes, xp = to_numpy(place.xp.isnan(table)), place.xp
        parts, slots, filled = [], np.empty(len(holes), np.int64), 0
        for patterns in _group(holes, _keys(holes), _matrix_size(components), complete=True):
            marginals, regression = _marginals(components, patterns.observed)
            seen = patterns.rows(table)
            part = self.engine.score(seen, marginals, wanted or "responsibilities")
            if wanted is None:
                part = _expectations(seen, part, components.means, regression.gains[:, 0, ...])
            parts.append(xp.reshape(part, (-1, *part.shape[2:])))
            slots[patterns.indices[patterns.real]] = filled + np.flatnonzero(patterns.real)
            filled += patterns.real.size
        result = records.pick(xp.concat(parts), slots)
        return (result if wanted else xp.where(xp.isnan(table), result, table))[None, ...]


def _member(
    b: int, block: Block, components: Components, centres: Array
) -> tuple[Block, Components, Array]:
    def one(part: Array) -> Array:
        return None if part is None else part[b : b + 1, ...]

    return records.apply(one, block), records.apply(one, components), one(centres)


def _matrix_size(components: Components) -> int:
    return int(np.prod([*components.means.shape[:2], *components.factors.shape[2:]]))


def _keys(holes: np.ndarray) -> np.ndarray:
    """Each row's pattern as bytes (bytes, N), which NumPy sorts by radix."""
    padded = np.zeros((len(holes), -(-holes.shape[1] // 8) * 8), bool)
    padded[:, : holes.shape[1]] = holes
    return np.packbits(padded).reshape(len(holes), -1).T


def _group(
    holes: np.ndarray, keys: np.ndarray, matrix_size: int, *, complete: bool
) -> Iterator[_Patterns]:
    """Batches of patterns whose runs of rows are within a factor of two in length."""
    order = np.lexsort(keys)
    ordered = keys[:, order]
    changes = np.r_[True, (ordered[:, 1:] != ordered[:, :-1]).any(axis=0)]
    longest = max(1, _ELEMENTS // holes.shape[1])
    changes[::longest] = True
    starts = np.flatnonzero(changes)
    counts = np.diff(starts, append=len(order))
    if not complete:
        gappy = ordered[:, starts].any(axis=0)
        starts, counts = starts[gappy], counts[gappy]
    octaves = np.ceil(np.log2(np.maximum(counts, 32)))
    for octave in np.unique(octaves):
        members = np.flatnonzero(octaves == octave)
        offsets = np.arange(counts[members].max())
        step = max(1, min(longest // len(offsets), _ELEMENTS // matrix_size))
        for some in np.split(members, range(step, len(members), step)):
            indices = order[starts[some, None] + np.minimum(offsets, counts[some, None] - 1)]
            yield _Patterns(~holes[indices[:, 0]], indices, offsets < counts[some, None])


def _marginals(components: Components, patterns: np.ndarray) -> tuple[Components, Regression]:
    """Components (P·B, ...) that read only the observed columns, and regressions (P, B, ...)."""
    home, form = Place.of(components.means), components.form
    xp, (means, factors, constants) = home.xp, records.apply(widened, components)
    observed = home.put(patterns, home.wide)[:, None, None, :]
    regression = regress(means, form.covariances(factors), observed)
    change = form.log_determinant(regression.factors) - form.log_determinant(factors)
    marginals = Components(
        xp.broadcast_to(means, (len(patterns), *means.shape)),
        regression.factors * form.outer(observed, observed),
        constants + change + xp.sum(1 - observed, axis=-1) * (LOG_TWO_PI / 2),
    )
    merged = records.apply(lambda field: xp.reshape(field, (-1, *field.shape[2:])), marginals)
    return merged.rounded(dtype_of(components.means)), regression


def _for_each_member(block: Block, batch: int) -> Block:
    if batch == 1:
        return block
    return records.take(block, np.repeat(np.arange(block.rows.shape[0]), batch))


def _expectations(rows: Array, responsibilities: Array, means: Array, gains: Array) -> Array:
    """The expected rows (P, length, D) under the mixture, a few at a time."""
    place, dtype = Place.of(rows), dtype_of(rows)
    means, gains, parts = place.put(means), place.put(gains, dtype), []
    step = -(-rows.shape[1] // means.shape[1])
    for start in range(0, rows.shape[1], step):
        span = slice(start, min(start + step, rows.shape[1]))
        offsets = expectation.differences(transposed(rows[:, span, :]), means)
        each = place.xp.permute_dims(expected_rows(means, gains, offsets), (0, 3, 2, 1))
        parts.append(matmul(each, responsibilities[:, span, :, None])[..., 0])
    return place.xp.concat(parts, axis=1)
