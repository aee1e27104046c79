"""Dense float32 components, arranged for rows that are split once, around one origin."""

import torch
from torch import Tensor

from .. import device, tiles
from ..chunk import Chunk, Pairs
from ..device import launch
from ..kernels import screen
from .halves import TINY, power_of_two, split, unit_for

# Whitening a mean's offset from the origin adds terms of up to this size, in deviations. Beyond
# that, their rounding would show in the scores, and the component is centred on its own mean.
_NEAR = 16.0
# So is one whose columns' scales differ from the usual ones by more than halves have room for.
_IMBALANCE = 2.0**10
_SUM_ERROR = 2.0**-16  # of a float32 sum of 128 products, relative to the sum of their sizes
_SAFETY = 1.0  # added to a margin, for the rounding of the scores themselves
_SELECT = tiles.Tile(1024)


class SharedOrigin:
    def __init__(self, means: Tensor, factors: Tensor, addends: Tensor, farthest: float) -> None:
        """Means (B, K, W) and upper triangular factors (B, K or 1, W, W), padded with zeros."""
        self._counts = means.shape[1], factors.shape[1]
        self._constants = {"WIDTH": means.shape[2], "FARTHEST": farthest}
        self.tile = tiles.for_shared_origin(means.shape[2], device.shared_bytes(means.device))

        # A median, and a geometric mean, so that one odd component is the only one to suffer.
        origins = means.sort(dim=1).values[:, means.shape[1] // 2].contiguous()
        sizes, offsets = factors.abs(), (means - origins[:, None])[..., None]
        peaks = sizes.amax(-1).clamp_min(TINY)
        units = power_of_two(peaks.log().mean(1).exp())
        least, most = (peaks / units[:, None]).aminmax(dim=-1)
        scales = unit_for(most)
        halves = split((factors / units[:, None, :, None] / scales[..., None, None]).mT)

        shifts, extents = (offsets * factors).sum(-2), (offsets.abs() * sizes).sum(-2)
        self.far = ~((extents.amax(-1) <= _NEAR) & (most <= _IMBALANCE * least))  # (B, K)
        gains = _norm_bound(sizes / units[:, None, :, None])
        slacks = _SUM_ERROR * torch.linalg.vector_norm(extents, dim=-1)
        self._model = origins, units, *halves, scales, shifts, gains, slacks, addends

    def score(self, chunk: Chunk, wanted: Tensor, floors: Tensor | None = None) -> None:
        launch(
            screen.score, chunk.n_tiles(self.tile), self.tile,
            chunk.rows, chunk.table, floors, wanted, *self._model, *self._counts, *chunk.sizes,
            **self._constants,
        )  # fmt: skip

    def screen(self, chunk: Chunk, wanted: Tensor, margin: float) -> Pairs:
        """Fill the table with upper bounds, and list the pairs that may be near a row's best."""
        floors, (n_components, _) = chunk.take("floors", chunk.batch, chunk.pitch), self._counts
        cells = chunk.take("cells", *chunk.table.shape, dtype=torch.int32)
        bounds = chunk.take("bounds", chunk.batch, n_components, 2, dtype=torch.int32)
        self.score(chunk, wanted, floors)
        launch(
            screen.select, chunk.batch * n_components, _SELECT,
            chunk.table, floors, chunk.weights, chunk.labels, wanted, cells, bounds,
            n_components, *chunk.sizes, margin + _SAFETY,
        )  # fmt: skip
        return Pairs(cells, bounds)


def _norm_bound(sizes: Tensor) -> Tensor:
    """An upper bound on the spectral norm of matrices with no negative entry."""
    schur = sizes.sum(-1).amax(-1).sqrt() * sizes.sum(-2).amax(-1).sqrt()
    return torch.minimum(schur, torch.linalg.vector_norm(sizes, dim=(-2, -1)))
