"""Checking the kernels on a card, by a small made-up pass that takes the same ones as a real pass.

The user's own rows would not do: they may be so ill-conditioned that two correct engines differ,
and they need not reach every branch.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from ..._arrays import records
from ..._arrays.backends import device_name
from ..._arrays.place import HOST, Array, Place, dtype_of
from ..._model.block import UNKNOWN, Block
from ..._model.components import Components, Pass, Top, Wanted
from ..._model.families.background import UniformComponent
from ..._model.families.gaussian import gaussians
from ..._model.families.student import StudentComponents
from ..._model.forms import DENSE
from ..._model.statistics import Request, Statistics
from ..portable import Portable
from . import Triton, TritonPass
from .device import current
from .narrow import Narrow
from .products import ByProducts
from .tiles import LONG, MANY_COMPONENTS, NARROW, SHORT, WIDEST_HELD, next_power_of_2

Pair: TypeAlias = tuple[np.ndarray, np.ndarray]  # a result of the kernels, and the right one

_MEMBERS, _CHUNKS = 2, 2
# By the multiple of rows that a chunk is padded to: enough for a ragged second chunk, and for the
# first to be dealt to two programs.
_ROWS = {SHORT: 328, LONG: 1100}
# The most components in a trial, since more would take the same kernels: for matrices that can be
# screened, for wider ones, and for components without matrices of their own.
_MOST_MATRICES, _MOST_WIDE_MATRICES, _MOST_COMPONENTS = 17, 3, MANY_COMPONENTS
_OVERLAPPING, _APART, _OUTLIER = 2.0, 40.0, 1e4  # distances from the origin, in deviations
_TIE = 0.01  # between two scores
# Means and rows lie on a grid that float16 holds exactly, and each value then moves away from its
# mean by a low half. Without those halves every distance is too short by one fraction, whatever D.
_GRID, _LOW_HALF = 1 / 8, 0.9 * 2.0**-12
# Well over the rounding of correct kernels, and under what a lost low half or a lost row would do.
TOLERANCE = {"float32": 5e-5, "float64": 1e-10}
_COLUMNS = 128  # with more, results that depend on responsibilities get a looser tolerance

_passed: set[tuple] = set()  # the variants that have been checked in this process


class CheckedTriton(Triton):
    """The engine with a trial before the first use of each variant of the kernels."""

    def prepare(self, components: Components, request: Request, place: Place) -> TritonPass:
        return _CheckedPass(self, components, request, place)


class _CheckedPass(TritonPass):
    def accumulate(self, block: Block) -> Statistics:
        _check_once(self, block, None)
        return super().accumulate(block)

    def score(self, block: Block, wanted: Wanted) -> Array:
        _check_once(self, block, wanted)
        return super().score(block, wanted)


class WrongResultError(Exception):
    """A kernel ran, and its result is not the portable engine's."""


def _check_once(real: TritonPass, block: Block, wanted: Wanted | None) -> None:
    """The variant is all that decides the kernels which score this block, or with None, sum it."""
    method = real.method
    alone = wanted is None and isinstance(method, Narrow) and method.fits_one_kernel(block)
    given = block.rows, block.weights, block.labels, block.candidates, method.dof, method.background
    variant = (
        device_name(real.place.device), type(method), method.components.form.axes,
        real.dtype, _precision(real), real.parameter_place == HOST,
        method.n_features, method.tiles, method.staging.parts, method.staging.multiple,
        alone and next_power_of_2(method.n_components),
        real.margin(block, wanted) is None, real.hard, 1 if isinstance(wanted, int) else wanted,
        _has_adjacent_columns(real, block), block.rows.shape[0] > 1,
        *[array is None or dtype_of(array) for array in given],
    )  # fmt: skip
    if variant not in _passed:
        check(real, block, wanted)
        _passed.add(variant)


