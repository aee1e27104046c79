"""Diagonal and tied components as matrix products. A tied pass costs N·D² + N·K·D."""

import torch
from torch import Tensor

from ...._arrays.linalg import matmul
from ...._arrays.place import Array, Place, dtype_of, namespace
from ...._model.components import Components
from ...._model.products import Products, TiedProducts
from ...._model.statistics import Request, Statistics
from .. import device, tiles
from ..chunk import Chunk, Staging
from ..device import launch, on_device
from ..kernels import products as kernels
from ..kernels.normalising import FOREGROUND
from .base import Method, padded
from .halves import power_of_two, split, unit_for

# The narrowest deviation, in a column's unit. Its square still has 21 bits as halves, and a row is
# not wild until it lies 700 such deviations from the origin.
_DEVIATION = 1 / 4


class ByProducts(Method):
    def __init__(
        self, components: Components, request: Request, place: Place, products: Products
    ) -> None:
        super().__init__(components, request, place)
        self.products, model = products, self.at_hand(products)
        self.dtype, self.n_terms = dtype_of(model.constants), model.coefficients.shape[-1]
        shared = device.shared_bytes(self.place.device)
        self.tiles = tiles.for_products(self.n_components, self.n_terms, self.dtype, shared)
        width, self.tied = self.tiles.width, isinstance(model, TiedProducts)
        self.pieces = tiles.cdiv(width, self.tiles.moments.BLOCK_D)
        coefficients = padded(model.coefficients, width)
        factor = (
            padded(model.whitening.mT, width, width) if isinstance(model, TiedProducts) else None
        )
        units = scaled = scales = None
        if self.dtype == "float32":
            units = self._units(coefficients)
            scaled = coefficients / units[:, None]
            scales = unit_for(namespace(scaled).max(abs(scaled), axis=-1))
            scaled = scaled / scales[..., None]
        background = model.background.score if model.background else None
        common = model.origin, model.constants, background, coefficients, factor
        common, (self.units, scaled, scales) = on_device(
            (common, (units, scaled, scales)), self.place
        )
        origins, self.constants, self.background, self.coefficients, self.factor = common
        self.halves = (None, None, None) if scaled is None else (*split(scaled), scales)
        parts, spare = self.n_terms // self.n_features, 2 + 2 * width * self.tied
        multiple = tiles.LONG if self.tied else tiles.SHORT
        self.staging = Staging(width, multiple, origins=origins, parts=parts, spare=spare)

    def score(self, chunk: Chunk) -> None:
        tile, width = self.tiles.scores, self.tiles.width
        if self.tied:
            rows = chunk.rows[:, : chunk.length]
            rows.copy_(matmul(rows, self.factor))
        measures = self._wild(chunk), self._squares(chunk)
        if self.tied or self.units is not None:
            launch(
                kernels.measure, chunk.n_tiles(tiles.MEASURING), tiles.MEASURING,
                chunk.rows, self.units, *measures, self._peaks(chunk), chunk.length, chunk.pitch,
                WIDTH=width,
            )  # fmt: skip
        launch(
            kernels.score, chunk.n_tiles(tile) * tiles.cdiv(self.n_components, tile.BLOCK_K), tile,
            chunk.rows, chunk.table, *measures, self.coefficients, self.constants,
            self.units, *self.halves, self.n_components, *chunk.sizes[:3],
            WIDTH=width, FARTHEST=self.farthest,
        )  # fmt: skip

    def no_sums(self, chunk: Chunk) -> Tensor:
        """The kernel's sums; for a tied model, those are followed by the pooled moment's."""
        stripes = tiles.n_stripes(self._programs, self.tiles.moments, chunk.pitch)
        return chunk.zeros("sums", stripes, self.batch, self._lines, self.tiles.width + 1)

    def accumulate(self, chunk: Chunk, sums: Tensor, cut: float) -> None:
        peaks = self._peaks(chunk)
        if peaks is not None:
            peaks = peaks[:, : chunk.length // tiles.MEASURING.BLOCK_N].amax(1)
        launch(
            kernels.accumulate, len(sums) * self._programs, self.tiles.moments,
            chunk.rows, chunk.table, chunk.summary, self._wild(chunk), self.units, peaks, sums,
            self.batch, self.n_components, self._lines, len(sums), *chunk.sizes[:3], cut,
            WIDTH=self.tiles.width, PIECES=self.pieces,
        )  # fmt: skip
        if self.tied:
            sums[0, :, self.n_components :, :-1] += self._pooled_moment(chunk)

    def statistics(self, sums: Tensor, log_likelihood: Tensor) -> Statistics:
        k, d = self.n_components, self.n_features
        return Statistics(
            counts=sums[:, :k, -1],
            first=sums[:, :k, : self.n_terms],
            second=sums[:, None, k : k + d, :d] if self.tied else None,
            log_likelihood=log_likelihood,
        )

    def finished(self, sums: Statistics) -> Statistics:
        return self.products.finished(sums, self.components, self.request)

    @property
    def _programs(self) -> int:
        return self.batch * tiles.cdiv(self.n_components, self.tiles.moments.BLOCK_K) * self.pieces

    @property
    def _lines(self) -> int:
        return self.n_components + self.tiles.width * self.tied

    def _units(self, coefficients: Array) -> Array:
        """What each feature (B, width) is multiplied by, before it is split."""
        xp, d = namespace(coefficients), self.n_features
        units = xp.ones_like(coefficients[:, 0])
        if not self.tied:  # whitened rows are in deviations already
            precisions = -2 * xp.min(coefficients[..., d : 2 * d], axis=1)
            units[:, :d] = power_of_two(xp.sqrt(precisions) * (2 * _DEVIATION))
            units[:, d : 2 * d] = power_of_two(units[:, :d] ** 2)
        return units

    def _wild(self, chunk: Chunk) -> Tensor | None:
        if self.units is None:
            return None
        return chunk.take("wild", self.batch, chunk.pitch, dtype=torch.int32)

    def _peaks(self, chunk: Chunk) -> Tensor | None:
        if self.units is None:
            return None
        n_tiles = chunk.pitch // tiles.MEASURING.BLOCK_N
        return chunk.take("peaks", self.batch, n_tiles, self.tiles.width)

    def _squares(self, chunk: Chunk) -> Tensor | None:
        return chunk.take("squares", self.batch, chunk.pitch) if self.tied else None

    def _pooled_moment(self, chunk: Chunk) -> Tensor:
        """Of the whitened rows, a tile at a time, since a longer float32 sum would lose digits."""
        white, weights = chunk.rows[:, : chunk.length], chunk.summary[:, FOREGROUND.value]
        weighted = white * weights[:, : chunk.length, None]
        left, right = (part.unflatten(1, (-1, tiles.LONG)) for part in (weighted, white))
        return matmul(left.mT, right).sum(1, dtype=torch.float64)
