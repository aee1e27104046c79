"""The triton engine: fused kernels on chunks of rows, with scratch memory of a fixed size."""

from ..._arrays import records
from ..._arrays.backends import quick_dtype
from ..._arrays.place import Array, Place, dtype_of
from ..._model.block import Block
from ..._model.components import FITTING_CUT, SCORING_CUT, Components, Top, Wanted
from ..._model.families.gaussian import GaussianComponents
from ..._model.families.student import StudentComponents
from ..._model.forms import DENSE
from ..._model.products import dtype_of_products
from ..._model.statistics import Request, Statistics
from . import device, tiles
from .device import Scratch, current, torch_place
from .method import Method
from .narrow import Narrow
from .products import ByProducts
from .screen import SharedOrigin
from .sweep import Sweep
from .wide import Dense, Wide

# Rows × components × columns², at which a pass takes an H100 a millisecond or so. In a shorter
# one, the screen's launches would cost more than they save.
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
        """Tests and trials pass other values, so that a few rows take the branches of many."""
        self.screened_work, self.fewest_chunks = screened_work, fewest_chunks
        self.scratch = Scratch()

    def supports(self, components: Components, request: Request) -> bool:
        kernels = _SPARSE_KERNELS if request.sparse else _KERNELS
        return (type(components), request.observation) in kernels

    def prepare(self, components: Components, request: Request, place: Place) -> "TritonPass":
        return TritonPass(self, components, request, place)


def choose_method(components: Components, request: Request, place: Place) -> Method:
    given = components, request, place
    dtype, d = dtype_of(components.means), components.means.shape[2]
    if not request.sparse:  # these two cannot take listed pairs
        if d <= tiles.NARROW and request.observation != "missing":
            return Narrow(*given, tiles.for_narrow(d, dtype))
        if precision := dtype_of_products(components, request, quick_dtype(place)):
            return ByProducts(*given, precision)
    if components.form is not DENSE:
        return Wide(*given, tiles.for_diagonal(d))
    method = SharedOrigin if SharedOrigin.suits(components, request) else Dense
    return method(*given, tiles.for_dense(d, dtype, device.shared_bytes(torch_place(place).device)))


class TritonPass:
    def __init__(
        self, engine: Triton, components: Components, request: Request, place: Place
    ) -> None:
        self.engine, self.place, self.hard = engine, place, request.hard
        self.parameter_place, self.dtype = Place.of(components.means), dtype_of(components.means)
        with current(place):
            self.method = choose_method(components, request, place)

    def accumulate(self, block: Block) -> Statistics:
        method = self.method
        with current(self.place):
            block = block.map(method.place.put).replace(memo=block.memo)
            if isinstance(method, Narrow) and method.fits_one_kernel(block):
                sums = method.in_one_kernel(block, FITTING_CUT[self.dtype])
            else:
                sums = self._sweep(block, None).accumulate()
            return method.finished(records.transfer(sums, self.parameter_place))

    def score(self, block: Block, wanted: Wanted) -> Array:
        result, method = self._empty_result(block.n_rows, wanted), self.method
        with current(self.place):
            block, target = records.apply(method.place.put, (block.replace(weights=None), result))
            if isinstance(wanted, str):
                self._sweep(block, wanted).score(wanted, target)
            else:
                self._sweep(block, wanted).rank(target)
        return result

    def margin(self, block: Block, wanted: Wanted | None) -> float | None:
        """How far under a row's best a score may be rough, or None if there is no screen."""
        method = self.method
        work = block.n_rows * method.batch * method.n_components * method.tiles.width**2
        can_screen = isinstance(method, SharedOrigin) and method.can_screen
        if not can_screen or work < self.engine.screened_work:
            return None
        if wanted == "labels" or (wanted is None and self.hard):
            return 0.0
        if wanted in (None, "log_density"):
            return -FITTING_CUT[self.dtype]
        return -SCORING_CUT[self.dtype] if wanted == "responsibilities" else None

    def _sweep(self, block: Block, wanted: Wanted | None) -> Sweep:
        engine, margin = self.engine, self.margin(block, wanted)
        return Sweep(self.method, block, wanted, margin, engine.scratch, engine.fewest_chunks)

    def _empty_result(self, n_rows: int, wanted: Wanted) -> Array:
        """Allocated by the rows' own library, since the user receives it."""
        xp, method = self.place.xp, self.method

        def empty(dtype: str, *last: int) -> Array:
            shape = method.batch, n_rows, *last
            return xp.empty(shape, dtype=getattr(xp, dtype), device=self.place.device)

        if not isinstance(wanted, str):
            indices, own = empty("int64", wanted), empty(self.dtype, wanted)
            return Top(indices=indices, responsibilities=own, log_density=empty(self.dtype))
        if wanted in ("responsibilities", "scores"):
            return empty(self.dtype, method.components.n_scores)
        return empty("int64" if wanted == "labels" else self.dtype)
