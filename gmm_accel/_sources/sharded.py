"""One shard of the rows on each ``torch.distributed`` rank."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist

from .._arrays import records
from .._arrays.place import Place
from .._arrays.records import Record
from .._core.statistics import Block
from .array import ArraySource
from .base import Source, T, Target


@dataclass(frozen=True)
class Sharded:
    """What `sharded` returns."""

    _rows: Any
    _weights: Any
    _group: Any

    def open_source(self, target: Target) -> Source:
        return _ShardedSource(self._rows, self._weights, self._group, target)


def sharded(X_local: Any, *, sample_weight: Any = None, group: Any = None) -> Sharded:
    """This rank's rows of a table that is spread over a process group, for `fit` or `score`.

    Every rank of the group makes the same call, and gets the same result. A shard may be empty.
    """
    if not (dist.is_available() and dist.is_initialized()):
        raise RuntimeError("sharded needs a process group: call dist.init_process_group() first.")
    return Sharded(X_local, sample_weight, group)


class _ShardedSource(Source):
    def __init__(self, rows: Any, weights: Any, group: Any, target: Target) -> None:
        self._group = group

        def open_shard() -> tuple[int, str, int]:
            self._local = ArraySource.of(rows, weights, target).detached()
            self.layout = self._local.layout
            return self.layout.n_features, self.layout.dtype, len(list(self._local.each(_nothing)))

        shards = self._gather(open_shard)
        if len({shard[:2] for shard in shards}) > 1:
            found = "; ".join(f"rank {r} has {d} of {t}" for r, (d, t, _) in enumerate(shards))
            raise ValueError(f"Every shard needs the same columns and dtype, but {found}.")
        self._first_block = sum(shard[2] for shard in shards[: dist.get_rank(group)])

    def each(self, function: Callable[[int, Block], T]) -> list[T]:
        def local() -> list[T]:
            return list(self._local.each(lambda i, block: function(self._first_block + i, block)))

        return [result for results in self._gather(local) for result in results]

    def total(self, function: Callable[[Block], Record]) -> Record:
        whole = self._local.whole
        local = self._local.total(function) if whole.rows.shape[1] else function(whole)
        flat = records.flatten(local)
        on_gpu = dist.get_backend(self._group) == "nccl"
        wire = Place("torch", torch.device("cuda" if on_gpu else "cpu"))
        summed = wire.put(flat)
        dist.all_reduce(summed, group=self._group)
        return records.unflatten(Place.of(flat).put(summed), local)

    def agree(self, value: T) -> T:
        return self._gather(lambda: value if dist.get_rank(self._group) == 0 else None)[0]

    def own_rows(self) -> Source:
        return self._local

    def settled(self) -> Source:
        self._local = self._local.settled()
        return self

    def _gather(self, function: Callable[[], Any]) -> list[Any]:
        """Every rank's result. An error on one is raised on all, so that none waits for ever."""
        try:
            mine = function()
        except Exception as error:
            mine = error
        results: list[Any] = [None] * dist.get_world_size(self._group)
        dist.all_gather_object(results, mine, group=self._group)
        for rank, result in enumerate(results):
            if isinstance(result, Exception):
                kind = TypeError if isinstance(result, TypeError) else ValueError
                raise kind(f"On rank {rank}: {result}") from result
        return results


def _nothing(position: int, block: Block) -> None:
    return None
