"""The portable engine: the families' array code, on pieces of a block. It defines the result."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain

import numpy as np

from .._arrays import records
from .._arrays.place import HOST, Array, Place, cast, dtype_of, namespace, wants_gradient, widened
from .._model.block import Block, rows_at_once, spans
from .._model.components import FITTING_CUT, Components, Evaluator, Wanted, as_columns
from .._model.families.gaussian import GaussianComponents
from .._model.forms import Form
from .._model.observations import e_step, score_rows
from .._model.observations.noisy import NoisyGaussians
from .._model.products import as_products
from .._model.statistics import Request, Statistics
from .threads import Result, in_order, serial_blas

# A product over more rows than this would lose accuracy in float32, and leave a GPU idle.
_TILE_ROWS = 2048
_MOST_TASKS = 32  # for the threads; it is fixed, so that their number cannot change a sum


@dataclass(frozen=True)
class Portable:
    n_jobs: int | None = None
    name = "portable"

    def supports(self, components: Components, request: Request) -> bool:
        return request.observation != "incomplete"  # `RowByRow` has the array code for those

    def prepare(self, components: Components, request: Request, place: Place) -> "_Pass":
        return _Pass(components, request, place, self.n_jobs)


class _Pass:
    def __init__(
        self, components: Components, request: Request, place: Place, n_jobs: int | None
    ) -> None:
        self.components, self.request, self.place, self.n_jobs = components, request, place, n_jobs
        self.dtype, noisy = dtype_of(components.means), request.observation == "noisy"
        self.density: Evaluator
        if noisy:
            self.density = NoisyGaussians.of(components)
        else:
            widest = components.widest_dtype(place)
            self.density = as_products(components, request, widest) or components
        self.parameter_place, self.on_device = Place.of(components.means), self.density
        if noisy or place != self.parameter_place:
            self.on_device = records.transfer(self.density, place, self.dtype if noisy else None)
        self.piece_length = _piece_length(self.density, place)

    def accumulate(self, block: Block) -> Statistics:
        request, dtype = self.request, dtype_of(self.on_device.constants)
        if request.centres is not None:
            request = replace(request, centres=self.place.put(request.centres))

        def summed(rows: Block) -> Statistics:
            return e_step(self.on_device, _by_column(rows, dtype), request, FITTING_CUT[self.dtype])

        def in_tiles(span: slice) -> Statistics:
            sums = summed(_tiled(block.span(span)))
            xp, wide = namespace(sums.counts), sums.log_likelihood.dtype
            return sums.map(lambda field: xp.sum(field, axis=0, dtype=wide))

        def work(some: list[slice]) -> Statistics:
            return reduce(records.add, map(in_tiles, some))

        if block.n_rows <= min(_TILE_ROWS, self.piece_length):
            total = summed(block)
            total = total if dtype == "float64" else total.map(widened)
        else:
            pieces = list(_in_whole_tiles(block.n_rows, self.piece_length))
            total = reduce(records.add, self._on_threads(work, pieces))
        if self.parameter_place != self.place:
            total = records.transfer(total, self.parameter_place, self.parameter_place.wide)
        return self.density.finished(total, self.components, self.request)

    def score(self, block: Block, wanted: Wanted) -> Array:
        def work(some: list[slice]) -> list[Array]:
            return [
                score_rows(self.on_device, block.span(span), wanted, self.dtype) for span in some
            ]

        pieces = list(spans(block.n_rows, self.piece_length))
        return records.concatenate(list(chain(*self._on_threads(work, pieces))), axis=1)

    def _on_threads(
        self, work: Callable[[list[slice]], Result], pieces: list[slice]
    ) -> Iterator[Result]:
        """Work on groups of pieces. Only NumPy uses our threads; other backends have their own."""
        if self.place != HOST or len(pieces) == 1:
            yield work(pieces)
            return
        groups = [pieces[span] for span in spans(len(pieces), -(-len(pieces) // _MOST_TASKS))]
        with serial_blas():
            yield from in_order(np.errstate(all="ignore")(work), groups, self.n_jobs)


def given_responsibilities(
    form: Form, rows: Array, responsibilities: Array, centres: Array
) -> Statistics:
    """Statistics around `centres` (B, K, D) from responsibilities (B, K, N) that are given."""
    dtype, request = dtype_of(centres), Request(centres=centres)
    unit = form.from_diagonal(namespace(centres).ones_like(centres[:, :1, :]))
    components = GaussianComponents(means=centres, factors=unit, constants=centres[..., 0])

    def part(span: slice) -> Statistics:
        block = Block(rows=as_columns(cast(rows[:, span, :], dtype)))
        given = cast(responsibilities[..., span], dtype)
        return components.sums(block, None, given, request).map(widened)

    step = min(_TILE_ROWS, _piece_length(components, Place.of(rows)))
    return reduce(records.add, map(part, spans(rows.shape[1], step)))


def _piece_length(density: Evaluator, place: Place) -> int:
    per_row = density.constants.shape[0] * density.numbers_per_row
    return rows_at_once(place, per_row, density.fewest_rows_at_once)


def _in_whole_tiles(n_rows: int, step: int) -> Iterator[slice]:
    """Pieces of at most `step` rows, each a whole number of equal tiles."""
    start = 0
    while start < n_rows:
        available = min(step, n_rows - start)
        yield slice(start, start := start + available - available % min(available, _TILE_ROWS))


def _tiled(block: Block) -> Block:
    """The block with one more leading axis, of tiles."""
    xp, size = namespace(block.rows), min(block.n_rows, _TILE_ROWS)

    def cut(field: Array) -> Array:
        field = xp.reshape(field, (field.shape[0], -1, size, *field.shape[2:]))
        return xp.permute_dims(field, (1, 0, *range(2, field.ndim)))

    return block.map(cut)


def _by_column(block: Block, dtype: str) -> Block:
    """The block in the dtype of the work, with its rows along the last axis."""
    columns, weights = as_columns(cast(block.rows, dtype)), block.weights
    if weights is not None:
        weights = cast(weights, dtype)
        if not wants_gradient(weights):  # a row of weight zero may hold anything, even NaN
            columns = namespace(columns).where(weights[..., None, :] > 0, columns, 0.0)
    return block.replace(rows=columns, weights=weights)
