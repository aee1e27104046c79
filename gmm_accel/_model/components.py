"""What an E step needs: components that score rows and sum statistics, and an engine to run them.

A row's *score* under a component is the log of the component's weight times its density. In the
array code, rows lie along the last axis and leading axes broadcast.
"""

from typing import Any, ClassVar, Literal, Protocol, Self, TypeAlias

from .._arrays.backends import quick_dtype
from .._arrays.linalg import at_least, transposed
from .._arrays.place import Array, Place, cast, dtype_of, namespace
from .._arrays.records import Record
from .block import UNKNOWN, Block
from .forms import Form, form_of
from .parameters import LOG_TWO_PI
from .statistics import Request, Statistics

# Responsibilities under exp(cut) of a row's largest become exact zeros, since denormals are slow.
# A fit multiplies them by small numbers, so its cut is higher.
FITTING_CUT = {"float32": -25.0, "float64": -60.0}
SCORING_CUT = {"float32": -80.0, "float64": -700.0}

# A squared distance that overflows counts as this, so that the row still gets probabilities.
FARTHEST = {"float32": 1e37, "float64": 1e306}

# What to compute for each row. A number asks for that many of its best components. "expected" is
# the posterior mean of a row with missing values or errors, and never reaches an engine.
Wanted: TypeAlias = Literal["log_density", "labels", "responsibilities", "scores", "expected"] | int


class Evaluator(Record):
    """The two halves of an E step, in portable code.

    Both take a block whose rows are transposed to (..., G, D, rows). Leading axes broadcast.
    """

    constants: Array  # (B, K): the part of each score that does not depend on the row
    background: Any = None  # a component that has a score but no moments; its score comes last

    @property
    def n_scores(self) -> int:
        return self.constants.shape[1] + (self.background is not None)

    @property
    def numbers_per_row(self) -> int:
        """The size of the largest temporary array, for one member and one row."""
        raise NotImplementedError

    @property
    def fewest_rows_at_once(self) -> int:
        """With fewer rows, the overhead of each array operation would outweigh its work."""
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


class Components(Evaluator):
    """Parameters as an E step needs them, for densities that depend on a Mahalanobis distance.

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
        """In a normal scale mixture, each row's expected factor (B, K, rows) on the precision."""
        return 1.0

    def marginal(self, observed: Array) -> "tuple[Components, Any]":
        """Components that score only the columns where `observed` (B', 1, D) is one.

        Member b of the result comes from member b mod B. It keeps the full width, and expects rows
        that are zero in the other columns. With it comes the `Regression` that predicts those.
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

    def products(self, request: Request) -> Any:
        """The subclass of `Products` that can make this pass as matrix products, or None."""
        return None

    def widest_dtype(self, place: Place) -> str:
        """The widest dtype in which those products are faster than centring, at a place."""
        return quick_dtype(place)

    def rounded(self, dtype: str) -> Self:
        """The components for work in `dtype`."""
        if dtype_of(self.means) == dtype:
            return self
        return self.map(lambda field: cast(field, dtype))

    def lowered(self, baseline: Array) -> Self:
        """The components with `baseline` (B,) taken from every score."""
        background = self.background
        if background:
            background = background.replace(score=background.score - baseline)
        return self.replace(constants=self.constants - baseline[:, None], background=background)

    def public_labels(self, indices: Array) -> Array:
        """Indices of scores as users see them: the background's is -1."""
        if self.background is None:
            return indices
        return namespace(indices).where(indices == self.means.shape[1], UNKNOWN, indices)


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
        """The requested statistics, in the widest dtype, on the components' device."""

    def score(self, block: Block, wanted: Wanted) -> Array:
        """Results (B, N) or (B, N, K), or a `Top`, on the rows' device."""


class Engine(Protocol):
    """What makes passes. It lasts for a whole fit, so it can keep scratch memory."""

    @property
    def name(self) -> str: ...

    def supports(self, components: Components, request: Request) -> bool:
        """Whether it has a kernel for exactly this class of components, and this request."""

    def prepare(self, components: Components, request: Request, place: Place) -> Pass:
        """A pass over rows that lie at `place`."""


def as_columns(rows: Array) -> Array:
    """(..., rows, D) as contiguous (..., D, rows)."""
    xp, (*leading, n_rows, n_features) = namespace(rows), rows.shape
    flat = xp.reshape(transposed(rows), (*leading, n_features * n_rows))
    return xp.reshape(flat, (*leading, n_features, n_rows))


def differences(columns: Array, centres: Array) -> Array:
    return columns[..., None, :, :] - centres[..., None]  # (B, K, D, rows)


def scores_from(distances: Array, constants: Array) -> Array:
    """Scores (B, K, rows) that fall by half of each squared distance."""
    return constants[..., None] + at_least(-0.5 * distances, -FARTHEST[dtype_of(distances)])
