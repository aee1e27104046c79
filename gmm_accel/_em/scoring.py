"""Scoring rows under given components: each row's results, their total, and their uncertainty.

Results come in the array type and on the device of the rows.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from .._arrays import records
from .._arrays.linalg import at_least, transposed
from .._arrays.place import HOST, Array, Place, dtype_of, is_recorded, namespace, to_numpy, widened
from .._arrays.validation import check_width
from .._data.dataset import as_source
from .._data.sources import WITH_THE_ROWS, ArraySource, Source, Target
from .._data.summary import DataSummary, summarise_data, without_empty_rows
from .._engines.selection import choose_engine, obstacle
from .._model.block import UNKNOWN, Block, spans
from .._model.components import Components, Wanted
from .._model.observations import Observation
from .._model.observations.redundant import WithRedundant
from .._model.redundancy import Redundancy
from .._model.statistics import Request
from .passes import Data, Reader, observation_of

_FLOATS = np.dtype("float64"), np.dtype("float32")
_FEW_VALUES = 2**16  # with more, the cost of opening a source is small beside the pass
_RESPONSIBILITIES_AT_ONCE = 2**22
_SMALLEST_LOGGED = 1e-30  # a responsibility under this adds no entropy


@dataclass(frozen=True)
class Scorer:
    components: Components
    owner: str  # names the model in errors
    target: Target = WITH_THE_ROWS
    engine: str = "auto"
    n_jobs: int | None = None
    marginalize: bool = False
    redundancy: Redundancy | None = None  # the components are standard normals in its columns
    # Whether scores leave out the redundant columns' term, which could swamp their differences.
    is_relative: bool = False

    @property
    def settings(self) -> tuple[Target, str, int | None, bool]:
        return self.target, self.engine, self.n_jobs, self.marginalize

    def each_row(self, source: Source, wanted: Wanted) -> Array:
        """One mixture's result for each row: at once, or lazily for a Dask array."""
        if not source.remote:
            return records.apply(lambda field: field[0, ...], self.batched(source, wanted))
        n_features = self.components.means.shape[2]
        check_width(source.layout.n_features, n_features, self.owner)
        scorer = replace(self, components=records.transfer(self.components, HOST), n_jobs=1)
        dtype = "int64" if wanted == "labels" else source.layout.dtype
        widths: dict[Wanted, int] = {
            "responsibilities": self.components.n_scores,
            "expected": n_features,
        }
        function = partial(_score_dask_block, scorer, wanted, source.common_error)
        return source.lazily(function, dtype, widths.get(wanted))

    def batched(self, source: Source, wanted: Wanted) -> Array:
        """Results (B, N, ...) for every member. Gradients flow where they are wanted."""
        layout = source.layout
        with layout.place.active():
            source = source.own_rows()
            summary, reader = self.reader(source)

            def score(_: int, block: Block) -> Array:
                return records.apply(layout.origin.put, reader.score(block, wanted))

            return self._published(_joined(iter(source.each(score)), summary.n_rows), wanted)

    def takes_directly(self, X: Any) -> bool:
        """Whether these are a few finite NumPy rows, which need no source and raise no error."""
        if type(X) is not np.ndarray or X.dtype not in _FLOATS or self.target != WITH_THE_ROWS:
            return False
        suits = X.shape[1:] == self.components.means.shape[2:] and 0 < X.size <= _FEW_VALUES
        return suits and np.count_nonzero(np.isfinite(X)) == X.size

    @np.errstate(all="ignore")
    def directly(self, X: np.ndarray, wanted: Wanted) -> Array:
        """`each_row` for rows that it `takes_directly`, by a pass that is prepared only once."""
        if (dtype := dtype_of(X)) not in self._direct_readers:
            self._direct_readers[dtype] = self.reader(ArraySource.of(Block(rows=X)))[1]
        results = self._direct_readers[dtype].score(Block(rows=X[None]), wanted)
        return records.apply(itemgetter(0), self._published(results, wanted))

    @cached_property
    def _direct_readers(self) -> dict[str, Reader]:
        return {}

    def _published(self, results: Array, wanted: Wanted) -> Array:
        return self.components.public_labels(results) if wanted == "labels" else results

    def total(self, source: Source) -> tuple[float, DataSummary]:
        """One mixture's weighted sum of log-likelihoods, and the count of the rows."""
        with source.layout.place.active():
            summary, reader = self.reader(source)
            return _total(source, summary, reader, hard=False), summary

    def counted_total(
        self, source: Source, weighting: str, *, hard: bool
    ) -> tuple[float, DataSummary]:
        """The log-likelihood for a criterion: of the `counted` rows, at their sample size."""
        with source.layout.place.active():
            summary, reader = self.reader(source, weighting)
            source, summary = _counted(source, summary)
            total = _total(source, summary, reader, hard=hard)
        return total * float(summary.rows_per_weight[0]), summary

    def counted(self, source: Source, weighting: str) -> tuple[Source, DataSummary]:
        """The rows that count towards a criterion or an entropy, and their sample size."""
        with source.layout.place.active():
            return _counted(source, self.reader(source, weighting)[0])

    def reader(self, source: Source, weighting: str = "auto") -> tuple[DataSummary, Reader]:
        """The count of the checked rows, and a pass that suits them."""
        layout, (_, n_components, n_features) = source.layout, self.components.means.shape
        check_width(layout.n_features, n_features, self.owner)
        checked, given = source, None
        if isinstance(source, ArraySource):
            checked, given = source.detached(), source.whole
        summary = summarise_data(
            checked, fitting=False, allow_nan=self.marginalize, n_components=n_components,
            weighting=weighting,
        )  # fmt: skip
        tracked = is_recorded(*records.arrays((given, self.components)))
        # The engine that a model names is for where it was fitted; these rows may lie elsewhere.
        name = "auto" if obstacle(self.engine, layout.place) else self.engine
        name = "portable" if tracked else name
        engine = choose_engine(name, layout.place, source.n_jobs or self.n_jobs)
        on_host = source.remote or layout.place.is_cpu or Place.of(self.components.means) == HOST
        place = HOST if on_host and not tracked else layout.place
        components = records.transfer(self.components, place).rounded(layout.dtype)
        request = Request(pooled=components.factors.shape[1] == 1 and components.form.axes == 2)
        return summary, Reader(engine, components, request, layout.place, self.observation(source))

    def observation(self, source: Source) -> Observation:
        own = observation_of(source, self.marginalize)
        if not self.redundancy:
            return own
        return WithRedundant(own, self.redundancy, source.common_error, self.is_relative)

    def relative(self) -> "Scorer":
        """One whose scores may lack a term that is the same for all components."""
        return replace(self, is_relative=True)


