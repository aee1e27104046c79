"""Importance samples, in which a rare group keeps all its rows.

One scoring of all the rows finds the *rare* ones: those to which a first fit gives the lowest
density. Every sample holds all of those, each standing for itself. The others are drawn at random
by their weights, and each stands for many.

They are drawn from a *pool*. An array in memory is its own pool. Of any other source, the same
reading keeps a random part of a bounded size, so that no sample has to read the source again.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, starmap

import numpy as np

from .._arrays import records
from .._arrays.linalg import lowest
from .._arrays.place import HOST, Array, Place, cast, namespace, to_numpy
from .._arrays.records import Record
from .._data.sample import by_strata
from .._data.sources import ArraySource, Source, T, is_in_memory
from .._em.passes import Reader
from .._model.block import Block, spans, weights_of
from .._model.parameters import Parameters
from .problem import Problem

# A pool has at most so many numbers and rows, unless it needs more to hold so many samples.
_POOL_NUMBERS, _POOL_ROWS, _SAMPLES_IN_A_POOL = 2**22, 2**19, 4


class _Rows(Record):
    """Some of a source's rows."""

    block: Block
    numbers: np.ndarray  # (1, N): which rows those are
    log_density: Array = None  # (1, N), on the host


@dataclass
class Sampler:
    source: Source  # that the samples stand for
    rare: Block  # with weights that are fractions of the total
    pool: Block  # without weights
    is_rare: np.ndarray  # (N,), of the pool's rows
    running: np.ndarray | None  # (N,): the running total of their weights, unless all are equal
    rng: np.random.Generator

    @staticmethod
    def of(problem: Problem, parameters: Parameters, n_rare: int) -> "Sampler":
        """From a fit of the problem's sample. It reads the source once."""
        source, layout, summary = problem.source, problem.source.layout, problem.summary
        rng = np.random.default_rng([problem.dataset.seed, *b"importance"])
        rare, pooled = _read(problem, parameters, n_rare, int(rng.integers(2**63)))
        if pooled:
            pool = records.transfer(pooled.block, layout.place)
            is_rare = np.isin(pooled.numbers[0], rare.numbers)
        else:
            assert isinstance(source, ArraySource)
            pool, is_rare = source.whole, np.zeros(summary.n_rows, bool)
            is_rare[rare.numbers] = True
        fractions = cast(rare.block.weights / float(summary.weight[0]), layout.dtype)
        return Sampler(
            source,
            rare=records.transfer(rare.block.replace(weights=fractions), layout.place),
            pool=pool.replace(weights=None),
            is_rare=is_rare,
            running=None if pool.weights is None else np.cumsum(HOST.put(pool.weights, "float64")),
            rng=rng,
        )

    def drawn(self, n_rows: int) -> tuple[Source, float]:
        """A new sample, and its total weight. Beside the rare rows it has about `n_rows` others.

        Each of those has the weight one, and comes from its own stratum of the pool, so the order
        of the rows does no harm. They are copied block by block, as the sample is read.
        """
        total = self.pool.n_rows if self.running is None else self.running[-1]
        marks = self.rng.random(n_rows)
        marks += np.arange(n_rows)
        marks *= total / n_rows * (1 - 1e-15)  # so that rounding takes none past the end
        if self.running is None:
            chosen = marks.astype(np.int64)
        else:
            chosen = np.searchsorted(self.running, marks, side="right")
        chosen = chosen[~self.is_rare[chosen]]
        rare = self.rare.replace(weights=self.rare.weights * n_rows)
        weight = len(chosen) + n_rows * self._rare_fraction
        return _Drawn(self.source, rare, self.pool, chosen), weight

    def block(self, n_rows: int) -> Block:
        """Such a sample as one block."""
        blocks = self.drawn(n_rows)[0].each(lambda _, block: block)
        return _joined(list(blocks), self.source.layout.dtype)

    @cached_property
    def _rare_fraction(self) -> float:
        return float(namespace(self.rare.rows).sum(weights_of(self.rare)))


