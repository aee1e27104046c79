"""The EM loop. It advances a batch of independent fits, each until it stops."""

from .asynchronous import asynchronous
from .compiled import can_compile, iterate_compiled
from .solvers import Solver, Squarem
from .sparse import SparseEM, is_possible
from .state import Run, State, Watch
from .step import Step
from .stopping import Stop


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
