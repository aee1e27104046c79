"""A fit's inputs: validated rows, a family, a number of components, and the engine to use."""

import math
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from .._arrays.backends import total_memory
from .._arrays.place import HOST, Array, Place, to_numpy
from .._arrays.random import RandomState, generator
from .._data.redundant_columns import Relations, find_relations
from .._data.resolution import resolutions
from .._data.sample import Sample
from .._data.sources import Source, of_columns
from .._data.summary import summarise_data, without_empty_rows
from .._em.asynchronous import graphs_are_on
from .._em.floor import Floor
from .._em.passes import Data, observation_of
from .._em.rule import Rule
from .._engines.native import Native
from .._engines.portable import Portable
from .._engines.selection import Choice, choose_engine
from .._engines.threads import serial_blas
from .._model.block import Block, weights_of
from .._model.families import Family
from .._model.forms import DENSE
from .._model.parameters import Parameters
from .._model.redundancy import CommonTerm, Redundancy
from .tuning import TUNING, Tuning

# Up to this many numbers in the covariances, NumPy updates them in no more time than it takes to
# launch the same 200 or so operations on a GPU: about 5 ms.
_SMALL_UPDATE = 2**15
_BYTES_TO_UPDATE = 6 * 8  # for each number: an update holds about six such arrays in float64
_USUAL_SAMPLE, _LARGEST_SAMPLE = 2**22, 2**25  # numbers
_MOST_CHEAP_COLUMNS = 100  # in which a diagonal or low-rank fit looks for exact relations
_PAIR_WORK = 32  # multiply-adds that a row and a component cost beside their distance and moments


