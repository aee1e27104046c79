"""A small made-up pass that takes the same kernels as a real one, to check them on this card.

The user's own rows would not do: they may be so ill-conditioned that two correct engines differ,
and they need not reach every branch.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from .._arrays import records
from .._arrays.place import HOST, Array, dtype_of
from .._model.block import UNKNOWN, Block
from .._model.components import Components, Pass, Top, Wanted
from .._model.families.background import UniformComponent
from .._model.families.gaussian import gaussians
from .._model.families.student import StudentComponents
from .._model.forms import DENSE
from .._model.statistics import Request
from .portable import Portable
from .triton import Triton, TritonPass
from .triton.tiles import LONG, MANY_COMPONENTS, NARROW, SHORT, WIDEST_HELD

Pair: TypeAlias = tuple[np.ndarray, np.ndarray]  # a result of the kernels, and the right one

_MEMBERS, _CHUNKS = 2, 2
# By the multiple of rows that a chunk is padded to: enough for a ragged second chunk, and for the
# first to be dealt to two programs.
_ROWS = {SHORT: 328, LONG: 1100}
# More components take no other kernel: with matrices that can be screened, with wider ones, and
# without matrices of their own.
_MOST_MATRICES, _MOST_WIDE_MATRICES, _MOST_COMPONENTS = 17, 3, MANY_COMPONENTS
_OVERLAPPING, _APART, _OUTLIER = 2.0, 40.0, 1e4  # distances from the origin, in deviations
_TIE = 0.01  # between two scores
# Means and rows lie on a grid that float16 holds exactly, and each value then moves away from its
# mean by a low half. Without those halves every distance is too short by one fraction, whatever D.
_GRID, _LOW_HALF = 1 / 8, 0.9 * 2.0**-12
# Well over the rounding of correct kernels, and under what a lost low half or a lost row would do.
_TOLERANCE = {"float32": 5e-5, "float64": 1e-10}
_COLUMNS = 128  # up to which that holds for whatever depends on responsibilities


class WrongResultError(Exception):
    """A kernel ran, and its result is not the portable engine's."""


def check(real: TritonPass, block: Block, wanted: Wanted | None) -> None:
    """Raise unless the kernels that `real` takes for this block agree with the portable engine."""
    engine = Triton(0 if real.screens(block, wanted) else np.inf, fewest_chunks=_CHUNKS)
    # A score is a sum over the columns, and its rounding goes into the responsibilities.
    strict = _TOLERANCE[real.dtype]
    loose = strict * max(1.0, real.method.n_features / _COLUMNS)
    for gap, outlier in _scenes(real, block, wanted):
        components, request, rows = _like(real, block, gap, outlier)
        centres = records.apply(np.float64, request.centres)
        masked = request.observation == "missing"
        exact = replace(request, centres=centres, precision="float64" if masked else "centred")
        ours = engine.prepare(components, request, real.place)
        theirs = Portable(1).prepare(components.rounded("float64"), exact, HOST)
        asked = min(wanted, components.n_scores) if isinstance(wanted, int) else wanted
        placed = partial(_placed_like, real, block)
        densities, others = _results(ours, theirs, rows, placed, asked)
        compare(*densities, strict)
        for found, right in others:
            compare(found, right, loose)


def compare(found: np.ndarray, right: np.ndarray, tolerance: float) -> None:
    error = np.abs(found - right).max() / max(np.abs(right).max(), 1.0)
    if not error <= tolerance:
        raise WrongResultError(f"a trial differs from the portable engine by {error:.1e}")


def _scenes(real: TritonPass, block: Block, wanted: Wanted | None) -> Iterator[tuple[float, float]]:
    """How far out the groups lie, and the last row. An outlier's size would hide other errors."""
    yield _OVERLAPPING, 0.0
    if real.screens(block, wanted):
        yield _APART, 0.0
    # Under one shared covariance, rounding would decide whose an outlier is.
    in_halves = real.dtype == "float32" and real.method.n_features > NARROW
    if in_halves and real.method.components.factors.shape[1] > 1:
        yield _OVERLAPPING, _OUTLIER


def _results(
    ours: Pass, theirs: Pass, rows: Block, placed: Callable[[Block], Block], wanted: Wanted | None
) -> tuple[Pair, Iterable[Pair]]:
    """Both engines' log-densities or their totals, and then all else that is wanted."""
    scores = theirs.score(rows, "scores")
    if wanted is None:
        rows = rows.map(partial(records.pick, indices=_clear_winners(scores), axis=1))
        found, right = ours.accumulate(placed(rows)), theirs.accumulate(rows)
        return (found.log_likelihood, right.log_likelihood), _side_by_side(found, right)

    def both(wanted: Wanted) -> tuple[Any, Any]:
        return records.apply(HOST.put, ours.score(placed(rows), wanted)), theirs.score(rows, wanted)

    found, right = both(wanted)
    if isinstance(found, Top):
        return (found.log_density, right.log_density), _of_scores(found, right, scores)
    if wanted in ("log_density", "scores"):
        return (found, right), [both("responsibilities")]  # a wide row's own length would hide much
    return both("log_density"), _of_scores(found, right, scores)


