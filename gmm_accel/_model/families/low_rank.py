"""Mixtures of factor analysers (Ghahramani and Hinton, 1996). Nothing here is D×D.

Each covariance is W Wᵀ + Ψ, with loadings W and a diagonal Ψ, which `Parameters.covariances` holds.
With L Lᵀ = I + Wᵀ Ψ⁻¹ W, the precision is Ψ⁻¹ − V Vᵀ for the projections V = Ψ⁻¹ W L⁻ᵀ. A row's
projection is y = Vᵀ(x − mean).
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from ..._arrays import records
from ..._arrays.linalg import at_least, identity, matmul, transposed
from ..._arrays.place import Array, Place, cast, dtype_of, namespace, widened
from ..._arrays.random import stream
from ..._arrays.records import interpolated
from ..block import Block
from ..components import FARTHEST, Components, differences, scores_from
from ..conditioning import Regression
from ..covariance import LOW_RANK, CovarianceType
from ..forms import DENSE
from ..parameters import Parameters
from ..products import DiagonalProducts, Products, offsets_of
from ..sampling import Standard, Tiles
from ..statistics import NO_ROWS, Estimates, Precision, Request, Statistics
from .gaussian import Gaussian
from .protocol import Family

# A residual variance stops shrinking at this fraction of its column's variance given the others.
# Shrinking it further would raise the mean log-likelihood by less than half of the fraction.
_SMALLEST_RESIDUAL = 1e-4
# Nor does it fall under this fraction of the column's variance, where its computation cancels.
_ROUNDED_RESIDUAL = 1e-7
_LONGEST_STEP = 2.0  # the most that it is multiplied or divided by, beyond EM's own step
# Products are used up to this many times the usual separation, where float64 errs by about 1e-8.
_FURTHER = 100


class LowRankParameters(Parameters):
    loadings: Array  # (B, K, D, rank)

    FIELDS: ClassVar = Parameters.FIELDS | {"covariances": ("covariances", "factors", "loadings")}

    @property
    def variances(self) -> Array:
        return super().variances + namespace(self.loadings).sum(self.loadings**2, axis=-1)

    @property
    def matrices(self) -> Array:
        return super().matrices + self.loadings @ transposed(self.loadings)

    def as_dense(self) -> Parameters:
        own = Parameters(weights=self.weights, means=self.means, background=self.background)
        return own.replace(covariances=self.map(widened).matrices)

    def matrix_column(self, column: int) -> Array:
        xp, loadings = namespace(self.means), self.loadings
        is_own = xp.arange(loadings.shape[2], device=loadings.device) == column
        residual = xp.where(is_own, self.covariances, 0.0)[..., None]
        return loadings @ loadings[:, :, column, :, None] + residual

    def with_directions(self, mapped: Callable[[Array], Array]) -> Self:
        xp, (batch, k, d, rank) = namespace(self.means), self.loadings.shape
        vectors = mapped(xp.reshape(transposed(self.loadings), (batch, k * rank, d)))
        return self.replace(loadings=transposed(xp.reshape(vectors, (batch, k, rank, d))))


class LowRankEstimates(Estimates):
    """The covariances are the columns' total variances."""

    cross: Array  # (B, K, D, rank): the covariance of the rows with their projections
    projections: Array = None  # those that `cross` is taken with, where they are known

    def towards(self, other: Self, fractions: Array) -> Self:
        cross = interpolated(self.cross, other.cross, fractions)
        return super().towards(other, fractions).replace(cross=cross)


class LowRankStatistics(Statistics):
    projected: Array  # (B, K, rank): the sum of y
    cross: Array  # (B, K, D, rank): the sum of (x − centre) yᵀ

    def moved(self, shift: Array) -> Self:
        return super().moved(shift).replace(cross=self._cross_after(shift))

    def estimates(self, centres: Array) -> Estimates:
        counts = at_least(self.counts, NO_ROWS)[..., None]
        cross = self._cross_after(self.first / counts) / counts[..., None]
        return LowRankEstimates.extending(super().estimates(centres), cross=cross)

    def _cross_after(self, shift: Array) -> Array:
        return self.cross - shift[..., None] * self.projected[..., None, :]


