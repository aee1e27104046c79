"""One pass of the kernels over a block: their arguments, scratch memory and launches."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ..._arrays import records
from ..._arrays.linalg import transposed
from ..._arrays.place import Array, Place, dtype_of, namespace
from ..._core.expectation import FARTHEST
from ..._core.forms import DENSE
from ..._core.parameters import Components
from ..._core.products import Products, as_products
from ..._core.statistics import Block
from . import moments, scores, staging
from .shapes import (
    ROW_MULTIPLE,
    Shapes,
    cdiv,
    dense_shapes,
    diagonal_shapes,
    next_power_of_2,
    product_shapes,
    round_up,
)

_SCRATCH_BYTES = 2**28
_WARPS = 4224  # enough to fill any card, and fixed, so that the order of sums is too
_FEWEST_PRODUCT_COLUMNS = 5


class Model(NamedTuple):
    """Padded components. With products, `means` holds the coefficients and `centres` the origin."""

    means: Tensor
    factors: Tensor
    constants: Tensor
    centres: Tensor


def arrange(
    components: Components, centres: Array, place: Place, hard: bool
) -> tuple[Model, Shapes, Products | None]:
    """The components as the kernels take them, and the shapes that suit them."""
    (batch, n_components, n_features), products = components.means.shape, None
    if n_features >= _FEWEST_PRODUCT_COLUMNS:
        products = as_products(components, "float64", centres, hard)
    if products is not None:
        shapes = product_shapes(n_components, n_features, dtype_of(products.origin))
        padded = round_up(n_components, shapes.component_multiple)
        coefficients = _padded(products.coefficients, (batch, padded, shapes.height))
        constants = _padded(products.constants, (batch, padded), -math.inf)
        model = Model(coefficients, products.origin, constants, products.origin)
    else:
        dense, dtype = components.form is DENSE, dtype_of(components.means)
        shapes = dense_shapes(n_features, dtype) if dense else diagonal_shapes(n_features)
        factors = transposed(components.factors) if dense else components.factors
        factors = _padded(factors, (*factors.shape[:2], *[shapes.height] * components.form.axes))
        means = _padded(components.means, (batch, n_components, shapes.height))
        centres = means if centres is None else _padded(centres, means.shape)
        model = Model(means, factors, components.constants, centres)
    return Model(*[part.contiguous() for part in records.transfer(model, place)]), shapes, products


def _padded(array: Array, shape: tuple[int, ...], value: float = 0.0) -> Array:
    if tuple(array.shape) == tuple(shape):
        return array
    padded = namespace(array).full(tuple(shape), value, dtype=array.dtype, device=array.device)
    padded[tuple(map(slice, array.shape))] = array
    return padded


class Sweep:
    def __init__(self, block: Block, model: Model, shapes: Shapes, hard: bool) -> None:
        self.block, self.model, self.shapes, self.hard = block, model, shapes, hard
        n_sets, n_rows, _ = block.rows.shape
        self.batch, self.n_components = model.constants.shape
        self.n_sets = self.batch if shapes.method == "products" else n_sets
        row_size = self.batch * (self.n_components + 3) + self.n_sets * (shapes.height + 1)
        n_chunks = cdiv(n_rows * row_size * model.means.element_size(), _SCRATCH_BYTES)
        self.pitch = round_up(cdiv(n_rows, n_chunks), ROW_MULTIPLE)
        empty = model.means.new_empty
        self.columns = empty(self.n_sets, shapes.height, self.pitch)
        self.row_weights = empty(self.n_sets, self.pitch)
        self.table = empty(self.batch, self.n_components, self.pitch)
        self.summary = empty(self.batch, 3, self.pitch)
        self.log_likelihoods = self._sums(self.batch, self.pitch // shapes.scores.BLOCK_N)

    def chunks(self) -> Iterator[slice]:
        """Stage and score each chunk in turn, and yield its span of rows."""
        n_rows = self.block.rows.shape[1]
        for start in range(0, n_rows, self.pitch):
            span = slice(start, min(start + self.pitch, n_rows))
            self._stage(span)
            self._score(span)
            yield span

    def accumulate(self) -> tuple[Tensor, Tensor]:
        """The sums (B, K, rows, height) of the moments kernel, and the log-likelihood."""
        shapes, tile = self.shapes, self.shapes.moments
        each = self.batch * self.n_components // tile.BLOCK_K * shapes.pieces
        pitch_tiles = self.pitch // tile.BLOCK_N
        most_runs = max(_WARPS // (each * tile.num_warps), 1)
        length = max(cdiv(pitch_tiles, most_runs), ROW_MULTIPLE // tile.BLOCK_N)
        n_runs = cdiv(pitch_tiles, length)
        sums = self._sums(n_runs, self.batch, self.n_components, shapes.sum_rows, shapes.height)
        for span in self.chunks():
            n_tiles = cdiv(span.stop - span.start, tile.BLOCK_N)
            moments.accumulate[(cdiv(n_tiles, length) * each,)](
                self.columns, self.table, self.summary, self.model.centres, sums,
                self.batch, self.n_components, n_tiles, pitch_tiles, length, int(self.n_sets > 1),
                METHOD=shapes.method, HEIGHT=shapes.height, HARD=self.hard,
                PIECES=shapes.pieces, SUM_ROWS=shapes.sum_rows, **tile._asdict(),
            )  # fmt: skip
        return sums[0] if len(sums) == 1 else sums.sum(0), self.log_likelihoods.sum(1)

    def _stage(self, span: slice) -> None:
        (rows, weights), height = self.block, self.shapes.height
        side = min(next_power_of_2(height), 32)
        size = min(2048 // side, ROW_MULTIPLE)
        rows = rows.expand(self.n_sets, -1, -1)
        weights = None if weights is None else weights.expand(self.n_sets, -1)
        staging.stage[(self.n_sets * self._width(span) // size,)](
            rows, weights, self.model.centres, self.columns, self.row_weights,
            *rows.stride(), *((0, 0) if weights is None else weights.stride()),
            span.start, span.stop, rows.shape[2], self._width(span) // size, self.pitch // size,
            HEIGHT=height, BLOCK_D=side, BLOCK_N=size, PRODUCTS=self.shapes.method == "products",
        )  # fmt: skip

    def _score(self, span: slice) -> None:
        (means, factors, constants, _), tile = self.model, self.shapes.scores
        n_tiles = self._width(span) // tile.BLOCK_N
        scores.score[(self.batch * n_tiles,)](
            self.columns, self.row_weights, means, factors, constants,
            self.table, self.summary, self.log_likelihoods,
            self.n_components, n_tiles, self.pitch // tile.BLOCK_N,
            int(self.n_sets > 1), int(factors.shape[1] > 1),
            METHOD=self.shapes.method, HEIGHT=self.shapes.height, HARD=self.hard,
            FARTHEST=FARTHEST[dtype_of(means)], **tile._asdict(),
        )  # fmt: skip

    @staticmethod
    def _width(span: slice) -> int:
        return round_up(span.stop - span.start, ROW_MULTIPLE)

    def _sums(self, *shape: int) -> Tensor:
        return self.table.new_zeros(shape, dtype=torch.float64)