def _clear_winners(scores: np.ndarray) -> np.ndarray:
    """The rows that rounding could not give to another component, in a hard pass."""
    n_near = np.sum(scores > scores.max(axis=2, keepdims=True) - _TIE, axis=2)
    return np.flatnonzero(np.all(n_near == 1, axis=0))


def _side_by_side(found: object, right: object) -> Iterator[Pair]:
    return zip(records.arrays(found), records.arrays(right), strict=True)


def _of_scores(
    found: np.ndarray | Top, right: np.ndarray | Top, scores: np.ndarray
) -> Iterator[Pair]:
    """Components that nearly tie may come in either order, so their scores stand for them."""

    def comparable(part: np.ndarray) -> np.ndarray:
        is_index = part.dtype.kind == "i"
        return np.take_along_axis(scores, np.atleast_3d(part), axis=2) if is_index else part

    return _side_by_side(*records.apply(comparable, (found, right)))


def _like(
    real: TritonPass, block: Block, gap: float, outlier: float
) -> tuple[Components, Request, Block]:
    """On the host. The members have rows of their own if the real ones do."""
    rng, method = np.random.default_rng(0), real.method
    batch = 1 if method.request.sparse else _MEMBERS
    components = _components_like(method.components, batch, gap, rng)
    if real.precision == "centred":  # one component lies too far out to share an origin
        components.means[:, -1] += _APART * (components.means.shape[1] > 1)
    centres = None if method.request.centres is None else components.means + 0.5
    request = replace(method.request, centres=centres, precision=real.precision)
    (_, k, d), n_sets = components.means.shape, min(block.rows.shape[0], batch)
    shape = n_sets, _ROWS[method.staging.multiple]
    owners = np.broadcast_to(np.arange(shape[1]) % k, shape)
    offsets = _on_the_grid(rng.normal(size=(*shape, d)))
    rows = components.means[:n_sets, owners[0]] + offsets + _LOW_HALF * np.sign(offsets)
    rows[0, -1, 0] += outlier
    if request.observation == "missing":
        rows[rng.random(rows.shape) < 0.1] = np.nan
    made = Block(rows=rows)
    if block.weights is not None:
        made = made.replace(weights=rng.integers(3, size=shape) ** 2)
    if block.labels is not None:
        made = made.replace(labels=np.where(rng.random(shape) < 0.5, owners, UNKNOWN))
    if request.sparse:
        made = made.replace(candidates=(owners[..., None] + np.arange(min(k, 2))) % k)
    # Both engines must see the numbers as the real rows' dtype rounds them.
    return components, request, _placed_like(real, block, made).map(HOST.put)


def _placed_like(real: TritonPass, block: Block, made: Block) -> Block:
    """Made-up rows with the real ones' array type, dtypes, and order in memory."""
    place = real.place

    def placed(own: np.ndarray, given: Array) -> Array:
        return place.xp.astype(place.put(np.ascontiguousarray(own)), given.dtype)

    if real.has_adjacent_columns(block):
        return records.apply(placed, made, block)
    doubled = records.apply(placed, made.replace(rows=np.repeat(made.rows, 2, axis=2)), block)
    return doubled.replace(rows=doubled.rows[..., ::2])


def _components_like(
    given: Components, batch: int, gap: float, rng: np.random.Generator
) -> Components:
    """The members have the same means in another order, so that one table suits them all."""
    d, most = given.means.shape[2], _MOST_COMPONENTS
    if given.form is DENSE and given.factors.shape[1] > 1:
        most = _MOST_MATRICES if d <= WIDEST_HELD else _MOST_WIDE_MATRICES
    k = min(given.means.shape[1], most)
    factors = rng.uniform(0.9, 1.1, (batch, min(given.factors.shape[1], k), d))
    if given.form is DENSE:
        mixing = np.triu(rng.normal(size=(*factors.shape, d)), 1) * 0.2 / np.sqrt(d)
        factors = DENSE.from_diagonal(factors) + mixing
    means = _on_the_grid(rng.normal(size=(k, d)) * gap / np.sqrt(d))
    means = np.stack([np.roll(means, member, axis=0) for member in range(batch)])
    made: Components = gaussians(np.zeros((batch, k)), means, factors)
    made = made.lowered(made.constants.max(axis=1))
    if isinstance(given, StudentComponents):
        made = StudentComponents.extending(made, dof=rng.uniform(3, 9, (batch, k)))
    if given.background:
        scores = -d / 2 - np.arange(batch)
        made = made.replace(background=UniformComponent(score=scores, bounds=None))
    return made.rounded(dtype_of(given.means))


def _on_the_grid(values: np.ndarray) -> np.ndarray:
    return np.round(values / _GRID) * _GRID
