"""New data sets like a fit's own: resampled, reweighted, or simulated from a mixture.

They are fitted in batches until enough of the fits can be used. Those that cannot are counted.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._arrays import records
from .._arrays.linalg import at_least, eigh
from .._arrays.place import HOST, Array
from .._data.limits import censored_at, limits_for
from .._data.sources import ArraySource, Source
from .._em.passes import Data, Uneven
from .._em.state import Run
from .._estimators.diagnosis import warn
from .._model.block import UNKNOWN, Block, spans, weights_of
from .._model.forms import form_of
from .._model.observations.missing import without_hidden_errors
from .._model.parameters import Parameters
from .._search.problem import Problem

# In the rows and the matrices of the data sets that are fitted together.
_CPU_NUMBERS, _GPU_NUMBERS = 2**20, 2**25
_MOST_SIMULATED = 2**28  # values in one data set, where weights stand for more rows than are given
_MEAN_SQUARED_DRAW = 2  # both kinds of draw have a mean of one and a variance of one
_MOST_TRIES = 5  # resamples for each one that is wanted
_NOTABLE = 0.05  # of the refits


def in_memory(source: Source, user: str) -> ArraySource:
    if not isinstance(source, ArraySource):
        raise TypeError(f"{user} needs its rows in one array, not batches, shards or a Dask array.")
    return source


@dataclass
class Resampler:
    """Each new data set has the given total weight.

    A count stands for so many rows, which are drawn one by one. A row with a sampling weight is one
    row, and carries its weight whenever it is drawn.
    """

    problem: Problem
    rng: np.random.Generator

    def rows(self, count: int) -> Data:
        """Rows drawn with replacement, as weights on those that were drawn at all."""
        shares = self._repeats / self._repeats.sum()
        return self._reweighted(self.rng.multinomial(self._n_rows, shares, size=count))

    def weights(self, count: int) -> Data:
        """All the rows, with Dirichlet weights (Newton and Raftery, 1994)."""
        return self._reweighted(self.rng.standard_gamma(self._repeats, (count, len(self._repeats))))

    def simulated(self, count: int, parameters: Parameters) -> Data:
        """Draws from a mixture, seen as the given rows were: with their errors, gaps and limits.

        Sampling weights stay too, so they are taken to be unrelated to the values.
        """
        problem, design = self.problem, self._design
        place, dtype = problem.source.layout.place, problem.source.layout.dtype
        shape = count, design.n_rows, problem.n_features
        on_host = records.transfer(parameters, HOST)  # a GPU would draw other random numbers
        rows, labels = problem.family.sample(on_host, count * design.n_rows, self.rng)
        xp, rows = place.xp, place.xp.reshape(place.put(rows, dtype), shape)
        if problem.source.has_errors:
            rows = rows + place.put(self._noise(shape), dtype)
        if problem.summary.has_missing:
            rows = xp.where(xp.isnan(design.rows), np.nan, rows)
        rows, censored = censored_at(
            records.apply(lambda limit: limit[0, ...], design.limits), rows
        )
        block = records.repeated(design.replace(limits=None), count)
        if design.labels is not None:
            labels = xp.reshape(place.put(labels), shape[:2])
            block = block.replace(labels=xp.where(design.labels == UNKNOWN, UNKNOWN, labels))
        return self._data(block.replace(rows=rows, censored=censored))

    def batches(self, total: int, members_each: int = 1) -> Iterator[int]:
        """How many data sets to fit at a time."""
        problem = self.problem
        numbers = _GPU_NUMBERS if problem.source.layout.place.is_gpu else _CPU_NUMBERS
        each = self._block.n_rows * problem.n_features + problem.matrix_size
        return (
            span.stop - span.start
            for span in spans(total, max(1, numbers // (each * members_each)))
        )

    @property
    def degrees_of_freedom(self) -> float:
        """Satterthwaite's, of a variance that resampled rows give under uneven sampling weights."""
        if not self.problem.data.uneven:
            return math.inf
        squares = (self._weights / self._weights.max()) ** 2
        return float(squares.sum() ** 2 / (squares**2).sum())

    @cached_property
    def _block(self) -> Block:
        blocks = self.problem.source.each(lambda _, block: block)
        return records.concatenate(list(blocks), axis=1)

    @cached_property
    def _n_rows(self) -> int:
        """In each new data set."""
        summary = self.problem.summary
        return max(round((summary.positive if self._is_sampled else summary.size)[0]), 2)

    @property
    def _is_sampled(self) -> bool:
        return self.problem.summary.weighting == "sampling"

    @cached_property
    def _weights(self) -> np.ndarray:
        return HOST.put(weights_of(self._block), "float64")[0]

    @cached_property
    def _repeats(self) -> np.ndarray:
        """How many rows each given one stands for."""
        repeats = self._weights > 0 if self._is_sampled else self._weights
        return repeats * (self._n_rows / repeats.sum())

    def _reweighted(self, draws: np.ndarray) -> Data:
        place, total = self.problem.source.layout.place, self.problem.summary.weight[0]
        weights = draws * (self._weights / total) if self._is_sampled else draws
        weights = total * (weights / weights.sum(axis=1, keepdims=True))
        block = records.repeated(self._block, len(weights))
        data = self._data(block.replace(weights=place.put(weights, place.wide)))
        if not data.uneven:
            return data
        return replace(data, uneven=Uneven(weights.max() / total, _MEAN_SQUARED_DRAW))

    def _data(self, block: Block) -> Data:
        data = self.problem.data
        source = ArraySource(block)
        source.common_error = data.source.common_error
        return replace(data, source=source, weight=np.repeat(data.weight, block.rows.shape[0]))

    @cached_property
    def _design(self) -> Block:
        """A given row for each one to simulate, with its limits."""
        problem, block, n_rows = self.problem, self._block, self._n_rows
        if n_rows > block.n_rows and n_rows * problem.n_features > _MOST_SIMULATED:
            raise ValueError(
                f"sample_weight stands for {n_rows:,} rows, which is too many to simulate. "
                f"The limit is {_MOST_SIMULATED // problem.n_features:,}."
            )
        if block.censored is not None:
            block = block.replace(limits=self._limits)
        if block.weights is None:
            return block
        chosen = np.searchsorted(np.cumsum(self._repeats), np.arange(n_rows) + 0.5)
        block = block.map(partial(records.pick, indices=chosen, axis=1))
        if self._is_sampled:
            return block
        block = block.replace(weights=None)
        if (each := problem.summary.weight[0] / n_rows) == 1:
            return block
        return block.replace(weights=each * weights_of(block))

    @property
    def _limits(self) -> tuple[Array, Array]:
        """For each value (1, N, D) of the kept columns."""
        place, whole = self.problem.source.layout.place, self.problem.dataset.as_given.source
        assert isinstance(whole, ArraySource)
        rows = whole.whole.rows

        def in_full(limit: Array) -> Array:
            limit = place.xp.broadcast_to(place.put(limit), rows.shape)
            return records.columns_of(limit, self.problem.dataset.columns)

        return records.apply(in_full, limits_for(whole.limits, rows))

    def _noise(self, shape: tuple[int, ...]) -> np.ndarray:
        return (self._error_roots @ self.rng.standard_normal((*shape, 1)))[..., 0]

    @cached_property
    def _error_roots(self) -> np.ndarray:
        """By their eigenvectors, since an error's covariance may be singular."""
        design, errors = self._design, self.problem.source.common_error
        errors = without_hidden_errors(design).errors if errors is None else errors
        errors = HOST.put(errors, "float64")
        values, vectors = eigh(form_of(errors, design.rows).dense(errors))
        return vectors * np.sqrt(at_least(values, 0.0))[..., None, :]


