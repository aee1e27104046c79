"""What a `Mixture` says of single columns: distribution functions, quantiles and boundaries."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from .._arrays import records
from .._arrays.linalg import at_least
from .._arrays.place import (
    HOST,
    Array,
    Place,
    cast,
    detached,
    dtype_of,
    is_recorded,
    namespace,
    to_numpy,
)
from .._arrays.records import Record
from .._arrays.validation import as_array
from .._model.block import spans
from .._model.components import FARTHEST, Components
from .._model.density import Density
from .._model.parameters import log_weights
from .._model.sampling import Marginals
from .scoring import destination, rows_for

_NUMBERS = 2**22  # in one temporary array, which bounds the memory
_MOST_STEPS = 200  # enough for bisection alone, should Newton's method never apply
_ROUNDINGS = 4  # a level within this many rounding errors of a sum of weights equals it
# Relative. Precisions that differ by less would cross so far out that rounding decides where.
_ALIKE = 1e-10

State = TypeVar("State")
Given = TypeVar("Given")


def cdf(density: Density, X: Any) -> Array:
    rows = rows_for(density, X)
    place, dtype = destination(density, rows)
    xp, bound, masses = place.xp, math.sqrt(FARTHEST[place.wide]), []
    with place.active():
        marginals, rows = _marginals(density, place), place.put(rows, place.wide)
        values = xp.matrix_transpose(xp.clip(rows, -bound, bound))  # infinity has no gradient
        for span in _spans(marginals, rows.shape[1]):
            each = marginals.standard.cdf(_standardised(marginals, values[..., span]))
            masses.append(xp.sum(marginals.weights[..., None, None] * each, axis=1))
        found = xp.matrix_transpose(xp.clip(records.concatenate(masses, axis=2), max=1.0))
        return density.without_batch(cast(found, dtype))


def quantile(density: Density, q: Any) -> Array:
    levels = HOST.put(as_array(q, "q"), "float64")
    if levels.ndim > 1 or not levels.size or not np.all((levels >= 0) & (levels <= 1)):
        raise ValueError(f"q must be a level from 0 to 1, or a list of them; got {q!r}.")
    with density.place.active():
        found = _quantiles(_marginals(density, density.place), np.atleast_1d(levels), density.dtype)
        return density.as_given(found if levels.ndim else found[:, 0, :])


def _marginals(density: Density, place: Place) -> Marginals:
    """They need no factors, so an invalid covariance gives NaN and raises no error."""
    full = density.in_full()
    with full.place.active():
        stored = full.without_factors()
    return full.family.marginals(records.transfer(stored, place, place.wide))


def _quantiles(marginals: Marginals, levels: np.ndarray, dtype: str) -> Array:
    """(B, Q, D), for levels (Q,) in [0, 1], of weights that were stored in this dtype.

    Near one a distribution function has few digits left. So an upper quantile is found as a lower
    one of the mirrored mixture.
    """
    xp, is_upper = namespace(marginals.weights), levels > 0.5
    total = xp.sum(marginals.weights, axis=1, keepdims=True)
    marginals = marginals.replace(weights=marginals.weights / total)
    mirrored, found = marginals.replace(centres=-marginals.centres), []
    tails, eps = np.minimum(levels, 1 - levels), float(np.finfo(dtype).eps)
    margins = _ROUNDINGS * (eps * tails + np.finfo(float).eps * levels)
    for sign, own, chosen in (1, marginals, ~is_upper), (-1, mirrored, is_upper):
        pairs = np.stack([tails, margins])[:, chosen]
        pieces = _spans(own, pairs.shape[1]) if chosen.any() else []
        found += [sign * _lower(own, *pairs[:, span]) for span in pieces]
    order = np.argsort(np.argsort(is_upper, kind="stable"))
    return xp.matrix_transpose(records.pick(records.concatenate(found, axis=2), order, axis=2))


class _Levels(Record):
    """Both are (1, 1, Q)."""

    tails: Array
    margins: Array  # how far rounding may have moved each from a sum of weights


class _Bracket(Record):
    """All are (B, D, Q)."""

    low: Array
    high: Array
    guess: Array
    last_step: Array


def _lower(marginals: Marginals, levels: np.ndarray, margins: np.ndarray) -> Array:
    """Quantiles (B, D, Q) at levels of up to a half."""
    place, fixed = Place.of(marginals.weights), marginals.map(detached)
    xp, tails = place.xp, place.put(np.where(levels > 0, levels, 0.5)[None, None], place.wide)
    wanted = _Levels(tails=tails, margins=place.put(margins[None, None], place.wide))
    found = converged(_step, _first_bracket(fixed, wanted), (fixed, wanted), _MOST_STEPS).guess
    if is_recorded(*records.arrays(marginals)):  # the gradient of an implicit function
        gained, owed, slopes = _balance(marginals, wanted, found)
        slope = at_least(detached(sum(slopes)), float(np.finfo(place.wide).tiny))
        found = found - ((gained - owed) - detached(gained - owed)) / slope
    return xp.where(place.put(levels > 0), found, -math.inf)


def _first_bracket(marginals: Marginals, wanted: _Levels) -> _Bracket:
    """The mixture's mass is at least any one component's part, and at most K times the largest."""
    xp, weights = namespace(wanted.tails), marginals.weights[..., None, None]

    def of_each(levels: Array) -> Array:
        z = marginals.standard.quantile(xp.where(levels < 1, levels, 0.5))
        values = marginals.centres[..., None] + marginals.scales[..., None] * z
        return xp.where(levels < 1, values, math.inf)

    tails, margins = wanted.tails[:, None, ...], wanted.margins[:, None, ...]
    low = xp.min(of_each(tails / (weights.shape[1] * weights)), axis=1)
    highest = xp.max(xp.where(weights > 0, of_each(tails + 0 * weights), -math.inf), axis=1)
    high = xp.minimum(xp.min(of_each((tails + 2 * margins) / weights), axis=1), highest)
    return _Bracket(low=low, high=high, guess=(low + high) / 2, last_step=high - low)


def _step(bracket: _Bracket, given: tuple[Marginals, _Levels]) -> tuple[_Bracket, Array]:
    """Newton's method on the log-ratio of a `_balance`, or bisection where that fails."""
    (marginals, levels), guess = given, bracket.guess
    xp, eps = namespace(guess), float(np.finfo(dtype_of(guess)).eps)
    gained, owed, (rising, falling) = _balance(marginals, levels, guess)
    excess = xp.log(gained / owed)
    low = xp.where(excess < 0, guess, bracket.low)
    high = xp.where(excess < 0, bracket.high, guess)
    newton = guess - excess / (rising / gained + falling / owed)
    is_sound = (low <= newton) & (newton <= high) & (abs(newton - guess) < bracket.last_step / 2)
    better = xp.where(is_sound, newton, (low + high) / 2)
    step = abs(better - guess)
    goes_on = (abs(excess) > 8 * eps * (1 - xp.log(levels.tails))) & (step > eps * abs(guess))
    narrowed = _Bracket(low=low, high=high, guess=better, last_step=step)
    narrowed = records.apply(lambda new, old: xp.where(goes_on, new, old), narrowed, bracket)
    return narrowed, ~xp.any(goes_on, axis=(1, 2))


