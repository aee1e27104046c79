"""Rows of a few columns, dense or diagonal, in plain arithmetic.

They are staged by column, as (S, WIDTH, pitch). In a kernel, a row is a tuple of columns. So are a
component's moments: the count, the first moment, and the second's lower triangle or diagonal.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from ..._arrays.place import Place
from ..._model.block import Block
from ..._model.components import Components
from ..._model.statistics import Request, Statistics
from . import tiles
from .chunk import Chunk, Staging, strided
from .common import LINES, NOTHING, add_to, assignment, bounded, responsibilities_of, tile_of
from .device import launch
from .method import Centred

_MOST_BYTES_IN_PLACE = 256  # of moments, which each thread keeps in 64 of its 255 registers
_MOST_TERMS = 256  # in a thread's own sum, which is in the rows' dtype


class Narrow(Centred):
    def __init__(
        self, components: Components, request: Request, place: Place, shapes: tiles.Tiles
    ) -> None:
        super().__init__(components, request, place, shapes)
        self.staging = Staging(self.n_features, tiles.LONG, by_column=True)
        self._form = {"WIDTH": self.n_features, "DENSE": self.dense}
        self.padded_count = tiles.next_power_of_2(self.n_components)

    def score(self, chunk: Chunk) -> None:
        launch(
            score, chunk.n_tiles(self.tiles.scores), self.tiles.scores,
            chunk.rows, chunk.table, self.means, self.factors, self.addends,
            self.n_components, self.n_factors, *chunk.sizes,
            **self._form, FARTHEST=self.farthest,
        )  # fmt: skip

    def accumulate(self, chunk: Chunk, sums: Tensor, cut: float) -> None:
        launch(
            accumulate, len(sums) * self.batch * self.n_components, self.tiles.moments,
            chunk.rows, chunk.table, chunk.summary, self.centres, sums,
            self.batch, self.n_components, len(sums), *chunk.sizes, cut, **self._form,
        )  # fmt: skip

    def fits_one_kernel(self, block: Block) -> bool:
        plain = self.dof is None and self.background is None and block.labels is None
        return plain and self._n_moments * self.means.element_size() <= _MOST_BYTES_IN_PLACE

    def in_one_kernel(self, block: Block, cut: float) -> Statistics:
        """A whole pass, which reads the rows where they lie and needs no chunk."""
        d, k = self.n_features, self.padded_count
        tile = tiles.for_in_place(self._n_moments * (1 + (self.dtype == "float64")))
        stripes = tiles.n_stripes(self.batch, tile, block.n_rows)
        stripes = max(stripes, tiles.cdiv(block.n_rows, _MOST_TERMS * tile.BLOCK_N))
        size = (d * d if self.dense else d) + d + 2
        sums = self.means.new_zeros((stripes, self.batch, k, size), dtype=torch.float64)
        launch(
            accumulate_in_place, stripes * self.batch, tile,
            *strided(block.rows, 3), *strided(block.weights, 2), block.n_rows,
            self.means, self.factors, self.constants, self.centres, sums,
            self.n_components, self.n_factors, self.batch, stripes,
            int(self.request.hard), cut, K=k, **self._form, FARTHEST=self.farthest,
        )  # fmt: skip
        sums = sums.sum(0)
        return self.statistics(sums[:, : self.n_components], sums[:, 0, -1])

    @property
    def _n_moments(self) -> int:
        d = self.n_features
        return self.padded_count * (1 + d + (d * (d + 1) // 2 if self.dense else d))


@triton.jit
def _offsets_from(x: tl.tuple, centre: tensor) -> tl.tuple:
    offsets = ()
    for d in tl.static_range(len(x)):
        offsets += (x[d] - tl.load(centre + d),)
    return offsets


@triton.jit
def _distance(offsets: tl.tuple, factor: tensor, DENSE: constexpr) -> tensor:
    total = tl.zeros_like(offsets[0])
    for j in tl.static_range(len(offsets)):
        white = offsets[j] * tl.load(factor + (j * len(offsets) + j if DENSE else j))
        for i in tl.static_range(j if DENSE else 0):
            white += offsets[i] * tl.load(factor + i * len(offsets) + j)
        total += white * white
    return total


@triton.jit
def _no_moments(zero: tensor, WIDTH: constexpr, DENSE: constexpr) -> tl.tuple:
    moments = ()
    for _ in tl.static_range(1 + WIDTH + (WIDTH * (WIDTH + 1) // 2 if DENSE else WIDTH)):
        moments += (zero,)
    return moments


@triton.jit
def _with_rows(
    moments: tl.tuple, offsets: tl.tuple, responsibilities: tensor, DENSE: constexpr
) -> tl.tuple:
    """The moments with these rows added. Each thread keeps its own sums until the end."""
    WIDTH: constexpr = len(offsets)
    first, second = (), ()
    for i in tl.static_range(WIDTH):
        weighted = responsibilities * offsets[i]
        first += (moments[1 + i] + weighted,)
        for j in tl.static_range(0 if DENSE else i, i + 1):
            second += (moments[1 + WIDTH + len(second)] + weighted * offsets[j],)
    return (moments[0] + responsibilities,) + first + second  # noqa: RUF005 (Triton cannot unpack)


@triton.jit
def _add_moments(sums: tensor, moments: tl.tuple, WIDTH: constexpr, DENSE: constexpr) -> None:
    """Add to one component's sums, in a single store."""
    FIRST: constexpr = WIDTH * WIDTH if DENSE else WIDTH
    place = tl.arange(0, 128)
    totals = tl.where(place == FIRST + WIDTH, tl.sum(moments[0]), 0)
    for i in tl.static_range(WIDTH):
        totals = tl.where(place == FIRST + i, tl.sum(moments[1 + i]), totals)
        if DENSE:
            for j in tl.static_range(i + 1):
                here = (place == i * WIDTH + j) | (place == j * WIDTH + i)
                totals = tl.where(here, tl.sum(moments[1 + WIDTH + i * (i + 1) // 2 + j]), totals)
        else:
            totals = tl.where(place == i, tl.sum(moments[1 + WIDTH + i]), totals)
    add_to(sums + place, totals, place <= FIRST + WIDTH)


@triton.jit
def _load(columns: tensor, pitch: tensor, WIDTH: constexpr) -> tl.tuple:
    x = ()
    for d in tl.static_range(WIDTH):
        x += (tl.load(columns + d * pitch),)
    return x


@triton.jit(do_not_specialize=["n_components", "n_factors", "depth"])
def score(
    rows: tensor, table: tensor, means: tensor, factors: tensor, constants: tensor,
    n_components: tensor, n_factors: tensor,
    depth: tensor, length: tensor, pitch: tensor, set_pitch: tensor,
    WIDTH: constexpr, DENSE: constexpr, FARTHEST: constexpr, BLOCK_N: constexpr,
) -> None:  # fmt: skip
    member, _, n = tile_of(tl.program_id(0), length, BLOCK_N)
    x = _load(rows + member * set_pitch * WIDTH + n, pitch, WIDTH)
    for k in range(n_components):
        slot, own = member * n_components + k, member * n_factors + tl.minimum(k, n_factors - 1)
        factor = factors + own * (WIDTH * WIDTH if DENSE else WIDTH)
        distances = _distance(_offsets_from(x, means + slot * WIDTH), factor, DENSE)
        scores = tl.load(constants + slot) + bounded(-0.5 * distances, FARTHEST)
        tl.store(table + (member * depth + k) * pitch + n, scores)


@triton.jit(do_not_specialize=["batch", "n_components", "n_stripes", "depth"])
def accumulate(
    rows: tensor, table: tensor, summary: tensor, centres: tensor, sums: tensor,
    batch: tensor, n_components: tensor, n_stripes: tensor,
    depth: tensor, length: tensor, pitch: tensor, set_pitch: tensor, cut: tensor,
    WIDTH: constexpr, DENSE: constexpr, BLOCK_N: constexpr,
) -> None:  # fmt: skip
    stripe, member, k = assignment(tl.program_id(0), batch, n_components)
    rows += member * set_pitch * WIDTH
    table, summary = table + member * depth * pitch, summary + member * LINES * pitch
    centres += (member * n_components + k) * WIDTH
    moments = _no_moments(tl.zeros((BLOCK_N,), rows.dtype.element_ty), WIDTH, DENSE)
    for tile in range(stripe, length // BLOCK_N, n_stripes):
        n = tile * BLOCK_N + tl.arange(0, BLOCK_N)
        offsets = _offsets_from(_load(rows + n, pitch, WIDTH), centres)
        responsibilities = responsibilities_of(table, summary, pitch, k, n, cut)
        moments = _with_rows(moments, offsets, responsibilities, DENSE)
    sums += tl.program_id(0).to(tl.int64) * (WIDTH + 2 if DENSE else 3) * WIDTH
    _add_moments(sums, moments, WIDTH, DENSE)


@triton.jit
def _normalise(scores: tl.tuple, hard: tensor, cut: tensor) -> tl.tuple:
    """The odds of each component, their total, and the log-density."""
    top, best = scores[0], tl.zeros(scores[0].shape, tl.int32)
    for k in tl.static_range(1, len(scores)):
        top, best = tl.maximum(top, scores[k]), tl.where(scores[k] > top, k, best)
    odds, total = (), tl.zeros_like(top)
    for k in tl.static_range(len(scores)):
        counted = tl.where(hard != 0, best == k, scores[k] - top >= cut)
        odds += (tl.where(counted, tl.exp(scores[k] - top), 0),)
        total += odds[k]
    return odds, total, top + tl.log(total)


@triton.jit(
    do_not_specialize=[
        "set_stride", "row_stride", "column_stride", "weight_set_stride", "weight_stride",
        "n_rows", "n_components", "n_factors", "batch", "n_stripes", "hard",
    ],
    do_not_specialize_on_alignment=["rows", "weights"],
)  # fmt: skip
def accumulate_in_place(
    rows: tensor, set_stride: tensor, row_stride: tensor, column_stride: tensor,
    weights: tensor, weight_set_stride: tensor, weight_stride: tensor, n_rows: tensor,
    means: tensor, factors: tensor, constants: tensor, centres: tensor, sums: tensor,
    n_components: tensor, n_factors: tensor, batch: tensor, n_stripes: tensor,
    hard: tensor, cut: tensor,
    K: constexpr, WIDTH: constexpr, DENSE: constexpr, FARTHEST: constexpr, BLOCK_N: constexpr,
) -> None:  # fmt: skip
    """Add to sums (stripes, B, K, size). The log-likelihood comes after the first count.

    K is a power of two, so that few variants are compiled. Those past `n_components` get no rows.
    """
    program = tl.program_id(0).to(tl.int64)
    stripe, member = program // batch, program % batch
    dtype: constexpr = means.dtype.element_ty
    MATRIX: constexpr = WIDTH * WIDTH if DENSE else WIDTH
    first, last = member * n_components, n_components - 1
    means, centres, constants = means + first * WIDTH, centres + first * WIDTH, constants + first
    factors += member * n_factors * MATRIX

    moments, log_likelihood = (), tl.zeros((BLOCK_N,), tl.float64)
    for _ in tl.static_range(K):
        moments += (_no_moments(tl.zeros((BLOCK_N,), dtype), WIDTH, DENSE),)
    for start in range(stripe * BLOCK_N, n_rows, n_stripes * BLOCK_N):
        n = tl.arange(0, BLOCK_N).to(tl.int64) + start
        weight = (n < n_rows).to(dtype)
        if weights is not None:
            given = weights + member * weight_set_stride + n * weight_stride
            weight = tl.load(given, n < n_rows, 0).to(dtype)
        x, scores, updated = (), (), ()
        for d in tl.static_range(WIDTH):
            column = rows + member * set_stride + d * column_stride.to(tl.int64)
            x += (tl.load(column + n * row_stride, weight > 0, 0).to(dtype),)
        for k in tl.static_range(K):
            factor = factors + tl.minimum(k, n_factors - 1) * MATRIX
            offsets = _offsets_from(x, means + tl.minimum(k, last) * WIDTH)
            distances = _distance(offsets, factor, DENSE)
            constant = tl.load(constants + k, k <= last, NOTHING)
            scores += (constant + bounded(-0.5 * distances, FARTHEST),)
        odds, total, log_density = _normalise(scores, hard, cut)
        log_likelihood += (weight * log_density).to(tl.float64)
        for k in tl.static_range(K):
            offsets = _offsets_from(x, centres + tl.minimum(k, last) * WIDTH)
            updated += (_with_rows(moments[k], offsets, odds[k] * (weight / total), DENSE),)
        moments = updated

    SIZE: constexpr = MATRIX + WIDTH + 2
    for k in tl.static_range(K):
        _add_moments(sums + (program * K + k) * SIZE, moments[k], WIDTH, DENSE)
    tl.store(sums + (program * K + 1) * SIZE - 1, tl.sum(log_likelihood))
