"""`Dataset`: the rows of a fit, validated once, with all that is known of them."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from .._arrays import records
from .._arrays.place import Array, Place, to_numpy
from .._arrays.validation import column_names, feature_names
from .._model.block import Block
from .._model.families.protocol import Family
from .._model.parameters import Parameters
from .._model.redundancy import CommonTerm, Redundancy
from .limits import are_common, limit_pair
from .redundant_columns import Relations, find_relations
from .resolution import resolutions
from .sample import Sample
from .sources import WITH_THE_ROWS, ArraySource, Deferred, Source, Target, of_columns
from .summary import DataSummary, summarise_data, without_empty_rows

_MOST_CHEAP_COLUMNS = 100  # in which a diagonal fit looks for exact relations


def as_given(X: Any, sample_weight: Any, labels: Any, errors: Any, censoring: Any) -> Block:
    """The arguments of a public call as one record, unchecked."""
    return Block(rows=X, weights=sample_weight, labels=labels, errors=errors, limits=censoring)


def as_source(given: Block, target: Target = WITH_THE_ROWS) -> Source:
    """Whatever a user passed as rows and beside them, ready to be read at the target."""
    has_common_error = given.errors is not None and np.shape(given.errors)[:1] == (1,)
    source = _opened(given.replace(errors=None) if has_common_error else given, target)
    source.limits = given.limits
    if has_common_error:
        row = Block(rows=np.zeros((1, source.layout.n_features)), errors=given.errors)
        alone = ArraySource.of(row).detached()
        with alone.layout.place.active():
            summarise_data(alone, fitting=False)
        source.common_error = alone.layout.moved(alone.whole).errors
    return source


def _opened(given: Block, target: Target) -> Source:
    X = given.rows
    if given.limits is not None:
        given = given.replace(limits=limit_pair(given.limits))
    if isinstance(X, Deferred):
        if records.arrays(given.replace(rows=None, limits=None)):
            raise ValueError(
                "Give the weights, labels or errors to batches() or sharded(), beside their rows."
            )
        return X.open_source(target, given.limits)
    if is_dask_array(X):
        from .dask import DaskSource

        return DaskSource(given, target)
    if hasattr(type(X), "__next__") or type(X).__name__ == "DataLoader":
        raise TypeError("X is an iterator, not an array. Wrap it in gmm_accel.batches(...).")
    return ArraySource.of(given, target).detached()


def is_dask_array(value: Any) -> bool:
    return "dask.array" in sys.modules and isinstance(value, sys.modules["dask.array"].Array)


def validation_source(rows: Any, fitted: Source, target: Target) -> Source:
    """Held-out rows, observed as the fitted ones were."""
    limits = fitted.limits if are_common(fitted.limits, fitted.layout.n_features) else None
    source = as_source(Block(rows=rows, limits=limits), target)
    if fitted.layout.censored and not source.layout.censored:
        raise ValueError(
            "The validation rows need their limits too. Give them as "
            "batches([(rows, limits)], rows=..., censoring=...)."
        )
    if fitted.layout.error_form and not source.layout.error_form:
        raise ValueError(
            "The validation rows need their errors too. Give them as "
            "batches([(rows, errors)], rows=..., error_covariance=...)."
        )
    names, expected = column_names(source.first_table), column_names(fitted.first_table)
    if names and expected and names != expected:
        raise ValueError(
            f"The validation rows have the columns {names}, but X has {expected}. "
            "Give both the same ones, in the same order."
        )
    source.common_error = fitted.common_error
    return source


@dataclass(frozen=True)
class Sampling:
    """What a model asks of the sample. Models that are to be compared share one."""

    n_rows: Callable[[int], int]  # for a number of columns
    seed: Callable[[], int]  # it always gives the same one, but draws it only if it is needed
    is_dense: bool  # whether the covariances can express relations between columns


@dataclass(frozen=True, eq=False)
class Dataset:
    """One table, or a stack of G data sets. What needs the sample is found at its first use."""

    source: Source  # the rows, with any weights, labels, errors and limits
    summary: DataSummary
    allows_missing: bool
    counted_share: np.ndarray  # (G,) of the given weight, in the rows that are not empty
    sampling: Sampling | None = None
    given_resolutions: np.ndarray | None = None  # those of the table that these rows came from
    # With redundant columns, the source has only the kept ones, and `whole` has them all.
    redundancy: Redundancy | None = None
    whole: "Dataset | None" = None

    @staticmethod
    def of(
        source: Source, n_components: int, allows_missing: bool = False, weighting: str = "auto"
    ) -> "Dataset":
        """Read the source once, and raise for the first value that a fit cannot use."""
        with source.layout.place.active():
            source = source.settled()
            given = summarise_data(
                source,
                fitting=True,
                allow_nan=allows_missing,
                n_components=n_components,
                weighting=weighting,
            )
            source, summary = without_empty_rows(source, given)
        return Dataset(source, summary, allows_missing, summary.weight / given.weight)

    @property
    def n_sets(self) -> int:
        return len(self.summary.positive)

    @property
    def n_features(self) -> int:
        return self.source.layout.n_features

    @property
    def as_given(self) -> "Dataset":
        """With all the columns that the user gave."""
        return self.whole or self

    @property
    def columns(self) -> np.ndarray:
        """The index of each of its columns among those that the user gave."""
        return self.redundancy.kept if self.redundancy else np.arange(self.n_features)

    @cached_property
    def names(self) -> list[str] | None:
        """Of the columns that the user gave, if all of those are strings."""
        return feature_names(self.source.first_table)

    def check_enough_rows(self, n_components: int) -> None:
        """For a fit from nothing. A later batch of online EM may have any rows."""
        if empty := self.summary.empty_columns:
            data_set, column = empty[0]
            where = f" in data set {data_set}" * (self.n_sets > 1)
            others = "censored ones or NaN" if self.source.layout.censored else "NaN"
            raise ValueError(f"Column {column} has no values{where}, only {others}. Drop it.")
        n_rows, positive = self.summary.n_rows, int(self.summary.positive.min())
        if n_rows < n_components or (self.n_sets == 1 and positive < n_components):
            raise ValueError(
                f"Expected n_samples >= n_components but got n_components = {n_components}, "
                f"n_samples = {positive}{' with weight' * (positive < n_rows)}. Use fewer "
                "components or more rows."
            )
        if n_rows == 1:
            raise ValueError("X has 1 sample, and a variance needs at least 2.")

    # The sample, and what it shows of the columns.

    @property
    def seed(self) -> int:
        assert self.sampling
        return self.sampling.seed()

    @cached_property
    def sample(self) -> Sample:
        assert self.sampling
        n_rows = self.sampling.n_rows(self.n_features)
        return Sample.of(self.source, self.summary, n_rows, self.seed)

    @cached_property
    def resolutions(self) -> np.ndarray:
        """The least variance (G, 1, D) that a component may have in each column."""
        assert self.sampling
        if self.given_resolutions is not None:
            return self.given_resolutions
        own = resolutions(self.source, self.summary, self.sample)
        if not self.sampling.is_dense:
            return own
        return np.maximum(own, self.relations.resolutions[:, None, :])

    @cached_property
    def relations(self) -> Relations:
        """Exact relations between the columns. Finding them costs D² for each row."""
        assert self.sampling
        is_cheap = self.sampling.is_dense or self.n_features <= _MOST_CHEAP_COLUMNS
        if self.source.is_inexact or self.n_features == 1 or not is_cheap:
            return Relations(None, np.zeros((self.n_sets, self.n_features)))
        return find_relations(self.source, self.sample)

    # Other rows that are read in the same way.

    def without(self, redundancy: Redundancy | None) -> "Dataset":
        """The kept columns alone. All the data sets must keep the same ones."""
        if not redundancy:
            return self
        kept = self._holding(of_columns(self.source, redundancy.kept))
        return replace(kept, redundancy=redundancy, whole=self)

    def embedded(self, family: Family, parameters: Parameters) -> Parameters:
        """Parameters of the kept columns, as those of all the columns."""
        return self.redundancy.embedded(family, parameters) if self.redundancy else parameters

    def select(self, sets: np.ndarray) -> "Dataset":
        """Some of the data sets."""
        if len(sets) == self.n_sets:
            return self
        part = self._holding(self.source.select(sets))
        return replace(
            part, counted_share=self.counted_share[sets], given_resolutions=self.resolutions[sets]
        )

    def parts(self, stack: Source) -> "Dataset":
        """Data sets that were made from this table, such as its classes or simulated copies.

        They keep the meaning of its weights.
        """
        return Dataset.of(stack, self.summary.n_labels, self.allows_missing, self._weighting)

    def with_resolutions_of(self, table: "Dataset") -> "Dataset":
        """Data sets that share a table's resolutions, so that their fits can be compared."""
        return replace(self, given_resolutions=np.repeat(table.resolutions, self.n_sets, axis=0))

    def _holding(self, source: Source) -> "Dataset":
        source = source.settled()
        summary = summarise_data(
            source,
            fitting=True,
            allow_nan=True,
            n_components=self.summary.n_labels,
            weighting=self._weighting,
        )
        return replace(self, source=source, summary=summary, given_resolutions=None)

    @property
    def _weighting(self) -> str:
        return self.summary.weighting or "auto"

    # The objective of a fit leaves out redundant columns and empty rows. What users see has both.

    @cached_property
    def common_term(self) -> np.ndarray:
        """What the redundant columns add to each data set's mean log-likelihood (G,)."""
        if not (self.redundancy and self.whole):
            return np.zeros(self.n_sets)
        source = self.whole.source
        of_block = partial(_common_total, self.redundancy, source.common_error, source.layout.dtype)
        with source.layout.place.active():
            return to_numpy(source.total(of_block)) / self.whole.summary.weight

    def as_reported(self, objective: Any) -> np.ndarray:
        """The objective (G,) as `score` would give it."""
        return (objective + self.common_term) * self.counted_share

    def as_objective(self, reported: float) -> float:
        """The inverse of `as_reported`, for one data set."""
        return float(reported / self.counted_share[0] - self.common_term[0])


def _common_total(redundancy: Redundancy, common_error: Array, dtype: str, block: Block) -> Array:
    return CommonTerm.of(redundancy, Place.of(block.rows)).total(block, common_error, dtype)