def _balance(
    marginals: Marginals, levels: _Levels, values: Array
) -> tuple[Array, Array, tuple[Array, Array]]:
    """Two positive sums (B, D, Q) that differ by the mass under the values minus the level.

    Between separate groups that mass rounds to a sum of weights, and so cannot locate a quantile.
    So a component whose centre lies under a value counts as its weight less its upper tail. The
    tails are then summed apart from the weights: the lower ones in the first sum, and the upper
    ones in the second. The third result is how fast the first rises and the second falls. All four
    share a factor that keeps them from underflowing.
    """
    xp, weights = namespace(values), marginals.weights[..., None, None]
    z, most = _standardised(marginals, values), math.log(FARTHEST[dtype_of(values)])
    is_passed = z > 0
    passed = xp.sum(xp.where(is_passed, weights, 0.0), axis=1)
    surplus = passed - levels.tails
    is_tie = (abs(surplus) <= levels.margins) & (passed > 0)
    surplus = xp.where(is_tie, surplus - detached(surplus), surplus)  # it keeps its gradient

    logs = marginals.standard.log_cdf(xp.where(is_passed, -z, z))
    largest = xp.max(logs + log_weights(weights), axis=1)
    shift = detached(xp.maximum(largest, log_weights(abs(surplus))))
    surplus = surplus * xp.exp(xp.where(is_tie, xp.clip(-shift, max=most), -shift))

    def on_each_side(log_values: Array) -> tuple[Array, Array]:
        exponents = xp.clip(log_values - shift[:, None, ...], max=most)
        terms = weights * xp.exp(exponents)
        under, over = xp.where(is_passed, 0.0, terms), xp.where(is_passed, terms, 0.0)
        return xp.sum(under, axis=1), xp.sum(over, axis=1)

    lower, upper = on_each_side(logs)
    slopes = on_each_side(marginals.standard.log_density(z) - xp.log(marginals.scales)[..., None])
    above = xp.where(surplus > 0, surplus, 0.0)
    return lower + above, upper + (above - surplus), slopes


def _standardised(marginals: Marginals, values: Array) -> Array:
    """(B, K, D, N), of values (G, D, N)."""
    return (values[:, None, ...] - marginals.centres[..., None]) / marginals.scales[..., None]


