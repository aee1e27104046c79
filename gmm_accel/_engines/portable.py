"""The portable engine: the core's E step, block by block. It defines the result."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import chain
from typing import NamedTuple

import numpy as np

from .._arrays import records
from .._arrays.linalg import at_least, matmul, transposed
from .._arrays.place import HOST, Array, Place, cast, dtype_of, namespace, wants_gradient, widened
from .._core import expectation
from .._core.forms import Form
from .._core.parameters import Components
from .._core.products import Products, around_means, as_products
from .._core.statistics import Block, Statistics
from .base import Wanted
from .blas import serial_blas
from .threads import Result, in_order, thread_count

# Elements in one temporary: enough to fill a GPU, or few enough to stay in a CPU's cache.
_GPU_ELEMENTS, _CPU_ELEMENTS = 2**25, 2**18
# A product over more rows than this would lose accuracy in float32, and leave a GPU idle.
_TILE_ROWS = 2048
_FEWEST_ROWS = 256
_MOST_TASKS = 32


@dataclass(frozen=True)
class Portable:
    n_jobs: int | None = None
    name = "portable"

    def accumulate(
        self, block: Block, components: Components, centres: Array = None, hard: bool = False
    ) -> Statistics:
        place, home = Place.of(block.rows), Place.of(components.means)
        products = as_products(components, place.wide, centres, hard)
        model = records.transfer(products or components, place)
        around = None if centres is None else place.put(centres)
        cut = expectation.FITTING_CUT[dtype_of(components.means)]

        def work(spans: list[slice]) -> Statistics:
            pieces = (_tiled(block, span, dtype_of(model.constants)) for span in spans)
            return reduce(records.add, (_accumulate(t, model, around, cut, hard) for t in pieces))

        spans = list(_spans(block.rows.shape[1], _rows_at_once(model)))
        total = reduce(records.add, self._shared_out(work, spans, place))
        total = records.transfer(total, home, home.wide)
        if products is None:
            return total
        return around_means(total, products, components.means)

    def score(self, rows: Array, components: Components, wanted: Wanted) -> Array:
        place, dtype = Place.of(rows), dtype_of(components.means)
        model = records.transfer(as_products(components, place.wide) or components, place)
        step, n_rows = _rows_at_once(model), rows.shape[1]

        def work(spans: list[slice]) -> list[Array]:
            return [score_at_once(rows[:, span, :], model, wanted, dtype) for span in spans]

        spans = [slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step)]
        return place.xp.concat(list(chain(*self._shared_out(work, spans, place))), axis=1)

    def _shared_out(
        self, work: Callable[[list[slice]], Result], spans: list[slice], place: Place
    ) -> Iterator[Result]:
        """Work on groups of spans. NumPy alone has no threads of its own, and gets ours."""
        if place != HOST or len(spans) == 1:
            yield work(spans)
            return
        size = -(-len(spans) // _MOST_TASKS)
        groups = [spans[start : start + size] for start in range(0, len(spans), size)]
        with serial_blas():
            yield from in_order(np.errstate(all="ignore")(work), groups, thread_count(self.n_jobs))


def score_at_once(rows: Array, model: Components | Products, wanted: Wanted, dtype: str) -> Array:
    """Score rows in one piece, with no branch on their values, as torch.compile needs."""
    scores, _ = _score(expectation.as_columns(cast(rows, dtype_of(model.constants))), model)
    if wanted == "labels":
        return namespace(scores).argmax(scores, axis=-2)
    responsibilities, log_density = expectation.normalise(scores, expectation.SCORING_CUT[dtype])
    return cast(log_density if wanted == "log_density" else transposed(responsibilities), dtype)


def given_responsibilities(
    form: Form, rows: Array, responsibilities: Array, centres: Array
) -> Statistics:
    """Statistics around `centres` (B, K, D) from responsibilities (B, K, N) that are given."""
    xp, n_rows = namespace(rows), rows.shape[1]
    step = min(_TILE_ROWS, _rows_at_once(Components(centres, centres, centres[..., 0])))

    def part(span: slice) -> Statistics:
        columns = expectation.as_columns(xp.astype(rows[:, span, :], centres.dtype))
        shares = xp.astype(responsibilities[..., span], centres.dtype)
        sums = expectation.moments(form, expectation.differences(columns, centres), shares)
        return records.apply(widened, Statistics(*sums, xp.zeros_like(centres[:, 0, 0])))

    spans = (slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step))
    return reduce(records.add, map(part, spans))


class _Tiles(NamedTuple):
    columns: Array  # (tiles, G, D, rows)
    weights: Array | None  # (tiles, G, rows)


def _rows_at_once(model: Components | Products) -> int:
    batch, n_components = model.constants.shape
    if isinstance(model, Products):
        each = max(n_components, model.coefficients.shape[-1])
    else:
        each = n_components * model.means.shape[-1]
    budget = _GPU_ELEMENTS if Place.of(model.constants).is_gpu else _CPU_ELEMENTS
    return max(_FEWEST_ROWS, budget // (batch * each))


def _spans(n_rows: int, step: int) -> Iterator[slice]:
    """Pieces of at most `step` rows, each a whole number of equal tiles."""
    start = 0
    while start < n_rows:
        available = min(step, n_rows - start)
        yield slice(start, start := start + available - available % min(available, _TILE_ROWS))


def _tiled(block: Block, span: slice, dtype: str) -> _Tiles:
    xp, (n_sets, _, n_features) = namespace(block.rows), block.rows.shape
    size = min(span.stop - span.start, _TILE_ROWS)
    rows = xp.reshape(block.rows[:, span, :], (n_sets, -1, size, n_features))
    columns = expectation.as_columns(xp.permute_dims(cast(rows, dtype), (1, 0, 2, 3)))
    if block.weights is None:
        return _Tiles(columns, None)
    weights = xp.reshape(cast(block.weights[:, span], dtype), (n_sets, -1, size))
    weights = xp.permute_dims(weights, (1, 0, 2))
    if not wants_gradient(weights):  # a weightless row may hold anything, even NaN
        columns = xp.where(weights[..., None, :] > 0, columns, 0.0)
    return _Tiles(columns, weights)


def _score(columns: Array, model: Components | Products) -> tuple[Array, Array]:
    """Scores (B, K, rows), and the features that they were computed from."""
    if isinstance(model, Components):
        offsets = expectation.differences(columns, model.means)
        return expectation.scores(offsets, model), offsets
    xp, farthest = namespace(columns), expectation.FARTHEST[dtype_of(columns)]
    bound = 100 * farthest**0.5  # past it the square overflows, and the linear term must not too
    offsets = columns - model.origin[..., None]
    offsets = xp.where(xp.abs(offsets) > bound, bound, offsets)
    features = xp.concat([offsets, offsets * offsets], axis=-2)  # (B, 2D, rows)
    linear = at_least(matmul(model.coefficients, features), -farthest)
    return model.constants[..., None] + linear, features


def _accumulate(
    tiles: _Tiles, model: Components | Products, centres: Array, cut: float, hard: bool
) -> Statistics:
    xp = namespace(tiles.columns)
    scores, features = _score(tiles.columns, model)
    shares, log_density = expectation.assign(scores) if hard else expectation.normalise(scores, cut)
    if tiles.weights is not None:
        shares, log_density = shares * tiles.weights[..., None, :], log_density * tiles.weights
    if isinstance(model, Components):
        if centres is not None:
            features = expectation.differences(tiles.columns, centres)
        sums = expectation.moments(model.form, features, shares)
    else:
        both, width = matmul(shares, transposed(features)), model.origin.shape[-1]
        sums = xp.sum(shares, axis=-1), both[..., :width], both[..., width:]
    each = Statistics(*sums, xp.sum(widened(log_density), axis=-1))
    wide = each.log_likelihood.dtype
    return records.apply(lambda field: xp.sum(field, axis=0, dtype=wide), each)
