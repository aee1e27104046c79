"""Leaving whole iterations to the native engine, where Python's share of a step would rule.

The kernels make the same passes as the loop. A step that needs a repair comes back, and is taken
by the usual `Step`.
"""

from collections.abc import Iterator
from dataclasses import asdict

import numpy as np

from ..._arrays.place import HOST
from ..._engines.native import Native, fits
from ..._engines.native.interface import Status
from ..._engines.selection import Choice
from ..._sources.array import ArraySource
from ..sample import weights_of
from .acceleration import FIRST_REACH
from .state import Run, State
from .step import Step
from .stopping import LittleRemains, SmallChange, Stop

_FIRST_PASSES = 64  # in one call. Later calls make as many as all before, since each has a cost.


def can_compile(state: State, step: Step, stop: Stop) -> bool:
    """Whether the engine knows all that these fits involve, and is quicker by itself."""
    data, kind = step.data, step.rule.family.kind
    if not (isinstance(data.engine, Choice) and isinstance(data.engine.first, Native)):
        return False  # gaps and errors wrap the choice
    if not isinstance(data.source, ArraySource) or data.sparse:
        return False
    known = step.rule.is_plain and fits.knows(kind) and type(stop) in (SmallChange, LittleRemains)
    return known and fits.pays(kind, state.parameters, data.source.whole.n_rows)


def iterate_compiled(
    state: State, step: Step, stop: Stop, max_passes: int, accelerate: bool, each_pass: bool
) -> Iterator[State]:
    """The state after each pass, or if not `each_pass`, only at the end."""
    begun, count = state.run(), state.count
    batch, restarted = _batch_of(begun, step, stop, accelerate), begun.restarted

    def goes_on() -> bool:
        return count < max_passes and bool((batch.status == Status.RUNNING).any())

    while goes_on():
        more = 1 if each_pass else min(max(count, _FIRST_PASSES), batch.passes_in_a_call)
        count = min(count + more, max_passes)
        while (members := batch.advance(count)).size:
            move = step.select(members)(batch.handed_back(members))
            found = move.objective, move.failed, np.any(move.restarted, axis=1)
            batch.take_repaired(members, move.parameters, np.column_stack(found))
            # An extrapolation that restarts a component is not accepted.
            restarted[members] |= move.restarted & ~batch.extrapolating[members, None]
        if each_pass or not goes_on():
            trace = batch.trace[:, : batch.passes.max() + 1]
            ended = batch.status == Status.CONVERGED, batch.status == Status.FAILED
            state.reset(Run(batch.parameters, trace, batch.passes, *ended, restarted, begun.start))
            yield state


def _batch_of(run: Run, step: Step, stop: Stop, accelerate: bool) -> fits.Fits:
    data, rule, floor = step.data, step.rule, step.rule.floor
    assert isinstance(data.source, ArraySource)
    assert isinstance(data.engine, Choice)
    assert isinstance(data.engine.first, Native)
    assert isinstance(stop, SmallChange | LittleRemains)
    block = data.source.whole.map(HOST.put)
    if data.unit != 1:
        block = block.replace(weights=weights_of(block) / data.unit)
    settings = fits.Settings(
        kind=rule.family.kind, dtype=data.source.layout.dtype, weight=data.weight / data.unit,
        accelerate=accelerate, first_max_step=FIRST_REACH, ridge=rule.ridge,
        floor=floor.absolute[:, 0] if floor else None,
        relative_floor=floor.relative if floor else 0.0,
        aitken=isinstance(stop, LittleRemains), **asdict(stop),
    )  # fmt: skip
    status = np.select([run.failed, run.converged], [Status.FAILED, Status.CONVERGED])
    history = run.trace, run.passes, status
    return fits.Fits(block, settings, run.parameters, *history, data.engine.first.n_jobs)