class _Drawn(Source):
    def __init__(self, like: Source, rare: Block, pool: Block, chosen: np.ndarray) -> None:
        self.layout, self.common_error = like.layout, like.common_error
        self._rare, self._pool, self._chosen = rare, pool, chosen

    def each(self, function: Callable[[int, Block], T]) -> Iterator[T]:
        return starmap(function, enumerate(self._blocks()))

    def _blocks(self) -> Iterator[Block]:
        layout = self.layout
        pieces = spans(len(self._chosen), max(layout.block_elements // layout.n_features, 1))
        others = (_rows_of(self._pool, self._chosen[span]) for span in pieces)
        others = (_moved(block, layout.place, layout.dtype) for block in others)
        # A card is waited for after each block, so there the rare rows get none of their own.
        yield _joined([self._rare, *islice(others, int(layout.place.is_gpu))], layout.dtype)
        yield from others


def _joined(blocks: list[Block], dtype: str) -> Block:
    weighted = [block.replace(weights=cast(weights_of(block), dtype)) for block in blocks]
    return records.concatenate(weighted, axis=1)


def _read(
    problem: Problem, parameters: Parameters, n_rare: int, seed: int
) -> tuple[_Rows, _Rows | None]:
    """The rare rows, and the pool unless that is the source itself."""
    source, n_sampled = problem.source, problem.dataset.sample.block.n_rows
    n_pooled = min(_POOL_NUMBERS // problem.n_features, _POOL_ROWS)
    n_pooled = 0 if is_in_memory(source) else max(n_pooled, _SAMPLES_IN_A_POOL * n_sampled)
    # The sample had too few rows to judge the smallest components. Without those components, their
    # rows are among the rare ones, of which they may take up half.
    weights, place = to_numpy(parameters.weights), problem.parameter_place
    up_to = np.cumsum(np.sort(weights))[np.argsort(np.argsort(weights))]
    is_small = up_to < n_rare / problem.summary.positive[0] / 2
    large = parameters.replace(weights=place.put(np.where(is_small, 0, weights)))
    reading = _Reading(
        problem.data.reader(problem.components(large), problem.rule.request),
        n_rare=n_rare,
        rate=n_pooled / float(problem.summary.weight[0]),
        seed=seed,
        to=HOST if n_pooled else source.layout.place,
        dtype=source.layout.dtype,
    )
    rarest: list[_Rows] = []
    pool, first = [], 0
    for rare, drawn, n_rows in filter(None, source.each(reading)):
        both = records.concatenate([*rarest, rare.replace(numbers=rare.numbers + first)], axis=1)
        rarest = [_rows_of(both, np.argsort(both.log_density[0], kind="stable")[:n_rare])]
        pool += [drawn.replace(numbers=drawn.numbers + first)] if drawn else []
        first += n_rows
    return rarest[0], records.concatenate(pool, axis=1) if pool else None


@dataclass(frozen=True)
class _Reading:
    """The function of one block. For a Dask array it is pickled, so it holds no `Problem`."""

    reader: Reader
    n_rare: int
    rate: float  # of rows for the pool, for each unit of weight
    seed: int
    to: Place  # where the chosen rows go
    dtype: str

    def __call__(self, position: int, block: Block) -> tuple[_Rows, _Rows | None, int] | None:
        """Its rarest rows, its part of any pool, and its number of rows."""
        if not block.n_rows:
            return None
        return (
            self._rarest(block),
            self._drawn(position, block) if self.rate else None,
            block.n_rows,
        )

    def _rarest(self, block: Block) -> _Rows:
        place = Place.of(block.rows).for_bookkeeping
        log_density = place.put(self.reader.score(block, "log_density"))[0, :]
        if block.weights is not None:
            log_density = place.xp.where(place.put(block.weights)[0, :] > 0, log_density, math.inf)
        chosen = lowest(log_density, self.n_rare)
        rows = _rows_of(block, chosen)
        weights = self.to.put(weights_of(rows), self.to.wide)
        return _Rows(
            block=_moved(rows, self.to, self.dtype).replace(weights=weights),
            numbers=to_numpy(chosen)[None],
            log_density=to_numpy(records.pick(log_density, chosen))[None],
        )

    def _drawn(self, position: int, block: Block) -> _Rows:
        weights = None if block.weights is None else HOST.put(block.weights, "float64")
        numbered = Block(rows=np.arange(block.n_rows)[None], weights=weights)
        numbers = by_strata(self.rate, self.seed, position, numbered).rows
        rows = _rows_of(block.replace(weights=None), numbers[0])
        return _Rows(block=_moved(rows, self.to, self.dtype), numbers=numbers)


def _rows_of(tree: records.Tree, rows: Array) -> records.Tree:
    return records.apply(lambda field: records.pick(field, rows, axis=1), tree)


def _moved(block: Block, place: Place, dtype: str) -> Block:
    return block.map(lambda field: place.put(field, dtype))
