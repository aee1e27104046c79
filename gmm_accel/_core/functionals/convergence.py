"""Iterating on all members of a batch at once."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from ..._arrays import records
from ..._arrays.place import Array, to_numpy

State = TypeVar("State")
Given = TypeVar("Given")


def converged(
    step: Callable[[State, Given], tuple[State, Array]], state: State, given: Given, most: int
) -> State:
    """The state after at most so many steps. Each says which members (B,) are done.

    A few members often need many more steps than the rest, so those go on as a smaller batch.
    """
    for left in reversed(range(most)):
        state, is_done = step(state, given)
        goes_on = ~to_numpy(is_done)
        if not goes_on.any():
            break
        if goes_on.mean() < 0.5:
            rest = np.flatnonzero(goes_on)
            later = converged(step, *records.for_members((state, given), rest), left)
            places = np.maximum(np.cumsum(goes_on) - 1, 0)
            return records.choose(goes_on, records.take(later, places), state)
    return state