class LowRankComponents(Components):
    """A squared distance is that under Ψ, less |y|². Products compute it so, which cancels.

    Therefore V and Ψ stay in float64. `evaluate` adds up two terms that cannot cancel: the distance
    under Ψ of what the factors leave of a row, and the squared length of the factors themselves.
    """

    projections: Array  # (B, K, D, rank): V
    complement: Array  # (B, K, rank, rank): I − Vᵀ Ψ V, computed without that subtraction

    description = "low-rank covariances"

    @property
    def numbers_per_component(self) -> int:
        return self.projections.shape[2] * (self.projections.shape[3] + 1)

    def evaluate(self, block: Block) -> tuple[Array, Any]:
        offsets = cast(differences(block.rows, self.means), dtype_of(self.projections))
        y = transposed(self.projections) @ offsets
        residuals = offsets - (self.projections / self.factors[..., None] ** 2) @ y
        distances = self.distances(residuals) + namespace(y).sum(y * (self.complement @ y), axis=-2)
        return scores_from(distances, self.constants), (offsets, y)

    def sums(
        self, block: Block, evaluated: Any, responsibilities: Array, request: Request
    ) -> Statistics:
        xp, (offsets, y) = namespace(responsibilities), evaluated
        weighted = y * responsibilities[..., None, :]
        return LowRankStatistics.extending(
            super().sums(block, offsets, responsibilities, Request()),
            projected=xp.sum(weighted, axis=-1),
            cross=offsets @ transposed(weighted),
        )

    def finished(self, sums: Statistics, components: Components, request: Request) -> Statistics:
        shift = request.shift_from(self.means)
        return sums if shift is None else sums.moved(shift)

    def marginal(self, observed: Array) -> tuple[Components, Regression]:
        """With T Tᵀ = (I − Vᵀ Ψ V)⁻¹ over the hidden rows of V, its projections are V T."""
        xp, own = namespace(observed), records.repeated(self, observed.shape[0])
        variances, kept = own.factors**-2, own.projections * observed[..., None]
        inverse = own.complement + transposed(kept) @ (variances[..., None] * kept)
        t, _ = DENSE.factorise(DENSE.symmetric(inverse))
        diagonal = own.restricted(observed, xp.where(observed > 0, own.factors, 1.0))
        marginal = diagonal.replace(
            constants=diagonal.constants + DENSE.log_determinant(t),
            projections=kept @ t,
            complement=transposed(t) @ own.complement @ t,
        )
        residuals = variances * (1 - observed)
        return marginal, _FactorRegression(
            observed=observed,
            projections=marginal.projections,
            loadings=(residuals[..., None] * own.projections) @ t,
            residuals=residuals,
            to_whole=t,
        )

    def products(self, request: Request) -> type[Products] | None:
        return LowRankProducts

    def widest_dtype(self, place: Place) -> str:
        return place.wide

    def rounded(self, dtype: str) -> Self:
        wide = {name: getattr(self, name) for name in ("factors", "projections", "complement")}
        return super().rounded(dtype).replace(**wide)


class _FactorRegression(Regression):
    """Given the observed columns, the hidden ones have the mean A y and the covariance A Aᵀ + Ψ."""

    observed: Array  # (B, 1, D)
    projections: Array  # (B, K, D, rank): the marginal's, which give its y
    loadings: Array  # (B, K, D, rank): A, which is zero in observed columns
    residuals: Array  # (B, K, D): Ψ, likewise
    to_whole: Array  # (B, K, rank, rank): T; the whole row's projection is expected at T y

    def offsets(self, seen: Array) -> Array:
        return seen + matmul(self.loadings, matmul(transposed(self.projections), seen))

    def lift(self, seen: Any, shift: Array = None) -> Statistics:
        if shift is not None:
            return self.lift(seen.moved(-shift)).moved(shift)
        xp, observed, counts = namespace(seen.first), self.observed, seen.counts[..., None]
        outer = transposed(self.projections) @ seen.cross  # the sum of y yᵀ
        hidden = self.loadings @ (outer + counts[..., None] * identity(outer))
        squares = xp.sum(hidden * self.loadings, axis=-1) + counts * self.residuals
        return seen.replace(
            first=seen.first * observed + (self.loadings @ seen.projected[..., None])[..., 0],
            second=seen.second * observed + squares,
            projected=(self.to_whole @ seen.projected[..., None])[..., 0],
            cross=(seen.cross * observed[..., None] + hidden) @ transposed(self.to_whole),
        )

    def remaining(self, parameters: Any) -> Parameters:
        return parameters.replace(loadings=self.loadings)


