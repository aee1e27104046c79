"""Stepwise EM, in which each step reads a new random block of the rows; and its last, exact passes.

A step on a small block makes about the progress of a pass over all the rows, but leaves the block's
sampling error in the parameters. So small blocks cover the distance, and larger ones remove that
error. This is online EM (Cappé and Moulines, 2009) with blocks that grow in the place of a step
size that falls. Each step is then an ordinary one, for any family and rule.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from .._arrays import records
from .._arrays.place import Place, namespace
from .._model.families.protocol import Family
from .._model.parameters import Parameters
from .fused import fused
from .state import Run, State, Watch
from .step import Step, Update

_GROWTH = 3  # from one size of block to the next
_LARGEST = 1 / 4  # of the rows. Passes over all of them remove the error that is left.
_READINGS = 5  # all the blocks together hold the rows so many times
# Or down to half as many, where a row costs a pass no more multiply-adds than it costs to draw.
_DRAWING = 800
_MOST_STEPS = 60  # with one size
_NEGLIGIBLE = 1e-4  # a gain for each row, in any fit: a tenth of scikit-learn's default `tol`
# While gains fall by this factor with each pass, one more reaches the optimum. It is made unless
# the gain is under the second number in all.
_QUICK, _NO_GAIN = 50, 1.0


def growing_blocks(first: int, n_rows: int, row_work: int) -> Iterator[int]:
    """The sizes of successive blocks, for so many rows. Each size reads about equally many."""
    last = max(_LARGEST * n_rows, first)
    count = 1 + round(math.log(last / first, _GROWTH))
    each = _READINGS * max(row_work / (row_work + _DRAWING), 0.5) * n_rows / count
    for size in np.geomspace(last, first, count)[::-1]:
        yield from [int(size)] * min(round(each / size), _MOST_STEPS)


def on_a_block(step: Step, last: Update) -> Update:
    """One member's step on from the last, which it keeps if the step fails."""
    parameters = last.parameters
    step = fused(replace(step, rule=replace(step.rule, fades=True)), parameters)
    may_guess = last.separation is not None and Place.of(parameters.means).is_gpu
    update = step(parameters, float(last.separation[0]) if may_guess else None)
    return Update.to(parameters, update.objective) if update.failed[0] else update


def exact_passes(
    run: Run, step: Step, n_parameters: int, n_rows: float, max_passes: int, watch: Watch
) -> Run:
    """Plain EM for one member, until a step's gain would be lost in the sampling error.

    That is the P / 2 which P parameters gain on any rows, by chance. A step's length tells its
    gain, so no further pass has to. The last step is not taken, and so the run's objective is
    exactly that of its parameters. The first is always taken, since it removes any bias that sparse
    passes have left.
    """
    state, negligible = State(run), max(n_parameters / 2, _NEGLIGIBLE * n_rows)
    step, earlier = fused(step, run.parameters), math.inf
    while state.goes_on(max_passes):
        update = step(state.parameters)
        gain = n_rows * _squared_distance(step.rule.family, state.parameters, update.parameters)
        is_closing_in, earlier = _NO_GAIN < gain < earlier / _QUICK, gain
        is_small = state.count > 0 and gain < negligible and not is_closing_in
        is_last = is_small & ~update.failed & ~update.restarted.any()
        if is_last[0]:
            update = update.replace(parameters=state.parameters)
        state.record(update, lambda _: is_last, memory=1)  # noqa: B023
        if watch(state):
            break
    return state.run()


def _squared_distance(family: Family, start: Parameters, end: Parameters) -> float:
    """In the Fisher metric. An EM step gains between half and all of its own, for each row."""
    change = records.apply(lambda a, b: b - a, family.to_free(start), family.to_free(end))
    return float(namespace(end.weights).sum(end.weights * family.squared_lengths(change, end)))
