"""The scratch memory for a chunk of rows, and staging rows into it."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ..._arrays.place import dtype_of
from ..._model.block import NO_CANDIDATE, Block
from ..._model.components import FARTHEST
from . import tiles
from .device import Scratch, launch
from .kernels import staging
from .kernels.normalising import LINES
from .tiles import cdiv, round_up

_SCRATCH_BYTES = 2**28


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
    """Which rows each component takes, as `kernels.pairs` describes. By default, all."""

    cells: Tensor | None = None
    bounds: Tensor | None = None


class Screening(NamedTuple):
    """The device's choice, for each member, of whether to screen its pairs."""

    margin: float
    on: Tensor  # (B,)
    off: Tensor  # (B,)
    unlisted: Pairs  # all those of the members that are not screened
    far: Pairs  # and of these, the ones whose component must be centred


class Chunk:
    """The arrays that `kernels` describes, for as many of a block's rows as fit at once."""

    screening: Screening | None

    def __init__(
        self, block: Block, form: Staging, like: Tensor, depth: int, scratch: Scratch,
        fewest: int = 1,
    ) -> None:  # fmt: skip
        """`like` has the batch's length, and the dtype and device to work in.

        The block takes at least the `fewest` chunks.
        """
        self.form, self.depth, self._like, self._scratch = form, depth, like, scratch
        self._taken: dict[str, Tensor] = {}
        self.batch, self.dtype = len(like), dtype_of(like)
        self.n_sets = len(block.rows) if form.origins is None else self.batch
        each = self.batch * (depth + LINES.value + form.spare) + self.n_sets * (form.width + 2)
        n_chunks = max(cdiv(block.n_rows * each * like.element_size(), _SCRATCH_BYTES), fewest)
        self.pitch = self.length = pitch = round_up(cdiv(block.n_rows, n_chunks), form.multiple)
        self.set_pitch = pitch * (self.n_sets > 1)
        self.pairs, self.screening = Pairs(), None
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
        """Hold these rows, which are no more than the pitch."""
        form, tile = self.form, tiles.for_staging(self.form.width, self.form.multiple)
        self.length = round_up(block.n_rows, form.multiple)
        *rows, column_stride = strided(block.rows, 3)
        launch(
            staging.stage, self.n_sets * self.length // tile.BLOCK_N, tile,
            *rows, None if column_stride == 1 else column_stride,
            *strided(block.weights, 2), *strided(block.labels, 2),
            *block.rows.shape[1:], form.origins,
            self.rows, self.weights, self.labels, self.length, self.pitch,
            WIDTH=form.width, PARTS=form.parts, BY_COLUMN=form.by_column,
            BOUND=100 * FARTHEST[self.dtype] ** 0.5,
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
        """Give all other pairs no chance."""
        self.pairs = pairs
        self.table.fill_(-torch.inf)


def strided(field: Tensor | None, n_axes: int) -> tuple:
    """A block's field and its strides. One data set serves every member."""
    if field is None:
        return None, *[0] * n_axes
    return field, field.stride(0) * (len(field) > 1), *field.stride()[1:]
