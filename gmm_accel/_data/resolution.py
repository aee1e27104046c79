"""Each column's resolution: the least variance that a component may have in it.

A component that is narrower could gain likelihood from the way in which values were recorded, by
sitting on those that repeat. The functions here work on the host, on columns (C, N) that are sorted
and have NaN at their ends for the values that are not known.
"""

import warnings
from functools import partial

import numpy as np

from .._arrays.place import HOST, Place, namespace
from .._arrays.records import pick
from .._model.block import Block
from .sample import Sample, gathered
from .sources import Source
from .summary import DataSummary
from .unknown_values import known_values

_SMALLEST = {"float32": 1e-15, "float64": 1e-150}  # deviations whose squares the dtype can hold
_TIE = 1e-15  # relative; equal sums or ratios of float64 numbers differ by as much
_FEW = 16  # rows or gaps: fewer say little of a column

# Normals on neighbouring values of a grid have a single mode if their deviation is half a step. The
# density then cannot show the grid, and splitting a component by a flag or a rating gains nothing.
_OF_A_STEP = 1 / 2
# Where there are only so many values, each may be a group. This much of a step lets a fit that has
# the components to spare tell them apart, while a fair coin gains only 0.03 a row by a split.
_FEW_VALUES, _OF_THEIR_STEP = 3, 3**0.5 / 4
_ROWS_PER_VALUE = 3  # with so many, nearly every point of a grid is taken
_OFF_THE_GRID = 0.02  # in steps

# An atom is a value that many rows share, such as a zero or a ceiling.
_FEWEST_REPEATS = 8  # a component on fewer rows borrows its covariance
_STANDS_OUT = 4  # times the rows of the values beside it; with fewer, it is a point of a grid
FAR_OUT = 3  # the deviations at which the other values lie, if under 1 / FAR_OUT² of the rows do
_QUANTILES = 33  # of the other values, which show their groups
_VALLEY = 4  # between groups, quantiles lie at least so many times farther apart than within them
# Fractions of the range of those quantiles, which is 4.3 deviations of normal values.
_OF_ITS_SHARE, _OF_THE_NARROWEST = 1 / 9, 1 / 6

_OF_THE_TYPICAL = 1e-3  # a constant column's deviation, as a fraction of the median column's
# Among `_FEW` or more columns, one under this fraction of the median one's spread is a dead unit.
_DEAD = 1e-6


def resolutions(source: Source, summary: DataSummary, sample: Sample) -> np.ndarray:
    """Variances (G, 1, D)."""
    part, dtype = sample.thinned(), source.layout.dtype
    rows = part.known_values
    if part.fraction < 1 and len(rows) == 1:
        rows = np.concatenate([rows, _rare_rows(source, sample, rows)], axis=1)
    repeats = np.ones(rows.shape[:2])
    if part.fraction == 1 and part.block.weights is not None:
        counted = summary.positive if summary.weighting == "sampling" else summary.size
        each = counted / summary.positive  # the sample's weights average one
        repeats = HOST.put(part.block.weights, "float64") * each[:, None]
    return _deviations(rows, repeats, dtype)[:, None, :] ** 2


def lowered(floor: np.ndarray, own: np.ndarray, sample: Sample) -> np.ndarray:
    """Earlier resolutions (D,), lowered to a sample's `own` where it repeats no value."""
    ordered = np.sort(sample.thinned().known_values[0], axis=0)
    gaps = np.diff(ordered, axis=0)
    is_continuous = ~np.any(gaps == 0, axis=0) & (np.count_nonzero(gaps > 0, axis=0) >= _FEW)
    return np.where(is_continuous, np.minimum(floor, own), floor)


def vary(ranges: np.ndarray, dtype: str) -> np.ndarray:
    """Which columns of these ranges are not constant, as far as the dtype's variances can tell."""
    return ranges >= 2 * _SMALLEST[dtype]


def _rare_rows(source: Source, sample: Sample, rows: np.ndarray) -> np.ndarray:
    """Rows from all the source that differ in columns where the sample has nearly one value."""
    usual = np.sort(rows[0, : 4 * _FEW], axis=0)[min(_FEW, rows.shape[1] - 1)]
    (columns,) = np.nonzero(np.count_nonzero(abs(rows[0] - usual) > 0, axis=0) < _FEW)
    if not columns.size:
        return rows[:, :0]
    differing = partial(_differing, columns, usual[columns])
    return known_values(differing(0, gathered(source, differing)), sample.error_limits)


def _differing(columns: np.ndarray, usual: np.ndarray, _: int, block: Block) -> Block:
    """The first few rows that differ from the usual value, for each of the columns."""
    xp, place = namespace(block.rows), Place.of(block.rows)
    values = place.put(pick(block.rows[0, ...], columns, axis=1), place.wide)
    differs = abs(values - place.put(usual, place.wide)) > 0
    ranks = xp.cumulative_sum(xp.astype(differs, xp.int32), axis=0)
    (chosen,) = xp.nonzero(xp.any(differs & (ranks <= _FEW), axis=1))
    return block.map(partial(pick, indices=chosen, axis=1))


