"""Rows that arrive in batches, the same on every pass."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from .._arrays.place import Array, detached
from .._arrays.validation import as_rows, as_weights
from .._core.statistics import Block
from .base import Layout, Source, T, Target


@dataclass(frozen=True)
class Batches:
    """What `batches` returns."""

    _iterable: Any
    _rows: Callable[[Any], Any] | None
    _weights: Callable[[Any], Any] | None

    def open_source(self, target: Target) -> Source:
        return _BatchSource(self._read, target)

    def _read(self) -> Iterator[Block]:
        items = self._iterable if _is_iterable(self._iterable) else self._iterable()
        for item in items:
            rows = detached(as_rows(self._pick_rows(item), "Each batch"))
            given = self._weights(item) if self._weights else None
            weights = as_weights(given, (rows.shape[0],))
            yield Block(rows, None if weights is None else detached(weights))

    def _pick_rows(self, item: Any) -> Any:
        if self._rows:
            return self._rows(item)
        holds_tables = isinstance(item, list) and any(getattr(x, "ndim", 0) > 1 for x in item)
        if holds_tables or isinstance(item, tuple | Mapping):
            raise TypeError(
                f"Each batch is a {type(item).__name__}, so it is unclear which part holds the "
                "rows. Say so, as in batches(loader, rows=lambda item: item[0])."
            )
        return item


def batches(
    iterable: Iterable[Any] | Callable[[], Iterable[Any]],
    *,
    rows: Callable[[Any], Any] | None = None,
    weights: Callable[[Any], Any] | None = None,
) -> Batches:
    """Rows for `fit` or `score` that are read batch by batch, and never held at once.

    `iterable` yields the same rows on every pass, in any order, or is a function that returns such
    an iterator. `rows` and `weights` are functions that pick those from each item.
    """
    if isinstance(iterable, Iterator):
        raise TypeError(
            "A generator or iterator can be read only once, and EM reads the rows many times. "
            "Pass a function that makes a new one: batches(lambda: read_batches())."
        )
    if not (_is_iterable(iterable) or callable(iterable)):
        raise TypeError(f"batches needs an iterable or a function; got {type(iterable).__name__}.")
    for name, picker in (("rows", rows), ("weights", weights)):
        if picker is not None and not callable(picker):
            raise TypeError(f"{name} must be a function, such as lambda item: item[0].")
    return Batches(iterable, rows, weights)


def _is_iterable(value: Any) -> bool:
    return hasattr(value, "__iter__") or hasattr(value, "__getitem__")


class _BatchSource(Source):
    def __init__(self, read: Callable[[], Iterator[Block]], target: Target) -> None:
        self._read = read
        self._n_rows: int | None = None
        first = next(read(), None)
        if first is None:
            raise ValueError("The batches are empty: there is not one item.")
        self.layout = Layout.of(first.rows, target)

    def each(self, function: Callable[[int, Block], T]) -> Iterator[T]:
        n_rows = 0
        for position, block in enumerate(self._blocks()):
            n_rows += block.rows.shape[1]
            yield function(position, block)
        if self._n_rows not in (None, n_rows):
            raise ValueError(
                f"The batches gave {self._n_rows} rows on one pass and {n_rows} on the next. "
                "They must give the same rows every time; for a stream, use partial_fit."
            )
        self._n_rows = n_rows

    def _blocks(self) -> Iterator[Block]:
        """Small batches are copied into one block, since a reader may reuse its buffer."""
        layout, xp = self.layout, self.layout.place.xp
        pending: list[tuple[Array, Array]] = []
        size = 0
        for index, batch in enumerate(self._read()):
            if batch.rows.shape[1] != layout.n_features:
                raise ValueError(
                    f"Batch {index} has {batch.rows.shape[1]} columns, "
                    f"but the first has {layout.n_features}."
                )
            pending.append(tuple(self._copied(part) for part in batch))
            size += batch.rows.shape[0] * layout.n_features
            if size >= layout.block_elements // 4:
                yield from layout.blocks(*_joined(xp, pending))
                pending, size = [], 0
        if size:
            yield from layout.blocks(*_joined(xp, pending))

    def _copied(self, part: Array | None) -> Array:
        place, dtype = self.layout.place, self.layout.dtype
        return None if part is None else place.xp.asarray(place.put(part, dtype), copy=True)


def _joined(xp: Any, pending: list[tuple[Array, Array]]) -> Block:
    fields = zip(*pending, strict=True)
    return Block(*[None if parts[0] is None else xp.concat(parts)[None, ...] for parts in fields])
