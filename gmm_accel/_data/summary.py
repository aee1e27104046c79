"""One read of a source, which checks its values and counts its rows."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from .._arrays.place import Array, Place, cast, dtype_of, namespace, to_numpy, widened
from .._arrays.validation import check_choice
from .._model.block import UNKNOWN, Block, weights_of
from .._model.forms import DENSE, form_of
from .._model.observations.missing import without_hidden_errors
from .sources import Source, changed

# Squares of larger values, summed over many rows, would overflow.
_LARGEST = {"float32": 1e15, "float64": 1e150}
WEIGHTINGS = ("auto", "counts", "sampling")
_ROUNDED = 1e-5  # how far under zero rounding may take an eigenvalue of a matrix of correlations


class DataSummary(NamedTuple):
    n_rows: int
    positive: np.ndarray  # (G,) rows with weight
    weight: np.ndarray  # (G,)
    weighting: str | None  # "counts" or "sampling", or None if the rows have no weights
    size: np.ndarray  # (G,) the sample size: the sum of counts, or Kish's (Σw)² / Σw²
    heaviest: np.ndarray  # (G,): the largest weight
    n_labels: int  # one more than the highest label
    is_all_labelled: bool
    has_missing: bool
    n_empty: np.ndarray  # (G,) rows that have weight, but no value and no label
    empty_columns: list[list[int]]  # a data set and a column in which it has no value

    @property
    def rows_per_weight(self) -> np.ndarray:
        """The factor (G,) that turns a weighted sum into a total over `size` rows."""
        return self.size / self.weight

    @property
    def has_no_values(self) -> bool:
        """Whether every row with weight is empty, in any data set."""
        return bool(np.any(self.n_empty == self.positive))

    @property
    def most_rows(self) -> np.ndarray:
        """The larger of the size and the number of rows (G,).

        The search judges gains by this. With too few rows, it would pass over a small group.
        """
        return np.maximum(self.size, self.positive)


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
    are_whole: bool | None  # None without weights
    heaviest: np.ndarray
    squares: np.ndarray  # of the weights over the heaviest, so that they cannot overflow
    observed: np.ndarray | bool  # (G, D): columns that have a value
    fault: _Fault | None
    n_labels: int
    is_all_labelled: bool
    has_missing: bool
    n_empty: np.ndarray


def summarise_data(
    source: Source, *, fitting: bool, allow_nan: bool = False, n_components: int = 0,
    weighting: str = "auto",
) -> DataSummary:  # fmt: skip
    """Count the rows and their weight, or raise for the first value that cannot be used."""
    check_choice("weighting", weighting, WEIGHTINGS)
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
    heaviest = np.max([report.heaviest for report in reports], axis=0)
    found = _weighting([report.are_whole for report in reports], weighting)
    size = weight
    if found == "sampling":
        squares = sum(report.squares * (report.heaviest / heaviest) ** 2 for report in reports)
        size = (weight / heaviest) ** 2 / squares
    return DataSummary(
        n_rows=n_rows,
        positive=positive,
        weight=weight,
        weighting=found,
        size=size,
        heaviest=heaviest,
        n_labels=n_labels,
        is_all_labelled=n_labels > 0 and all(report.is_all_labelled for report in reports),
        has_missing=any(report.has_missing for report in reports),
        n_empty=np.sum([report.n_empty for report in reports], axis=0),
        empty_columns=empty_columns,
    )


def without_empty_rows(source: Source, summary: DataSummary) -> tuple[Source, DataSummary]:
    """A checked source, with no weight on the rows that have no value and no label.

    Those say nothing about the model, so they must not add to the sample size or the entropy.
    """
    if not summary.n_empty.any() or summary.has_no_values:
        return source, summary
    source = changed(source, _weightless_where_empty)
    again = summarise_data(
        source, fitting=False, allow_nan=True, n_components=summary.n_labels,
        weighting=summary.weighting or "counts",
    )  # fmt: skip
    return source, again._replace(weighting=summary.weighting)


def _weightless_where_empty(block: Block) -> Block:
    weights = Place.of(block.rows).put(weights_of(block))
    return block.replace(weights=namespace(block.rows).where(_is_empty(block), 0.0, weights))


def _is_empty(block: Block) -> Array:
    """The rows (G, N) without a value or a label."""
    xp = namespace(block.rows)
    is_empty = xp.all(xp.isnan(block.rows), axis=-1)
    if block.labels is None:
        return is_empty
    return is_empty & (widened(Place.of(block.rows).put(block.labels)) == UNKNOWN)


def _weighting(are_whole: list[bool | None], setting: str) -> str | None:
    """What the weights are taken for, given each block's verdict on its own."""
    if all(verdict is None for verdict in are_whole):
        return None
    if setting != "auto":
        return setting
    return "sampling" if False in are_whole else "counts"


def _inspect(
    dtype: str, largest: float, allow_nan: bool, n_components: int, _: int, block: Block
) -> _Report:
    rows, weights = block.rows, block.weights
    xp, (n_sets, n_rows, _width) = namespace(rows), rows.shape
    positive = weight = squares = np.full(n_sets, n_rows)
    are_whole, heaviest, n_empty = None, np.minimum(weight, 1), np.zeros(n_sets, int)
    observed, fault, n_labels, has_missing = n_rows > 0, None, 0, False
    is_all_labelled = True
    if n_rows and weights is not None:
        weights = widened(weights)
        positive = to_numpy(xp.count_nonzero(weights, axis=1))
        weight, heaviest, squares, fractions = to_numpy(_weight_figures(weights))
        # Floats that are too large to hold a fraction are whole whatever they mean.
        given = dtype_of(block.weights)
        limit = 1 / np.finfo(given).eps if given in _LARGEST else np.inf
        are_whole = not fractions.any() and bool(np.all(weight <= limit * np.maximum(positive, 1)))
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
        if has_missing:
            n_empty = to_numpy(xp.count_nonzero(counted[..., 0] & _is_empty(block), axis=1))
    if n_rows and block.labels is not None:
        fault = fault or _label_fault(widened(block.labels), n_components)
        n_labels = 0 if fault else int(xp.max(widened(block.labels))) + 1
        unknown = widened(block.labels) == UNKNOWN
        is_all_labelled = not xp.any(unknown if weights is None else unknown & (weights > 0))
    if n_rows and block.errors is not None:
        fault = fault or _error_fault(without_hidden_errors(block) if has_missing else block, dtype)
    weight = weight.astype(float)
    return _Report(
        n_rows, positive, weight, are_whole, heaviest, squares, observed, fault, n_labels,
        is_all_labelled, has_missing, n_empty,
    )  # fmt: skip


def _weight_figures(weights: Array) -> Array:
    """(4, G): their sum, their largest, their relative squares' sum and their largest fraction."""
    xp = namespace(weights)
    heaviest = xp.max(weights, axis=1)
    relative = weights / xp.where(heaviest > 0, heaviest, 1.0)[:, None]
    fractions = xp.max(abs(weights - xp.round(weights)), axis=1)
    return xp.stack([xp.sum(weights, axis=1), heaviest, xp.sum(relative**2, axis=1), fractions])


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
        advice = 'The setting missing="marginalize" treats it as unobserved.'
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
