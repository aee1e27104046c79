"""The portable engine: the core's E step, block by block. It defines the result."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import chain

import numpy as np

from .._arrays import records
from .._arrays.backends import quick_dtype
from .._arrays.place import HOST, Array, Place, cast, dtype_of, namespace, wants_gradient, widened
from .._core import expectation
from .._core.block import Block
from .._core.deconvolution import Noisy
from .._core.forms import Form
from .._core.parameters import Components
from .._core.products import Products, as_products
from .._core.statistics import Request, Statistics
from .base import Wanted
from .blas import serial_blas
from .threads import Result, in_order
from .tiles import Model, accumulate_tiles, score_at_once

# Elements in one temporary: enough to fill a GPU, or few enough to stay in a CPU's cache.
_GPU_ELEMENTS, _CPU_ELEMENTS = 2**25, 2**18
_LOW_RANK_ELEMENTS = 2**21
# A product over more rows than this would lose accuracy in float32, and leave a GPU idle.
_TILE_ROWS = 2048
_FEWEST_ROWS = 256
_MOST_TASKS = 32


@dataclass(frozen=True)
class Portable:
    n_jobs: int | None = None
    name = "portable"

    def supports(self, components: Components, request: Request) -> bool:
        return True

    def prepare(self, components: Components, request: Request, place: Place) -> "_Pass":
        return _Pass(components, request, place, self.n_jobs)


class _Pass:
    def __init__(
        self, components: Components, request: Request, place: Place, n_jobs: int | None
    ) -> None:
        self.components, self.request, self.place, self.n_jobs = components, request, place, n_jobs
        self.dtype = dtype_of(components.means)
        self.at_home: Model = components
        if request.noisy:
            self.at_home = Noisy.of(components)
            self.model: Model = records.transfer(self.at_home, place, self.dtype)
            return
        widest = quick_dtype(place) if components.projections is None else place.wide
        self.at_home = as_products(components, request, widest) or components
        self.model = records.transfer(self.at_home, place)

    def accumulate(self, block: Block) -> Statistics:
        model, request, home = self.model, self.request, Place.of(self.components.means)
        centres = records.apply(self.place.put, request.centres)
        cut = expectation.FITTING_CUT[self.dtype]

        def work(spans: list[slice]) -> Statistics:
            pieces = (_tiled(block.span(span), dtype_of(model.constants)) for span in spans)
            sums = (accumulate_tiles(tiles, model, request, centres, cut) for tiles in pieces)
            return reduce(records.add, sums)

        spans = list(_spans(block.n_rows, _rows_at_once(model)))
        total = records.transfer(
            reduce(records.add, self._shared_out(work, spans)), home, home.wide
        )
        if isinstance(self.at_home, Components):
            return total
        return self.at_home.statistics(total, self.components, request)

    def score(self, block: Block, wanted: Wanted) -> Array:
        def work(spans: list[slice]) -> list[Array]:
            return [
                score_at_once(block.span(span), self.model, wanted, self.dtype) for span in spans
            ]

        spans = list(_slices(block.n_rows, _rows_at_once(self.model)))
        return records.concatenate(list(chain(*self._shared_out(work, spans))), axis=1)

    def _shared_out(
        self, work: Callable[[list[slice]], Result], spans: list[slice]
    ) -> Iterator[Result]:
        """Work on groups of spans. NumPy alone has no threads of its own, and gets ours."""
        if self.place != HOST or len(spans) == 1:
            yield work(spans)
            return
        size = -(-len(spans) // _MOST_TASKS)
        groups = [spans[start : start + size] for start in range(0, len(spans), size)]
        with serial_blas():
            yield from in_order(np.errstate(all="ignore")(work), groups, self.n_jobs)


def given_responsibilities(
    form: Form, rows: Array, responsibilities: Array, centres: Array
) -> Statistics:
    """Statistics around `centres` (B, K, D) from responsibilities (B, K, N) that are given."""
    xp, unit = (
        namespace(rows),
        Components(means=centres, factors=centres, constants=centres[..., 0]),
    )

    def part(span: slice) -> Statistics:
        columns = expectation.as_columns(xp.astype(rows[:, span, :], centres.dtype))
        shares = xp.astype(responsibilities[..., span], centres.dtype)
        first, second = form.scatter(expectation.differences(columns, centres), shares)
        counts, nothing = xp.sum(shares, axis=-1), xp.zeros_like(centres[:, 0, 0])
        sums = Statistics(counts=counts, first=first, second=second, log_likelihood=nothing)
        return sums.map(widened)

    spans = _slices(rows.shape[1], min(_TILE_ROWS, _rows_at_once(unit)))
    return reduce(records.add, map(part, spans))


def _rows_at_once(model: Model) -> int:
    (batch, n_components), fewest = model.constants.shape, _FEWEST_ROWS
    if isinstance(model, Products):
        projected = 0 if model.projections is None else model.projections.shape[1]
        each = max(n_components, model.coefficients.shape[-1], projected)
        if projected:  # each piece has sums as large as the loadings, which few rows cannot repay
            fewest = max(fewest, min(_TILE_ROWS, _LOW_RANK_ELEMENTS // (batch * each)))
    elif isinstance(model, Noisy):  # its matrices must stay within bounds even for a few rows
        each, fewest = n_components * int(np.prod(model.covariances.shape[2:])), 16
    else:
        each = n_components * model.means.shape[-1]
    budget = _GPU_ELEMENTS if Place.of(model.constants).is_gpu else _CPU_ELEMENTS
    return max(fewest, budget // (batch * each))


def _slices(n_rows: int, step: int) -> Iterator[slice]:
    return (slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step))


def _spans(n_rows: int, step: int) -> Iterator[slice]:
    """Pieces of at most `step` rows, each a whole number of equal tiles."""
    start = 0
    while start < n_rows:
        available = min(step, n_rows - start)
        yield slice(start, start := start + available - available % min(available, _TILE_ROWS))


def _tiled(block: Block, dtype: str) -> Block:
    """The block with one more leading axis, of tiles, and with its rows along the last axis."""
    xp, size = namespace(block.rows), min(block.n_rows, _TILE_ROWS)

    def cut(field: Array) -> Array:
        field = xp.reshape(field, (field.shape[0], -1, size, *field.shape[2:]))
        return xp.permute_dims(field, (1, 0, *range(2, field.ndim)))

    tiles = block.map(cut)
    columns, weights = expectation.as_columns(cast(tiles.rows, dtype)), tiles.weights
    if weights is not None:
        weights = cast(weights, dtype)
        if not wants_gradient(weights):  # a weightless row may hold anything, even NaN
            columns = xp.where(weights[..., None, :] > 0, columns, 0.0)
    return tiles.replace(rows=columns, weights=weights)
