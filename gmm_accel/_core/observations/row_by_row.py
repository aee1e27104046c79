"""Missing values under dense normal components, without a marginal for each pattern.

With the precision Λ, and z a row's offset from the mean with zeros in its m missing columns M, the
missing offsets are expected at −Λ_MM⁻¹ (Λ z)_M, with the covariance Λ_MM⁻¹. That needs an m × m
inverse for each row, where a marginal needs a D × D one for each pattern.
"""

from collections.abc import Iterator
from typing import Any

from ..._arrays import records
from ..._arrays.linalg import matmul, sums_by_key, transposed
from ..._arrays.place import Array, Place, cast, dtype_of, namespace, widened
from ..block import Block, spans
from ..components import Components, Density
from ..engine import Wanted
from ..expectation import FITTING_CUT, as_columns, differences, scores_from
from ..forms import DENSE
from ..parameters import LOG_TWO_PI
from ..statistics import Request, Statistics
from .exact import e_step, score_rows
from .noisy import inverted

# Numbers in one temporary: within a CPU's cache, or enough to fill a GPU.
_CPU_NUMBERS, _GPU_NUMBERS, _FEWEST_ROWS = 2**18, 2**25, 64


class RowByRow:
    """A pass over rows (1, N, D) that all miss the same number of values, in the widest dtype."""

    def __init__(self, components: Components, request: Request, place: Place) -> None:
        wide = components.map(widened)
        own = wide.means, wide.factors, DENSE.precisions(wide.factors), wide.constants
        self._parts, self._place = records.transfer(own, place), place
        self._dtype, self._parameter_place = dtype_of(components.means), Place.of(components.means)
        self._shift, self._request = request.shift_from(components.means), request

    def accumulate(self, block: Block, n_missing: int) -> Statistics:
        total, cut = None, FITTING_CUT[self._dtype]
        for density, rows in self._pieces(block, n_missing):
            sums = e_step(density, rows.replace(rows=as_columns(rows.rows)), self._request, cut)
            total = sums if total is None else records.add(total, sums)
        assert total
        total = records.transfer(total, self._parameter_place)
        total = total if self._shift is None else total.moved(self._shift)
        return total.pooled() if self._request.pooled else total

    def score(self, block: Block, n_missing: int, wanted: Wanted) -> Array:
        def of_piece(density: _Completing, rows: Block) -> Array:
            if wanted == "expected":
                return cast(density.expected(rows), self._dtype)
            return score_rows(density, rows, wanted, self._dtype)

        parts = [of_piece(*piece) for piece in self._pieces(block, n_missing)]
        return records.concatenate(parts, axis=1)

    def _pieces(self, block: Block, n_missing: int) -> Iterator[tuple["_Completing", Block]]:
        means, factors, precisions, constants = self._parts
        xp, (batch, k, d) = self._place.xp, means.shape
        numbers = _GPU_NUMBERS if self._place.is_gpu else _CPU_NUMBERS
        step = max(_FEWEST_ROWS, numbers // (batch * k * max(d, n_missing**2)))
        for span in spans(block.n_rows, step):
            piece = block.span(span).map(widened)
            missing = xp.isnan(piece.rows)
            ranks = xp.cumulative_sum(xp.astype(missing[0, ...], xp.int64), axis=1) - 1
            places = xp.where(missing[0, ...], ranks, n_missing)
            density = _Completing(
                means=means, factors=factors, precisions=precisions, constants=constants,
                places=as_columns(places), hidden=as_columns(xp.argsort(places)[:, :n_missing]),
            )  # fmt: skip
            if piece.weights is not None:  # a weightless row may hold anything
                missing = missing | (piece.weights[..., None] == 0)
            yield density, piece.replace(rows=xp.where(missing, 0.0, piece.rows))


class _Completing(Density):
    """The components together with where some rows' values are missing."""

    means: Array  # (B, K, D)
    factors: Array  # (B, K or 1, D, D)
    precisions: Array  # (B, K or 1, D, D)
    hidden: Array  # (m, rows): each row's missing columns
    places: Array  # (D, rows): each column's place among those, or m if it is observed

    @property
    def pairs(self) -> Array:
        """The flat index (m · m · rows,) in a D × D matrix of each pair of missing columns."""
        pairs = self.hidden[:, None, :] * self.means.shape[2] + self.hidden[None, :, :]
        return namespace(pairs).reshape(pairs, (-1,))

    def evaluate(self, block: Block) -> tuple[Array, Any]:
        """A row's density is that of the completed row, over that of its completion."""
        xp, (m, n_rows), leading = namespace(block.rows), self.hidden.shape, self.factors.shape[:2]
        seen = xp.where(self.places == m, differences(block.rows, self.means), 0.0)
        blocks = xp.take(xp.reshape(self.precisions, (*leading, -1)), self.pairs, axis=2)
        residuals, log_determinants = inverted(xp.reshape(blocks, (*leading, m, m, n_rows)))
        pulls = _by_row(matmul(self.precisions, seen), self.hidden)
        expected = -xp.sum(residuals * pulls[..., None, :, :], axis=-2)
        none = xp.zeros_like(expected[..., :1, :])
        offsets = seen + _by_row(xp.concat([expected, none], axis=-2), self.places)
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
        """The rows (B, N, D) with their missing values filled in."""
        responsibilities = score_rows(self, block, "responsibilities", dtype_of(self.means))
        _, (offsets, _) = self.evaluate(block.replace(rows=as_columns(block.rows)))
        weighted = (offsets + self.means[..., None]) * transposed(responsibilities)[..., None, :]
        return transposed(namespace(weighted).sum(weighted, axis=1))

    def _in_their_columns(self, residuals: Array) -> Array:
        """The sums (B, K, D, D) of the rows' matrices (B, K, m, m, rows).

        They are summed free of the columns' units, so that a large column spoils no small one.
        """
        xp, d, leading = namespace(residuals), self.means.shape[2], residuals.shape[:2]
        roots = xp.sqrt(DENSE.diagonal(self.precisions))
        units = DENSE.outer(roots, roots)
        own_units = xp.take(xp.reshape(units, (*units.shape[:2], -1)), self.pairs, axis=2)
        sums = sums_by_key(xp.reshape(residuals, (*leading, -1)) * own_units, self.pairs, d * d)
        return xp.reshape(sums, (*leading, d, d)) / units


def _by_row(values: Array, lines: Array) -> Array:
    """For each row, these lines (M, rows) of values (B, K, lines, rows)."""
    xp, (*leading, _, n_rows) = namespace(values), values.shape
    flat = xp.reshape(lines * n_rows + xp.arange(n_rows, device=lines.device), (-1,))
    picked = xp.take(xp.reshape(values, (*leading, -1)), flat, axis=2)
    return xp.reshape(picked, (*leading, -1, n_rows))
