"""One read of a source, which checks its values and counts its rows."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from .._arrays.place import Array, cast, dtype_of, namespace, to_numpy, widened
from .._core.block import UNKNOWN, Block
from .._core.forms import DENSE, form_of
from .._core.observations.missing import without_hidden_errors
from .base import Source

# Squares of larger values, summed over many rows, would overflow.
_LARGEST = {"float32": 1e15, "float64": 1e150}
_ROUNDED = 1e-5  # how far under zero rounding may take an eigenvalue of a matrix of correlations


class DataSummary(NamedTuple):
    n_rows: int
    positive: np.ndarray  # (G,) rows with weight
    weight: np.ndarray  # (G,)
    are_counts: np.ndarray  # (G,): whether all the weights are whole numbers
    heaviest: np.ndarray  # (G,): the largest weight
    n_labels: int  # one more than the highest label
    is_all_labelled: bool
    has_missing: bool
    empty_columns: list[list[int]]  # a data set and a column in which it has no value

    @property
    def effective_rows(self) -> np.ndarray:
        """Weights count as repeats, but weights that sum to one do not make it one row."""
        return np.maximum(self.weight, self.positive)

    @property
    def counted_rows(self) -> np.ndarray:
        """Whole weights count repeats. Any others leave the number of rows as it is."""
        return np.where(self.are_counts, self.weight, self.positive)


class _Fault(NamedTuple):
    what: str
    where: tuple[int, ...]  # data set, row and perhaps column
    advice: str

    def error(self, first_row: int, n_sets: int) -> ValueError:
        data_set, row, *column = self.where
        parts = [f"data set {data_set}"] * (n_sets > 1) + [f"row {first_row + row}"]
        position = ", ".join(parts + [f"column {index}" for index in column])
        return ValueError(f"{self.what} at {position}. {self.advice}")


class _Report(NamedTuple):
    n_rows: int
    positive: np.ndarray
    weight: np.ndarray
    are_counts: np.ndarray
    heaviest: np.ndarray
    observed: np.ndarray | bool  # (G, D): columns that have a value
    fault: _Fault | None
    n_labels: int
    is_all_labelled: bool
    has_missing: bool


def summarise_data(
    source: Source, *, fitting: bool, allow_nan: bool = False, n_components: int = 0
) -> DataSummary:
    """Count the rows and their weight, or raise for the first value that cannot be used."""
    dtype = source.layout.dtype
    largest = _LARGEST[dtype] if fitting else float(np.finfo(dtype).max)
    reports, n_rows = [], 0
    for report in source.each(partial(_inspect, dtype, largest, allow_nan, n_components)):
        if report.fault:
            raise report.fault.error(n_rows, len(report.weight))
        reports.append(report)
        n_rows += report.n_rows
    if n_rows == 0:
        raise ValueError("X has 0 sample(s), while a minimum of 1 is required.")
    positive = np.sum([report.positive for report in reports], axis=0)
    if not positive.all():
        where = f" of data set {positive.argmin()}" * (len(positive) > 1)
        raise ValueError(f"sample_weight is zero for every row{where}; one must be above zero.")
    observed = np.any(np.broadcast_arrays(*[report.observed for report in reports]), axis=0)
    empty_columns = [] if observed.all() else np.argwhere(~observed).tolist()
    weight = np.array([report.weight for report in reports]).sum(axis=0)
    n_labels = max(report.n_labels for report in reports)
    has_missing = any(report.has_missing for report in reports)
    is_all_labelled = n_labels > 0 and all(report.is_all_labelled for report in reports)
    are_counts = np.all([report.are_counts for report in reports], axis=0)
    heaviest = np.max([report.heaviest for report in reports], axis=0)
    return DataSummary(
        n_rows, positive, weight, are_counts, heaviest, n_labels, is_all_labelled, has_missing,
        empty_columns,
    )  # fmt: skip


def _inspect(
    dtype: str, largest: float, allow_nan: bool, n_components: int, _: int, block: Block
) -> _Report:
    rows, weights = block.rows, block.weights
    xp, (n_sets, n_rows, _width) = namespace(rows), rows.shape
    positive = weight = np.full(n_sets, n_rows)
    are_counts, heaviest = np.ones(n_sets, bool), np.minimum(weight, 1)
    observed, fault, n_labels, has_missing = n_rows > 0, None, 0, False
    is_all_labelled = True
    if n_rows and weights is not None:
        weights = widened(weights)
        positive = to_numpy(xp.count_nonzero(weights, axis=1))
        fractions = xp.max(abs(weights - xp.round(weights)), axis=1)
        figures = xp.sum(weights, axis=1), xp.max(weights, axis=1), fractions
        weight, heaviest, fractions = to_numpy(xp.stack(figures))
        are_counts = fractions == 0
        if not (np.isfinite(weight).all() and float(xp.min(weights)) >= 0):
            index = _first(~(xp.isfinite(weights) & (weights >= 0)))
            advice = "Weights must be finite, and not negative."
            fault = _Fault(f"sample_weight has {float(weights[index])}", index, advice)
    is_censored = block.censored is not None
    if n_rows and "float" in dtype_of(rows) and (is_censored or not _within(rows, largest)):
        rows = cast(rows, dtype)
        counted = xp.ones_like(rows[..., :1]) > 0 if weights is None else weights[..., None] > 0
        observed = to_numpy(xp.any(counted & ~block.is_unknown, axis=1))
        has_missing = bool(xp.any(xp.isnan(rows)))
        fault = fault or _find_fault(rows, counted, largest, allow_nan)
    if n_rows and block.labels is not None:
        fault = fault or _label_fault(widened(block.labels), n_components)
        n_labels = 0 if fault else int(xp.max(widened(block.labels))) + 1
        unknown = widened(block.labels) == UNKNOWN
        is_all_labelled = not xp.any(unknown if weights is None else unknown & (weights > 0))
    if n_rows and block.errors is not None:
        fault = fault or _error_fault(without_hidden_errors(block) if has_missing else block, dtype)
    weight = weight.astype(float)
    return _Report(
        n_rows, positive, weight, are_counts, heaviest, observed, fault, n_labels, is_all_labelled,
        has_missing,
    )  # fmt: skip


def _within(rows: Array, largest: float) -> bool:
    xp = namespace(rows)
    return -largest <= float(xp.min(rows)) and float(xp.max(rows)) <= largest


def _find_fault(rows: Array, counted: Array, largest: float, allow_nan: bool) -> _Fault | None:
    xp = namespace(rows)
    bad = xp.isinf(rows) | (counted & (xp.abs(rows) > largest))
    bad = bad if allow_nan else bad | xp.isnan(rows)
    if not xp.any(bad):
        return None
    index = _first(bad)
    value = float(rows[index])
    if math.isnan(value):
        advice = 'Pass missing="marginalize" to GaussianMixture to treat it as unobserved.'
        return _Fault("X has NaN", index, advice)
    if math.isinf(value):
        return _Fault("X has infinity", index, "Remove that row, or give it a finite value.")
    advice = f"Its square is too large for {dtype_of(rows)}: rescale to within ±{largest:g}."
    return _Fault(f"X has {value:g}", index, advice)


def _label_fault(labels: Array, n_components: int) -> _Fault | None:
    xp = namespace(labels)
    bad = ~((labels >= UNKNOWN) & (labels < n_components) & (labels == xp.round(labels)))
    if not xp.any(bad):
        return None
    advice = f"A label is a component from 0 to {n_components - 1}, or -1 where it is not known."
    return _Fault(f"labels has {float(labels[_first(bad)]):g}", _first(bad), advice)


def _error_fault(block: Block, dtype: str) -> _Fault | None:
    form, errors = form_of(block.errors, block.rows), widened(block.errors)
    xp, variances = namespace(errors), form.diagonal(errors)
    if xp.any(bad := ~((variances >= 0) & (variances <= _LARGEST[dtype] ** 2))):
        what = f"error_covariance has the variance {float(variances[_first(bad)]):g}"
        return _Fault(what, _first(bad), "Variances must be finite, and not negative.")
    if form is not DENSE:
        return None
    scales = 1 / xp.sqrt(xp.where(variances > 0, variances, 1e-30))
    correlations = errors * DENSE.outer(scales, scales)
    skewed = xp.any(~(abs(correlations - DENSE.transpose(correlations)) < 1e-3), axis=(-2, -1))
    if not xp.any(bad := skewed | DENSE.cholesky(DENSE.with_ridge(correlations, _ROUNDED))[1]):
        return None
    advice = "Each must be symmetric and positive semi-definite."
    return _Fault("error_covariance has a matrix that is no covariance", _first(bad), advice)


def _first(mask: Array) -> tuple[int, ...]:
    flat = int(namespace(mask).argmax(cast(mask, "int8")))
    return tuple(map(int, np.unravel_index(flat, mask.shape)))
