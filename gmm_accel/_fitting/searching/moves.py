"""The moves of split and merge, and what is known of those that were tried.

A move merges two components, which frees one. That is used to split a third component, or is
inserted among rows that none fits (a birth).
"""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Move:
    pair: tuple[int, int]  # merged into the first
    use: int  # the component to split, or K + the number of a birth
    donor: int  # the component that gives up rows to the freed one

    def components(self, n_components: int) -> list[int]:
        """Those that it changes."""
        return [*self.pair, self.use] if self.use < n_components else [*self.pair]


@dataclass
class Measured:
    """What the parts of earlier moves lost and gained. These take the place of the estimates."""

    losses: dict[tuple[int, int], float] = field(default_factory=dict)  # by pair
    gains: dict[int, float] = field(default_factory=dict)  # by use

    def record(self, moves: list[Move], losses: np.ndarray, gains: np.ndarray) -> None:
        for move, loss, gain in zip(moves, losses, gains, strict=True):
            self.losses[move.pair], self.gains[move.use] = loss, gain

    def forget(self, is_changed: np.ndarray) -> None:
        """All that is known of some components (K,), and of births, whose numbers will change."""
        unchanged = set(np.flatnonzero(~is_changed).tolist())
        self.losses = {pair: x for pair, x in self.losses.items() if unchanged.issuperset(pair)}
        self.gains = {use: x for use, x in self.gains.items() if use in unchanged}
