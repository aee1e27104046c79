"""What an E step needs of a mixture: a way to score rows, and to sum their statistics.

A row's score under a component is the log of the component's weight times its density.
"""

from typing import TYPE_CHECKING, Any, ClassVar, Self

from .._arrays.backends import quick_dtype
from .._arrays.place import Array, Place, cast, dtype_of, namespace
from .._arrays.records import Record
from .block import UNKNOWN, Block
from .expectation import differences
from .forms import Form, form_of
from .parameters import LOG_TWO_PI
from .statistics import Request, Statistics

if TYPE_CHECKING:
    from .conditioning import Regression
    from .families.uniform import UniformComponent
    from .products import Products


class Density(Record):
    """The two halves of an E step, in portable code.

    Both take a block whose rows are transposed to (..., G, D, rows). Leading axes broadcast.
    """

    constants: Array  # (B, K): the part of each score that does not depend on the row
    background: "UniformComponent | None" = None

    @property
    def n_scores(self) -> int:
        return self.constants.shape[1] + (self.background is not None)

    @property
    def numbers_per_row(self) -> int:
        """The size of the largest temporary array, for one member and one row."""
        raise NotImplementedError

    @property
    def fewest_rows_at_once(self) -> int:
        """With fewer, the cost of each array operation would outweigh its work."""
        return 256

    def evaluate(self, block: Block) -> tuple[Array, Any]:
        """The scores (B, K, rows), and whichever intermediate results `sums` can reuse."""
        raise NotImplementedError

    def sums(
        self, block: Block, evaluated: Any, responsibilities: Array, request: Request
    ) -> Statistics:
        """The statistics of the rows, given their responsibilities (B, K, rows)."""
        raise NotImplementedError

    def finished(self, sums: Statistics, components: "Components", request: Request) -> Statistics:
        """The requested statistics, from the total of `sums` over a block."""
        return sums


class Components(Density):
    """A family's view of its parameters, whose densities depend on a Mahalanobis distance.

    Each family has a subclass. An engine has kernels for the subclasses that it lists.
    """

    means: Array  # (B, K, D)
    factors: Array  # (B, K or 1, D[, D]): of the precisions

    description: ClassVar[str] = "these components"  # for error messages

    @property
    def form(self) -> Form:
        return form_of(self.factors, self.means)

    @property
    def numbers_per_row(self) -> int:
        return self.means.shape[1] * self.means.shape[2]

    @property
    def numbers_per_component(self) -> int:
        return self.means.shape[2] ** self.form.axes

    def distances(self, offsets: Array) -> Array:
        """Squared Mahalanobis distances (B, K, rows), from the rows' differences from the means."""
        form = self.form
        whitened = form.apply(form.transpose(self.factors), offsets)
        return namespace(offsets).sum(whitened * whitened, axis=-2)

    def sums(
        self, block: Block, evaluated: Any, responsibilities: Array, request: Request
    ) -> Statistics:
        """The weighted moments, where `evaluated` holds the rows' differences from the means."""
        xp, centres = namespace(responsibilities), request.centres
        offsets = evaluated if centres is None else differences(block.rows, centres)
        first, second = self.form.scatter(offsets, responsibilities)
        second = xp.sum(second, axis=-3, keepdims=True) if request.pooled else second
        return Statistics(counts=xp.sum(responsibilities, axis=-1), first=first, second=second)

    def precision_multiples(self, evaluated: Any) -> Array | float:
        """What each row (B, K, rows) is expected to multiply a component's precision by."""
        return 1.0

    def marginal(self, observed: Array) -> "tuple[Components, Regression]":
        """Components that score only the columns where `observed` (B', 1, D) is one.

        Member b of the result comes from member b mod B. It keeps the full width, and expects rows
        that are zero in the other columns. The regression predicts those from the observed ones.
        """
        raise ValueError(f"No value may be missing, since {self.description} have no marginals.")

    def restricted(self, observed: Array, factors: Array) -> Self:
        """The components of `marginal`, given factors that are the identity in hidden columns."""
        form, n_hidden = self.form, namespace(observed).sum(1 - observed, axis=-1)
        change = form.log_determinant(factors) - form.log_determinant(self.factors)
        return self.replace(
            means=self.means * observed,
            factors=factors,
            constants=self.constants + change + n_hidden * (LOG_TWO_PI / 2),
            background=self.background and self.background.marginal(observed),
        )

    def products(self, request: Request) -> "type[Products] | None":
        """The way to make this pass as matrix products, if there is one."""
        return None

    def widest_dtype(self, place: Place) -> str:
        """The widest in which those products are worth making at a place."""
        return quick_dtype(place)

    def rounded(self, dtype: str) -> Self:
        """The components for work in `dtype`."""
        if dtype_of(self.means) == dtype:
            return self
        return self.map(lambda field: cast(field, dtype))

    def lowered(self, baseline: Array) -> Self:
        """The components with `baseline` (B,) taken from every score."""
        uniform = self.background and self.background.replace(
            score=self.background.score - baseline
        )
        return self.replace(constants=self.constants - baseline[:, None], background=uniform)

    def public_labels(self, indices: Array) -> Array:
        """Indices of scores as users see them: the background's is -1."""
        if self.background is None:
            return indices
        return namespace(indices).where(indices == self.means.shape[1], UNKNOWN, indices)