def _counted(source: Source, summary: DataSummary) -> tuple[Source, DataSummary]:
    if summary.has_no_values:
        raise ValueError("X has no values, only NaN.")
    return without_empty_rows(source, summary)


def _total(source: Source, summary: DataSummary, reader: Reader, *, hard: bool) -> float:
    if not (hard or source.layout.labelled):
        return float(source.total(partial(_log_likelihood, reader))[0])
    data = replace(Data.of(source, summary, reader.engine), observation=reader.observation)
    request = replace(reader.request, hard=hard)
    return float((data.unit * to_numpy(data.estimates(reader.components, request)[1]))[0])


def _log_likelihood(reader: Reader, block: Block) -> np.ndarray:
    if block.n_rows == 0:
        return np.zeros(1)
    xp, values = namespace(block.rows), widened(reader.score(block, "log_density"))
    if block.weights is not None:
        weights = widened(block.weights)
        values = xp.where(weights > 0, values * weights, 0.0)
    return HOST.put(xp.sum(values, axis=1), "float64")


def _score_dask_block(scorer: Scorer, wanted: Wanted, common_error: Array, given: Block) -> Array:
    n_rows, xp = given.rows.shape[0], namespace(given.rows)
    if n_rows == 0:  # the result still needs its dtype and width
        given = given.map(lambda field: xp.zeros((1, *field.shape[1:]), dtype=field.dtype))
    if common_error is not None:
        given = given.replace(errors=common_error[0, ...])
    return scorer.each_row(as_source(given, scorer.target), wanted)[:n_rows]


def _joined(parts: Iterator[Array], n_rows: int) -> Array:
    """Parts (B, rows, ...) in one array, without holding them all beside it."""

    def empty(part: Array) -> Array:
        shape = (part.shape[0], n_rows, *part.shape[2:])
        return namespace(part).empty(shape, dtype=part.dtype, device=part.device)

    whole, start = None, 0
    for part in parts:
        stop = start + records.arrays(part)[0].shape[1]
        if stop - start == n_rows:
            whole = part
            continue
        whole = records.apply(empty, part) if whole is None else whole
        for target, values in zip(records.arrays(whole), records.arrays(part), strict=True):
            target[:, start:stop, ...] = values
        start = stop
    return whole


class Uncertainty(NamedTuple):
    """How far the rows' responsibilities are from zeros and ones."""

    entropy: float  # one minus the mean entropy over log K (Ramaswamy et al., 1993)
    # What the total log-likelihood loses if each row counts in its best component alone.
    loss: float


def uncertainty(data: Data, components: Components, request: Request) -> Uncertainty:
    place = data.source.layout.place
    if components.n_scores == 1:
        return Uncertainty(1.0, 0.0)
    if place.is_gpu:  # one pass does not repay compiling another kernel
        data = replace(data, engine=choose_engine("portable", place, None))
    entropy, loss = data.source.total(partial(_uncertainty, data.reader(components, request)))
    return Uncertainty(
        1 - float(entropy / data.weight[0]) / math.log(components.n_scores), float(loss)
    )


def _uncertainty(reader: Reader, block: Block) -> np.ndarray:
    """The rows' total entropy, and their total loss. A row with a label loses nothing."""
    xp, totals = namespace(block.rows), np.zeros(2)
    step = max(1, _RESPONSIBILITIES_AT_ONCE // reader.components.n_scores)
    for span in spans(block.n_rows, step):
        part = block if block.n_rows <= step else block.span(span)
        # Flattening makes the rows contiguous, and NumPy is slow to reduce along a short axis.
        flat = xp.reshape(transposed(reader.score(part, "responsibilities")), (-1,))
        responsibilities = xp.reshape(flat, (1, -1, part.n_rows))
        logs = xp.log(at_least(responsibilities, _SMALLEST_LOGGED))
        entropies, losses = xp.sum(responsibilities * logs, axis=1), xp.max(logs, axis=1)
        if part.labels is not None:
            losses = xp.where(widened(part.labels) == UNKNOWN, losses, 0.0)
        each = widened(xp.concat([entropies, losses]))
        if part.weights is not None:
            each = xp.where(part.weights > 0, widened(part.weights) * each, 0.0)
        totals -= HOST.put(xp.sum(each, axis=1), "float64")
    return totals
