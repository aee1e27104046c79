"""The layer's usual `update` for diagonal types, in a few dozen of torch's operations.

On a mini-batch, the general step spends most of its time outside the arithmetic. This one gives the
same parameters under the default settings, and leaves every unusual case to that.
"""

import sys

import numpy as np

from .._arrays.place import Array
from .._em.floor import borrowing, enough_rows
from .._em.rule import EMPTY, least_weight, step_size
from .._fit.online import LOST, births_are_due
from .._model.forms import DIAGONAL
from .._model.statistics import SAFE_SHIFT

MOST_PAIRS = 2**18  # of a row and a component; with more, an engine is quicker


def diagonal_step(
    logits: Array, means: Array, log_factors: Array, rows: Array, seen: float, floor: np.ndarray,
    step: float | None,
) -> tuple[Array, Array, Array] | None:  # fmt: skip
    """New values for the first three, which are float64 tensors (K,), (K, D) and (K, D or 1).

    It is None if a value is not finite, a mean is too far from the rows for raw moments, a
    variance meets the floor, or a component needs a restart.
    """
    torch, (n_rows, width) = sys.modules["torch"], rows.shape
    step = step or step_size(n_rows, seen)
    z, offsets = rows - rows[0], means - rows[0]
    features = torch.cat([z, z * z], dim=1)

    precisions, log_weights = (2 * log_factors).exp().expand_as(means), logits.log_softmax(0)
    linear = offsets * precisions
    constants = log_weights + log_factors.addcmul(linear, offsets, value=-0.5).sum(1)
    scores = constants.addmm(features, torch.cat([linear, -0.5 * precisions], dim=1).T)
    responsibilities = scores.softmax(1).mul_(step / n_rows)

    # The batch's moments around the old means, blended with the old components.
    counts = responsibilities.sum(0)[:, None]
    sums, squares = (responsibilities.T @ features).split(width, dim=1)
    first = sums.addcmul(counts, offsets, value=-1)
    second = squares.addcmul(offsets, sums + first, value=-1)
    before = log_weights.exp()[:, None]
    kept, old = (1 - step) * before, precisions.reciprocal()
    weights = kept + counts
    shift = first / weights
    variances = (second.addcmul(kept, old) / weights).addcmul(shift, shift, value=-1)
    lacking = (1 - step) * (least_weight(2, step / n_rows) - before).clamp(min=0)
    variances = variances.lerp(old, lacking / (lacking + weights))
    if log_factors.shape[1] == 1:
        variances, floor = variances.mean(1, keepdim=True), floor.mean(keepdims=True)

    narrowest = precisions.maximum(variances.clamp(min=0).reciprocal())
    figures = (
        (offsets * offsets * narrowest).max(),
        (narrowest * torch.as_tensor(floor, device=rows.device)).max(),
        before.min(),
        weights.min(),
    )
    separation, depth, lightest_before, lightest = torch.stack(figures).tolist()
    needs_births = lightest_before * seen < LOST and births_are_due(seen, n_rows, step)
    is_sound = separation <= SAFE_SHIFT["float64"] and depth < 1 and lightest >= EMPTY
    if needs_births or not is_sound:
        return None
    if lightest * (seen + n_rows) < (enough := enough_rows(2)):
        variances = borrowing(DIAGONAL, variances[None], (seen + n_rows) * weights.T, enough)[0]
    return weights[:, 0].log(), means + shift, -0.5 * variances.log()