@dataclass(frozen=True)
class Refits:
    results: Any  # of those that can be used, as a batch
    counts: np.ndarray  # (3,): of those that failed; and of the others, collapsed or unconverged
    n_usable: int

    @staticmethod
    def of(results: Any, problem: Problem, run: Run, data: Data) -> "Refits":
        usable = ~(run.failed | run.restarted.any(axis=1))
        collapsed = problem.collapsed(run.parameters, data).any(axis=1)
        counts = np.sum([~usable, usable & collapsed, usable & ~run.converged], axis=1)
        return Refits(records.take(results, np.flatnonzero(usable)), counts, int(usable.sum()))


def usable_refits(
    refit: Callable[[int], Refits], batches: Callable[[int], Iterator[int]], wanted: int,
    description: str, verbose: bool | None,
) -> Refits:  # fmt: skip
    """A refit that cannot be used is replaced by one of a new resample, as in mclust."""
    from tqdm.auto import tqdm

    parts: list[Refits] = []
    found = tried = 0
    hidden = None if verbose is None else not verbose
    with tqdm(
        desc=description, total=wanted, unit=" refits", disable=hidden, leave=bool(verbose)
    ) as bar:
        while found < wanted:
            if tried >= _MOST_TRIES * wanted:
                raise ValueError(
                    f"{tried - found} of {tried} refits failed, so the model has too "
                    "few rows for its size. Try prior=Prior(), a simpler type or fewer components."
                )
            for count in batches(wanted - found):
                parts.append(refit(count))
                found, tried = found + parts[-1].n_usable, tried + count
                bar.update(parts[-1].n_usable)
    counts = np.sum([part.counts for part in parts], axis=0)
    _report(counts, wanted)
    return Refits(records.concatenate([part.results for part in parts]), counts, found)


def _report(counts: np.ndarray, kept: int) -> None:
    failed, _, unconverged = counts
    if failed > _NOTABLE * kept:
        warn(
            f"Of {kept + failed} refits, {failed} failed. Others replaced them, which can "
            "understate the uncertainty. Try prior=Prior(), a simpler covariance_type or fewer "
            "components."
        )
    if unconverged > _NOTABLE * kept:
        warn(
            f"{unconverged} of {kept} refits did not converge. Raise max_iter.", ConvergenceWarning
        )
