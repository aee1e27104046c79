"""Rows of a few columns, dense or diagonal."""

import torch
from torch import Tensor

from ...._arrays.place import Place, dtype_of
from ...._model.block import Block
from ...._model.components import Components
from ...._model.statistics import Request, Statistics
from .. import tiles
from ..chunk import Chunk, Staging, strided
from ..device import launch
from ..kernels import in_place, narrow
from .base import Centred

_MOST_BYTES_IN_PLACE = 256  # of moments, which each thread keeps in 64 of its 255 registers
_MOST_TERMS = 256  # in a thread's own sum, which is in the rows' dtype


class Narrow(Centred):
    def __init__(self, components: Components, request: Request, place: Place) -> None:
        super().__init__(components, request, place)
        self.staging = Staging(self.n_features, tiles.LONG, by_column=True)
        self._form = {"WIDTH": self.n_features, "DENSE": self.dense}

    def choose_tiles(self, dtype: str) -> tiles.Tiles:
        return tiles.for_narrow(self.n_features, dtype)

    def score(self, chunk: Chunk) -> None:
        launch(
            narrow.score, chunk.n_tiles(self.tiles.scores), self.tiles.scores,
            chunk.rows, chunk.table, self.means, self.own, self.addends,
            self.n_components, self.n_factors, *chunk.sizes,
            **self._form, FARTHEST=self.farthest,
        )  # fmt: skip

    def accumulate(self, chunk: Chunk, sums: Tensor, cut: float) -> None:
        launch(
            narrow.accumulate, len(sums) * self.batch * self.n_components, self.tiles.moments,
            chunk.rows, chunk.table, chunk.summary, self.centres, sums,
            self.batch, self.n_components, len(sums), *chunk.sizes, cut, **self._form,
        )  # fmt: skip

    def fits_one_kernel(self, block: Block) -> bool:
        plain = self.dof is None and self.background is None and block.labels is None
        return plain and self._n_moments * self.means.element_size() <= _MOST_BYTES_IN_PLACE

    def in_one_kernel(self, block: Block, cut: float) -> Statistics:
        d, k = self.n_features, self.padded_count
        tile = tiles.for_in_place(self._n_moments * (1 + (dtype_of(self.means) == "float64")))
        stripes = tiles.n_stripes(self.batch, tile, block.n_rows)
        stripes = max(stripes, tiles.cdiv(block.n_rows, _MOST_TERMS * tile.BLOCK_N))
        size = (d * d if self.dense else d) + d + 2
        sums = self.means.new_zeros((stripes, self.batch, k, size), dtype=torch.float64)
        launch(
            in_place.accumulate, stripes * self.batch, tile,
            *strided(block.rows, 3), *strided(block.weights, 2), block.n_rows,
            self.means, self.own, self.constants, self.centres, sums,
            self.n_components, self.n_factors, self.batch, stripes,
            int(self.request.hard), cut, K=k, **self._form, FARTHEST=self.farthest,
        )  # fmt: skip
        sums = sums.sum(0)
        return self.statistics(sums[:, : self.n_components], sums[:, 0, -1])

    @property
    def padded_count(self) -> int:
        return tiles.next_power_of_2(self.n_components)

    @property
    def _n_moments(self) -> int:
        d = self.n_features
        return self.padded_count * (1 + d + (d * (d + 1) // 2 if self.dense else d))
