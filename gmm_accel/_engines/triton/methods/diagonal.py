"""Diagonal components that lie too far apart for products."""

from torch import Tensor

from .. import tiles
from ..chunk import Chunk
from ..device import launch
from ..kernels import diagonal
from .base import Centred


class Diagonal(Centred):
    def choose_tiles(self, dtype: str) -> tiles.Tiles:
        return tiles.for_diagonal(self.n_features)

    @property
    def pieces(self) -> int:
        return self.tiles.width // self.tiles.moments.BLOCK_D

    def score(self, chunk: Chunk) -> None:
        programs, tile = self.batch * self.n_components, self.tiles.scores
        stripes = tiles.n_stripes(programs, tile, chunk.length)
        launch(
            diagonal.score, stripes * programs, tile,
            chunk.rows, chunk.table, *chunk.pairs, self.means, self.own, self.addends,
            self.batch, self.n_components, self.n_factors, stripes, *chunk.sizes,
            WIDTH=self.tiles.width, FARTHEST=self.farthest,
        )  # fmt: skip

    def accumulate(self, chunk: Chunk, sums: Tensor, cut: float) -> None:
        programs = len(sums) * self.batch * self.n_components * self.pieces
        launch(
            diagonal.accumulate, programs, self.tiles.moments,
            chunk.rows, chunk.table, chunk.summary, *chunk.pairs, self.centres, sums,
            self.batch, self.n_components, len(sums), *chunk.sizes, cut,
            WIDTH=self.tiles.width, PIECES=self.pieces,
        )  # fmt: skip