def check(real: TritonPass, block: Block, wanted: Wanted | None) -> None:
    """Raise unless the kernels that `real` takes for this block agree with the portable engine."""
    screens = real.margin(block, wanted) is not None
    engine = Triton(0 if screens else np.inf, fewest_chunks=_CHUNKS)
    # A score is a sum over the columns, and its rounding goes into the responsibilities.
    strict = TOLERANCE[real.dtype]
    loose = strict * max(1.0, real.method.n_features / _COLUMNS)
    for gap, outlier in _scenes(real, screens):
        components, request, rows = _like(real, block, gap, outlier)
        centres = records.apply(np.float64, request.centres)
        masked = request.observation == "missing"
        exact = replace(request, centres=centres, precision="float64" if masked else "centred")
        own, centres = records.apply(real.parameter_place.put, (components, request.centres))
        ours = engine.prepare(own, replace(request, centres=centres), real.place)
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


def _scenes(real: TritonPass, screens: bool) -> Iterator[tuple[float, float]]:
    """How far out the groups and the last row lie. An outlier hides errors, so it comes last."""
    yield _OVERLAPPING, 0.0
    if screens:
        yield _APART, 0.0
    # With one shared covariance, rounding would decide which component gets the outlier.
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
        found, right = ours.accumulate(placed(rows)).map(HOST.put), theirs.accumulate(rows)
        return (found.log_likelihood, right.log_likelihood), _side_by_side(found, right)

    def both(wanted: Wanted) -> tuple[Any, Any]:
        return records.apply(HOST.put, ours.score(placed(rows), wanted)), theirs.score(rows, wanted)

    found, right = both(wanted)
    if isinstance(found, Top):
        return (found.log_density, right.log_density), _of_scores(found, right, scores)
    if wanted in ("log_density", "scores"):
        return (found, right), [both("responsibilities")]  # the densities' size hides errors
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
    """Components that nearly tie may come in either order, so their scores are compared."""

    def comparable(part: np.ndarray) -> np.ndarray:
        is_index = part.dtype.kind == "i"
        return np.take_along_axis(scores, np.atleast_3d(part), axis=2) if is_index else part

    return _side_by_side(*records.apply(comparable, (found, right)))


def _like(
    real: TritonPass, block: Block, gap: float, outlier: float
) -> tuple[Components, Request, Block]:
    """A made-up pass on the host. Its members have their own rows if the real ones do."""
    rng, method = np.random.default_rng(0), real.method
    batch = 1 if method.request.sparse else _MEMBERS
    components = _components_like(method.components, batch, gap, rng)
    if _precision(real) == "centred":  # one component lies too far out to share an origin
        components.means[:, -1] += _APART * (components.means.shape[1] > 1)
    centres = None if method.request.centres is None else components.means + 0.5
    request = replace(method.request, centres=centres, precision=_precision(real))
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
        n_slots = min(k, block.candidates.shape[2])
        made = made.replace(candidates=(owners[..., None] + np.arange(n_slots)) % k)
    # Both engines must see the numbers as the real rows' dtype rounds them.
    return components, request, _placed_like(real, block, made).map(HOST.put)


def _placed_like(real: TritonPass, block: Block, made: Block) -> Block:
    """Made-up rows with the real ones' array type, dtypes, and order in memory."""
    place = real.place

    def placed(own: np.ndarray, given: Array) -> Array:
        return place.xp.astype(place.put(np.ascontiguousarray(own)), given.dtype)

    if _has_adjacent_columns(real, block):
        return records.apply(placed, made, block)
    doubled = records.apply(placed, made.replace(rows=np.repeat(made.rows, 2, axis=2)), block)
    return doubled.replace(rows=doubled.rows[..., ::2])


def _components_like(
    given: Components, batch: int, gap: float, rng: np.random.Generator
) -> Components:
    """Made-up components. All members have the same means, reordered, so they can share rows."""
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


def _precision(real: TritonPass) -> Any:
    return real.method.precision if isinstance(real.method, ByProducts) else "centred"


def _has_adjacent_columns(real: TritonPass, block: Block) -> bool:
    with current(real.place):
        return real.method.place.put(block.rows).stride(2) == 1


def _on_the_grid(values: np.ndarray) -> np.ndarray:
    return np.round(values / _GRID) * _GRID
