"""Rows that arrive in batches, the same on every pass."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

from .._arrays import records
from .._arrays.place import copied, detached
from .._arrays.validation import column_names
from .._model.block import Block
from .sources import Deferred, Layout, Source, T, Target, validated, with_limits

Picker: TypeAlias = Callable[[Any], Any] | None


@dataclass(frozen=True)
class Batches(Deferred):
    """What `batches` returns."""

    _iterable: Any
    _rows: Picker
    _weights: Picker
    _labels: Picker = None
    _errors: Picker = None
    _limits: Picker = None
    _targets: Picker = None

    def __reduce__(self) -> tuple[Any, ...]:
        pickers: dict[str, Any] = {
            "rows": self._rows,
            "weights": self._weights,
            "labels": self._labels,
            "error_covariance": self._errors,
            "censoring": self._limits,
            "targets": self._targets,
        }
        return partial(batches, **pickers), (self._iterable,)

    def open_source(self, target: Target, limits: Any) -> Source:
        return _BatchSource(partial(self._read, limits), target)

    @property
    def has_targets(self) -> bool:
        return self._targets is not None

    def with_targets(self, join: Callable[[Any, Any], Any]) -> "Batches":
        """The batches whose rows are what `join` makes of each item's rows and targets."""
        if not (targets := self._targets):
            raise ValueError(
                "The batches have no y. Pick it, as in batches(loader, rows=lambda item: item[0], "
                "targets=lambda item: item[1])."
            )
        return replace(self, _rows=lambda item: join(self._pick_rows(item), targets(item)))

    def _read(self, limits: Any) -> Iterator[Block]:
        """Each item's parts, as the user gave them."""
        pickers = Block(
            rows=self._pick_rows, weights=self._weights, labels=self._labels, errors=self._errors,
            limits=self._limits,
        )  # fmt: skip
        for item in self._iterable if _is_iterable(self._iterable) else self._iterable():
            yield with_limits(pickers.map(lambda picker: picker(item)), limits)  # noqa: B023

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
    rows: Picker = None,
    weights: Picker = None,
    labels: Picker = None,
    error_covariance: Picker = None,
    censoring: Picker = None,
    targets: Picker = None,
) -> Batches:
    """Rows for `fit` or `score` that are read batch by batch, and never held at once.

    Parameters
    ----------
    iterable : iterable or function
        Yields the same rows on every pass, in any order; or returns an iterator that does.
    rows, weights, labels, error_covariance, censoring : functions, optional
        Each picks that part from an item. By default an item is the rows alone.
    targets : function, optional
        Picks the `y` of a `MixtureRegressor`.

    Returns
    -------
    source
        To pass in the place of `X`.

    Examples
    --------
    >>> import numpy as np, gmm_accel as ga
    >>> files = np.random.default_rng(0).normal(size=(4, 100, 2))
    >>> ga.GaussianMixture().fit(ga.batches(files)).n_samples_seen_
    400.0
    """
    if isinstance(iterable, Iterator):
        raise TypeError(
            "A generator or iterator can be read only once, and EM reads the rows many times. "
            "Pass a function that makes a new one: batches(lambda: read_batches())."
        )
    if not (_is_iterable(iterable) or callable(iterable)):
        raise TypeError(f"batches needs an iterable or a function; got {type(iterable).__name__}.")
    pickers = {
        "rows": rows,
        "weights": weights,
        "labels": labels,
        "error_covariance": error_covariance,
        "censoring": censoring,
        "targets": targets,
    }
    for name, picker in pickers.items():
        if picker is not None and not callable(picker):
            raise TypeError(f"{name} must be a function, such as lambda item: item[0].")
    return Batches(iterable, *pickers.values())


def _is_iterable(value: Any) -> bool:
    return hasattr(value, "__iter__") or hasattr(value, "__getitem__")


class _BatchSource(Source):
    def __init__(self, read: Callable[[], Iterator[Block]], target: Target) -> None:
        self._read = read
        self._n_rows: int | None = None
        first = next(read(), None)
        if first is None:
            raise ValueError("The batches are empty: there is not one item.")
        self.layout, self.first_table = (
            Layout.of(validated(first, "Each batch"), target),
            first.rows,
        )

    def each(self, function: Callable[[int, Block], T]) -> Iterator[T]:
        n_rows = 0
        for position, block in enumerate(self._blocks()):
            n_rows += block.n_rows
            yield function(position, block)
        if self._n_rows not in (None, n_rows):
            raise ValueError(
                f"The batches gave {self._n_rows} rows on one pass and {n_rows} on the next. "
                "They must give the same rows every time; for a stream, use partial_fit."
            )
        self._n_rows = n_rows

    def _blocks(self) -> Iterator[Block]:
        """Small batches are copied into one block, since a reader may reuse its buffer."""
        layout, pending, size = self.layout, [], 0
        for index, given in enumerate(self._read()):
            pending.append(self._copied(self._admitted(index, given)))
            size += pending[-1].n_rows * layout.n_features
            if size >= layout.block_elements // 4:
                yield from layout.blocks(records.concatenate(pending, axis=1))
                pending, size = [], 0
        if size:
            yield from layout.blocks(records.concatenate(pending, axis=1))

    def _admitted(self, index: int, given: Block) -> Block:
        batch, width = validated(given, "Each batch").map(detached), self.layout.n_features
        if (found := batch.rows.shape[2]) != width:
            raise ValueError(f"Batch {index} has {found} columns, but the first has {width}.")
        if (batch.censored is not None) != self.layout.censored:
            raise ValueError(f"Only one of batches 0 and {index} has limits. Give inf for none.")
        names, first = column_names(given.rows), column_names(self.first_table)
        if names and first and names != first:
            raise ValueError(
                f"Batch {index} has the columns {names}, but the first has {first}. "
                "Give every batch the same ones, in the same order."
            )
        return batch

    def _copied(self, batch: Block) -> Block:
        """Rows in the working dtype, and the rest in the widest, since weights may be any size."""
        place = self.layout.place

        beside = batch.replace(rows=None).map(lambda part: copied(place.put(part, place.wide)))
        return beside.replace(rows=copied(place.put(batch.rows, self.layout.dtype)))