class LowRankProducts(DiagonalProducts):
    """The diagonal model's products. The score also gains ½ |y|², with y = Vᵀz − shifts."""

    projections: Array = None  # (B, K · rank, D): Vᵀ
    shifts: Array = None  # (B, K, rank)

    @classmethod
    def of(cls, components: Any) -> Self:
        rows = transposed(components.projections)
        flat = namespace(rows).reshape(rows, (rows.shape[0], -1, rows.shape[-1]))
        shifts = (rows @ offsets_of(components)[..., None])[..., 0]
        return super().of(components).replace(projections=flat, shifts=shifts)

    @classmethod
    def separations(cls, components: Any) -> Array:
        """Rows also range along the loadings, by many deviations of Ψ."""
        scaled = components.projections / components.factors[..., None]
        left = at_least(DENSE.diagonal(components.complement), 1e-30)[..., None, :]
        return super().separations(components) + namespace(scaled).sum(scaled**2 / left, axis=-1)

    @classmethod
    def precision(
        cls, separation: float, components: Components, request: Request, widest: str
    ) -> Precision:
        """Centring is several times slower, so products may lose more digits before it is used."""
        found = super().precision(separation, components, request, widest)
        if found != "centred":
            return found
        if super().precision(separation / _FURTHER, components, request, widest) == "centred":
            return found
        return "float64" if widest == "float64" else "float32"

    @classmethod
    def cancelled(cls, components: Components, updated: Parameters, separation: Array) -> Array:
        xp = namespace(updated.means)
        return xp.zeros_like(updated.means[:, 0, 0], dtype=xp.bool)

    @property
    def numbers_per_row(self) -> int:
        return max(super().numbers_per_row, self.projections.shape[1])

    @property
    def fewest_rows_at_once(self) -> int:
        """Each piece has sums as large as the loadings, so small pieces would be slow."""
        affordable = 2**21 // (self.constants.shape[0] * self.numbers_per_row)
        return max(super().fewest_rows_at_once, min(affordable, 2048))

    def terms(self, features: Array) -> tuple[Array, Any]:
        xp, flat = namespace(features), matmul(self.projections, self._offsets(features))
        shape = (*flat.shape[:-2], *self.shifts.shape[1:], flat.shape[-1])
        y = xp.reshape(flat, shape) - self.shifts[..., None]
        loss = at_least(-0.5 * xp.sum(y * y, axis=-2), -FARTHEST[dtype_of(features)])
        return matmul(self.coefficients, features) - loss, (features, y)

    def sums(
        self, block: Block, evaluated: Any, responsibilities: Array, request: Request
    ) -> Statistics:
        xp, (features, y) = namespace(responsibilities), evaluated
        weighted = y * responsibilities[..., None, :]
        flat = xp.reshape(weighted, (*weighted.shape[:-3], -1, weighted.shape[-1]))
        cross = matmul(flat, transposed(self._offsets(features)))
        return LowRankStatistics.extending(
            super().sums(block, features, responsibilities, request),
            projected=xp.sum(weighted, axis=-1),
            cross=transposed(xp.reshape(cross, (*weighted.shape[:-1], -1))),
        )

    def _offsets(self, features: Array) -> Array:
        return features[..., : self.origin.shape[-1], :]


