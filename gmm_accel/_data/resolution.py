"""Each column's resolution: the least variance that a component may have in it.

A narrower component could gain likelihood just by covering values that repeat: the points of a
*grid*, such as ratings or rounded readings, or an *atom*, one value that many rows share.

The work is done on the host. The helpers take columns (C, N) that are sorted, with NaN at their
ends for unknown values. Every fit runs them, so they avoid NumPy's slower Python wrappers.
"""

import warnings
from functools import partial

import numpy as np

from .._arrays.place import HOST, Place, namespace
from .._arrays.records import pick
from .._model.block import Block
from .sample import Sample, gathered, known_values
from .sources import Source
from .summary import DataSummary

_SMALLEST = {"float32": 1e-15, "float64": 1e-150}  # deviations whose squares the dtype can hold
_TIE = 1e-15  # a relative difference up to this is float64's rounding of equal sums or ratios
_FEW = 16  # fewer rows or gaps than this are too few to judge a column by

# The least deviation on a grid, in steps. With half a step, normals on neighbouring values have a
# single mode, so splitting a component by a flag or a rating gains nothing.
_OF_A_STEP = 1 / 2
# In a column with up to three values, each value may be a real group. A slightly smaller deviation
# lets spare components separate them, while splitting by a fair coin gains only 0.03 a row.
_FEW_VALUES, _OF_THEIR_STEP = 3, 3**0.5 / 4
_ROWS_PER_VALUE = 3  # with this many rows for each distinct value, few grid points are skipped
_OFF_THE_GRID = 0.02  # how far a gap may be from a whole number of steps

_FEWEST_REPEATS = 8  # of an atom; a component with fewer rows borrows its covariance anyway
_STANDS_OUT = 4  # an atom has at least this many times the rows of either neighbouring value
# If under 1 / FAR_OUT² of the rows differ from an atom, it is made just wide enough for their root
# mean square distance to be this many deviations.
FAR_OUT = 3
_QUANTILES = 33  # that are searched for groups among the values other than the atom
_VALLEY = 4  # quantiles are in different groups if this many times farther apart than is usual
# An atom's deviation, as a fraction of a range of quantiles (4.3 deviations, for normal values):
# of the range that as many other rows cover, and at most of the narrowest group's range.
_OF_ITS_SHARE, _OF_THE_NARROWEST = 1 / 9, 1 / 6

_OF_THE_TYPICAL = 1e-3  # a constant column's deviation, as a fraction of the median column's spread
_DEAD = 1e-6  # among `_FEW` or more columns, a dead unit has under this much of the median spread


def resolutions(source: Source, summary: DataSummary, sample: Sample) -> np.ndarray:
    """The least variances (G, 1, D)."""
    part, dtype = sample.thinned(), source.layout.dtype
    rows = part.known_values
    if part.fraction < 1 and len(rows) == 1:
        rows = np.concatenate([rows, _rare_rows(source, sample, rows)], axis=1)
    repeats = np.ones(rows.shape[:2])
    if part.fraction == 1 and part.block.weights is not None:
        repeats = HOST.put(part.block.weights, "float64")  # they average one
        if summary.weighting != "sampling":
            repeats = repeats * (summary.size / summary.positive)[:, None]
    return _deviations(rows, repeats, dtype)[:, None, :] ** 2


def lowered(floor: np.ndarray, own: np.ndarray, sample: Sample) -> np.ndarray:
    """Earlier resolutions (D,), lowered to a sample's `own` in columns without ties."""
    ordered = np.sort(sample.thinned().known_values[0], axis=0)
    gaps = np.diff(ordered, axis=0)
    is_continuous = ~np.any(gaps == 0, axis=0) & (np.count_nonzero(gaps > 0, axis=0) >= _FEW)
    return np.where(is_continuous, np.minimum(floor, own), floor)


def vary(ranges: np.ndarray, dtype: str) -> np.ndarray:
    """Which of these ranges are wide enough to give a variance that the dtype can hold."""
    return ranges >= 2 * _SMALLEST[dtype]


