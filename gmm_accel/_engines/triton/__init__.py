"""The triton engine: fused kernels on chunks of rows, with scratch memory of a fixed size."""

from ..._arrays import records
from ..._arrays.place import Array, Place, dtype_of
from ..._model.block import Block
from ..._model.components import FITTING_CUT, SCORING_CUT, Components, Top, Wanted
from ..._model.families.gaussian import GaussianComponents
from ..._model.families.student import StudentComponents
from ..._model.statistics import Precision, Request, Statistics
from .device import Scratch, current
from .methods import choose_method
from .methods.dense import Dense
from .methods.narrow import Narrow
from .methods.products import ByProducts
from .sweep import Sweep
from .tiles import next_power_of_2

# Rows × components × columns², at which a pass takes an H100 a millisecond or so. A shorter one
# would not repay the launches of the screen.
_SCREENED_WORK = 2.0**34

# Each works beside a background, and with weights and labels.
_KERNELS = {
    (GaussianComponents, "exact"),
    (GaussianComponents, "missing"),
    (StudentComponents, "exact"),
}
_SPARSE_KERNELS = {(GaussianComponents, "exact")}


class Triton:
    name = "triton"

    def __init__(self, screened_work: float = _SCREENED_WORK, fewest_chunks: int = 1) -> None:
        """With other values than these, a few rows take the branches that many would."""
        self.screened_work, self.fewest_chunks = screened_work, fewest_chunks
        self.scratch = Scratch()

    def supports(self, components: Components, request: Request) -> bool:
        kernels = _SPARSE_KERNELS if request.sparse else _KERNELS
        return (type(components), request.observation) in kernels

    def prepare(self, components: Components, request: Request, place: Place) -> "TritonPass":
        return TritonPass(self, components, request, place)


class TritonPass:
    def __init__(
        self, engine: Triton, components: Components, request: Request, place: Place
    ) -> None:
        self.engine, self.place, self.hard = engine, place, request.hard
        self.parameter_place, self.dtype = Place.of(components.means), dtype_of(components.means)
        with current(place):
            self.method = choose_method(components, request, place)

    def accumulate(self, block: Block) -> Statistics:
        method, cut = self.method, FITTING_CUT[self.dtype]
        with current(self.place):
            block = block.map(method.place.put).replace(memo=block.memo)
            if isinstance(method, Narrow) and method.fits_one_kernel(block):
                sums = method.in_one_kernel(block, cut)
            else:
                sums = self._sweep(block, None, self.hard, cut).accumulate()
            return method.finished(records.transfer(sums, self.parameter_place))

    def score(self, block: Block, wanted: Wanted) -> Array:
        result, method = self._empty_result(block.n_rows, wanted), self.method
        with current(self.place):
            block, target = records.apply(method.place.put, (block.replace(weights=None), result))
            sweep = self._sweep(block, wanted, wanted == "labels", SCORING_CUT[self.dtype])
            if isinstance(wanted, str):
                sweep.score(wanted, target)
            else:
                sweep.rank(target.indices, target.responsibilities, target.log_density)
        return result

    @property
    def precision(self) -> Precision:
        if not isinstance(self.method, ByProducts):
            return "centred"
        return "float32" if self.method.dtype == "float32" else "float64"

    def screens(self, block: Block, wanted: Wanted | None) -> bool:
        return self._margin(block, wanted) is not None

    def variant(self, block: Block, wanted: Wanted | None) -> tuple:
        """What decides the kernels and branches that score this block, or with None, sum it."""
        method, components = self.method, self.method.components
        alone = wanted is None and isinstance(method, Narrow) and method.fits_one_kernel(block)
        given: tuple = block.rows, block.weights, block.labels, block.candidates
        given += method.dof, method.background
        return (
            type(method), components.form.axes, self.dtype, self.precision,
            method.n_features, method.tiles, method.staging.parts, method.staging.multiple,
            alone and next_power_of_2(method.n_components),
            isinstance(method, Dense) and method.holds,
            self.screens(block, wanted), self.hard, 1 if isinstance(wanted, int) else wanted,
            self.has_adjacent_columns(block), block.rows.shape[0] > 1,
            *[a is None or dtype_of(a) for a in given],
        )  # fmt: skip

    def _sweep(self, block: Block, wanted: Wanted | None, hard: bool, cut: float) -> Sweep:
        engine, margin = self.engine, self._margin(block, wanted)
        return Sweep(self.method, block, engine.scratch, hard, cut, margin, engine.fewest_chunks)

    def has_adjacent_columns(self, block: Block) -> bool:
        with current(self.place):
            return self.method.place.put(block.rows).stride(2) == 1

    def _margin(self, block: Block, wanted: Wanted | None) -> float | None:
        """How far under a row's best a score may be rough, or None if there is no screen."""
        method = self.method
        work = block.n_rows * method.batch * method.n_components * method.tiles.width**2
        can_screen = isinstance(method, Dense) and method.can_screen
        if not can_screen or work < self.engine.screened_work:
            return None
        if wanted == "labels" or (wanted is None and self.hard):
            return 0.0
        if wanted in (None, "log_density"):
            return -FITTING_CUT[self.dtype]
        return -SCORING_CUT[self.dtype] if wanted == "responsibilities" else None

    def _empty_result(self, n_rows: int, wanted: Wanted) -> Array:
        """In the rows' own library, whose allocator must own what its user gets."""
        xp, method = self.place.xp, self.method

        def empty(dtype: str, *last: int) -> Array:
            shape = method.batch, n_rows, *last
            return xp.empty(shape, dtype=getattr(xp, dtype), device=self.place.device)

        if not isinstance(wanted, str):
            indices, responsibilities = empty("int64", wanted), empty(self.dtype, wanted)
            return Top(
                indices=indices, responsibilities=responsibilities, log_density=empty(self.dtype)
            )
        if wanted in ("responsibilities", "scores"):
            return empty(self.dtype, method.components.n_scores)
        return empty("int64" if wanted == "labels" else self.dtype)
