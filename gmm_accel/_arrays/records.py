"""Records: frozen sets of named arrays that share a leading batch axis.

A field may be another record, or None where it does not apply. Every function here also takes
tuples of records, and bare arrays.
"""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform

import numpy as np

from .place import Array, Place, dtype_of, namespace

Tree = TypeVar("Tree")


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Record:
    """Fields are given by name, so that a record can grow without a change to its users."""

    _names: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls) -> None:
        made: Any = dataclass(frozen=True, kw_only=True, eq=False)(cls)
        cls._names = tuple(made.__dataclass_fields__)

    def replace(self, **changes: Any) -> Self:
        return type(self)(**{name: getattr(self, name) for name in self._names} | changes)

    def map(self, function: Callable[[Array], Array]) -> Self:
        return apply(function, self)


def apply(function: Callable[..., Array], tree: Tree, *others: Tree) -> Tree:
    """The result of calling `function` on each array, and on its counterparts in the others."""
    found: Any = tree
    if type(tree) is np.ndarray:  # by far the commonest
        found = function(tree, *others)
    elif isinstance(tree, Record):
        fields = {}
        for name in tree._names:
            if (field := getattr(tree, name)) is not None:
                beside = [getattr(other, name) for other in others] if others else ()
                field = apply(function, field, *beside)
            fields[name] = field
        found = type(tree)(**fields)
    elif isinstance(tree, tuple):
        found = tuple(apply(function, *parts) for parts in zip(tree, *others, strict=True))
    elif tree is not None:
        found = function(tree, *others)
    return found


def arrays(tree: Any) -> list[Array]:
    found: list[Array] = []
    apply(found.append, tree)
    return found


def add(left: Tree, right: Tree) -> Tree:
    return apply(operator.add, left, right)


def pick(array: Array, indices: Array, axis: int = 0) -> Array:
    """``take``, with indices that may come from the host."""
    if isinstance(array, np.ndarray):
        return array[(slice(None),) * (axis % array.ndim) + (indices,)]  # np.take copies views
    return namespace(array).take(array, Place.of(array).put(indices), axis=axis)


def gather(array: Array, indices: Array) -> Array:
    """For each member, the entries (B, M, ...) of its next axis that indices (B, M) name."""
    place, (batch, count, *rest) = Place.of(array), array.shape
    xp, firsts = place.xp, place.xp.arange(batch, device=array.device)[:, None] * count
    flat = xp.reshape(place.put(indices) + firsts, (-1,))
    return xp.reshape(pick(xp.reshape(array, (-1, *rest)), flat), (*indices.shape, *rest))


def take(tree: Tree, members: Array) -> Tree:
    return apply(lambda field: pick(field, members), tree)


def repeated(tree: Tree, count: int) -> Tree:
    """A batch of one as a view with `count` members."""
    return apply(lambda a: namespace(a).broadcast_to(a, (count, *a.shape[1:])), tree)


def for_members(tree: Tree, members: np.ndarray) -> Tree:
    """What belongs to G data sets, for these members. Member b reads data set b mod G."""
    return apply(lambda a: a if a.shape[0] == 1 else pick(a, members % a.shape[0]), tree)


def concatenate(trees: Sequence[Tree], axis: int = 0) -> Tree:
    if len(trees) == 1:
        return trees[0]
    return apply(lambda *fields: namespace(fields[0]).concat(fields, axis=axis), *trees)


def where(mask: Array, chosen: Array, other: Array) -> Array:
    """``where``, with a mask over the leading axes."""
    xp = namespace(other)
    mask = Place.of(other).put(mask)
    return xp.where(xp.reshape(mask, (*mask.shape, *[1] * (other.ndim - mask.ndim))), chosen, other)


def choose(mask: Array, chosen: Tree, other: Tree) -> Tree:
    return apply(lambda left, right: where(mask, left, right), chosen, other)


def flatten(tree: Any) -> Array:
    fields = arrays(tree)
    xp = namespace(fields[0])
    return xp.concat([xp.reshape(field, (-1,)) for field in fields])


def unflatten(flat: Array, like: Tree) -> Tree:
    xp, stop = namespace(flat), 0

    def cut(field: Array) -> Array:
        nonlocal stop
        start, stop = stop, stop + math.prod(field.shape)
        return xp.reshape(flat[start:stop], tuple(field.shape))

    return apply(cut, like)


def transfer(tree: Tree, place: Place, dtype: str | None = None) -> Tree:
    """Move every field. To or from a GPU, those of one dtype travel together, which waits once."""
    fields = arrays(tree)
    origin = Place.of(fields[0])
    if origin == place and dtype is None:
        return tree
    if origin.is_gpu != place.is_gpu and len(set(map(dtype_of, fields))) == 1:
        return unflatten(place.put(flatten(tree), dtype), tree)
    return apply(lambda field: place.put(field, dtype), tree)
