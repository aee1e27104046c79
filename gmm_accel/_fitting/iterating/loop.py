"""The one loop. It advances a batch of fits, and sets each aside when it is done."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from .acceleration import leap
from .ahead import Ahead
from .compiled import can_compile, iterate_compiled
from .sparse import Sparse
from .state import Run, State
from .step import Move, Step
from .stopping import Stop

# It is shown each state, and ends the loop by returning True.
Watcher: TypeAlias = Callable[[State], bool | None]


def iterate(
    state: State, step: Step, stop: Stop, max_passes: int, accelerate: bool = False,
    each_pass: bool = True,
) -> Iterator[State]:  # fmt: skip
    """The state after each pass, until every member is done or has made `max_passes` in all.

    Without `each_pass`, it may skip any state but the last.
    """
    if can_compile(state, step, stop):
        yield from iterate_compiled(state, step, stop, max_passes, accelerate, each_pass)
        return
    step = step.select(state.active)
    ahead = Ahead.where_it_pays(step, state.parameters, accelerate)
    possible = accelerate and not step.data.sparse and Sparse.is_possible(step, state.parameters)
    sparse = Sparse(advance, stop, max_passes) if possible else None
    while state.count < max_passes and state.live.any():
        # A batch of another size must be captured anew, so on a device it shrinks by halves.
        if np.mean(state.live) <= 0.5 if ahead else not state.live.all():
            step = step.select(state.compact())
        moves = sparse.moves(step, state) if sparse else []
        moves = moves or (ahead.moves(step, state, max_passes) if ahead else [])
        for move in moves or [_next_move(step, state)]:
            state.record(move, stop, accelerate)
            yield state
            if state.count == max_passes or not state.live.any():
                return


def advance(
    state: State, step: Step, stop: Stop, max_passes: int, accelerate: bool = False,
    watch: Watcher | None = None,
) -> Run:  # fmt: skip
    """Iterate to the end."""
    for reached in iterate(state, step, stop, max_passes, accelerate, each_pass=bool(watch)):
        if watch and watch(reached):
            break
    return state.run()


def _next_move(step: Step, state: State) -> Move:
    if len(state.path) < 3:
        return step(state.parameters)
    move, state.reach = leap(step, state.path, state.objective, state.reach)
    return move
