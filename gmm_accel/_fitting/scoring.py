"""Scoring users' rows under given components, with results that follow the rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np

from .._arrays import records
from .._arrays.place import HOST, Array, Place, namespace, to_numpy, wants_gradient, widened
from .._arrays.validation import check_width
from .._core.parameters import Components
from .._core.statistics import Block
from .._engines.base import Engine, Wanted
from .._engines.marginal import Marginalising
from .._engines.selection import choose_engine
from .._sources import as_source, is_dask_array
from .._sources.array import ArraySource
from .._sources.base import Source, Target
from .._sources.census import take_census
from .data import Data

_WITH_THE_ROWS = Target()


@dataclass(frozen=True)
class Scorer:
    components: Components
    owner: str  # names the model in errors
    target: Target = _WITH_THE_ROWS
    engine: str = "auto"
    n_jobs: int | None = None
    marginalize: bool = False

    def each_row(self, X: Any, wanted: Wanted | Literal["imputed"]) -> Array:
        """One mixture's result for each row of an array, of batches, or lazily of a Dask array."""
        if not is_dask_array(X):
            return self.batched(as_source(X, None, self.target), wanted)[0, ...]
        source: Any = as_source(X, None, self.target)
        _, n_components, n_features = self.components.means.shape
        check_width(source.layout.n_features, n_features, self.owner)
        components = records.transfer(self.components, HOST)
        scorer = Scorer(components, self.owner, self.target, self.engine, 1, self.marginalize)
        dtype = "int64" if wanted == "labels" else source.layout.dtype
        width = {"responsibilities": n_components, "imputed": n_features}.get(wanted)
        return source.lazily(partial(_score_dask_block, scorer, wanted), dtype, width)

    def batched(self, source: Source, wanted: Wanted | Literal["imputed"]) -> Array:
        """Results (B, N, ...) for every member. Gradients flow where they are wanted."""
        layout = source.layout
        with layout.place.active():
            source = source.own_rows()
            checked = source.detached() if isinstance(source, ArraySource) else source
            n_rows = take_census(checked, fitting=False, allow_nan=self.marginalize).n_rows
            engine, components = self._prepare(source, n_rows)

            def score(_: int, block: Block) -> Array:
                task: Any = None if wanted == "imputed" else wanted
                return layout.origin.put(engine.score(block.rows, components, task))

            return _joined(iter(source.each(score)), n_rows)

    def total(self, X: Any, sample_weight: Any, *, hard: bool = False) -> tuple[float, float]:
        """One mixture's total log-likelihood, and the total weight of the rows."""
        source = as_source(X, sample_weight, self.target)
        with source.layout.place.active():
            census = take_census(source, fitting=False, allow_nan=self.marginalize)
            engine, components = self._prepare(source, census.n_rows)
            if hard:
                data = Data.of(source, census, engine)
                total = data.unit * to_numpy(data.estimates(components, hard=True)[1])
            else:
                (total,) = source.total(partial(_log_likelihood, engine, components))
        return float(total[0]), float(census.weight[0])

    def _prepare(self, source: Source, n_rows: int) -> tuple[Engine, Components]:
        layout, (batch, n_components, n_features) = source.layout, self.components.means.shape
        check_width(layout.n_features, n_features, self.owner)
        given = source.whole if isinstance(source, ArraySource) else ()
        tracked = wants_gradient(*given, *self.components)
        size = n_rows * batch * n_components * n_features
        name = "portable" if tracked else self.engine
        engine = choose_engine(name, layout.place, size, source.n_jobs or self.n_jobs)
        on_host = source.remote or (layout.place.is_cpu and not tracked)
        home = HOST if on_host or Place.of(self.components.means) == HOST else layout.place
        home = layout.place if tracked else home
        components = records.transfer(self.components, home, layout.dtype)
        return Marginalising(engine) if self.marginalize else engine, components


def _log_likelihood(engine: Engine, components: Components, block: Block) -> tuple[np.ndarray]:
    if block.rows.shape[1] == 0:
        return (np.zeros(1),)
    xp, values = namespace(block.rows), widened(engine.score(block.rows, components, "log_density"))
    if block.weights is not None:
        weights = widened(block.weights)
        values = xp.where(weights > 0, values * weights, 0.0)
    return (HOST.put(xp.sum(values, axis=1), "float64"),)


def _score_dask_block(scorer: Scorer, wanted: Wanted | Literal["imputed"], rows: Array) -> Array:
    if rows.shape[0] == 0:  # the result still needs its dtype and width
        one_row = namespace(rows).zeros((1, rows.shape[1]), dtype=rows.dtype)
        return scorer.each_row(one_row, wanted)[:0]
    return scorer.each_row(rows, wanted)


def _joined(parts: Iterator[Array], n_rows: int) -> Array:
    """Parts (B, rows, ...) in one array, without holding them all beside it."""
    whole, start = None, 0
    for part in parts:
        if part.shape[1] == n_rows:
            whole = part
            continue
        if whole is None:
            shape = (part.shape[0], n_rows, *part.shape[2:])
            whole = namespace(part).empty(shape, dtype=part.dtype, device=part.device)
        whole[:, start : start + part.shape[1], ...] = part
        start += part.shape[1]
    return whole
