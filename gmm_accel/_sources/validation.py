"""Validating the types and shapes of users' rows, whichever source they come through."""

from collections.abc import Collection
from typing import Any

from .._arrays.frames import column_names
from .._arrays.place import Array, Place
from .._arrays.validation import as_array, as_rows, one_for_each_row
from .._core.block import Block
from .limits import censored_at, check_order


def validated(given: Block, name: str = "X", ndim: Collection[int] = (2,)) -> Block:
    """A block of arrays whose shapes agree, from whatever a user passed.

    No value is read, unless there are limits to compare it with.
    """
    check_order(given.limits, column_names(given.rows) or [])
    rows, censored = censored_at(given.limits, as_rows(given.rows, name, ndim=ndim))
    leading = tuple(rows.shape[:-1])
    block = Block(
        rows=rows,
        weights=one_for_each_row(given.weights, leading, "sample_weight"),
        labels=one_for_each_row(given.labels, leading, "labels"),
        errors=None if given.errors is None else _errors(given.errors, tuple(rows.shape)),
        censored=censored,
    )
    return block if rows.ndim == 3 else block.map(lambda field: field[None, ...])


def _errors(value: Any, shape: tuple[int, ...]) -> Array:
    errors, (n_rows, width) = as_array(value, "error_covariance"), shape
    found = tuple(errors.shape)
    if found[1:] not in ((width,), (width, width)) or found[0] not in (1, n_rows):
        raise ValueError(
            f"error_covariance must hold variances ({n_rows}, {width}) or matrices ({n_rows}, "
            f"{width}, {width}), or have a leading 1 for all rows; got {found}."
        )
    return Place.of(errors).xp.broadcast_to(errors, (n_rows, *found[1:]))