def _deviations(rows: np.ndarray, repeats: np.ndarray, dtype: str) -> np.ndarray:
    """The resolutions' roots (G, D), for rows that each count as so many `repeats` (G, N)."""
    n_sets, n_rows, width = rows.shape
    columns = np.ascontiguousarray(rows.transpose(0, 2, 1)).reshape(-1, n_rows)
    ordered = np.sort(columns, axis=1)
    last = np.maximum(n_rows - 1 - np.isnan(ordered).sum(axis=1, keepdims=True), 0)
    quantiles = np.take_along_axis(ordered, last * np.arange(5) // 4, axis=1)
    low, lower, median, upper, high = np.nan_to_num(quantiles).T.reshape(5, n_sets, width)
    varies = vary(high - low, dtype)
    _report_faint(np.where(varies, 0, high - low), varies, dtype)

    gaps = np.diff(ordered, axis=1)
    is_tie = gaps <= _TIE * abs(ordered[:, 1:])
    steps = _fine_steps(np.where(is_tie, np.nan, gaps), np.maximum(-low, high).ravel(), dtype)
    steps = steps.reshape(n_sets, width)
    # Few rows share any one value of a fine grid. Many share a sum or a difference of two.
    steps *= (np.count_nonzero(steps, axis=1, keepdims=True) > 1) & (n_rows >= _FEW)
    found = float(np.finfo(dtype).eps) * abs(median)
    fractions = np.full(steps.shape, _OF_A_STEP)

    # A row that is much heavier than one is a repeated value by itself.
    if (tied := np.flatnonzero(is_tie.any(axis=1) | (repeats.max() > 1.5))).size:
        counts = repeats[tied // width]
        if (repeats != 1).any():
            counts = np.take_along_axis(counts, np.argsort(columns[tied], axis=1), axis=1)
        values, counts = _distinct(ordered[tied], is_tie[tied], counts)
        steps.flat[tied] = np.maximum(steps.flat[tied], _coarse_steps(values, counts))
        fractions.flat[tied[np.count_nonzero(counts, axis=1) <= _FEW_VALUES]] = _OF_THEIR_STEP
        found.flat[tied] = np.maximum(found.flat[tied], _of_atoms(values, counts))
    found = np.maximum(found, fractions * steps)

    spreads = np.where(upper > lower, upper - lower, high - low)
    return np.maximum(_with_constants(found, spreads, abs(median), varies), _SMALLEST[dtype])


def _fine_steps(gaps: np.ndarray, sizes: np.ndarray, dtype: str) -> np.ndarray:
    """The step (C,) of which the smallest gaps are all multiples, or zero if there is none."""
    gaps = np.sort(gaps, axis=1)
    differences = np.diff(gaps, axis=1, prepend=0)  # gaps of 7 and 8 steps also show the step
    rounding = 8 * float(np.finfo(dtype).eps) * sizes[:, None]
    least = np.min(differences, axis=1, where=differences > rounding, initial=np.inf)
    multiples = gaps[:, :_FEW] / least[:, None]
    is_off = abs(multiples - np.maximum(np.round(multiples), 1)) > _OFF_THE_GRID
    return np.where(is_off.any(axis=1) | np.isinf(least), 0, least)


def _distinct(
    ordered: np.ndarray, is_tie: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values (C, M) and their counts, which are filled up with NaN and with zeros."""
    places = np.cumulative_sum(~is_tie, axis=1, include_initial=True)
    shape = len(ordered), max(places.max() + 1, 2)
    places = (places + shape[1] * np.arange(shape[0])[:, None]).ravel()
    values = np.full(shape, np.nan)
    values.reshape(-1)[places] = ordered.ravel()
    totals = np.bincount(places, (counts * ~np.isnan(ordered)).ravel(), values.size)
    return values, totals.reshape(shape)


def _coarse_steps(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The median gap (C,) of a column whose values repeat, as ratings and flags do, or else zero.

    A gap counts as often as the rarer value beside it, so a few values off the grid do no harm.
    """
    steps = np.zeros(len(values))
    is_coarse = counts.sum(axis=1) >= _ROWS_PER_VALUE * np.count_nonzero(counts, axis=1)
    gaps, counts = np.diff(values[is_coarse], axis=1), counts[is_coarse]
    order = np.argsort(gaps, axis=1)
    reached = np.take_along_axis(np.minimum(counts[:, 1:], counts[:, :-1]), order, 1).cumsum(axis=1)
    middle = np.argmax(reached >= reached[:, -1:] / 2, axis=1, keepdims=True)
    steps[is_coarse] = np.take_along_axis(gaps, np.take_along_axis(order, middle, 1), 1)[:, 0]
    return np.nan_to_num(steps)


def _of_atoms(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """A deviation (C,) for the most frequent value, if that is an atom.

    Its rows get the width that as many other rows take up, but less than the narrowest group of
    those has. If the others are few and form no group of their own, they are to lie `FAR_OUT`
    deviations away, and so claim no component.
    """
    deviations, each, top = np.zeros(len(values)), np.arange(len(values)), counts.argmax(axis=1)
    padded, most, total = np.pad(counts, [(0, 0), (1, 1)]), counts[each, top], counts.sum(axis=1)
    beside = np.maximum(padded[each, top], padded[each, top + 2])
    is_atom = most >= np.maximum(_FEWEST_REPEATS, _STANDS_OUT * beside)
    chosen = np.flatnonzero(is_atom & (beside > 0))
    if not chosen.size:
        return deviations
    values, counts, most, others = (part[chosen] for part in (values, counts, most, total - most))
    offsets = values - np.take_along_axis(values, top[chosen, None], axis=1)
    ranges = _ranges_of_groups(np.sort(np.where(offsets == 0, np.nan, values)))
    whole, narrowest = np.nansum(ranges, axis=1), np.nanmin(ranges, axis=1)
    as_a_group = np.minimum(_OF_ITS_SHARE * whole * most / others, _OF_THE_NARROWEST * narrowest)
    far_out = np.sqrt(np.nansum(counts * offsets**2, axis=1) / others) / FAR_OUT
    are_apart = (far_out > narrowest) & (np.count_nonzero(counts, axis=1) > _FEW)
    are_rare = others * FAR_OUT**2 < most + others
    deviations[chosen] = np.where(are_rare & ~are_apart, far_out, as_a_group)
    return deviations


def _ranges_of_groups(ordered: np.ndarray) -> np.ndarray:
    """The ranges (C, M) of the groups between each column's valleys, filled up with NaN.

    Among few values, a wide gap may be chance, so a valley must then be wider.
    """
    n_values = np.count_nonzero(~np.isnan(ordered), axis=1, keepdims=True)
    places = (n_values - 1) * (np.arange(_QUANTILES) + 0.5) / _QUANTILES
    below = np.take_along_axis(ordered, np.floor(places).astype(int), axis=1)
    above = np.take_along_axis(ordered, np.ceil(places).astype(int), axis=1)
    widths = np.diff(below + places % 1 * (above - below), axis=1)
    before = np.minimum.accumulate(widths, axis=1)
    after = np.minimum.accumulate(widths[:, ::-1], axis=1)[:, ::-1]
    usual = np.maximum(np.maximum(before, after), np.median(widths, axis=1, keepdims=True))
    is_valley = widths > _VALLEY * (1 + 4 * _QUANTILES / n_values) * usual
    groups = np.cumsum(is_valley, axis=1) + _QUANTILES * np.arange(len(widths))[:, None]
    sizes, ranges = (
        np.bincount(groups[~is_valley], part[~is_valley], len(widths) * _QUANTILES)
        for part in (np.ones_like(widths), widths)
    )
    return np.where(sizes > 2, ranges, np.nan).reshape(-1, _QUANTILES)


def _with_constants(
    found: np.ndarray, spreads: np.ndarray, sizes: np.ndarray, varies: np.ndarray
) -> np.ndarray:
    """The deviations (G, D), with wider ones for constant columns and dead units.

    Those must tolerate new rows that have been stored with fewer digits. A constant column has no
    scale of its own, and takes that of the others, or if there are none, its magnitude.
    """
    typical = median_among(spreads, varies)
    if found.shape[1] >= _FEW:
        half = np.finfo("float16")
        rounding = np.maximum(float(half.eps) * sizes, 2 * float(half.smallest_subnormal))
        found = np.where(spreads < _DEAD * typical, np.maximum(found, rounding), found)
    if varies.all():
        return found
    scales = np.where(typical > 0, typical, np.where(sizes > 0, sizes, 1))
    least = np.maximum(_OF_THE_TYPICAL * scales, median_among(found, varies))
    least = np.maximum(least, float(np.finfo("float32").eps) * sizes)
    return np.where(varies, found, np.maximum(found, least))


def median_among(values: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """The lower median of the counted values along the second axis, or zero if there are none."""
    ranks = np.maximum(counted.sum(axis=1, keepdims=True) - 1, 0) // 2
    found = np.take_along_axis(np.sort(np.where(counted, values, np.inf), axis=1), ranks, axis=1)
    return np.where(np.isinf(found), 0, found)


def _report_faint(spreads: np.ndarray, varies: np.ndarray, dtype: str) -> None:
    """Warn of columns that barely vary, as a network's dead units do. Raise if no others vary."""
    if not spreads.any():
        return
    columns = np.flatnonzero(spreads.any(axis=0))
    cause = f"Column {columns[0]}" + f" (and {len(columns) - 1} more)" * (len(columns) > 1)
    cause += f" varies by only {spreads[:, columns[0]].max():.2g}, "
    cause += f"whose square is too small for {dtype}."
    if (spreads.any(axis=1) & ~varies.any(axis=1)).any():
        raise ValueError(f"{cause} Rescale it.")
    warnings.warn(f"{cause} It counts as constant; rescale it if it matters.", stacklevel=2)
