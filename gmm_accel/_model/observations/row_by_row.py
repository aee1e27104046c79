"""Missing values under dense normal components, without a marginal for each pattern.

With the precision Λ, and z a row's offset from the mean with zeros in its m missing columns M, the
missing offsets are expected at −Λ_MM⁻¹ (Λ z)_M, with the covariance Λ_MM⁻¹. That needs an m × m
inverse for each row, where a marginal needs a D × D one for each pattern.
"""

import math
from collections.abc import Iterator
from functools import partial, reduce
from typing import Any

from ..._arrays import records
from ..._arrays.linalg import matmul, sums_by_key, transposed
from ..._arrays.place import Array, Place, cast, dtype_of, namespace, widened
from ..block import Block, spans
from ..components import (
    FITTING_CUT,
    Components,
    Evaluator,
    Pass,
    Wanted,
    as_columns,
    differences,
    scores_from,
)
from ..forms import DENSE
from ..parameters import LOG_TWO_PI
from ..statistics import Request, Statistics
from .exact import e_step, score_rows
from .noisy import inverted
from .patterns import Alike

# Numbers in one temporary: within a CPU's cache, or enough to fill a GPU.
_CPU_NUMBERS, _GPU_NUMBERS, _FEWEST_ROWS = 2**18, 2**25, 64


class Completing(Evaluator):
    """The components together with which m values of each row are unknown."""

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
        """A row's density is that of the completed row, over that of its completion."""
        xp, (_, m, n_rows) = namespace(block.rows), self.hidden.shape
        seen = xp.where(self.places[:, None, ...] == m, differences(block.rows, self.means), 0.0)
        blocks = _taken(self.precisions, self.pairs)
        residuals, log_determinants = inverted(
            xp.reshape(blocks, (*blocks.shape[:2], m, m, n_rows))
        )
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

        They are summed free of the columns' units, so that a large column spoils no small one.
        """
        xp, d, leading = namespace(residuals), self.means.shape[2], residuals.shape[:2]
        roots, pairs = xp.sqrt(DENSE.diagonal(self.precisions)), self.pairs
        units, n_sets = DENSE.outer(roots, roots), pairs.shape[0]
        terms = _sets_joined(xp.reshape(residuals, (*leading, -1)) * _taken(units, pairs), n_sets)
        sums = sums_by_key(terms, _into_joined(pairs, d * d), n_sets * d * d)
        return xp.reshape(_sets_apart(sums, n_sets), (*leading, d, d)) / units


class RowByRow:
    """A pass over rows that all have the same number of unknown values, in the widest dtype."""

    def __init__(
        self, components: Components, request: Request, place: Place,
        density: type[Completing] = Completing,
    ) -> None:  # fmt: skip
        wide = components.map(widened)
        own = wide.means, wide.factors, wide.form.precisions(wide.factors), wide.constants
        self._parts, self._place, self._density = records.transfer(own, place), place, density
        self._dtype, self._parameter_place = dtype_of(components.means), Place.of(components.means)
        self._shift, self._request = request.shift_from(components.means), request
        self._axes = wide.form.axes

    def accumulate(self, block: Block, n_unknown: int) -> Statistics:
        total, cut = None, FITTING_CUT[self._dtype]
        for density, rows in self._pieces(block, n_unknown):
            sums = e_step(density, rows.replace(rows=as_columns(rows.rows)), self._request, cut)
            total = sums if total is None else records.add(total, sums)
        assert total
        total = records.transfer(total, self._parameter_place)
        total = total if self._shift is None else total.moved(self._shift)
        return total.pooled() if self._request.pooled else total

    def score(self, block: Block, n_unknown: int, wanted: Wanted) -> Array:
        def of_piece(density: Completing, rows: Block) -> Array:
            if wanted == "expected":
                return cast(density.expected(rows), self._dtype)
            return score_rows(density, rows, wanted, self._dtype)

        parts = [of_piece(*piece) for piece in self._pieces(block, n_unknown)]
        return records.concatenate(parts, axis=1)

    def accumulate_groups(self, block: Block, groups: list[Alike], rest: Pass) -> Statistics:
        """The sums of rows that are grouped by their count. `rest` takes those of count zero."""

        def summed(group: Alike) -> Statistics:
            rows = group.gather(block)
            if group.n_unknown:
                return self.accumulate(rows, group.n_unknown)
            return rest.accumulate(rows.replace(censored=None))

        return reduce(records.add, map(summed, groups))

    def score_groups(self, block: Block, groups: list[Alike], rest: Pass, wanted: Wanted) -> Array:
        """Likewise the results for one data set, in the rows' order."""

        def scored(group: Alike) -> Array:
            rows = group.gather(block)
            if group.n_unknown:
                return self.score(rows, group.n_unknown, wanted)
            return rest.score(rows.replace(censored=None), wanted)

        xp, found = self._place.xp, records.concatenate([*map(scored, groups)], axis=1)
        order = xp.argsort(xp.concat([group.indices[0, :] for group in groups]))
        return records.apply(partial(records.pick, indices=order, axis=1), found)

    def _pieces(self, block: Block, m: int) -> Iterator[tuple[Completing, Block]]:
        means, factors, precisions, constants = self._parts
        xp, (batch, k, d) = self._place.xp, means.shape
        numbers = _GPU_NUMBERS if self._place.is_gpu else _CPU_NUMBERS
        step = max(_FEWEST_ROWS, numbers // (batch * k * max(d, m**self._axes)))
        for span in spans(block.n_rows, step):
            piece = block.span(span).map(widened)
            ranks = xp.cumulative_sum(xp.astype(unknown := piece.is_unknown, xp.int64), axis=2) - 1
            places = xp.where(unknown & (ranks < m), ranks, m)  # padding may have any number
            density = self._density(
                means=means, factors=factors, precisions=precisions, constants=constants,
                places=as_columns(places), hidden=as_columns(xp.argsort(places)[..., :m]),
            )  # fmt: skip
            ignored = xp.isnan(piece.rows)
            if piece.weights is not None:  # a weightless row may hold anything
                ignored = ignored | (piece.weights[..., None] == 0)
            yield density, piece.replace(rows=xp.where(ignored, 0.0, piece.rows))


# The standard can only take the same indices along all leading axes. Each data set has its own, so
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
