"""How many starts are worth racing, and who leads."""

import numpy as np

from ..._arrays.place import namespace, to_numpy
from ..._core.forms import DENSE
from ..._engines.patterns import count_patterns
from ..iterating.state import Run
from ..problem import Problem

MOST_STARTS, RACE_PASSES, FINALISTS = 42, 20, 4  # 14 for each view; more found no better optima
_RACE_WORK = 2**26  # products of a row with a second moment, in one pass of all starts
_FEWEST_STARTS = 3  # one for each view, where moves cannot repair a start
# What portable arithmetic costs in those products: regressing on a pattern of gaps, for each number
# of the matrices; and solving for a row's own error, for each of those and each column.
_PATTERN_WORK, _ERROR_WORK = 1000, 10
_GROUP_ELEMENTS = 2**18  # in the matrices, or the copied rows, of the starts that advance together
_TWINS = 1e-4  # in log-likelihood per row


def starts_worth_racing(problem: Problem) -> int:
    sample, layout = problem.sample, problem.source.layout
    rows = float(sample.block.n_rows)
    if problem.census.has_gaps and problem.family.form is DENSE:
        holes = to_numpy(namespace(sample.block.rows).isnan(sample.block.rows[0, ...]))
        rows += _PATTERN_WORK * (count_patterns(holes) - 1)
    if layout.error_form:
        rows *= _ERROR_WORK * layout.n_features
    count = min(int(_RACE_WORK / (problem.n_sets * rows * problem.matrix_size)), MOST_STARTS)
    return max(count, _FEWEST_STARTS if problem.n_sets > 1 else 1)


def group_size(problem: Problem) -> int:
    """Starts that advance together. Each start of several data sets needs a copy of their rows."""
    copied = problem.census.n_rows * problem.n_features * (problem.n_sets > 1)
    return max(1, _GROUP_ELEMENTS // (problem.n_sets * max(problem.matrix_size, copied)))


def leaders(run: Run, unsound: np.ndarray, n_sets: int, keep: int) -> np.ndarray:
    """The best `keep` members for each data set. An unsound one never beats a sound one."""
    loss, flat, failed = (
        mark.reshape(-1, n_sets) for mark in (-run.objective, unsound, run.failed)
    )
    order = np.lexsort([loss, flat, failed], axis=0)
    # A run just behind another is on its way to the same optimum, and would waste a place.
    gaps = np.diff(np.take_along_axis(loss, order, axis=0), axis=0, prepend=-np.inf)
    twin = np.empty_like(flat)
    np.put_along_axis(twin, order, abs(gaps) < _TWINS, axis=0)
    order = np.lexsort([loss, twin, flat, failed], axis=0)
    return (order[:keep] * n_sets + np.arange(n_sets)).ravel()
