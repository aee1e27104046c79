"""Checking a user's censoring limits, and marking the values that reach them."""

import math
from typing import Any

import numpy as np

from .._arrays.place import Array, Place, cast, detached, dtype_of, namespace, to_numpy
from .._arrays.validation import (
    as_array,
    column_names,
    is_series,
    working_dtype,
)


def limit_pair(censoring: Any) -> tuple[Any, Any] | None:
    """The lower and the upper limit, or None if there is neither."""
    if censoring is None:
        return None
    if not (isinstance(censoring, tuple | list) and len(censoring) == 2):
        raise TypeError(
            "censoring must be a pair (lower, upper), with None for a side that has no limit; "
            f"got {type(censoring).__name__}."
        )
    lower, upper = censoring
    return None if lower is None and upper is None else (lower, upper)


def are_common(censoring: Any, n_features: int) -> bool:
    """Whether the limits are the same for every row, and so apply to other rows too."""
    return all(np.shape(limit) in ((), (n_features,)) for limit in limit_pair(censoring) or ())


def censored_at(censoring: Any, rows: Array) -> tuple[Array, Array]:
    """A copy of the rows that is clipped to any limits, and the `Block.censored` of that."""
    if not limit_pair(censoring):
        return rows, None
    xp, (lower, upper) = namespace(rows), limits_for(censoring, rows)
    rows = cast(rows, dtype_of(lower))
    is_under = (rows <= lower) | (rows == _through_float32(lower))
    is_over = ((rows >= upper) | (rows == _through_float32(upper))) & ~is_under
    clipped = xp.where(is_under, lower, xp.where(is_over, upper, rows))
    return clipped, xp.astype(is_over, xp.int8) - xp.astype(is_under, xp.int8)


def check_order(censoring: Any, names: list[Any]) -> None:
    """Limits go by position, so ones that name the rows' columns must have their order."""
    for limit in limit_pair(censoring) or ():
        own = list(getattr(limit, "index", [])) if is_series(limit) else column_names(limit) or []
        if own != names and any(isinstance(name, str) and name in names for name in own):
            raise ValueError(
                f"censoring has limits for {own[:10]}, but the columns of X are {names[:10]}. "
                "Give it the same ones in the same order, as in limits[X.columns]."
            )


def limits_for(censoring: Any, rows: Array) -> tuple[Array, Array]:
    """Both limits, checked, as arrays that broadcast against the rows. None becomes infinite."""
    xp, (lower, upper) = namespace(rows), censoring
    lower = _limit(-math.inf if lower is None else lower, rows)
    upper = _limit(math.inf if upper is None else upper, rows)
    advice = "Where there is no limit, give -inf as the lower one, and inf as the upper."
    faults = {
        "a limit that is NaN": xp.isnan(lower) | xp.isnan(upper),
        "a lower limit above the upper": lower > upper,
        "an infinite limit on the wrong side": (lower == math.inf) | (upper == -math.inf),
    }
    for fault, is_bad in faults.items():
        if xp.any(is_bad):
            column = np.argwhere(to_numpy(is_bad))[0, -1]
            raise ValueError(f"censoring has {fault} in column {column}. {advice}")
    return lower, upper


def shaped(limit: Array, shape: tuple[int, ...]) -> Array:
    """A limit that broadcasts against rows of this shape."""
    (n_rows, width), found = shape[-2:], tuple(limit.shape)
    if found in ((), (width,), (n_rows, width)):
        return limit
    if found == (n_rows,) and width == 1:
        return limit[:, None]
    raise ValueError(
        f"A limit of censoring must be None, a number, or have shape ({width},) or "
        f"({n_rows}, {width}); got {found}."
    )


def _limit(given: Any, rows: Array) -> Array:
    """It is rounded as the rows were, so that a value that was set to it still equals it."""
    place, limit = Place.of(rows), shaped(detached(as_array(given, "A limit")), rows.shape)
    own = dtype_of(rows) if "float" in dtype_of(rows) else working_dtype(dtype_of(rows), place)
    limit = cast(place.put(limit, place.wide), own)
    return place.xp.broadcast_to(limit, (*limit.shape[:-1], rows.shape[-1]))


def _through_float32(limit: Array) -> Array:
    """What a value at the limit became if it was once float32, as in a frame of mixed dtypes."""
    with np.errstate(over="ignore"):
        return cast(cast(limit, "float32"), dtype_of(limit))
