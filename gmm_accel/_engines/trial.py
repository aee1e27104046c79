"""A small made-up pass that takes the same kernels as a real one, to check them on this card.

The user's own rows would not do: they may be so ill-conditioned that two correct engines differ,
and they need not reach every branch.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from .._arrays import records
from .._arrays.place import HOST, dtype_of
from .._core.block import UNKNOWN, Block
from .._core.components import Components
from .._core.engine import Pass, Top, Wanted
from .._core.families.gaussian import gaussians
from .._core.families.student import StudentComponents
from .._core.families.uniform import UniformComponent
from .._core.forms import DENSE
from .._core.statistics import Request
from .portable import Portable
from .triton import Triton, TritonPass
from .triton.tiles import MANY_COMPONENTS, NARROW

_ROWS = 200
# More components take no other kernel: with matrices of their own, and without.
_MOST_MATRICES, _MOST_COMPONENTS = 17, MANY_COMPONENTS
_OVERLAPPING, _APART, _OUTLIER = 2.0, 40.0, 1e4  # distances from the origin, in deviations
_TIE = 0.01  # between two scores
# Well over the rounding of correct kernels, and under what a lost low half or a lost row would do.
_TOLERANCE = {"float32": 5e-5, "float64": 1e-10}
_COLUMNS = 32  # up to which that holds


class WrongResultError(Exception):
    """A kernel ran, and its result is not the portable engine's."""


def check(real: TritonPass, block: Block, wanted: Wanted | None) -> None:
    """Raise unless the kernels that `real` takes for this block agree with the portable engine."""
    engine = Triton(screened_work=0 if real.screens(block, wanted) else np.inf)
    # A score is a sum over the columns, and its rounding goes into the responsibilities.
    tolerance = _TOLERANCE[real.dtype] * max(1.0, real.method.n_features / _COLUMNS)
    for gap, outlier in _scenes(real, block, wanted):
        components, request, rows = _like(real, block, gap, outlier)
        centres = records.apply(np.float64, request.centres)
        masked = request.observation == "missing"
        exact = replace(request, centres=centres, precision="float64" if masked else "centred")
        ours = engine.prepare(components, request, real.place)
        theirs = Portable(1).prepare(components.rounded("float64"), exact, HOST)
        asked = min(wanted, components.n_scores) if isinstance(wanted, int) else wanted
        for found, right in _results(ours, theirs, rows, asked):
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
    ours: Pass, theirs: Pass, rows: Block, wanted: Wanted | None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    scores = theirs.score(rows.map(HOST.put), "scores")
    if wanted is None:
        rows = rows.map(partial(records.pick, indices=_clear_winners(scores), axis=1))
        return _side_by_side(ours.accumulate(rows), theirs.accumulate(rows.map(HOST.put)))
    found = records.apply(HOST.put, ours.score(rows, wanted))
    return _of_scores(found, theirs.score(rows.map(HOST.put), wanted), scores)


def _clear_winners(scores: np.ndarray) -> np.ndarray:
    """The rows that rounding could not give to another component, in a hard pass."""
    return np.flatnonzero(np.sum(scores > scores.max(axis=2, keepdims=True) - _TIE, axis=2) == 1)


def _side_by_side(found: object, right: object) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    return zip(records.arrays(found), records.arrays(right), strict=True)


def _of_scores(
    found: np.ndarray | Top, right: np.ndarray | Top, scores: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Components that nearly tie may come in either order, so their scores stand for them."""

    def comparable(part: np.ndarray) -> np.ndarray:
        is_index = part.dtype.kind == "i"
        return np.take_along_axis(scores, np.atleast_3d(part), axis=2) if is_index else part

    return _side_by_side(*records.apply(comparable, (found, right)))


def _like(
    real: TritonPass, block: Block, gap: float, outlier: float
) -> tuple[Components, Request, Block]:
    rng, method = np.random.default_rng(0), real.method
    components = _components_like(method.components, gap, rng)
    if real.precision == "centred":  # one component lies too far out to share an origin
        components.means[0, -1] += _APART * (components.means.shape[1] > 1)
    centres = None if method.request.centres is None else components.means + 0.5
    request = replace(method.request, centres=centres, precision=real.precision)
    _, k, d = components.means.shape
    owners = np.arange(_ROWS) % k
    rows = components.means[:, owners] + rng.normal(size=(1, _ROWS, d))
    rows[0, -1, 0] += outlier
    if request.observation == "missing":
        rows[rng.random(rows.shape) < 0.1] = np.nan
    weights = None if block.weights is None else np.arange(_ROWS)[None] % 3
    labels = (
        None if block.labels is None else np.where(rng.random((1, _ROWS)) < 0.5, owners, UNKNOWN)
    )
    candidates = (owners[None, :, None] + np.arange(min(k, 2))) % k if request.sparse else None
    made = Block(rows=rows, weights=weights, labels=labels, candidates=candidates)
    place = real.place
    made = records.apply(
        lambda own, given: place.xp.astype(place.put(own), given.dtype), made, block
    )
    return components, request, made


def _components_like(given: Components, gap: float, rng: np.random.Generator) -> Components:
    most = (
        _MOST_MATRICES if given.form is DENSE and given.factors.shape[1] > 1 else _MOST_COMPONENTS
    )
    k, d = min(given.means.shape[1], most), given.means.shape[2]
    factors = rng.uniform(0.9, 1.1, (1, min(given.factors.shape[1], k), d))
    if given.form is DENSE:
        mixing = np.triu(rng.normal(size=(*factors.shape, d)), 1) * 0.2 / np.sqrt(d)
        factors = DENSE.from_diagonal(factors) + mixing
    means = rng.normal(size=(1, k, d)) * gap / np.sqrt(d)
    made: Components = gaussians(np.zeros((1, k)), means, factors)
    made = made.lowered(made.constants.max(axis=1))
    if isinstance(given, StudentComponents):
        made = StudentComponents.extending(made, dof=rng.uniform(3, 9, (1, k)))
    if given.background:
        made = made.replace(background=UniformComponent(score=np.array([-d / 2]), bounds=None))
    return made.rounded(dtype_of(given.means))