@dataclass(frozen=True)
class LowRank(Family):
    kind: CovarianceType
    rank: int

    record = LowRankParameters
    density = "normal"
    spread_name = "residual_variances_"
    extra_names = ("loadings_",)
    has_whole_covariances = False
    starts_slowly = True  # the first loadings are short

    @classmethod
    def of(cls, kind: CovarianceType, parameters: Any) -> Self:
        return cls(kind, parameters.loadings.shape[-1])

    def components(self, parameters: Any, log_priors: Array = None) -> Components:
        diagonal = Gaussian(self.kind).components(parameters, log_priors)
        projections, factors = _projections(parameters)
        return LowRankComponents.extending(
            diagonal,
            constants=diagonal.constants + DENSE.log_determinant(factors),
            projections=projections,
            complement=transposed(factors) @ factors,
        )

    def for_distances(self, parameters: Any) -> Components:
        zeros = namespace(parameters.means).zeros_like(parameters.weights)
        return self.components(parameters).replace(constants=zeros)

    def m_step(self, estimates: Estimates, previous: Any) -> Parameters:
        """Parameter-expanded EM (Liu, Rubin and Wu, 1998), with a longer step for Ψ."""
        own = super().m_step(estimates, previous)
        if previous is None or not isinstance(estimates, LowRankEstimates):
            return LowRankParameters.extending(own, loadings=self._first_loadings(estimates))
        projections, factors = _projections(previous)
        inner = identity(factors) + DENSE.symmetric(transposed(projections) @ estimates.cross)
        latent = factors @ inner @ transposed(factors)  # the second moment of the latent factors
        loadings = estimates.cross @ (transposed(factors) @ DENSE.factorise(latent)[0])
        residuals = own.covariances - namespace(loadings).sum(loadings * loadings, axis=-1)
        residuals = _longer_step(residuals, estimates, previous.covariances, projections)
        return LowRankParameters.extending(own, covariances=residuals, loadings=loadings)

    def _first_loadings(self, estimates: Estimates) -> Array:
        """Short ones in fixed, generic directions. Each step then acts as a power iteration."""
        place, n_features = Place.of(estimates.means), estimates.means.shape[-1]
        directions = stream("directions").normal(size=(n_features, self.rank))
        deviations = place.xp.sqrt(abs(estimates.covariances) / n_features)
        return deviations[..., None] * place.put(directions, place.wide)

    def as_estimates(self, parameters: Any) -> Estimates:
        loadings, (projections, _) = parameters.loadings, _projections(parameters)
        cross = loadings @ (transposed(loadings) @ projections)
        return LowRankEstimates.extending(
            super().as_estimates(parameters),
            covariances=parameters.variances,
            cross=cross + parameters.covariances[..., None] * projections,
            projections=projections,
        )

    def from_free(self, free: Any, near: Any) -> Parameters:
        """Residual variances are bounded, so that one near zero does not invalidate the step."""
        least = near.covariances / _LONGEST_STEP**2
        residuals = namespace(least).maximum(free.covariances, least)
        return super().from_free(free, near).replace(covariances=residuals)

    def squared_lengths(self, change: Any, at: Any) -> Array:
        scaled = at.factors[..., None] * change.loadings
        return super().squared_lengths(change, at) + namespace(scaled).sum(scaled**2, axis=(-2, -1))

    def merge(self, left: Estimates, right: Estimates) -> Estimates:
        merged = super().merge(left, right)
        if not (isinstance(left, LowRankEstimates) and isinstance(right, LowRankEstimates)):
            return merged
        xp, difference = namespace(left.means), (right.means - left.means)[..., None]
        fraction = right.weights / xp.where(merged.weights > 0, merged.weights, 1.0)
        between = difference * (transposed(difference) @ left.projections)
        between = DENSE.broadcast(fraction * (1 - fraction)) * between
        within = interpolated(left.cross, right.cross, fraction)
        return LowRankEstimates.extending(merged, cross=within + between)

    @property
    def inherits_covariances(self) -> bool:
        """The columns' variances do not determine the loadings."""
        return True

    def marginal(self, parameters: Any, columns: Array) -> Parameters:
        loadings = namespace(parameters.means).take(parameters.loadings, columns, axis=2)
        return super().marginal(parameters, columns).replace(loadings=loadings)

    def along(self, parameters: Any, directions: Array) -> Parameters:
        loadings = transposed(directions) @ parameters.loadings
        return super().along(parameters, directions).replace(loadings=loadings)

    def covariances(self, parameters: Any) -> Array:
        return parameters.matrices

    def within(self, parameters: Any) -> Array:
        loadings, (batch, _, width) = parameters.loadings, parameters.means.shape
        xp, weighted = namespace(loadings), DENSE.broadcast(parameters.weights) * loadings

        def side_by_side(each: Array) -> Array:  # (B, D, K · rank)
            return xp.reshape(xp.permute_dims(each, (0, 2, 1, 3)), (batch, width, -1))

        shared = matmul(side_by_side(weighted), transposed(side_by_side(loadings)))
        return super().within(parameters) + shared

    def standard(self, parameters: Any) -> Standard:
        return Standard()

    def draw(self, parameters: Any, roots: Array, tiles: Tiles) -> Array:
        return tiles.normal(self.form, roots) + tiles.normal(DENSE, parameters.loadings)

    def to_arrays(self, parameters: Any) -> dict[str, Array]:
        return {
            "weights_": parameters.weights,
            "means_": parameters.means,
            "loadings_": parameters.loadings,
            self.spread_name: parameters.covariances,
        }

    def extra_shapes(self, n_components: int, n_features: int) -> dict[str, tuple[int, ...]]:
        return {"loadings_": (n_components, n_features, self.rank)}

    def from_arrays(self, parameters: Parameters, arrays: Mapping[str, Array]) -> Parameters:
        return LowRankParameters.extending(parameters, loadings=arrays["loadings_"])

    def parameter_counts(self, n_components: int, n_features: int) -> dict[str, int]:
        rotations = self.rank * (self.rank - 1) // 2  # which leave W Wᵀ as it is
        each = min(n_features * self.rank - rotations, n_features * (n_features - 1) // 2)
        counts = super().parameter_counts(n_components, n_features)
        return counts | {"covariances": counts["covariances"] + n_components * each}

    def fewest_rows(self, n_features: int) -> int:
        return self.rank + 2

    def matrix_size(self, n_components: int, n_features: int) -> int:
        return n_components * n_features * (self.rank + 1)


def check_loadings(kind: CovarianceType, loadings: Any) -> None:
    """Check that a user gives loadings for this type, and for no other."""
    if (kind is LOW_RANK) != (loadings is not None):
        raise ValueError(
            'A low-rank Mixture takes covariance_type="low_rank", loadings=, and its residual '
            "variances as the covariances. No other type takes loadings."
        )


def _longer_step(
    residuals: Array, estimates: LowRankEstimates, before: Array, projections: Array
) -> Array:
    """EM's new residual variances (B, K, D), moved further in the same direction.

    Let h be the part of a column's residual variance that the factors' posterior mean leaves
    unexplained, and q the ratio of the rows' squared residuals to what the model expects. The
    likelihood is stationary where q = 1. EM multiplies Ψ by about qʰ, and so stalls as a residual
    variance nears zero (a Heywood case). This supplies the rest of the factor q, which is the
    fixed-point update of MacKay (1992).
    """
    xp, weights = namespace(residuals), before[..., None] * projections
    explained = weights @ (transposed(projections) @ estimates.cross) - 2 * estimates.cross
    squares = estimates.covariances + xp.sum(explained * weights, axis=-1)
    left = at_least(1 - xp.sum(weights * projections, axis=-1), _SMALLEST_RESIDUAL**2)
    ratios = xp.clip(squares / (before * left), 1 / _LONGEST_STEP, _LONGEST_STEP)
    least = before * xp.clip(_SMALLEST_RESIDUAL / left, max=1.0)
    least = xp.maximum(least, _ROUNDED_RESIDUAL * estimates.covariances)
    return xp.maximum(residuals * ratios ** (1 - left), least)


def _projections(parameters: LowRankParameters) -> tuple[Array, Array]:
    """V (B, K, D, rank) and L⁻ᵀ (B, K, rank, rank)."""
    scaled = parameters.factors[..., None] * parameters.loadings
    gram = transposed(scaled) @ scaled
    factors, _ = DENSE.factorise(identity(gram) + gram)
    return parameters.factors[..., None] * (scaled @ factors), factors
