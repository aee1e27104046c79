"""A block: some rows, with any weights, labels, measurement errors and censoring."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any, Self, TypeVar

from .._arrays.place import Array, Place, namespace, widened
from .._arrays.records import Memo, Record

T = TypeVar("T")

UNKNOWN = -1  # the label of a row whose component is not known
NO_CANDIDATE = -1  # a gap among a row's candidates

# Numbers in one temporary array: few enough to stay in a CPU's cache, or enough to fill a GPU.
_CPU_NUMBERS, _GPU_NUMBERS = 2**18, 2**25


class Block(Record):
    rows: Array  # (G, N, D)
    weights: Array = None  # (G, N)
    labels: Array = None  # (G, N): each row's known component
    errors: Array = None  # (G, N, D[, D]): the covariance of each row's measurement error
    limits: Any = None  # a user's (lower, upper), which validation turns into `censored`
    censored: Array = None  # (G, N, D): -1 or 1 where the true value lies under or over the given
    candidates: Array = None  # (1, N, C) int32: a row's only components. They may repeat.
    memo: Memo | None = None  # present if every pass reads these same rows and candidates

    def replace(self, **changes: Any) -> Self:
        is_other = "rows" in changes or "candidates" in changes
        return super().replace(**{"memo": None} | changes if is_other else changes)

    def remembered(self, key: Hashable, work: Callable[[], T]) -> T:
        """The result of some work on the rows or the candidates. With a memo, it is done once."""
        memo = {} if self.memo is None else self.memo
        if key not in memo:
            memo[key] = work()
        return memo[key]

    @property
    def n_rows(self) -> int:
        return self.rows.shape[1]

    @property
    def is_unknown(self) -> Array:
        """The values (G, N, D) that are missing or censored."""
        is_missing = namespace(self.rows).isnan(self.rows)
        return is_missing if self.censored is None else is_missing | (self.censored != 0)

    def span(self, rows: slice) -> "Block":
        return self.map(lambda field: field[:, rows, ...])


def weights_of(block: Block) -> Array:
    """The rows' weights (G, N), in the widest dtype."""
    ones = block.weights is None
    return widened(namespace(block.rows).ones_like(block.rows[..., 0]) if ones else block.weights)


def spans(n_rows: int, step: int) -> Iterator[slice]:
    """Consecutive slices of at most `step` rows."""
    return (slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step))


def rows_at_once(
    place: Place, numbers_per_row: int, fewest: int, cpu_numbers: int = _CPU_NUMBERS
) -> int:
    """How many rows array code should take at a time, if each needs this many temporary numbers."""
    return max(fewest, (_GPU_NUMBERS if place.is_gpu else cpu_numbers) // numbers_per_row)
