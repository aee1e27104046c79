"""Operations on records: named tuples of arrays that share a leading batch axis."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from .place import Array, Place, namespace

Record = TypeVar("Record", bound=tuple[Any, ...])


def apply(function: Callable[..., Array], *records: Record) -> Record:
    """The record that results from calling `function` on each field."""
    make: Any = getattr(type(records[0]), "_make", tuple)
    return make(map(function, *records))


def add(left: Record, right: Record) -> Record:
    return apply(operator.add, left, right)


def pick(array: Array, indices: Array, axis: int = 0) -> Array:
    """``take``, with indices that may come from the host."""
    if isinstance(array, np.ndarray):
        return array[(slice(None),) * (axis % array.ndim) + (indices,)]  # np.take copies views
    return namespace(array).take(array, Place.of(array).put(indices), axis=axis)


def take(record: Record, members: Array) -> Record:
    return apply(lambda field: pick(field, members), record)


def concatenate(records: Sequence[Record]) -> Record:
    if len(records) == 1:
        return records[0]
    return apply(lambda *fields: namespace(fields[0]).concat(fields), *records)


def where(mask: Array, chosen: Array, other: Array) -> Array:
    """``where``, with a mask over the leading axes."""
    xp = namespace(other)
    mask = Place.of(other).put(mask)
    return xp.where(xp.reshape(mask, (*mask.shape, *[1] * (other.ndim - mask.ndim))), chosen, other)


def choose(mask: Array, chosen: Record, other: Record) -> Record:
    return apply(lambda left, right: where(mask, left, right), chosen, other)


def flatten(record: Record) -> Array:
    xp = namespace(record[0])
    return xp.concat([xp.reshape(field, (-1,)) for field in record])


def unflatten(flat: Array, like: Record) -> Record:
    xp, stop = namespace(flat), 0

    def cut(field: Array) -> Array:
        nonlocal stop
        start, stop = stop, stop + math.prod(field.shape)
        return xp.reshape(flat[start:stop], tuple(field.shape))

    return apply(cut, like)


def transfer(record: Record, place: Place, dtype: str | None = None) -> Record:
    """Move fields of one dtype. To or from a GPU they travel as one array, which waits once."""
    origin = Place.of(record[0])
    if origin == place and dtype is None:
        return record
    if origin.is_gpu != place.is_gpu:
        return unflatten(place.put(flatten(record), dtype), record)
    return apply(lambda field: place.put(field, dtype), record)
