"""Dense components on tensor cores.

Which kernels suit a pass depends on values, which the host must not wait for. So all are launched,
and flags on the device turn off those that have nothing to do:

    few pairs count      the screen lists them, and they are scored and summed centred
    many do              the rows are split once for all components near the origin, and the others
                         are scored centred; every pair is summed
"""

from functools import cached_property

from torch import Tensor

from ...._arrays.place import Array, dtype_of, namespace
from ...._arrays.records import Record
from ...._model.statistics import Statistics
from .. import device, tiles
from ..chunk import Chunk, Pairs, Screening
from ..device import launch
from ..kernels import dense
from .base import Centred
from .halves import split, unit_for
from .shared_origin import AroundOrigin, SharedOrigin

_FEWEST_HELD = 4  # components, for splitting the rows once to repay its arranging
_FEWEST_SCREENED = 16  # components, for one pair a row to be few
# In prototypes on an H200, a listed pair cost as much as eight others, and the screen a seventh.
_FEW_PAIRS = 1 / 12


class _Arranged(Record):
    lower: Array  # the transposed factors, in float32 divided by the units
    units: Array = None
    # Where the rows are split once.
    around: AroundOrigin | None = None
    everyone: Array = None  # (B,) ones
    far: Array = None  # bounds that turn on only the components that must be centred


class Dense(Centred):
    def choose_tiles(self, dtype: str) -> tiles.Tiles:
        return tiles.for_dense(self.n_features, dtype, device.shared_bytes(self.place.device))

    @property
    def pieces(self) -> int:
        side = self.tiles.width // self.tiles.moments.BLOCK_D
        return side * (side + 1) // 2

    def arranged(self, means: Array, factors: Array, addends: Array) -> _Arranged:
        xp = namespace(factors)
        if dtype_of(factors) == "float64":
            return _Arranged(lower=factors.mT)
        units = unit_for(xp.max(abs(factors), axis=-1))
        own = _Arranged(lower=(factors / units[..., None]).mT, units=units)
        if not self.holds:
            return own
        around = AroundOrigin.of(means, factors)
        everyone = xp.ones_like(around.far[:, 0])
        return own.replace(around=around, everyone=everyone, far=_bounds_for(around.far))

    @property
    def holds(self) -> bool:
        is_narrow = dtype_of(self.components.means) == "float32"
        suited = is_narrow and self.tiles.width <= tiles.WIDEST_HELD
        return suited and self.n_components >= _FEWEST_HELD and not self.request.sparse

    @property
    def can_screen(self) -> bool:
        """Under a Student's tails nearly every pair counts."""
        return self.holds and self.n_components >= _FEWEST_SCREENED and self.dof is None

    def probe(self, chunk: Chunk, margin: float) -> Screening:
        """Whether to screen each member, from a chunk that holds a sample of the rows."""
        bounds = self._shared_origin.screen(chunk, self.own.everyone, margin).bounds
        assert bounds is not None
        n_pairs = (bounds[..., 1] - bounds[..., 0]).sum(1)
        n_rows = (chunk.weights[:, : chunk.length] > 0).sum(1)
        on = (n_pairs <= _FEW_PAIRS * self.n_components * n_rows).int()
        off = (1 - on)[:, None].expand(-1, self.n_components)
        unlisted, far = (Pairs(bounds=_bounds_for(k)) for k in (off, off * self.own.around.far))
        return Screening(margin, on, 1 - on, unlisted, far)

    def score(self, chunk: Chunk) -> None:
        if screening := chunk.screening:
            chunk.pairs = self._shared_origin.screen(chunk, screening.on, screening.margin)
            self._score(chunk, chunk.pairs)
            self._shared_origin.score(chunk, screening.off)
            self._score(chunk, screening.far)
        elif self.holds:
            self._shared_origin.score(chunk, self.own.everyone)
            self._score(chunk, Pairs(bounds=self.own.far))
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
            self.batch, self.n_components, self.n_factors, stripes, *chunk.sizes,
            WIDTH=self.tiles.width, FARTHEST=self.farthest,
        )  # fmt: skip

    @cached_property
    def _lower(self) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """The transposed factors; in float32, their high and low halves, and their units."""
        own = self.own
        return (own.lower, None, None) if own.units is None else (*split(own.lower), own.units)

    @cached_property
    def _shared_origin(self) -> SharedOrigin:
        return SharedOrigin(self.own.around, self.addends, self.farthest)


def _bounds_for(on: Array) -> Array:
    """Those of `Pairs` that give all rows to the components (B, K) that are on, and no others."""
    return namespace(on).stack([on, on], axis=-1)
