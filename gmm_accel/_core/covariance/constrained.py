"""mclust's eight types that hold the components' volume, shape or orientation equal.

The M steps are those of Celeux and Govaert (1995), except where a class names another source.
"""

from dataclasses import dataclass

from ..._arrays.linalg import at_least, eigh, from_spectrum, identity, transposed
from ..._arrays.place import Array, Place, namespace
from ..._arrays.records import gather
from ..forms import DENSE, DIAGONAL
from .plain import CovarianceType

# Some M steps have no closed form. Each inner round improves on the last, and the next EM step
# continues from there, so a few are enough. A start has no previous value, and needs more.
_ROUNDS, _FIRST_ROUNDS = 2, 20
_ROTATIONS, _FIRST_ROTATIONS = 1, 10
# Rotations of several pairs of axes may overshoot together, so these fractions of the angles are
# tried. The first leaves the axes as they are, so the likelihood cannot fall.
_FRACTIONS = (0.0, 1.0, 0.4, 0.1)


class EqualVolume(CovarianceType):
    """EVI and EVV: each component has its own shape, and all have one determinant."""

    linear = False

    def constrain(self, covariances: Array, weights: Array, previous: Array = None) -> Array:
        xp, (lower, singular) = namespace(covariances), self.form.cholesky(covariances)
        logs = 2 * self.form.log_determinant(lower) / covariances.shape[-1]
        volumes = xp.where(singular, xp.nan, xp.exp(logs))
        common = xp.sum(weights * volumes, axis=1, keepdims=True)
        return covariances * self.form.broadcast(common / volumes)

    def n_parameters(self, n_components: int, n_features: int) -> int:
        return super().n_parameters(n_components, n_features) - (n_components - 1)


class Proportional(CovarianceType):
    """VEI and VEE: multiples of one matrix. The matrix and the multipliers are updated in turn."""

    linear = False

    def constrain(self, covariances: Array, weights: Array, previous: Array = None) -> Array:
        xp, form = namespace(weights), self.form
        sizes = xp.mean(form.diagonal(covariances if previous is None else previous), axis=-1)
        for _ in range(_FIRST_ROUNDS if previous is None else _ROUNDS):
            common = form.average(covariances, weights / at_least(sizes, 1e-300))
            precision = form.precisions(form.factorise(common)[0])
            sizes = form.total(precision * covariances) / covariances.shape[-1]
        return form.broadcast(sizes) * common

    def n_parameters(self, n_components: int, n_features: int) -> int:
        return super().n_parameters(1, n_features) + n_components - 1

    def fewest_rows(self, n_features: int) -> int:
        return 2


@dataclass(frozen=True, kw_only=True)
class Rotated(CovarianceType):
    """EEV and VEV: a diagonal type along each component's own eigenvectors, in sorted order."""

    along_axes: CovarianceType
    linear = False

    def constrain(self, covariances: Array, weights: Array, previous: Array = None) -> Array:
        lengths, axes = eigh(covariances)
        lengths = abs(lengths)  # with columns in very unlike units, the shortest is only rounding
        # Of previous variances, the diagonal types read only the sums, which no rotation changes.
        before = None if previous is None else DENSE.diagonal(previous)
        return from_spectrum(self.along_axes.constrain(lengths, weights, before), axes)

    def n_parameters(self, n_components: int, n_features: int) -> int:
        angles = n_components * n_features * (n_features - 1) // 2
        return self.along_axes.n_parameters(n_components, n_features) + angles


@dataclass(frozen=True, kw_only=True)
class Aligned(CovarianceType):
    """EVE and VVE: a diagonal type along axes that the components share.

    Browne and McNicholas (2014) update the variances and the axes in turn. Their step for the axes
    is bounded by the largest variance, so it converges slowly when columns have different units.
    Here each pair of axes rotates by the angle that is best for it alone, as in Jacobi's method.
    """

    along_axes: CovarianceType
    linear = False

    def constrain(self, covariances: Array, weights: Array, previous: Array = None) -> Array:
        _, axes = eigh(DENSE.average(covariances if previous is None else previous, weights))
        rotated = transposed(axes) @ covariances @ axes
        for _ in range(_FIRST_ROTATIONS if previous is None else _ROTATIONS):
            rotation = self._best_rotation(rotated, weights)
            axes, rotated = axes @ rotation, transposed(rotation) @ rotated @ rotation
        return from_spectrum(self.along_axes.constrain(DENSE.diagonal(rotated), weights), axes)

    def _best_rotation(self, rotated: Array, weights: Array) -> Array:
        """A rotation (B, 1, D, D) after which the covariances are nearer to diagonal ones."""
        place, own = Place.of(weights), DENSE.diagonal(rotated)
        xp, precisions = place.xp, weights[..., None] / self.along_axes.constrain(own, weights)
        contrast = precisions[..., :, None] - precisions[..., None, :]  # (B, K, D, D)
        slope = xp.sum(contrast * rotated, axis=1, keepdims=True)
        curvature = xp.sum(
            contrast * (own[..., None, :] - own[..., :, None]), axis=1, keepdims=True
        )
        angles = xp.atan2(2 * slope, abs(curvature)) / 2
        halves = xp.where(xp.isfinite(angles), angles, 0.0) / 2
        halves = halves * place.put(_FRACTIONS, place.wide)[:, None, None]  # (B, parts, D, D)
        # The Cayley transform makes exact rotations of the antisymmetric angles.
        rotations = xp.linalg.solve(identity(halves) - halves, identity(halves) + halves)
        after = xp.sum(
            (rotated[:, None, ...] @ rotations[:, :, None, ...]) * rotations[:, :, None, ...],
            axis=-2,
        )
        return gather(rotations, xp.argmin(self._loss(after, weights), axis=1, keepdims=True))

    def _loss(self, variances: Array, weights: Array) -> Array:
        """What falls as the likelihood rises, for variances (B, parts, K, D) along the axes."""
        xp = namespace(weights)
        logs = xp.mean(xp.log(at_least(variances, 1e-300)), axis=-1)
        return xp.sum(
            weights[:, None, :] * (xp.exp(logs) if self.along_axes is _EVI else logs), axis=-1
        )

    def n_parameters(self, n_components: int, n_features: int) -> int:
        angles = n_features * (n_features - 1) // 2
        return self.along_axes.n_parameters(n_components, n_features) + angles


_EVI, _VEI = EqualVolume("EVI", DIAGONAL), Proportional("VEI", DIAGONAL)
TYPES = (
    _EVI,
    EqualVolume("EVV", DENSE),
    _VEI,
    Proportional("VEE", DENSE),
    Rotated("EEV", DENSE, along_axes=CovarianceType("EEI", DIAGONAL, shared=True)),
    Rotated("VEV", DENSE, along_axes=_VEI),
    Aligned("EVE", DENSE, along_axes=_EVI),
    Aligned("VVE", DENSE, along_axes=CovarianceType("VVI", DIAGONAL)),
)