def _spans(marginals: Marginals, count: int) -> list[slice]:
    step = max(1, _NUMBERS // max(1, math.prod(marginals.centres.shape)))
    return list(spans(count, step)) or [slice(0, 0)]


def converged(
    step: Callable[[State, Given], tuple[State, Array]], state: State, given: Given, most: int
) -> State:
    """The state after at most `most` steps. A step also flags the members (B,) that are done.

    A few members often need many more steps than the rest, so those continue as a smaller batch.
    """
    for left in reversed(range(most)):
        state, is_done = step(state, given)
        goes_on = ~to_numpy(is_done)
        if not goes_on.any():
            break
        if goes_on.mean() < 0.5:
            rest = np.flatnonzero(goes_on)
            later = converged(step, *records.for_members((state, given), rest), left)
            places = np.maximum(np.cumsum(goes_on) - 1, 0)
            return records.choose(goes_on, records.take(later, places), state)
    return state


def boundaries(density: Density) -> Array:
    if density.n_features != 1:
        raise ValueError(
            f"boundaries needs a mixture of one column, and this has {density.n_features}. "
            "Take marginal([column]) first."
        )
    if density.family.density != "normal":
        raise ValueError(
            "boundaries needs normal components: between others there is no closed form. "
            "Look where responsibilities(grid) change their order."
        )
    components = density.with_precisions().components().map(HOST.put)
    with HOST.active():
        found = _boundaries(components)
    return density.without_batch(density.place.put(found, density.dtype))


def _boundaries(components: Components) -> np.ndarray:
    """Rising values (B, M), padded with NaN. The members' counts differ, so this is NumPy.

    The line is cut into intervals, each with its likeliest component. The components are added one
    at a time, and each takes the parts of those intervals where it is likelier. Two parabolas cross
    at most twice, so there are never more than 2 K − 1 intervals, and the cost grows with K².
    """
    means, constants = components.means[..., 0], components.constants
    precisions = np.broadcast_to(components.factors.reshape(len(means), -1) ** 2, means.shape)
    if components.background:  # its score is that of a normal with no precision
        means = np.c_[means, means[:, 0]]
        precisions = np.c_[precisions, np.zeros(len(means))]
        constants = np.c_[constants, components.background.score]
    normals = np.stack([means, precisions, constants])  # (3, B, K)

    starts, owners = np.full((len(means), 1), -np.inf), constants.argmax(axis=1, keepdims=True)
    for k in range(means.shape[1]):
        ends = _ends(starts)
        holders = np.take_along_axis(normals, owners[None], axis=2)
        first, second, wins_outside = _crossings(holders, normals[..., k : k + 1])
        has_weight = np.isfinite(constants[:, k : k + 1])
        outer = np.where(has_weight & wins_outside, k, owners)
        inner = np.where(has_weight & ~wins_outside, k, owners)
        cuts = starts, first.clip(starts, ends), second.clip(starts, ends)
        starts, owners = _joined(np.stack(cuts, axis=2), np.stack([outer, inner, outer], axis=2))
    return _distinct(starts[:, 1:])


def _crossings(holders: np.ndarray, rival: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The two values at which the scores are equal, and whether the rival wins outside of them.

    Otherwise it wins between them. They are the roots of a x² + 2 b x + c, around the holder's
    mean. Where there are none, both are −∞.
    """
    (mean, precision, constant), (rival_mean, rival_precision, rival_constant) = holders, rival
    gap, a = rival_mean - mean, rival_precision - precision
    a = np.where(abs(a) > _ALIKE * precision, a, 0)
    b, rise = -rival_precision * gap, 2 * (constant - rival_constant)
    c = rival_precision * gap**2 + rise
    discriminant = (rival_precision - a) * rival_precision * gap**2 - a * rise
    q = -b - np.copysign(np.sqrt(discriminant), b)  # the form in which nothing cancels
    do_cross = (discriminant > 0) & (discriminant < np.inf)  # it is infinite without weight
    roots = np.where(do_cross, mean + np.stack([q / a, c / q]), -np.inf)
    return roots.min(axis=0), roots.max(axis=0), (a < 0) | ((a == 0) & (b == 0) & (c < 0))


def _ends(starts: np.ndarray) -> np.ndarray:
    return np.c_[starts[:, 1:], np.full(len(starts), np.inf)]


def _joined(starts: np.ndarray, owners: np.ndarray) -> tuple[np.ndarray, ...]:
    """The intervals without the empty ones, and with neighbours of one owner as one."""
    starts, owners = starts.reshape(len(starts), -1), owners.reshape(len(starts), -1)
    starts, owners = _kept(starts < _ends(starts), starts, owners)
    return _kept((np.diff(owners, prepend=-1) != 0) & (starts < np.inf), starts, owners)


def _kept(flags: np.ndarray, starts: np.ndarray, owners: np.ndarray) -> tuple[np.ndarray, ...]:
    """The flagged intervals. A member with fewer is padded with ones that start at infinity."""
    order = np.argsort(~flags, axis=1, kind="stable")[:, : flags.sum(axis=1).max()]
    starts = np.where(flags, starts, np.inf)
    return np.take_along_axis(starts, order, axis=1), np.take_along_axis(owners, order, axis=1)


def _distinct(values: np.ndarray) -> np.ndarray:
    """Each member's finite values, padded with NaN. Those that differ by rounding are one."""
    values = np.where(np.isfinite(values), values, np.nan)
    values[:, 1:][np.diff(values) <= 1e-14 * abs(values[:, 1:])] = np.nan
    return np.sort(values)[:, : np.isfinite(values).sum(axis=1).max(initial=0)]