def _rare_rows(source: Source, sample: Sample, rows: np.ndarray) -> np.ndarray:
    """Rows from the whole source with other values in columns that the sample shows as constant."""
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
    """The least deviations (G, D). Each row counts `repeats` (G, N) times."""
    n_sets, n_rows, width = rows.shape
    columns = np.ascontiguousarray(rows.mT).reshape(-1, n_rows)
    ordered = np.sort(columns, axis=1)
    low, lower, median, upper, high = _quartiles(ordered).T.reshape(5, n_sets, width)
    ranges, sizes = high - low, abs(median)
    varies = vary(ranges, dtype)
    if not varies.all():
        _report_faint(np.where(varies, 0, ranges), varies, dtype)

    gaps = _gaps(ordered)
    is_tie = gaps <= _TIE * abs(ordered[:, 1:])
    gaps[is_tie] = np.nan
    steps = _fine_steps(gaps, np.maximum(-low, high).ravel(), dtype).reshape(n_sets, width)
    # One fine grid causes few ties. Two can cause many, in the columns' sum or difference.
    steps *= ((steps > 0).sum(axis=1, keepdims=True) > 1) & (n_rows >= _FEW)
    found = float(np.finfo(dtype).eps) * sizes
    fractions = np.full(steps.shape, _OF_A_STEP)

    # A row that counts more than once is a tie in every column.
    (tied,) = (is_tie.any(axis=1) | (repeats.max() > 1.5)).nonzero()
    if tied.size:
        counts = repeats[tied // width]
        if (repeats != 1).any():
            counts = _at(counts, columns[tied].argsort(axis=1))
        values, counts = _distinct(ordered[tied], is_tie[tied], counts)
        n_values = (counts > 0).sum(axis=1)
        steps.flat[tied] = np.maximum(steps.flat[tied], _coarse_steps(values, counts, n_values))
        fractions.flat[tied[n_values <= _FEW_VALUES]] = _OF_THEIR_STEP
        found.flat[tied] = np.maximum(found.flat[tied], _of_atoms(values, counts, n_values))
    found = np.maximum(found, fractions * steps)

    if width >= _FEW or not varies.all():
        spreads = np.where(upper > lower, upper - lower, ranges)
        found = _with_constants(found, spreads, sizes, varies)
    return np.maximum(found, _SMALLEST[dtype])


def _quartiles(ordered: np.ndarray) -> np.ndarray:
    """Each column's minimum, three quartiles and maximum (C, 5), or zeros if it has no value."""
    last = np.maximum(_count_known(ordered) - 1, 0)
    found = _at(ordered, last * np.arange(5) // 4)
    return np.where(np.isnan(found), 0.0, found)


def _fine_steps(gaps: np.ndarray, sizes: np.ndarray, dtype: str) -> np.ndarray:
    """The step (C,) of which the smallest gaps are all multiples, or zero if there is none."""
    gaps = np.sort(gaps, axis=1)
    differences = gaps.copy()
    differences[:, 1:] -= gaps[:, :-1]  # gaps of 7 and 8 steps also reveal the step
    rounding = 8 * float(np.finfo(dtype).eps) * sizes[:, None]
    least = differences.min(axis=1, where=differences > rounding, initial=np.inf)
    multiples = gaps[:, :_FEW] / least[:, None]
    is_off = abs(multiples - np.maximum(np.rint(multiples), 1)) > _OFF_THE_GRID
    return np.where(is_off.any(axis=1) | np.isinf(least), 0, least)


def _distinct(
    ordered: np.ndarray, is_tie: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values (C, M), padded with NaN, and their counts, padded with zeros."""
    ranks = np.zeros(ordered.shape, int)
    (~is_tie).cumsum(axis=1, out=ranks[:, 1:])
    shape = len(ordered), max(ranks[:, -1].max() + 1, 2)
    places = (ranks + shape[1] * np.arange(shape[0])[:, None]).ravel()
    values = np.full(shape, np.nan)
    values.reshape(-1)[places] = ordered.ravel()
    totals = np.bincount(places, (counts * ~np.isnan(ordered)).ravel(), values.size)
    return values, totals.reshape(shape)


def _coarse_steps(values: np.ndarray, counts: np.ndarray, n_values: np.ndarray) -> np.ndarray:
    """The median gap (C,) of a column whose values repeat, as ratings and flags do, or else zero.

    A gap is weighted by the count of its rarer neighbour, so a few values off the grid do no harm.
    """
    steps, is_coarse = np.zeros(len(values)), counts.sum(axis=1) >= _ROWS_PER_VALUE * n_values
    if not is_coarse.any():
        return steps
    gaps, counts = _gaps(values[is_coarse]), counts[is_coarse]
    each, order = np.arange(len(gaps)), gaps.argsort(axis=1)
    running = _at(np.minimum(counts[:, 1:], counts[:, :-1]), order).cumsum(axis=1)
    middle = (running >= running[:, -1:] / 2).argmax(axis=1)
    steps[is_coarse] = gaps[each, order[each, middle]]
    return np.fmax(steps, 0)  # a constant column's gap is NaN


def _of_atoms(values: np.ndarray, counts: np.ndarray, n_values: np.ndarray) -> np.ndarray:
    """A deviation (C,) for the most frequent value if that is an atom, or else zero.

    The atom gets the width that as many other rows cover, but less than their narrowest group has.
    If the others are rare and form no separate group, it is made wide enough to include them, so
    that they get no component of their own.
    """
    deviations, each, top = np.zeros(len(values)), np.arange(len(values)), counts.argmax(axis=1)
    padded = np.zeros((len(counts), counts.shape[1] + 2))
    padded[:, 1:-1] = counts
    most, beside = counts[each, top], np.maximum(padded[each, top], padded[each, top + 2])
    is_atom = (most >= np.maximum(_FEWEST_REPEATS, _STANDS_OUT * beside)) & (beside > 0)
    if not is_atom.any():
        return deviations

    offsets = (values - values[each, top, None])[is_atom]
    values, counts, most = values[is_atom], counts[is_atom], most[is_atom]
    others = counts.sum(axis=1) - most
    ranges = _ranges_of_groups(np.sort(np.where(offsets == 0, np.nan, values)))
    whole, narrowest = _sum_known(ranges), np.fmin.reduce(ranges, axis=1)
    as_a_group = np.minimum(_OF_ITS_SHARE * whole * most / others, _OF_THE_NARROWEST * narrowest)
    far_out = np.sqrt(_sum_known(counts * offsets**2) / others) / FAR_OUT
    are_apart = (far_out > narrowest) & (n_values[is_atom] > _FEW)
    are_rare = others * FAR_OUT**2 < most + others
    deviations[is_atom] = np.where(are_rare & ~are_apart, far_out, as_a_group)
    return deviations


def _ranges_of_groups(ordered: np.ndarray) -> np.ndarray:
    """The ranges (C, M) of the groups that wide gaps divide each column into, padded with NaN.

    Among few values a wide gap may be chance, so it must then be wider still.
    """
    n_values = _count_known(ordered)
    places = (n_values - 1) * (np.arange(_QUANTILES) + 0.5) / _QUANTILES
    below, above = _at(ordered, places.astype(int)), _at(ordered, np.ceil(places).astype(int))
    widths = _gaps(below + places % 1 * (above - below))
    before = np.minimum.accumulate(widths, axis=1)
    after = np.minimum.accumulate(widths[:, ::-1], axis=1)[:, ::-1]
    usual = np.maximum(np.maximum(before, after), np.median(widths, axis=1, keepdims=True))
    is_valley = widths > _VALLEY * (1 + 4 * _QUANTILES / n_values) * usual
    groups = (is_valley.cumsum(axis=1) + _QUANTILES * np.arange(len(widths))[:, None])[~is_valley]
    sizes = np.bincount(groups, minlength=len(widths) * _QUANTILES)
    ranges = np.bincount(groups, widths[~is_valley], len(sizes))
    return np.where(sizes > 2, ranges, np.nan).reshape(-1, _QUANTILES)


def _with_constants(
    found: np.ndarray, spreads: np.ndarray, sizes: np.ndarray, varies: np.ndarray
) -> np.ndarray:
    """The deviations (G, D), with wider ones for constant columns and dead units.

    Those must tolerate new rows that were stored with fewer digits. A constant column has no scale
    of its own. It takes that of the other columns, or its own magnitude if they are constant too.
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
    """The lower medians (G, 1, ...) of the values (G, N, ...) that are `counted` (G, N[, 1])."""
    counts = counted.reshape(len(counted), -1).sum(axis=1)
    ordered = np.where(counted, values, np.inf)
    ordered.sort(axis=1)
    found = _at(ordered, (counts[:, None] - 1) // 2)
    found[np.isinf(found)] = 0  # where none is counted
    return found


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


def _at(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Each row's values at its own places (C, M)."""
    return values[np.arange(len(values))[:, None], places]


def _gaps(values: np.ndarray) -> np.ndarray:
    return values[:, 1:] - values[:, :-1]


def _count_known(values: np.ndarray) -> np.ndarray:
    return (~np.isnan(values)).sum(axis=1, keepdims=True)


def _sum_known(values: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(values), 0.0, values).sum(axis=1)
