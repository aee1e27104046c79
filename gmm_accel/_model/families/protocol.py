"""`Family`: what the rest of the package may ask of a kind of component density.

A family must define the abstract methods. The others have defaults, which hold for any density that
is given by a mean and a matrix. A family overrides them where it has more parameters or sums.
"""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Protocol, Self, TypeAlias

import numpy as np

from ..._arrays.linalg import matmul, positive, softmax, transposed
from ..._arrays.place import Array, Place, namespace, widened
from ..._arrays.records import interpolated
from ..components import Components
from ..covariance import CovarianceType
from ..forms import DENSE, DIAGONAL, Form
from ..parameters import Parameters
from ..sampling import Marginals, Standard, Tiles, sample_in_tiles
from ..statistics import Estimates, Request

LEAST_LEFT = 0.02  # of a component's variance in any direction, after a split
MEASURED_COLUMNS = 32  # a step's length need only be about right, so large matrices are thinned

# Formats a mask (B, K) as text, such as "components 1, 2" or "data set 3".
Naming: TypeAlias = Callable[[np.ndarray], str]


class Family(Protocol):
    kind: CovarianceType
    density: str  # its name in messages
    spread_name: str = "covariances_"  # the fitted attribute for `Parameters.covariances`
    extra_names: tuple[str, ...] = ()  # the fitted attributes in `extra_shapes`
    # False if `Parameters.covariances` are only a part, so that the factors give no precisions.
    has_whole_covariances: bool = True
    is_proper: bool = True  # the K components are all there is, so the density integrates to one
    is_robust: bool = False  # it expects outliers, which its starts must then avoid
    is_conditional: bool = False  # it models only the last columns of a row, given the others
    starts_slowly: bool = False  # its first passes gain much likelihood from any start

    @property
    def form(self) -> Form:
        return self.kind.form

    @property
    def waits(self) -> bool:
        """Whether an iteration reads values on the host, and so waits for a device."""
        return not self.kind.linear  # decompositions check their results there

    @property
    def is_ordered(self) -> bool:
        """Whether the settings tell the components apart, so that they cannot trade places."""
        return False

    @property
    def qualifiers(self) -> list[str]:
        """The words that tell it from plain normal components, in a mixture's `repr`."""
        return [] if self.density == "normal" else [self.density]

    def for_rows(self, bounds: Callable[[], np.ndarray], place: Place) -> Self:
        """The family that fits rows within a box. `bounds` finds its corners (G, 2, D)."""
        return self

    def select(self, members: np.ndarray) -> Self:
        """The family for these members of a batch."""
        return self

    # The E step and the M step.

    @abstractmethod
    def components(self, parameters: Any, log_priors: Array = None) -> Components:
        """What an engine scores rows by. `log_priors` replace the logs of the weights."""

    def unweighted(self, parameters: Any) -> Components:
        """Components whose scores are their own log-densities."""
        zeros = namespace(parameters.means).zeros_like(parameters.weights)
        return self.components(parameters, zeros)

    @abstractmethod
    def for_distances(self, parameters: Any) -> Components:
        """Components whose scores are minus half the squared Mahalanobis distances."""

    def request(self) -> Request:
        """What the M step needs of a pass."""
        return Request(pooled=self.kind.shared and self.kind.form is DENSE)

    def m_step(self, estimates: Estimates, previous: Any) -> Parameters:
        """The most likely parameters, without factors. For a start, `previous` is None."""
        before = previous and previous.covariances
        covariances = self.kind.constrain(estimates.covariances, estimates.weights, before)
        return Parameters(weights=estimates.weights, means=estimates.means, covariances=covariances)

    def resumed(self, parameters: Any) -> Parameters:
        """An earlier fit as a start, changed to agree with this family's settings."""
        ones = namespace(parameters.means).ones_like(parameters.weights[:, 0])
        return parameters.replace(background=None).with_total_weight(ones)

    def as_estimates(self, parameters: Any) -> Estimates:
        """What a pass would estimate on rows that follow these parameters exactly."""
        weights, means = parameters.weights, parameters.means
        return Estimates(weights=weights, means=means, covariances=parameters.covariances)

    # Coordinates for extrapolation.

    def to_free(self, parameters: Any) -> Parameters:
        """The parameters in coordinates that have no bounds, apart from the covariances."""
        logits = namespace(parameters.means).log(positive(parameters.weights))
        return parameters.replace(weights=logits, factors=None)

    def from_free(self, free: Any, near: Any) -> Parameters:
        """The inverse of `to_free`. The covariances may be singular, or break the constraint."""
        return free.replace(weights=softmax(free.weights, axis=1)[0])

    def squared_lengths(self, change: Any, at: Any) -> Array:
        """Of each component's change (B, K) in the Fisher metric, which ignores columns' units."""
        xp, form = namespace(at.means), at.form
        whiten = form.transpose(at.factors)
        if at.factors.shape[1] == 1 and form is DENSE:
            shift = change.means @ at.factors[:, 0, ...]
        else:
            shift = form.apply(whiten, change.means[..., None])[..., 0]
        stride = max(1, at.means.shape[-1] // MEASURED_COLUMNS) if form is DENSE else 1
        stretch = form.multiply(whiten[..., ::stride, :], change.covariances)
        stretch = form.multiply(stretch, at.factors)
        lengths = change.weights * change.weights + xp.sum(shift * shift, axis=-1)
        return lengths + stride * form.total(stretch * stretch) / 2

    # Splitting and merging.

    def split(self, whole: Estimates, difference: Array, fraction: Array) -> Estimates:
        """Split each component into two with equal covariances, keeping its moments. Gives one.

        It has this `fraction` (B, K) of the rows, and its mean lies `difference` (B, K, D) from the
        other's. With a fraction of one, a component stays as it is.
        """
        xp, form, between = namespace(whole.means), whole.form, fraction * (1 - fraction)
        if form is DENSE:
            whiten = form.transpose(form.factorise(whole.covariances)[0])
            squared = xp.sum(form.apply(whiten, difference[..., None]) ** 2, axis=(-2, -1))
            between = xp.minimum(between, (1 - LEAST_LEFT) / positive(squared))
        part = whole.replace(weights=whole.weights * fraction)
        within = part.spread_by(difference, -between)
        if form is DIAGONAL:
            within = xp.maximum(within, LEAST_LEFT * whole.covariances)
        means = whole.means + (1 - fraction)[..., None] * difference
        return part.replace(means=means, covariances=within)

    def merge(self, left: Estimates, right: Estimates) -> Estimates:
        """The estimates of the rows of each left component and its right one together."""
        xp, weights = namespace(left.means), left.weights + right.weights
        fraction = right.weights / xp.where(weights > 0, weights, 1.0)
        difference, of_spread = right.means - left.means, fraction
        if right.is_pooled:
            of_spread = xp.sum(right.weights, axis=1, keepdims=True)
            of_spread = of_spread / xp.sum(weights, axis=1, keepdims=True)
        within = Estimates(
            weights=weights,
            means=left.means + fraction[..., None] * difference,
            covariances=interpolated(left.covariances, right.covariances, of_spread),
        )
        covariances = within.spread_by(difference, fraction * (1 - fraction))
        return within.replace(covariances=covariances)

    def blend(self, old: Estimates, new: Estimates, step: Array) -> Estimates:
        """The estimates of rows of which a fraction `step` are the new ones."""
        old = old.replace(weights=(1 - step) * old.weights)
        return self.merge(old, new.replace(weights=step * new.weights))

    @property
    def inherits_covariances(self) -> bool:
        """Whether a split or merged component takes its parent's covariance, not its own rows'."""
        return self.kind.shared

    def null_split_gain(self, parameters: Any) -> np.ndarray | float:
        """What two normals gain over one, per row, on rows that follow each component (K,)."""
        return 0.0

    # The distribution.

    def marginal(self, parameters: Any, columns: Array) -> Parameters:
        """The parameters of these columns alone, without factors."""
        xp, covariances = namespace(parameters.means), parameters.covariances
        for axis in range(-parameters.form.axes, 0):
            covariances = xp.take(covariances, columns, axis=axis)
        means = xp.take(parameters.means, columns, axis=2)
        return parameters.replace(means=means, covariances=covariances, factors=None)

    @abstractmethod
    def standard(self, parameters: Any) -> Standard:
        """The distribution of a component's rows, once they are centred and whitened."""

    def marginals(self, parameters: Any) -> Marginals:
        """Each column's own mixture."""
        xp, means = namespace(parameters.means), parameters.means
        scales = xp.broadcast_to(xp.sqrt(parameters.variances), means.shape)
        standard = self.standard(parameters)
        return Marginals(
            weights=parameters.weights, centres=means, scales=scales, standard=standard
        )

    def along(self, parameters: Any, directions: Array) -> Parameters:
        """The parameters of ``rows @ directions``, without factors or a background."""
        if parameters.form is DENSE:
            covariances = transposed(directions) @ parameters.covariances @ directions
        else:
            covariances = (
                transposed(directions) * parameters.covariances[..., None, :]
            ) @ directions
        means = parameters.means @ directions
        return parameters.replace(
            means=means, covariances=covariances, factors=None, background=None
        )

    def covariances(self, parameters: Any) -> Array:
        """The components' covariances, as a batch in the shape that users see."""
        return self.kind.squeeze(parameters.covariances)

    def centres(self, parameters: Any) -> tuple[Array, Array]:
        """The weights and the means of the components and of any background."""
        return parameters.weights, parameters.means

    def within(self, parameters: Any) -> Array:
        """The sum (B, D, D) of the components' covariances, each times its weight."""
        xp, weights, each = namespace(parameters.means), parameters.weights, parameters.covariances
        if each.shape[1] == 1:
            weights = xp.sum(weights, axis=1, keepdims=True)
        # As a product, it does not copy covariances that the members of a batch share.
        total = matmul(weights[:, None, :], xp.reshape(each, (*each.shape[:2], -1)))
        return self.form.dense(xp.reshape(total, (-1, *each.shape[2:])))

    def sample(
        self, parameters: Any, n_rows: int, rng: np.random.Generator, roots: Array = None
    ) -> tuple[Array, Array]:
        """Rows (B, N, D) and their labels (B, N), in random order. `roots` are as for `draw`."""
        roots = self.form.roots(widened(parameters.factors)) if roots is None else roots
        return sample_in_tiles(parameters, n_rows, rng, partial(self.draw, parameters, roots))

    @abstractmethod
    def draw(self, parameters: Any, roots: Array, tiles: Tiles) -> Array:
        """Random differences from the means, given the stored covariances' Cholesky factors."""

    def improper_points(
        self, parameters: Any, count: int, rng: np.random.Generator
    ) -> list[tuple[Array, Array]]:
        """Random rows (B, N, D) and their masses (B, N), of any part that is not a component."""
        return []

    def within_bounds(self, parameters: Any, rows: Array) -> np.ndarray | bool:
        """Which rows (B, N) lie within the bounds that hold such a part's mass."""
        return True

    # What the estimators publish and report.

    def to_arrays(self, parameters: Any) -> dict[str, Array]:
        """A batch of each fitted attribute, in the shape that users see."""
        squeeze, factors = self.kind.squeeze, parameters.factors
        return {
            "weights_": parameters.weights,
            "means_": parameters.means,
            "precisions_cholesky_": squeeze(factors),
            self.spread_name: squeeze(parameters.covariances),
            "precisions_": squeeze(self.form.precisions(factors)),
        }

    def extra_shapes(self, n_components: int, n_features: int) -> dict[str, tuple[int, ...]]:
        """The attributes that this family needs beside weights, means and covariances."""
        return {}

    def from_arrays(self, parameters: Parameters, arrays: Mapping[str, Array]) -> Parameters:
        """The parameters with those of `extra_shapes` added, from a finite batch of each."""
        return parameters

    def cautions(self, parameters: Any, named: Naming) -> list[str]:
        """Warnings that fitted parameters deserve."""
        return []

    def cause_of_failure(self, parameters: Any) -> str | None:
        """Why a fit failed at these parameters, if the family can tell."""
        return None

    def summary_columns(self, parameters: Any) -> dict[str, Array]:
        """Further columns (K,) for the table of the first member's components."""
        return {}

    def summary_rows(self, parameters: Any) -> dict[str, float]:
        """Further rows for that table, each with its weight."""
        return {}

    # Sizes.

    def parameter_counts(self, n_components: int, n_features: int) -> dict[str, int]:
        """The free parameters in each part of the mixture."""
        return {
            "weights": n_components - 1,
            "means": n_components * n_features,
            "covariances": self.kind.n_parameters(n_components, n_features),
        }

    def n_parameters(self, n_components: int, n_features: int) -> int:
        return sum(self.parameter_counts(n_components, n_features).values())

    def fewest_rows(self, n_features: int) -> int:
        """The rows that one component needs for its parameters to be determined."""
        return self.kind.fewest_rows(n_features)

    def matrix_size(self, n_components: int, n_features: int) -> int:
        """The size of one member's statistics, which is also about a pass's work for each row."""
        if self.request().pooled:
            return n_features * (n_features + n_components)
        return n_components * n_features**self.form.axes
