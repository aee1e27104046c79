"""Records: frozen sets of named arrays that share a leading batch axis.

A field may be another record, or None where it does not apply. Every function here also takes
tuples of records, and bare arrays.
"""

import math
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform

import numpy as np

from .place import Array, Place, dtype_of, namespace

Tree = TypeVar("Tree")


class Memo(dict[Hashable, Any]):
    """Results cached from a record's arrays. `apply` drops them, since it makes other arrays."""


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Record:
    """Fields are given by name, so that a record can grow without a change to its users."""

    names: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls) -> None:
        # Only the type checker holds them frozen. At run time that would triple their cost.
        made: Any = dataclass(kw_only=True, eq=False)(cls)
        cls.names = tuple(field.name for field in fields(made))

    @classmethod
    def extending(cls, base: "Record", **changes: Any) -> Self:
        """A record of this class, from one of a base class and the fields that it lacks."""
        return cls(**{**base.__dict__, **changes})

    def replace(self, **changes: Any) -> Self:
        return type(self)(**{**self.__dict__, **changes})

    def map(self, function: Callable[[Array], Array]) -> Self:
        return apply(function, self)


def apply(function: Callable[..., Array], tree: Tree, *others: Tree) -> Tree:
    """The result of calling `function` on each array, and on its counterparts in the others."""
    found: Any = tree
    if isinstance(tree, Record):
        results = {}
        for name, field in tree.__dict__.items():
            beside = [getattr(other, name) for other in others] if others else ()
            if type(field) is np.ndarray:  # by far the commonest
                field = function(field, *beside)
            elif type(field) is Memo:
                field = None
            elif field is not None:
                field = apply(function, field, *beside)
            results[name] = field
        found = type(tree)(**results)
    elif isinstance(tree, tuple):
        found = tuple(apply(function, *parts) for parts in zip(tree, *others, strict=True))
    elif tree is not None:
        found = function(tree, *others)
    return found


def arrays(tree: Any) -> list[Array]:
    return list(_each_array(tree))


def _each_array(tree: Any) -> Iterator[Array]:
    if isinstance(tree, (Record, tuple)):
        for part in tree if isinstance(tree, tuple) else tree.__dict__.values():
            yield from _each_array(part)
    elif tree is not None and type(tree) is not Memo:
        yield tree


def add(left: Tree, right: Tree) -> Tree:
    return apply(operator.add, left, right)


def pick(array: Array, indices: Array, axis: int = 0) -> Array:
    """``take``, with indices that may come from the host."""
    if isinstance(array, np.ndarray):
        if array.flags.c_contiguous:  # `take` is faster, but would first copy the whole of a view
            return array.take(indices, axis=axis)
        return array[(slice(None),) * (axis % array.ndim) + (indices,)] if axis else array[indices]
    return namespace(array).take(array, Place.of(array).put(indices), axis=axis)


def columns_of(array: Array, columns: np.ndarray) -> Array:
    """A contiguous copy of these columns of (B, M, D) vectors or (B, M, D, D) matrices, or None."""
    for axis in range(2, 0 if array is None else array.ndim):
        array = namespace(array).take(array, Place.of(array).put(columns), axis=axis)
    return array


def gather(array: Array, indices: Array) -> Array:
    """For each member, the entries (B, M, ...) of its next axis that indices (B, M) name."""
    place, (batch, count, *rest) = Place.of(array), array.shape
    if isinstance(array, np.ndarray):
        return np.ascontiguousarray(array[np.arange(batch)[:, None], place.put(indices)])
    xp, firsts = place.xp, place.xp.arange(batch, device=array.device)[:, None] * count
    flat = xp.reshape(place.put(indices) + firsts, (-1,))
    return xp.reshape(pick(xp.reshape(array, (-1, *rest)), flat), (*indices.shape, *rest))


def take(tree: Tree, members: Array) -> Tree:
    return apply(lambda field: pick(field, members), tree)


def repeated(tree: Tree, count: int) -> Tree:
    """A batch repeated whole until it has `count` members. A batch of one gives a view."""

    def repeat(array: Array) -> Array:
        if array.shape[0] == 1 and count != 1:
            return namespace(array).broadcast_to(array, (count, *array.shape[1:]))
        return concatenate([array] * (count // array.shape[0]))

    return apply(repeat, tree)


def for_members(tree: Tree, members: np.ndarray) -> Tree:
    """What belongs to G data sets, for these members. Member b reads data set b mod G."""
    return apply(lambda a: a if a.shape[0] == 1 else pick(a, members % a.shape[0]), tree)


def concatenate(trees: Sequence[Tree], axis: int = 0) -> Tree:
    if len(trees) == 1:
        return trees[0]
    return apply(lambda *parts: namespace(parts[0]).concat(parts, axis=axis), *trees)


def where(mask: Array, chosen: Array, other: Array) -> Array:
    """``where``, with a mask over the leading axes."""
    xp = namespace(other)
    mask = Place.of(other).put(mask)
    return xp.where(xp.reshape(mask, (*mask.shape, *[1] * (other.ndim - mask.ndim))), chosen, other)


def choose(mask: Array, chosen: Tree, other: Tree) -> Tree:
    if isinstance(mask, np.ndarray) and not mask.any():
        return other
    return apply(lambda left, right: where(mask, left, right), chosen, other)


def interpolated(start: Array, end: Array, fractions: Array) -> Array:
    """The points that lie these fractions of the way, with fractions over the leading axes."""
    fractions = fractions[(..., *[None] * (end.ndim - fractions.ndim))]
    return (1 - fractions) * start + fractions * end


def flatten(tree: Any) -> Array:
    parts = arrays(tree)
    xp = namespace(parts[0])
    return xp.concat([xp.reshape(part, (-1,)) for part in parts])


def unflatten(flat: Array, like: Tree) -> Tree:
    xp, stop = namespace(flat), 0

    def cut(field: Array) -> Array:
        nonlocal stop
        start, stop = stop, stop + math.prod(field.shape)
        return xp.reshape(flat[start:stop], tuple(field.shape))

    return apply(cut, like)


def transfer(tree: Tree, place: Place, dtype: str | None = None) -> Tree:
    """Move every field. To or from a GPU, those of one dtype travel together, which waits once."""
    origin = Place.of(next(_each_array(tree)))
    if origin == place and dtype is None:
        return tree
    if origin.is_gpu != place.is_gpu and len(set(map(dtype_of, arrays(tree)))) == 1:
        return unflatten(place.put(flatten(tree), dtype), tree)
    return apply(lambda field: place.put(field, dtype), tree)