@dataclass
class Problem:
    source: Source
    family: Family
    n_components: int
    random_state: RandomState = None
    engine: str = "auto"
    n_jobs: int | None = None
    marginalize: bool = False
    weighting: str = "auto"  # resolved from the weights, so that any part of the rows keeps it
    tuning: Tuning = TUNING
    of_all: "Problem | None" = None  # that of all the rows, if the data sets are their classes
    # With redundant columns, the source has only the kept ones, and `whole` is the problem of all.
    redundancy: Redundancy | None = None
    whole: "Problem | None" = None

    def __post_init__(self) -> None:
        self._check_memory()
        source = self.source.settled()
        summary = summarise_data(
            source, fitting=True, allow_nan=self.marginalize, n_components=self.n_components,
            weighting=self.weighting,
        )  # fmt: skip
        given = summary.weight
        if not self.whole:
            source, summary = without_empty_rows(source, summary)
        self.source, self.summary = source, summary
        # Of the weight that was given (G,), the share in rows that are not empty.
        self.counted_share: np.ndarray = (
            self.whole.counted_share if self.whole else summary.weight / given
        )
        self.weighting = summary.weighting or self.weighting
        self.n_sets, self.n_features = len(summary.positive), source.layout.n_features
        self.data = Data.of(source, summary, self._choose(source.n_jobs or self.n_jobs))

    @property
    def n_given_features(self) -> int:
        return (self.whole or self).n_features

    @property
    def columns(self) -> np.ndarray:
        """The index of each of its columns among those that the user gave."""
        return self.redundancy.kept if self.redundancy else np.arange(self.n_features)

    @cached_property
    def common_term(self) -> np.ndarray:
        """What the redundant columns add to each data set's mean log-likelihood (G,)."""
        if not (self.redundancy and self.whole):
            return np.zeros(self.n_sets)
        source = self.whole.source
        of_block = partial(_common_total, self.redundancy, source.common_error, source.layout.dtype)
        return to_numpy(source.total(of_block)) / self.whole.summary.weight

    def as_reported(self, objective: Any) -> np.ndarray:
        """The objective (G,) as `score` would give it: of all the columns and all the rows."""
        return (objective + self.common_term) * self.counted_share

    def as_objective(self, reported: float) -> float:
        """The inverse of `as_reported`, for one data set."""
        return float(reported / self.counted_share[0] - self.common_term[0])

    @property
    def matrix_size(self) -> int:
        """Numbers in the statistics of one member."""
        return self.family.matrix_size(self.n_components, self.source.layout.n_features)

    @property
    def n_parameters(self) -> int:
        return self.family.n_parameters(self.n_components, self.n_features)

    @property
    def row_work(self) -> int:
        """About the multiply-adds that one row costs one member in a pass."""
        return self.matrix_size + self.n_components * (_PAIR_WORK + 3 * self.n_features)

    @property
    def is_one_table(self) -> bool:
        """Whether the data sets share a floor and a shrinkage, as classes that compete must."""
        return self.n_sets == 1 or self.of_all is not None

    @cached_property
    def unclaimed(self) -> np.ndarray:
        """The components (K,) that can have no row, since every row is labelled as another."""
        if not self.summary.is_all_labelled:
            return np.zeros(self.n_components, bool)
        block = self.sample.block
        labels = HOST.put(block.labels)[HOST.put(weights_of(block)) > 0]
        return ~np.isin(range(self.n_components), labels)

    @property
    def is_ordered(self) -> bool:
        """Whether labels or settings tell the components apart."""
        return self.summary.n_labels > 0 or self.family.is_ordered

    @cached_property
    def parameter_place(self) -> Place:
        """Where the parameters live, in float64, and the M step runs."""
        place = self.source.layout.place
        worthwhile = self.n_sets * self.matrix_size > _SMALL_UPDATE or graphs_are_on(place)
        stays = not place.is_cpu and (worthwhile or not place.is_gpu)
        return place if stays and place.wide == "float64" and not self.source.remote else HOST

    @cached_property
    def seed(self) -> int:
        return int(self.source.agree(generator(self.random_state).integers(2**63)))

    def rng(self, *purpose: int) -> np.random.Generator:
        """A generator for one purpose, which no draw for another disturbs."""
        return np.random.default_rng([self.seed, *purpose])

    @cached_property
    def sample(self) -> Sample:
        tuning, k, width = self.tuning, self.n_components, self.n_features
        for_spreads = tuning.sample_margin * k * self.family.fewest_rows(width)
        for_spreads = min(for_spreads, _USUAL_SAMPLE // width)
        wanted = max(tuning.sample_rows, tuning.sample_rows_per_component * k, for_spreads)
        wanted = max(min(wanted, _LARGEST_SAMPLE // width), 16 * k)
        return Sample.of(self.source, self.summary, wanted, self.rng())

    def data_of(self, sample: Sample) -> Data:
        """A sample, joined to an engine."""
        engine = self._choose(self.n_jobs) if self.source.n_jobs else self.data.engine
        observation = observation_of(sample.source, sample.marginalize)
        n_rows = sample.block.n_rows if sample.fraction < 1 else math.inf
        return Data(sample.source, engine, sample.weight, observation, sampled_rows=n_rows)

    @cached_property
    def start_sample(self) -> Sample:
        """A part of the sample. Several data sets keep all their rows, and so need no finalists."""
        if self.n_sets > 1:
            return self.sample
        tuning = self.tuning
        each = max(
            tuning.start_rows_per_component,
            tuning.start_rows_per_parameter * self.n_parameters // self.n_components,
        )
        return self.sample.thinned(max(tuning.start_rows, each * self.n_components))

    @cached_property
    def floor(self) -> Floor:
        absolute = self.parameter_place.put(self.column_floors)
        return Floor.of(absolute, self.source.layout.dtype, self.family.kind)

    @cached_property
    def column_floors(self) -> np.ndarray:
        """(G, 1, D), whatever the covariance type."""
        if self.of_all:
            return np.repeat(self.of_all.column_floors, self.n_sets, axis=0)
        own = resolutions(self.source, self.summary, self.sample)
        if self.family.form is not DENSE:
            return own
        return np.maximum(own, self.relations.resolutions[:, None, :])

    @cached_property
    def relations(self) -> Relations:
        """Exact relations between the columns. Finding them costs D² for each row."""
        is_cheap = self.family.form is DENSE or self.n_features <= _MOST_CHEAP_COLUMNS
        if self.source.is_inexact or self.n_features == 1 or not is_cheap:
            return Relations(None, np.zeros((self.n_sets, self.n_features)))
        return find_relations(self.source, self.sample)

    def embedded(self, parameters: Parameters) -> Parameters:
        """Parameters of its own columns, as those of all the columns."""
        return self.redundancy.embedded(self.family, parameters) if self.redundancy else parameters

    @property
    def n_rows(self) -> Array:
        """The sample size (G, 1), where the parameters are."""
        return self.parameter_place.put(self.summary.size[:, None], self.parameter_place.wide)

    def collapsed(self, rule: Rule, parameters: Parameters, data: Data | None = None) -> np.ndarray:
        """Components (B, K) with one row, or too few for a covariance that no setting supplies.

        The parameters are fits of the problem's own `data`, unless other data are given.
        """
        data, weights = data or self.data, to_numpy(parameters.weights)
        counts = weights * np.resize(self.summary.size, len(weights))[:, None]
        determining = max(self.family.fewest_rows(self.n_features), 2)
        if data.may_have_under(determining, parameters.weights):
            components = rule.components(parameters).rounded(data.source.layout.dtype)
            estimates, _ = data.estimates(components, rule.request)
            counts = to_numpy(estimates.counts(data.sizes(components, rule.request, estimates)))
        is_supplied = np.resize(to_numpy(rule.shrinkage) > 0, (len(weights), 1))
        is_supplied = is_supplied | bool(rule.prior) | rule.fixed.holds("covariances")
        fewest = np.where(is_supplied, 2, determining)
        return (counts < fewest - 0.5) & ~self.unclaimed

    def without(self, redundancy: Redundancy | None) -> "Problem":
        """The problem of the kept columns, with the same seed. All data sets must keep the same."""
        if not redundancy:
            return self
        source = of_columns(self.source, redundancy.kept)
        part = replace(self, source=source, redundancy=redundancy, whole=self)
        part.seed = self.seed
        return part

    def in_columns_of(self, other: "Problem") -> "Problem":
        """The problem without the columns that the other has set aside."""
        return self.without(other.redundancy)

    def of_model(self, family: Family, n_components: int) -> "Problem":
        """The problem of fitting another model to the same rows, which need no second check."""
        other = copy(self)
        other.family, other.n_components = family, n_components
        other._check_memory()
        for name in ("parameter_place", "start_sample", "floor", "unclaimed"):
            vars(other).pop(name, None)
        other.common_term = self.common_term
        other.sample, other.column_floors = self.sample, self.column_floors
        return other

    def of_sets(self, sets: np.ndarray) -> "Problem":
        """The problem of some of the data sets, with the same seed."""
        part = replace(self, source=self.source.select(sets))
        part.seed, part.parameter_place = self.seed, self.parameter_place
        part.counted_share = self.counted_share[sets]
        part.floor, part.column_floors = self.floor.select(sets), self.column_floors[sets]
        return part

    def solving(self) -> AbstractContextManager[None]:
        """The context to iterate in. Where the engine has threads of its own, BLAS gets none."""
        threaded = isinstance(self.data.engine.first, Native) or self.source.layout.place == HOST
        return serial_blas() if threaded else nullcontext()

    def engine_name(self, parameters: Parameters) -> str:
        """The engine that makes the passes. The portable one takes what another cannot."""
        engine, components = self.data.engine, self.family.components(parameters)
        request = self.data.observation.for_engine(self.family.request())
        return engine.name if engine.supports(components, request) else Portable.name

    def check_enough_rows(self) -> None:
        """For a fit from nothing. A later batch of online EM may have any rows."""
        if empty := self.summary.empty_columns:
            data_set, column = empty[0]
            where = f" in data set {data_set}" * (self.n_sets > 1)
            others = "censored ones or NaN" if self.source.layout.censored else "NaN"
            raise ValueError(f"Column {column} has no values{where}, only {others}. Drop it.")
        n_rows, positive = self.summary.n_rows, int(self.summary.positive.min())
        if n_rows < self.n_components or (self.n_sets == 1 and positive < self.n_components):
            raise ValueError(
                f"Expected n_samples >= n_components but got n_components = {self.n_components}, "
                f"n_samples = {positive}{' with weight' * (positive < n_rows)}. Use fewer "
                "components or more rows."
            )
        if n_rows == 1:
            raise ValueError("X has 1 sample, and a variance needs at least 2.")

    def _choose(self, n_jobs: int | None) -> Choice:
        return choose_engine(self.engine, self.source.layout.place, n_jobs)

    def _check_memory(self) -> None:
        needed = _BYTES_TO_UPDATE * self.matrix_size
        if needed > 2**30 and needed > (total := total_memory(self.source.layout.place)):
            raise MemoryError(
                f"{self.n_components} {self.family.kind.name!r} components of "
                f"{self.source.layout.n_features} columns need about {needed / 2**30:,.0f} GiB of "
                f"memory, and there are {total / 2**30:,.0f}. Use covariance_type='diag' or "
                "'low_rank', or fewer components or columns."
            )


def _common_total(redundancy: Redundancy, common_error: Array, dtype: str, block: Block) -> Array:
    return CommonTerm.of(redundancy, Place.of(block.rows)).total(block, common_error, dtype)
