"""The EM loop. It advances a batch of independent fits, each until it stops.

Running the whole loop in the native engine, for fits so small that Python's overhead dominates.

The engine makes the same iterates as the loop. It hands back any step that needs a repair, which
the usual `Step` then takes.
"""

import numpy as np

from .._arrays.place import HOST
from .._data.sources import ArraySource
from .._engines.native import Native, fits
from .._engines.native.interface import Status
from .._model.block import weights_of
from .._model.observations.exact import EXACT
from .asynchronous import asynchronous
from .solvers import FIRST_MAX_STEP, Solver, Squarem
from .sparse import SparseEM, is_possible
from .state import Aitken, Run, SmallChange, State, Stop, Watch
from .step import Step


def iterate(
    state: State,
    step: Step,
    stop: Stop,
    max_passes: int,
    accelerate: bool = False,
    watch: Watch | None = None,
) -> Run:
    """Go on until every member has stopped, or has made `max_passes` with those behind it."""
    if can_compile(state, step, stop):
        return iterate_compiled(state, step, stop, max_passes, accelerate, watch)
    solver = _choose_solver(state, step, stop, accelerate)
    while state.goes_on(max_passes):
        if solver.should_shrink(state.live):
            solver.select(state.shrink())
        update = solver.update(state, max_passes - state.count)
        state.record(update, stop, solver.memory)
        if watch and watch(state):
            break
    return state.run()


def _choose_solver(state: State, step: Step, stop: Stop, accelerate: bool) -> Solver:
    step, start = step.select(state.active), state.parameters
    solver = asynchronous(Squarem(step, start) if accelerate else Solver(step), start)
    return SparseEM(solver, stop) if accelerate and is_possible(step, start) else solver


_FIRST_PASSES = 64  # in one call. Later calls make as many as all before, since each has a cost.


def can_compile(state: State, step: Step, stop: Stop) -> bool:
    """Whether the engine knows all that these fits involve, and is quicker by itself."""
    data, kind = step.data, step.rule.family.kind
    if not (data.observation is EXACT and isinstance(data.engine.first, Native)):
        return False
    if not isinstance(data.source, ArraySource) or data.sparse:
        return False
    known = step.rule.is_plain and fits.knows(kind) and type(stop) in (SmallChange, Aitken)
    return known and fits.pays(kind, state.parameters, data.source.whole.n_rows)


def iterate_compiled(
    state: State, step: Step, stop: Stop, max_passes: int, accelerate: bool, watch: Watch | None
) -> Run:
    """As `iterate`."""
    begun, count = state.run(), state.count
    batch, restarted = _batch_of(begun, step, stop, accelerate), begun.restarted

    def goes_on() -> bool:
        return count < max_passes and bool((batch.status == Status.RUNNING).any())

    while goes_on():
        more = 1 if watch else min(max(count, _FIRST_PASSES), batch.passes_in_a_call)
        count = min(count + more, max_passes)
        while (members := batch.advance(count)).size:
            update = step.select(members)(batch.handed_back(members))
            found = update.objective, update.failed, np.any(update.restarted, axis=1)
            batch.take_repaired(members, update.parameters, np.column_stack(found))
            # An extrapolation that restarts a component is not accepted.
            restarted[members] |= update.restarted & ~batch.extrapolating[members, None]
        if watch or not goes_on():
            trace = batch.trace[:, : batch.passes.max() + 1]
            ended = batch.status == Status.CONVERGED, batch.status == Status.FAILED
            state.reset(Run(batch.parameters, trace, batch.passes, *ended, restarted, begun.start))
            if watch and watch(state):
                break
    return state.run()


def _batch_of(run: Run, step: Step, stop: Stop, accelerate: bool) -> fits.Fits:
    data, rule, floor = step.data, step.rule, step.rule.floor
    assert isinstance(data.source, ArraySource)
    assert isinstance(data.engine.first, Native)
    assert isinstance(stop, SmallChange | Aitken)
    block = data.source.whole.map(HOST.put)
    if data.unit != 1:
        block = block.replace(weights=weights_of(block) / data.unit)
    settings = fits.Settings(
        kind=rule.family.kind, dtype=data.source.layout.dtype, weight=data.weight / data.unit,
        accelerate=accelerate, first_max_step=FIRST_MAX_STEP, ridge=rule.ridge,
        floor=floor.absolute[:, 0] if floor else None,
        relative_floor=floor.relative if floor else 0.0,
        n_rows=None if rule.n_rows is None else rule.n_rows[:, 0],
        inflation=data.uneven.inflation if data.uneven and step.counts_own_rows else 0.0,
        enough_rows=rule.enough_rows if floor else 0,
        aitken=isinstance(stop, Aitken), **vars(stop),
    )  # fmt: skip
    status = np.where(run.failed, Status.FAILED.value, Status.CONVERGED.value * run.converged)
    history = run.trace, run.passes, status
    return fits.Fits(block, settings, run.parameters, *history, data.engine.first.n_jobs)
