"""Dense components on tensor cores.

Which kernels suit a pass depends on values, which the host must not wait for. So all are launched,
and flags on the device turn off those that have nothing to do:

    few pairs count      the screen lists them, and they are scored and summed centred
    many do              the rows are split once for all components near the origin, and the others
                         are scored centred; every pair is summed
"""

from functools import cached_property

import torch
from torch import Tensor

from ...._arrays.place import dtype_of
from ...._core.statistics import Statistics
from .. import device, tiles
from ..chunk import Chunk, Pairs, Screening
from ..device import launch
from ..kernels import dense
from .base import Centred
from .halves import split, unit_for
from .shared_origin import SharedOrigin

_FEWEST_HELD = 4  # components, for splitting the rows once to repay its arranging
_FEWEST_SCREENED = 16  # components, for one pair a row to be few
# In prototypes on an H200, a listed pair cost as much as eight others, and the screen a seventh.
_FEW_PAIRS = 1 / 12


class Dense(Centred):
    def choose_tiles(self, dtype: str) -> tiles.Tiles:
        return tiles.for_dense(self.n_features, dtype, device.shared_bytes(self.place.device))

    @property
    def pieces(self) -> int:
        side = self.tiles.width // self.tiles.moments.BLOCK_D
        return side * (side + 1) // 2

    @property
    def holds(self) -> bool:
        suited = dtype_of(self.means) == "float32" and self.tiles.width <= tiles.WIDEST_HELD
        return suited and self.n_components >= _FEWEST_HELD and not self.request.sparse

    @property
    def can_screen(self) -> bool:
        """Under a Student's tails nearly every pair counts."""
        return self.holds and self.n_components >= _FEWEST_SCREENED and self.dof is None

    def probe(self, chunk: Chunk, margin: float) -> Screening:
        """Whether to screen each member, from a chunk that holds a sample of the rows."""
        bounds = self._shared_origin.screen(chunk, self._everyone, margin).bounds
        assert bounds is not None
        n_pairs = (bounds[..., 1] - bounds[..., 0]).sum(1)
        n_rows = (chunk.weights[:, : chunk.length] > 0).sum(1)
        on = (n_pairs <= _FEW_PAIRS * self.n_components * n_rows).int()
        off = (1 - on)[:, None].expand(-1, self.n_components)
        return Screening(
            margin, on, 1 - on, _switched(off), _switched(off * self._shared_origin.far)
        )

    def score(self, chunk: Chunk) -> None:
        if screening := chunk.screening:
            chunk.pairs = self._shared_origin.screen(chunk, screening.on, screening.margin)
            self._score(chunk, chunk.pairs)
            self._shared_origin.score(chunk, screening.off)
            self._score(chunk, screening.far)
        elif self.holds:
            self._shared_origin.score(chunk, self._everyone)
            self._score(chunk, self._far)
        else:
            self._score(chunk, chunk.pairs)

    def accumulate(self, chunk: Chunk, sums: Tensor, cut: float) -> None:
        programs = len(sums) * self.batch * self.n_components * self.pieces
        for pairs in (chunk.pairs, *([chunk.screening.unlisted] if chunk.screening else [])):
            launch(
                dense.accumulate, programs, self.tiles.moments,
                chunk.rows, chunk.table, chunk.summary, *pairs, self.centres, sums,
                self.batch, self.n_components, len(sums), *chunk.sizes, cut,
                WIDTH=self.tiles.width, PIECES=self.pieces,
            )  # fmt: skip

    def statistics(self, sums: Tensor, log_likelihood: Tensor) -> Statistics:
        lopsided = super().statistics(sums, log_likelihood)
        second = (lopsided.second + lopsided.second.mT).mul_(0.5)
        # Views would keep all the sums alive beside it.
        counts, first = lopsided.counts.clone(), lopsided.first.clone()
        return lopsided.replace(counts=counts, first=first, second=second)

    def _score(self, chunk: Chunk, pairs: Pairs) -> None:
        programs, tile = self.batch * self.n_components, self.tiles.scores
        stripes = tiles.n_stripes(programs, tile, chunk.length)
        launch(
            dense.score, stripes * programs, tile,
            chunk.rows, chunk.table, *pairs, self.means, *self._lower, self.addends,
            self.batch, self.n_components, self.factors.shape[1], stripes, *chunk.sizes,
            WIDTH=self.tiles.width, FARTHEST=self.farthest,
        )  # fmt: skip

    @cached_property
    def _lower(self) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """The transposed factors; in float32, their high and low halves, and their units."""
        if dtype_of(self.factors) == "float64":
            return self.factors.mT.contiguous(), None, None
        units = unit_for(self.factors.abs().amax(-1))
        return *split((self.factors / units[..., None]).mT), units

    @cached_property
    def _shared_origin(self) -> SharedOrigin:
        return SharedOrigin(self.means, self.factors, self.addends, self.farthest)

    @cached_property
    def _everyone(self) -> Tensor:
        return self.means.new_ones(self.batch, dtype=torch.int32)

    @cached_property
    def _far(self) -> Pairs:
        return _switched(self._shared_origin.far.int())


def _switched(on: Tensor) -> Pairs:
    """All rows for the components (B, K) that are on, and none for the others."""
    return Pairs(bounds=on[..., None].expand(-1, -1, 2).contiguous())
