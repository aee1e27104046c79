"""Dense float32 components, arranged for rows that are split once, around one origin."""

import torch
from torch import Tensor

from ...._arrays.linalg import at_least
from ...._arrays.place import Array, namespace
from ...._arrays.records import Record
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


class AroundOrigin(Record):
    """The components as `kernels.screen` takes them, but with the factors not yet split."""

    origins: Array  # (B, W)
    units: Array  # (B, W): what each column of the rows is multiplied by
    factors: Array  # (B, K or 1, W, W): transposed, and divided by the units and the scales
    scales: Array  # (B, K or 1)
    shifts: Array  # (B, K, W): the whitened means
    gains: Array  # (B, K or 1): by how much whitening can lengthen a row's error
    slacks: Array  # (B, K): the rounding of the shifts
    far: Array  # (B, K): one where the component must be centred on its own mean

    @staticmethod
    def of(means: Array, factors: Array) -> "AroundOrigin":
        """From padded means (B, K, W) and upper triangular factors (B, K or 1, W, W)."""
        xp = namespace(means)
        # A median, and a geometric mean, so that one odd component is the only one to suffer.
        origins = xp.sort(means, axis=1)[:, means.shape[1] // 2]
        sizes, offsets = abs(factors), (means - origins[:, None])[..., None]
        peaks = at_least(xp.max(sizes, axis=-1), TINY)
        units = power_of_two(xp.exp(xp.mean(xp.log(peaks), axis=1)))
        relative = peaks / units[:, None]
        least, most = xp.min(relative, axis=-1), xp.max(relative, axis=-1)
        scales, in_units = unit_for(most), factors / units[:, None, :, None]
        extents = xp.sum(abs(offsets) * sizes, axis=-2)
        is_near = (xp.max(extents, axis=-1) <= _NEAR) & (most <= _IMBALANCE * least)
        return AroundOrigin(
            origins=origins,
            units=units,
            factors=(in_units / scales[..., None, None]).mT,
            scales=scales,
            shifts=xp.sum(offsets * factors, axis=-2),
            gains=_norm_bound(abs(in_units)),
            slacks=_SUM_ERROR * xp.linalg.vector_norm(extents, axis=-1),
            far=xp.astype(~is_near, xp.int32),
        )


class SharedOrigin:
    """The kernels that score rows around one origin."""

    def __init__(self, model: AroundOrigin, addends: Tensor, farthest: float) -> None:
        _, n_components, width = model.shifts.shape
        self._counts = n_components, model.factors.shape[1]
        self._constants = {"WIDTH": width, "FARTHEST": farthest}
        self._width, self._shared = width, device.shared_bytes(addends.device)
        self._model = (
            model.origins, model.units, *split(model.factors), model.scales,
            model.shifts, model.gains, model.slacks, addends,
        )  # fmt: skip

    def score(self, chunk: Chunk, wanted: Tensor, floors: Tensor | None = None) -> None:
        tile = tiles.for_shared_origin(self._width, self._shared, is_exact=floors is None)
        launch(
            screen.score, chunk.n_tiles(tile), tile,
            chunk.rows, chunk.table, floors, wanted, *self._model, *self._counts, *chunk.sizes,
            **self._constants,
        )  # fmt: skip

    def screen(self, chunk: Chunk, wanted: Tensor, margin: float) -> Pairs:
        """Fill the table with upper bounds, and list the pairs that may be near a row's best."""
        floors, (n_components, _) = chunk.take("floors", chunk.batch, chunk.pitch), self._counts
        cells = chunk.take("cells", *chunk.table.shape, dtype=torch.int32)
        bounds = chunk.take("bounds", chunk.batch, n_components, 2, dtype=torch.int32)
        self.score(chunk, wanted, floors)
        programs = chunk.batch * n_components
        segments = tiles.n_segments(programs, chunk.length)
        counts = chunk.take("counts", programs, screen.MOST_SEGMENTS.value, dtype=torch.int32)
        for writes in range(segments == 1, 2):  # a later segment must know where its list begins
            launch(
                screen.select, programs * segments, tiles.SELECTING,
                chunk.table, floors, chunk.weights, chunk.labels, wanted, counts, cells, bounds,
                n_components, segments, writes, *chunk.sizes, margin + _SAFETY,
            )  # fmt: skip
        return Pairs(cells, bounds)


def _norm_bound(sizes: Array) -> Array:
    """An upper bound on the spectral norm of matrices with no negative entry."""
    xp = namespace(sizes)
    by_row, by_column = (xp.max(xp.sum(sizes, axis=axis), axis=-1) for axis in (-1, -2))
    frobenius = xp.sqrt(xp.sum(sizes * sizes, axis=(-2, -1)))
    return xp.minimum(xp.sqrt(by_row) * xp.sqrt(by_column), frobenius)
