"""The scratch memory for a chunk of rows, and the kernel that copies rows into it."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from ..._arrays.place import dtype_of
from ..._model.block import NO_CANDIDATE, Block
from ..._model.products import LARGEST_OFFSET
from . import tiles
from .common import LINES, tile_of
from .device import Scratch, launch
from .tiles import cdiv, round_up

_SCRATCH_BYTES = 2**28  # for one chunk


@dataclass(frozen=True)
class Staging:
    """The form in which a method wants its rows."""

    width: int
    multiple: int = tiles.SHORT  # of rows
    by_column: bool = False
    origins: Tensor | None = None  # (B, D): each member wants features around its own
    parts: int = 1  # of [z, z², 1]
    spare: int = 0  # numbers that the method will take from the scratch for each row of a member


class Pairs(NamedTuple):
    """Which rows each component takes, as `common.py` describes. By default, all."""

    cells: Tensor | None = None
    bounds: Tensor | None = None


class Screening(NamedTuple):
    """The device's choice, for each member, of whether to screen its pairs."""

    margin: float
    on: Tensor  # (B,)
    off: Tensor  # (B,)
    unlisted: Pairs  # all pairs of the members that are not screened
    far: Pairs  # of these, the ones whose component must be centred


class Chunk:
    """The arrays that `common.py` describes, for as many of a block's rows as fit at once."""

    def __init__(
        self, block: Block, form: Staging, like: Tensor, depth: int, scratch: Scratch,
        fewest: int = 1,
    ) -> None:  # fmt: skip
        """`like` has the batch's length, and the dtype and device to work in.

        `depth` is the table's number of lines. The block is cut into at least `fewest` chunks.
        """
        self.form, self.depth, self._like, self._scratch = form, depth, like, scratch
        self._taken: dict[str, Tensor] = {}
        self.batch, self.dtype = len(like), dtype_of(like)
        self.n_sets = len(block.rows) if form.origins is None else self.batch
        each = self.batch * (depth + LINES.value + form.spare) + self.n_sets * (form.width + 2)
        n_chunks = max(cdiv(block.n_rows * each * like.element_size(), _SCRATCH_BYTES), fewest)
        self.pitch = self.length = pitch = round_up(cdiv(block.n_rows, n_chunks), form.multiple)
        self.set_pitch = pitch * (self.n_sets > 1)
        self.pairs = Pairs()
        self.screening: Screening | None = None
        self.rows = self.take("rows", self.n_sets, pitch, form.width)
        self.weights = self.take("weights", self.n_sets, pitch)
        self.labels = self.take("labels", self.n_sets, pitch, dtype=torch.int32)
        self.table = self.take("table", self.batch, depth, pitch)
        self.summary = self.take("summary", self.batch, LINES.value, pitch)

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        """In the order in which kernels take them."""
        return self.depth, self.length, self.pitch, self.set_pitch

    def take(self, name: str, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
        """Scratch memory, which is the same whenever this chunk is asked for that name."""
        if name not in self._taken:
            like = self._like
            self._taken[name] = self._scratch.take(name, shape, dtype or like.dtype, like.device)
        return self._taken[name]

    def zeros(self, name: str, *shape: int) -> Tensor:
        return self.take(name, *shape, dtype=torch.float64).zero_()

    def n_tiles(self, tile: tiles.Tile) -> int:
        """Tiles of rows, over all members."""
        return self.batch * self.length // tile.BLOCK_N

    def stage(self, block: Block) -> None:
        """Copy these rows in. There must be no more of them than the pitch."""
        form, tile = self.form, tiles.for_staging(self.form.width, self.form.multiple)
        self.length = round_up(block.n_rows, form.multiple)
        *rows, column_stride = strided(block.rows, 3)
        launch(
            stage, self.n_sets * self.length // tile.BLOCK_N, tile,
            *rows, None if column_stride == 1 else column_stride,
            *strided(block.weights, 2), *strided(block.labels, 2),
            *block.rows.shape[1:], form.origins,
            self.rows, self.weights, self.labels, self.length, self.pitch,
            WIDTH=form.width, PARTS=form.parts, BY_COLUMN=form.by_column,
            BOUND=LARGEST_OFFSET[self.dtype],
        )  # fmt: skip

    def by_component(self, candidates: Tensor, n_components: int) -> Pairs:
        """Each row's candidates (rows, C), listed by component in memory of their own."""
        owners = self.take("owners", candidates.shape[1], self.pitch, dtype=torch.int32)
        owners.fill_(NO_CANDIDATE)[:, : len(candidates)] = candidates.mT
        owners, cells = owners.flatten().sort(stable=True)
        each = torch.arange(n_components + 1, dtype=owners.dtype, device=owners.device)
        edges = torch.searchsorted(owners, each, out_int32=True)
        return Pairs(cells.int(), torch.stack([edges[:-1], edges[1:]], dim=1))

    def admit_only(self, pairs: Pairs) -> None:
        """Give all other pairs a score of minus infinity."""
        self.pairs = pairs
        self.table.fill_(-torch.inf)


def strided(field: Tensor | None, n_axes: int) -> tuple:
    """A block's field and its strides. One data set serves every member."""
    if field is None:
        return None, *[0] * n_axes
    return field, field.stride(0) * (len(field) > 1), *field.stride()[1:]


@triton.jit
def _features(
    x: tensor, real: tensor, part: tensor, origin: tensor, PARTS: constexpr, BOUND: constexpr
) -> tensor:
    """z, z² or 1, as `Products.features` gives them."""
    z = x - origin
    z = tl.where(tl.abs(z) > BOUND, BOUND, z)
    if PARTS == 3:
        real &= z == z
    return tl.where(real, tl.where(part == 0, z, tl.where(part == 1, z * z, 1)), 0)


@triton.jit(
    do_not_specialize=[
        "set_stride", "row_stride", "column_stride", "weight_set_stride", "weight_stride",
        "label_set_stride", "label_stride", "n_rows", "n_features",
    ],
    do_not_specialize_on_alignment=["given", "given_weights", "given_labels"],
)  # fmt: skip
def stage(
    given: tensor, set_stride: tensor, row_stride: tensor, column_stride: tensor,
    given_weights: tensor, weight_set_stride: tensor, weight_stride: tensor,
    given_labels: tensor, label_set_stride: tensor, label_stride: tensor,
    n_rows: tensor, n_features: tensor, origins: tensor,
    rows: tensor, weights: tensor, labels: tensor, length: tensor, pitch: tensor,
    WIDTH: constexpr, PARTS: constexpr, BY_COLUMN: constexpr, BOUND: constexpr,
    BLOCK_D: constexpr, BLOCK_N: constexpr,
) -> None:  # fmt: skip
    """Copy rows of any dtype and strides into the chunk, with their weights and labels.

    With `origins`, a row becomes the first PARTS of [z, z², 1], for z = x − origin.
    A `column_stride` of None stands for one.
    """
    member, _, n = tile_of(tl.program_id(0), length, BLOCK_N)
    dtype: constexpr = rows.dtype.element_ty

    weight, label = (n < n_rows).to(dtype), tl.full((BLOCK_N,), -1, tl.int32)
    if given_weights is not None:
        given_weights += member * weight_set_stride + n * weight_stride
        weight = tl.load(given_weights, n < n_rows, 0).to(dtype)
    if given_labels is not None:
        given_labels += member * label_set_stride + n * label_stride
        label = tl.where(weight > 0, tl.load(given_labels, weight > 0, 0).to(tl.int32), label)
    tl.store(weights + member * pitch + n, weight)
    tl.store(labels + member * pitch + n, label)

    given += member * set_stride + n[:, None] * row_stride
    rows += member * pitch * WIDTH + n[:, None] * (1 if BY_COLUMN else WIDTH)
    for first in range(0, WIDTH, BLOCK_D):
        d = (first + tl.arange(0, BLOCK_D))[None, :]
        column, inside = d % n_features if PARTS > 1 else d, d < PARTS * n_features
        real = inside & (weight[:, None] > 0)  # a row of weight zero may hold anything
        places = column if column_stride is None else column.to(tl.int64) * column_stride
        x = tl.load(given + places, real, 0).to(dtype)
        if origins is not None:
            origin = tl.load(origins + member * n_features + column, inside, 0)
            x = _features(x, real, d // n_features, origin, PARTS, BOUND)
        tl.store(rows + (d * pitch if BY_COLUMN else d), x, d < WIDTH)
