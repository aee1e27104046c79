"""Short EM runs from many starts: how many are affordable, and which runs are the best."""

import numpy as np

from ..._arrays.place import namespace, to_numpy
from ..._core.forms import DENSE
from ..._core.observations.missing import count_patterns
from ..iterating.state import Run
from ..problem import Problem

SHORT_PASSES, FINALISTS = 20, 4
_MOST_STARTS = 42  # 14 for each scaling of the columns; more found no better optima
_FEWEST_STARTS = 3  # one for each scaling, where split and merge cannot mend a start
_BUDGET = 2**26  # products of a row with a second moment, in one pass of all starts
# What portable arithmetic costs in those products: regressing on a pattern of missing values, for
# each number of the matrices; and solving for a row's own error, for each of those and each column.
_PATTERN_WORK, _ERROR_WORK = 1000, 10
_BATCH_ELEMENTS = 2**18  # in the matrices, or the copied rows, of the starts that advance together
_DUPLICATE = 1e-4  # in log-likelihood per row


def affordable_starts(problem: Problem) -> int:
    sample, layout = problem.sample, problem.source.layout
    rows = float(sample.block.n_rows)
    if problem.summary.has_missing and problem.family.form is DENSE:
        missing = to_numpy(namespace(sample.block.rows).isnan(sample.block.rows[0, ...]))
        rows += _PATTERN_WORK * (count_patterns(missing) - 1)
    if layout.error_form:
        rows *= _ERROR_WORK * layout.n_features
    count = min(int(_BUDGET / (problem.n_sets * rows * problem.matrix_size)), _MOST_STARTS)
    return max(count, _FEWEST_STARTS if problem.n_sets > 1 else 1)


def batch_size(problem: Problem) -> int:
    """Starts that advance together. Each start of several data sets needs a copy of their rows."""
    copied = problem.summary.n_rows * problem.n_features * (problem.n_sets > 1)
    return max(1, _BATCH_ELEMENTS // (problem.n_sets * max(problem.matrix_size, copied)))


def best_members(run: Run, is_collapsed: np.ndarray, n_sets: int, keep: int) -> np.ndarray:
    """The best `keep` members for each data set. A collapsed one never beats one that is not."""
    loss, collapsed, failed = (
        mark.reshape(-1, n_sets) for mark in (-run.objective, is_collapsed, run.failed)
    )
    order = np.lexsort([loss, collapsed, failed], axis=0)
    # A run just behind another is on its way to the same optimum, and would waste a place.
    behind = np.diff(np.take_along_axis(loss, order, axis=0), axis=0, prepend=-np.inf)
    duplicate = np.empty_like(collapsed)
    np.put_along_axis(duplicate, order, abs(behind) < _DUPLICATE, axis=0)
    order = np.lexsort([loss, duplicate, collapsed, failed], axis=0)
    return (order[:keep] * n_sets + np.arange(n_sets)).ravel()
