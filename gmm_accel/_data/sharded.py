"""One shard of the rows on each ``torch.distributed`` rank."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist

from .._arrays import records
from .._arrays.backends import device_name
from .._arrays.place import Place
from .._arrays.records import Tree
from .._model.block import Block
from .sources import ArraySource, Deferred, Source, T, Target, with_limits


@dataclass(frozen=True)
class Sharded(Deferred):
    """What `sharded` returns."""

    _given: Block
    _group: Any

    def open_source(self, target: Target, limits: Any) -> Source:
        return _ShardedSource(self._given, limits, self._group, target)


def sharded(
    X_local: Any,
    *,
    sample_weight: Any = None,
    labels: Any = None,
    error_covariance: Any = None,
    censoring: Any = None,
    group: Any = None,
) -> Sharded:
    """This rank's rows of a table that is spread over a process group, for `fit` or `score`.

    Every rank of the group makes the same call, and gets the same result.

    Parameters
    ----------
    X_local : array (N, D)
        This rank's rows. There may be none.
    sample_weight, labels, error_covariance, censoring : optional
        As for `GaussianMixture.fit`, of this rank's rows.
    group : ProcessGroup, optional
        By default, all ranks.

    Returns
    -------
    source
        To pass in the place of `X`.
    """
    if not (dist.is_available() and dist.is_initialized()):
        raise RuntimeError("sharded needs a process group: call dist.init_process_group() first.")
    given = Block(rows=X_local, weights=sample_weight, labels=labels, errors=error_covariance)
    return Sharded(given.replace(limits=censoring), group)


class _ShardedSource(Source):
    def __init__(self, given: Block, limits: Any, group: Any, target: Target) -> None:
        self._group, self.first_table = group, given.rows
        self._wire = wire_device(dist.get_backend_config(group), given.rows)

        def open_shard() -> tuple[int, str, int]:
            self._local = ArraySource.of(with_limits(given, limits), target).detached()
            self.layout = layout = self._local.layout
            extras = " with labels" * layout.labelled + " with errors" * bool(layout.error_form)
            extras += " with censoring" * layout.censored
            return layout.n_features, layout.dtype + extras, len(list(self._local.each(_nothing)))

        shards = self._gather(open_shard)
        if len({shard[:2] for shard in shards}) > 1:
            found = "; ".join(f"rank {r} has {d} of {t}" for r, (d, t, _) in enumerate(shards))
            raise ValueError(f"Every shard needs the same columns and dtype, but {found}.")
        self._first_block = sum(shard[2] for shard in shards[: dist.get_rank(group)])

    def each(self, function: Callable[[int, Block], T]) -> list[T]:
        def local() -> list[T]:
            return list(self._local.each(lambda i, block: function(self._first_block + i, block)))

        return [result for results in self._gather(local) for result in results]

    def total(self, function: Callable[[Block], Tree]) -> Tree:
        whole = self._local.whole
        local = self._local.total(function) if whole.n_rows else function(whole)
        flat = records.flatten(local)
        summed = Place("torch", self._wire).put(flat)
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
        # Objects travel through the current card, which is the first on every rank unless set.
        with torch.cuda.device(self._wire) if self._wire.type == "cuda" else nullcontext():
            dist.all_gather_object(results, mine, group=self._group)
        for rank, result in enumerate(results):
            if isinstance(result, Exception):
                kind = TypeError if isinstance(result, TypeError) else ValueError
                raise kind(f"On rank {rank}: {result}") from result
        return results


def wire_device(backends: str, rows: Any) -> torch.device:
    """Where sums must lie for a group with these backends, as in "cpu:gloo,cuda:nccl"."""
    served = dict(entry.split(":") for entry in backends.split(","))
    place = Place.of(rows)
    if served.get("cuda") == "nccl" and place.is_cuda:
        return torch.device(device_name(place.device))
    return torch.device("cpu" if "cpu" in served else "cuda")


def _nothing(position: int, block: Block) -> None:
    return None
