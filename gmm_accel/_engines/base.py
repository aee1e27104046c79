"""What every engine does."""

from typing import Literal, Protocol

from .._arrays.place import Array
from .._core.parameters import Components
from .._core.statistics import Block, Statistics

Wanted = Literal["log_density", "labels", "responsibilities"]


class Engine(Protocol):
    """Turns rows into statistics or scores, working in the dtype of the components.

    Rows may have any real dtype and any strides. They are finite, except where their weight is
    zero. There is one data set for all members of the batch, or one for each.
    """

    @property
    def name(self) -> str: ...

    def accumulate(
        self, block: Block, components: Components, centres: Array = None, hard: bool = False
    ) -> Statistics:
        """Statistics around `centres` or else the means, in the widest dtype, where those are.

        A hard pass gives each row to its best component, and sums that component's score.
        """

    def score(self, rows: Array, components: Components, wanted: Wanted) -> Array:
        """Log-densities (B, N), labels (B, N) or responsibilities (B, N, K), where the rows are."""
