"""Diagonal and tied components, as products with features. A tied pass costs N·D² + N·K·D.

In float32, each feature is multiplied by a unit in which the narrowest component keeps its digits
as halves. A feature that is then too large for float16 is *wild*. Those few bypass the tensor
cores and are added in plain arithmetic, so that an outlier costs other rows no accuracy.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from ..._arrays import records
from ..._arrays.linalg import matmul
from ..._arrays.place import Place, cast
from ..._model.components import Components
from ..._model.products import DiagonalProducts, TiedProducts
from ..._model.statistics import Request, Statistics
from . import arranging, device, halves, tiles
from .chunk import Chunk, Staging
from .common import FOREGROUND, LINES, add_to, assignment, bounded, responsibilities_of, tile_of
from .device import launch, on_device
from .method import Method, padded


class ByProducts(Method):
    def __init__(
        self, components: Components, request: Request, place: Place, precision: str
    ) -> None:
        super().__init__(components, request, place)
        self.precision, self.products = precision, self._as_products(precision)
        model, shared = self.products, device.shared_bytes(self.place.device)
        self.n_terms, self.tied = model.coefficients.shape[-1], isinstance(model, TiedProducts)
        self.tiles = tiles.for_products(self.n_components, self.n_terms, precision, shared)
        width = self.tiles.width
        factor = padded(model.whitening.mT, width, width) if self.tied else None
        background = model.background.score if model.background else None
        coefficients = padded(model.coefficients, width)
        arrays = model.origin, model.constants, background, coefficients, factor
        origins, self.constants, self.background, self.coefficients, self.factor = on_device(
            arrays, self.place
        )
        self.units, *self.halves, self.scales = [None] * 4
        if precision == "float32":
            # A tied model's whitened rows are in deviations already.
            n_scaled = 0 if self.tied else self.n_features
            self.units, *self.halves, self.scales = arranging.coefficients_in_halves(
                self.coefficients, n_scaled
            )
        parts, spare = self.n_terms // self.n_features, 2 + 2 * width * self.tied
        multiple = tiles.LONG if self.tied else tiles.SHORT
        self.staging = Staging(width, multiple, origins=origins, parts=parts, spare=spare)

    def score(self, chunk: Chunk) -> None:
        tile, width = self.tiles.scores, self.tiles.width
        if self.tied:
            rows = chunk.rows[:, : chunk.length]
            rows.copy_(matmul(rows, self.factor))
        wild, squares, peaks = self._measures(chunk)
        if self.tied or self.units is not None:
            launch(
                measure, chunk.n_tiles(tiles.MEASURING), tiles.MEASURING,
                chunk.rows, self.units, wild, squares, peaks, chunk.length, chunk.pitch,
                WIDTH=width,
            )  # fmt: skip
        launch(
            score, chunk.n_tiles(tile) * tiles.cdiv(self.n_components, tile.BLOCK_K), tile,
            chunk.rows, chunk.table, wild, squares, self.coefficients, self.constants,
            self.units, *self.halves, self.scales, self.n_components, *chunk.sizes[:3],
            WIDTH=width, FARTHEST=self.farthest,
        )  # fmt: skip

    def no_sums(self, chunk: Chunk) -> Tensor:
        """The kernel's sums; for a tied model, those are followed by the pooled moment's."""
        stripes = tiles.n_stripes(self._programs, self.tiles.moments, chunk.pitch)
        return chunk.zeros("sums", stripes, self.batch, self._lines, self.tiles.width + 1)

    def accumulate(self, chunk: Chunk, sums: Tensor, cut: float) -> None:
        wild, _, peaks = self._measures(chunk)
        if peaks is not None:
            peaks = peaks[:, : chunk.length // tiles.MEASURING.BLOCK_N].amax(1)
        launch(
            accumulate, len(sums) * self._programs, self.tiles.moments,
            chunk.rows, chunk.table, chunk.summary, wild, self.units, peaks, sums,
            self.batch, self.n_components, self._lines, len(sums), *chunk.sizes[:3], cut,
            WIDTH=self.tiles.width, PIECES=self.tiles.pieces,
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
        products = records.transfer(self.products, Place.of(sums.counts))
        return products.finished(sums, self.components, self.request)

    @property
    def _programs(self) -> int:
        groups = tiles.cdiv(self.n_components, self.tiles.moments.BLOCK_K)
        return self.batch * groups * self.tiles.pieces

    @property
    def _lines(self) -> int:
        return self.n_components + self.tiles.width * self.tied

    def _as_products(self, precision: str) -> Any:
        """Where the components are. On a card, a kernel expands the diagonal ones."""
        kind, model = self.components.products(self.request), self.at_hand(self.components)
        if kind is DiagonalProducts and isinstance(model.means, Tensor):
            return arranging.diagonal_products(on_device(model, self.place), precision)
        return kind.of(model).map(lambda field: cast(field, precision))

    def _measures(self, chunk: Chunk) -> tuple[Tensor | None, ...]:
        """The scratch arrays that `measure` writes, with None for those that are not needed."""
        squares = chunk.take("squares", self.batch, chunk.pitch) if self.tied else None
        if self.units is None:
            return None, squares, None
        wild = chunk.take("wild", self.batch, chunk.pitch, dtype=torch.int32)
        n_tiles = chunk.pitch // tiles.MEASURING.BLOCK_N
        return wild, squares, chunk.take("peaks", self.batch, n_tiles, self.tiles.width)

    def _pooled_moment(self, chunk: Chunk) -> Tensor:
        """The whitened rows' second moment. It is summed by tiles, to keep float32's digits."""
        white, weights = chunk.rows[:, : chunk.length], chunk.summary[:, FOREGROUND.value]
        weighted = white * weights[:, : chunk.length, None]
        left, right = (part.unflatten(1, (-1, tiles.LONG)) for part in (weighted, white))
        return matmul(left.mT, right).sum(1, dtype=torch.float64)


@triton.jit
def _is_wild(features: tensor, units: tensor) -> tensor:
    return tl.abs(features * units) >= halves.LIMIT


@triton.jit
def _tamed(features: tensor, units: tensor) -> tensor:
    return tl.where(_is_wild(features, units), 0, features * units)


@triton.jit
def measure(
    rows: tensor, units: tensor, wild: tensor, squares: tensor, peaks: tensor,
    length: tensor, pitch: tensor,
    WIDTH: constexpr, BLOCK_D: constexpr, BLOCK_N: constexpr,
) -> None:  # fmt: skip
    """Write to (B, pitch) whether a row has a wild feature, and its squared length, as asked.

    With `wild`, also write `peaks` (B, tiles, WIDTH): each tile's largest other features.
    """
    member, tile, n = tile_of(tl.program_id(0), length, BLOCK_N)
    rows += (member * pitch + n[:, None]) * WIDTH
    total = tl.zeros((BLOCK_N, BLOCK_D), rows.dtype.element_ty)
    found = tl.zeros(total.shape, tl.int32)
    for first in range(0, WIDTH, BLOCK_D):
        d = first + tl.arange(0, BLOCK_D)[None, :]
        features = tl.load(rows + d)
        total += features * features
        if wild is not None:
            beyond = _is_wild(features, tl.load(units + member * WIDTH + d))
            peak = tl.max(tl.where(beyond, 0, tl.abs(features)), axis=0, keep_dims=True)
            tl.store(peaks + (member * (pitch // BLOCK_N) + tile) * WIDTH + d, peak)
            found |= beyond.to(tl.int32)
    if wild is not None:
        tl.store(wild + member * pitch + n, tl.max(found, axis=1))
    if squares is not None:
        tl.store(squares + member * pitch + n, tl.sum(total, axis=1))


@triton.jit
def _tame_terms(
    rows: tensor, units: tensor, highs: tensor, lows: tensor, WIDTH: constexpr, BLOCK_D: constexpr
) -> tensor:
    terms = tl.zeros((rows.shape[0], highs.shape[0]), tl.float32)
    for first in range(0, WIDTH, BLOCK_D):
        d = first + tl.arange(0, BLOCK_D)
        features, unit = tl.load(rows[:, None] + d[None, :]), tl.load(units + d)[None, :]
        high, low = halves.split(_tamed(features, unit))
        others = tl.load(highs[None, :] + d[:, None]), tl.load(lows[None, :] + d[:, None])
        terms += halves.dot(high, low, others[0], others[1])
    return terms


@triton.jit
def _with_wild_terms(
    terms: tensor, rows: tensor, units: tensor, coefficients: tensor, WIDTH: constexpr
) -> tensor:
    for d in range(WIDTH):
        feature = tl.load(rows + d)
        feature = tl.where(_is_wild(feature, tl.load(units + d)), feature, 0)
        terms += feature[:, None] * tl.load(coefficients + d)[None, :]
    return terms


@triton.jit
def _wide_terms(rows: tensor, coefficients: tensor, WIDTH: constexpr, BLOCK_D: constexpr) -> tensor:
    terms = tl.zeros((rows.shape[0], coefficients.shape[0]), tl.float64)
    for first in range(0, WIDTH, BLOCK_D):
        d = first + tl.arange(0, BLOCK_D)
        features = tl.load(rows[:, None] + d[None, :])
        terms += halves.wide_dot(features, tl.load(coefficients[None, :] + d[:, None]))
    return terms


@triton.jit(do_not_specialize=["n_components", "depth"])
def score(
    rows: tensor, table: tensor, wild: tensor, squares: tensor,
    coefficients: tensor, constants: tensor, units: tensor, highs: tensor, lows: tensor,
    scales: tensor, n_components: tensor, depth: tensor, length: tensor, pitch: tensor,
    WIDTH: constexpr, FARTHEST: constexpr,
    BLOCK_D: constexpr, BLOCK_K: constexpr, BLOCK_N: constexpr,
) -> None:  # fmt: skip
    """A program takes a tile of rows and a group of components."""
    n_groups = tl.cdiv(n_components, BLOCK_K)
    member, _, n = tile_of(tl.program_id(0) // n_groups, length, BLOCK_N)
    group = tl.program_id(0) % n_groups
    k = group * BLOCK_K + tl.arange(0, BLOCK_K)
    slots = member * n_components + tl.minimum(k, n_components - 1)
    rows, coefficients = rows + (member * pitch + n) * WIDTH, coefficients + slots * WIDTH
    if units is None:
        terms = _wide_terms(rows, coefficients, WIDTH, BLOCK_D)
    else:
        units += member * WIDTH
        terms = _tame_terms(
            rows, units, highs + slots * WIDTH, lows + slots * WIDTH, WIDTH, BLOCK_D
        )
        terms *= tl.load(scales + slots)[None, :]
        if tl.max(tl.load(wild + member * pitch + n)) != 0:
            terms = _with_wild_terms(terms, rows, units, coefficients, WIDTH)
    if squares is not None:
        terms -= 0.5 * tl.load(squares + member * pitch + n)[:, None]
    scores = tl.load(constants + slots)[None, :] + bounded(terms, FARTHEST)
    table += (member * depth + k[None, :]) * pitch + n[:, None]
    tl.store(table, scores, k[None, :] < n_components)


@triton.jit
def _with_wild_rows(
    total: tensor, chunk: tl.tuple, wild: tensor, lines: tensor, d: tensor, unit: tensor,
    first: tensor, WIDTH: constexpr, BLOCK_N: constexpr,
) -> tensor:  # fmt: skip
    """Add the wild features of the tile that begins at row `first`."""
    rows, table, summary, pitch, cut = chunk
    if tl.max(tl.load(wild + first + tl.arange(0, BLOCK_N))) != 0:
        for row in range(first, first + BLOCK_N):
            if tl.load(wild + row) != 0:
                own = tl.load(rows + row * WIDTH + d, d < WIDTH, 0)
                own = tl.where(_is_wild(own, unit), own, 0)[None, :]
                total += responsibilities_of(table, summary, pitch, lines, row, cut)[:, None] * own
    return total


@triton.jit(do_not_specialize=["batch", "n_components", "n_lines", "n_stripes", "depth"])
def accumulate(
    rows: tensor, table: tensor, summary: tensor, wild: tensor, units: tensor, peaks: tensor,
    sums: tensor, batch: tensor, n_components: tensor, n_lines: tensor, n_stripes: tensor,
    depth: tensor, length: tensor, pitch: tensor, cut: tensor,
    WIDTH: constexpr, PIECES: constexpr,
    BLOCK_D: constexpr, BLOCK_K: constexpr, BLOCK_N: constexpr,
) -> None:  # fmt: skip
    """Add to sums (stripes, B, lines, WIDTH + 1) each component's features, and then its count.

    Features are scaled by their `peaks` (B, WIDTH), so that rows far narrower than any component
    keep their digits too. That is never less than their unit, and so leaves the same ones wild.
    """
    program, piece = tl.program_id(0) // PIECES, tl.program_id(0) % PIECES
    stripe, member, group = assignment(program, batch, tl.cdiv(n_components, BLOCK_K))
    k = group.to(tl.int32) * BLOCK_K + tl.arange(0, BLOCK_K)
    d = piece * BLOCK_D + tl.arange(0, BLOCK_D)
    lines = tl.minimum(k, n_components - 1)
    rows, table = rows + member * pitch * WIDTH, table + member * depth * pitch
    summary += member * LINES * pitch
    counts = tl.zeros((BLOCK_K, BLOCK_N), rows.dtype.element_ty)
    total = tl.zeros((BLOCK_K, BLOCK_D), counts.dtype)
    if units is not None:
        up, down = halves.scales(tl.load(peaks + member * WIDTH + d, d < WIDTH, 0))

    for tile in range(stripe, length // BLOCK_N, n_stripes):
        n = tile * BLOCK_N + tl.arange(0, BLOCK_N)
        responsibilities = responsibilities_of(
            table, summary, pitch, lines[:, None], n[None, :], cut
        )
        features = tl.load(rows + n[:, None] * WIDTH + d[None, :], d[None, :] < WIDTH, 0)
        counts += responsibilities
        if units is None:
            total += halves.wide_dot(responsibilities, features)
        else:
            high, low = halves.split(_tamed(features, up[None, :]))
            weight_high, weight_low, weight_down = halves.split_along(responsibilities, 1)
            total += halves.dot(weight_high, weight_low, high, low) * weight_down[:, None]

    if units is not None:
        total, chunk = total * down[None, :], (rows, table, summary, pitch, cut)
        unit, wild = tl.load(units + member * WIDTH + d, d < WIDTH, 0), wild + member * pitch
        for first in range(stripe * BLOCK_N, length, n_stripes * BLOCK_N):
            total = _with_wild_rows(total, chunk, wild, lines, d, unit, first, WIDTH, BLOCK_N)

    sums += ((stripe * batch + member) * n_lines + k) * (WIDTH + 1)
    add_to(sums[:, None] + d[None, :], total, (k < n_components)[:, None] & (d < WIDTH)[None, :])
    if piece == 0:
        add_to(sums + WIDTH, tl.sum(counts, axis=1), k < n_components)
