"""What an engine does: it makes passes, each of which turns rows into statistics or scores."""

from typing import Literal, Protocol, TypeAlias

from .._arrays.place import Array, Place
from .._arrays.records import Record
from .block import Block
from .components import Components
from .statistics import Request, Statistics

# What to give for each row. A number asks for so many of its best components. "expected" asks for
# the posterior mean of a row with missing values or errors, and never reaches an engine.
Wanted: TypeAlias = Literal["log_density", "labels", "responsibilities", "scores", "expected"] | int


class Top(Record):
    """Each row's best components, best first."""

    indices: Array  # (B, N, k)
    responsibilities: Array  # (B, N, k)
    log_density: Array  # (B, N)


class Pass(Protocol):
    """Components, arranged once for all the blocks of a pass. It works in their dtype.

    Rows may have any real dtype and any strides. They are finite, except where their weight is
    zero. There is one data set for all members of the batch, or one for each.
    """

    def accumulate(self, block: Block) -> Statistics:
        """The requested statistics, in the widest dtype, where the components are."""

    def score(self, block: Block, wanted: Wanted) -> Array:
        """Results (B, N) or (B, N, K), or a `Top`, where the rows are. A background comes last."""


class Engine(Protocol):
    """It lasts for a fit, and keeps its scratch memory for as long."""

    @property
    def name(self) -> str: ...

    def supports(self, components: Components, request: Request) -> bool:
        """Whether it lists a kernel for exactly this class of components, observed in this way."""

    def prepare(self, components: Components, request: Request, place: Place) -> Pass:
        """A pass over rows that lie at `place`."""
