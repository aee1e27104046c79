"""Values that say nothing about their rows, and the stand-ins that starts use for them.

Those are missing values, and *vague* ones, whose measurement errors far exceed their column's
spread. EM handles both correctly, but code that ignores the errors must leave both out.
Censored values get stand-ins too.
"""

import math

import numpy as np

from .._arrays import records
from .._arrays.linalg import at_least, matmul, transposed
from .._arrays.place import HOST, Array, Place, cast, dtype_of, namespace, widened
from .._arrays.random import stream
from .._arrays.validation import working_dtype
from .._model.block import Block
from .._model.forms import form_of

_VAGUE = 10  # a value is vague if its error's variance is this many times its column's
_ROUNDS = 4  # of estimating a column's variance, and of trying the next nearest donor
_MEAN_DEPTH = 0.5  # how far a censored value lies beyond its limit, in its column's deviations
# Missing values are copied from a random set of rows, the donors. Their number is chosen so that
# the matrix of distances to them stays small.
_MOST_DONORS, _FEWEST_DONORS, _MOST_DISTANCES = 256, 8, 2**22


def error_limits(block: Block) -> Array:
    """The error variances (G, 1, D) above which values are vague, or None if no value is.

    A column's variance is estimated with weights that fall as errors grow. The weights depend on
    that variance, so the two are updated a few times.
    """
    if block.errors is None:
        return None
    xp, rows = namespace(block.rows), widened(block.rows)
    seen = ~xp.isnan(rows)
    rows, errors = xp.where(seen, rows, 0.0), xp.where(seen, _error_variances(block), math.inf)
    least = xp.min(errors, axis=1, keepdims=True)
    variances = xp.clip(_smallest_positive(errors), max=1e300)
    for _ in range(_ROUNDS):
        weights = (1 + (errors - least) / variances) ** -2
        weights = weights / xp.sum(weights, axis=1, keepdims=True)
        offsets = rows - xp.sum(weights * rows, axis=1, keepdims=True)
        variances = at_least(xp.sum(weights * offsets * offsets, axis=1, keepdims=True), 1e-300)
    limits = _VAGUE * (variances + least)
    return limits if xp.any(seen & (errors > limits)) else None


def without_vague_values(block: Block, limits: Array) -> Block:
    """The block without its errors, and with NaN for the values whose errors exceed the limits."""
    if limits is None:
        return block.replace(errors=None)
    xp, limits = namespace(block.rows), Place.of(block.rows).put(limits)
    rows = cast(block.rows, working_dtype(dtype_of(block.rows), Place.of(block.rows)))
    return block.replace(
        rows=xp.where(_error_variances(block) > limits, math.nan, rows), errors=None
    )


def known_values(block: Block, limits: Array) -> np.ndarray:
    """The rows (G, N, D) on the host, with NaN where they are vague, censored or without weight."""
    rows = HOST.put(without_vague_values(block, limits).rows, "float64")
    if block.censored is not None:
        rows = np.where(HOST.put(block.censored) == 0, rows, np.nan)
    if block.weights is not None:
        rows = np.where(HOST.put(block.weights)[..., None] > 0, rows, np.nan)
    return rows


def filled_in(rows: Array) -> Array:
    """Rows (G, N, D) in which each NaN has the value of a similar row (hot-deck imputation).

    A column's mean would do badly: between groups that lie far apart it belongs to none of them,
    and a start would take the filled rows for a group.
    """
    xp, (n_sets, n_rows, _) = namespace(rows), rows.shape
    medians = _medians(rows)
    offsets = widened(rows - medians)
    spreads = xp.mean(xp.where(xp.isnan(rows), 0.0, abs(offsets)), axis=1, keepdims=True)
    points = offsets / at_least(spreads, 1e-300)

    count = min(max(_MOST_DISTANCES // (n_sets * n_rows), _FEWEST_DONORS), _MOST_DONORS, n_rows)
    donors = stream("donors").choice(n_rows, count, replace=False)
    distances = _distances(points, records.pick(points, donors, axis=1))
    values, places = records.pick(rows, donors, axis=1), xp.arange(count, device=rows.device)
    for _ in range(min(_ROUNDS, count)):  # the nearest donor may lack the same value
        nearest = xp.argmin(distances, axis=-1)
        rows = xp.where(xp.isnan(rows), records.gather(values, nearest), rows)
        distances = xp.where(places == nearest[..., None], math.inf, distances)
    return xp.where(xp.isnan(rows), medians, rows)


def beyond_limits(block: Block, expected: Array = None) -> Block:
    """The block with random stand-ins for its censored values, and no censoring.

    Left on their limit, they would look like a group without spread. Their distances from the limit
    are exponential, which approximates a normal's tail. Their means are the `expected` rows if
    those are given, and otherwise depend on the column's spread.
    """
    place, rows = Place.of(block.rows), block.rows
    xp, sides = place.xp, cast(block.censored, dtype_of(rows))
    draws = place.put(stream("censored values").exponential(size=rows.shape[1:]), dtype_of(rows))
    if expected is None:
        expected = rows + sides * (_MEAN_DEPTH * xp.std(rows, axis=1, keepdims=True))
    stand_ins = xp.where(sides == 0, expected, rows + draws * (expected - rows))
    return block.replace(rows=stand_ins, censored=None)


def _error_variances(block: Block) -> Array:
    return widened(form_of(block.errors, block.rows).diagonal(block.errors))


def _smallest_positive(values: Array) -> Array:
    xp = namespace(values)
    return xp.min(xp.where(values > 0, values, math.inf), axis=1, keepdims=True)


def _medians(rows: Array) -> Array:
    """The median (G, 1, D) of each column's observed values, or zero if it has none."""
    xp, missing = namespace(rows), namespace(rows).isnan(rows)
    ordered = xp.sort(xp.where(missing, math.inf, rows), axis=1, stable=False)
    middle = xp.count_nonzero(~missing, axis=1, keepdims=True) // 2
    medians = xp.take_along_axis(ordered, middle, axis=1)
    return xp.where(xp.isinf(medians), 0.0, medians)


def _distances(left: Array, right: Array) -> Array:
    """Mean squared differences (G, N, M) over the columns that both rows have."""
    xp = namespace(left)
    left_seen, right_seen = (widened(~xp.isnan(part)) for part in (left, right))
    left, right = (xp.where(xp.isnan(part), 0.0, part) for part in (left, right))
    squares = matmul(
        xp.concat([left * left, left_seen, -2 * left], axis=-1),
        transposed(xp.concat([right_seen, right * right, right], axis=-1)),
    )
    shared = matmul(left_seen, transposed(right_seen))
    return xp.where(shared > 0, squares / at_least(shared, 1.0), 1e300)
