"""Covariance types: constraints on the covariances, each with its M step and parameter count.

The fields of `CovarianceType` describe the six plain types. Subclasses give mclust's other eight,
which hold the components' volume, shape or orientation equal. Their M steps are those of Celeux and
Govaert (1995), except where a class names another source.

Every type is stored as (B, K or 1, D, D) or (B, K or 1, D), so that it broadcasts against the
components. Users see scikit-learn's shapes. Stored pickles look for `CovarianceType` here.
"""

from dataclasses import dataclass, replace
from typing import ClassVar

from .._arrays.linalg import (
    eigh,
    from_spectrum,
    identity,
    positive,
    transposed,
)
from .._arrays.place import Array, Place, namespace
from .._arrays.records import gather
from .._arrays.validation import check_choice
from .forms import DENSE, DIAGONAL, Form

# Some M steps have no closed form. Each inner round improves on the last, and the next EM step
# continues from there, so a few are enough. A start has no previous value, and needs more.
INNER_ROUNDS, _FIRST_ROUNDS = 2, 20
INNER_ROTATIONS, _FIRST_ROTATIONS = 1, 10
# Rotations of several pairs of axes may overshoot together, so these fractions of the angles are
# tried. The first leaves the axes as they are, so the likelihood cannot fall.
ANGLE_FRACTIONS = (0.0, 1.0, 0.4, 0.1)


@dataclass(frozen=True)
class CovarianceType:
    name: str
    form: Form
    shared: bool = False  # one covariance serves every component
    isotropic: bool = False  # one variance serves every column

    # Whether sums of covariances of this type are of this type too.
    linear: ClassVar[bool] = True

    def shape(self, n_components: int, n_features: int) -> tuple[int, ...]:
        """The shape that users see, without a batch axis."""
        matrix = () if self.isotropic else (n_features,) * self.form.axes
        return matrix if self.shared else (n_components, *matrix)

    def expand(self, public: Array, n_features: int) -> Array:
        """From a batch in the users' shape to the stored one."""
        stored = public[:, None, ...] if self.shared else public
        if self.isotropic:
            return namespace(stored).broadcast_to(stored[..., None], (*stored.shape, n_features))
        return stored

    def squeeze(self, stored: Array) -> Array:
        """From the stored shape to a batch in the users' one."""
        public = stored[..., 0] if self.isotropic else stored
        return public[:, 0, ...] if self.shared else public

    def constrain(self, covariances: Array, weights: Array, previous: Array = None) -> Array:
        """The most likely covariances of this type, given each component's own and its weight.

        A type that must iterate begins at the `previous` ones, and only has to improve on them.
        """
        if self.shared and covariances.shape[1] == weights.shape[1]:
            covariances = self.form.average(covariances, weights)
        return self.average_columns(covariances)

    def average_components(self, values: Array) -> Array:
        """Average values (B, K, ...) over the components, if the type gives them one covariance."""
        return namespace(values).mean(values, axis=1, keepdims=True) if self.shared else values

    def average_columns(self, values: Array) -> Array:
        """Average values over the columns, if the type gives all columns one variance."""
        if not self.isotropic:
            return values
        xp = namespace(values)
        return xp.broadcast_to(xp.mean(values, axis=-1, keepdims=True), values.shape)

    def n_parameters(self, n_components: int, n_features: int) -> int:
        """Free parameters of all the covariances."""
        dense = n_features * (n_features + 1) // 2
        each = 1 if self.isotropic else dense if self.form is DENSE else n_features
        return each * (1 if self.shared else n_components)

    def fewest_rows(self, n_features: int) -> int:
        """The rows that one component needs for its parameters to be determined."""
        return 1 if self.shared else n_features + 1 if self.form is DENSE else 2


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
        for _ in range(_FIRST_ROUNDS if previous is None else INNER_ROUNDS):
            common = form.average(covariances, weights / positive(sizes))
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
        lengths = abs(lengths)  # rounding can make the smallest negative, if scales differ widely
        # The diagonal types read only the trace of `previous`, which no rotation changes.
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
        for _ in range(_FIRST_ROTATIONS if previous is None else INNER_ROTATIONS):
            rotation = self._best_rotation(rotated, weights)
            axes, rotated = axes @ rotation, transposed(rotation) @ rotated @ rotation
        return from_spectrum(self.along_axes.constrain(DENSE.diagonal(rotated), weights), axes)

    def _best_rotation(self, rotated: Array, weights: Array) -> Array:
        """A rotation (B, 1, D, D) after which the covariances are nearer to diagonal ones."""
        place, own = Place.of(weights), DENSE.diagonal(rotated)
        xp, precisions = place.xp, weights[..., None] / self.along_axes.constrain(own, weights)
        contrast = precisions[..., :, None] - precisions[..., None, :]  # (B, K, D, D)
        slope = xp.sum(contrast * rotated, axis=1, keepdims=True)
        gaps = own[..., None, :] - own[..., :, None]
        curvature = xp.sum(contrast * gaps, axis=1, keepdims=True)
        angles = xp.atan2(2 * slope, abs(curvature)) / 2
        halves = xp.where(xp.isfinite(angles), angles, 0.0) / 2
        halves = halves * place.put(ANGLE_FRACTIONS, place.wide)[:, None, None]  # (B, parts, D, D)
        # The Cayley transform makes exact rotations of the antisymmetric angles.
        rotations = xp.linalg.solve(identity(halves) - halves, identity(halves) + halves)
        each = rotations[:, :, None, ...]
        after = xp.sum((rotated[:, None, ...] @ each) * each, axis=-2)  # the rotated diagonals
        return gather(rotations, xp.argmin(self._loss(after, weights), axis=1, keepdims=True))

    def _loss(self, variances: Array, weights: Array) -> Array:
        """A loss that falls as the likelihood rises, for variances (B, parts, K, D)."""
        xp = namespace(weights)
        logs = xp.mean(xp.log(positive(variances)), axis=-1)
        losses = xp.exp(logs) if self.along_axes is _EVI else logs
        return xp.sum(weights[:, None, :] * losses, axis=-1)

    def n_parameters(self, n_components: int, n_features: int) -> int:
        angles = n_features * (n_features - 1) // 2
        return self.along_axes.n_parameters(n_components, n_features) + angles


_EVI, _VEI = EqualVolume("EVI", DIAGONAL), Proportional("VEI", DIAGONAL)
_CONSTRAINED = (
    _EVI,
    EqualVolume("EVV", DENSE),
    _VEI,
    Proportional("VEE", DENSE),
    Rotated("EEV", DENSE, along_axes=CovarianceType("EEI", DIAGONAL, shared=True)),
    Rotated("VEV", DENSE, along_axes=_VEI),
    Aligned("EVE", DENSE, along_axes=_EVI),
    Aligned("VVE", DENSE, along_axes=CovarianceType("VVI", DIAGONAL)),
)
# The plain types, by their names in mclust.
_PLAIN = {
    "VVV": CovarianceType("full", DENSE),
    "EEE": CovarianceType("tied", DENSE, shared=True),
    "VVI": CovarianceType("diag", DIAGONAL),
    "VII": CovarianceType("spherical", DIAGONAL, isotropic=True),
    "EEI": CovarianceType("tied_diag", DIAGONAL, shared=True),
    "EII": CovarianceType("tied_spherical", DIAGONAL, shared=True, isotropic=True),
}
_OF_ONE_COLUMN = {"E": _PLAIN["EEE"], "V": _PLAIN["VVV"]}
LOW_RANK = CovarianceType("low_rank", DIAGONAL)  # the diagonal part; its family adds the loadings

PLAIN_TYPES = tuple(kind.name for kind in _PLAIN.values())
MCLUST_TYPES = (
    "EII", "VII", "EEI", "VEI", "EVI", "VVI", "EEE", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV"
)  # fmt: skip

COVARIANCE_TYPES = {
    kind.name: kind
    for kind in (
        *_PLAIN.values(),
        LOW_RANK,
        *[replace(kind, name=alias) for alias, kind in (_PLAIN | _OF_ONE_COLUMN).items()],
        *_CONSTRAINED,
    )
}


def covariance_type_named(name: str) -> CovarianceType:
    check_choice("covariance_type", name, COVARIANCE_TYPES)
    return COVARIANCE_TYPES[name]


def check_columns(name: str, n_features: int) -> None:
    if name in _OF_ONE_COLUMN and n_features > 1:
        raise ValueError(
            f"covariance_type={name!r} is for one column, but there are {n_features}. "
            f"Use {name * 3!r}, which is {_OF_ONE_COLUMN[name].name!r}."
        )


def unconstrained(kind: CovarianceType) -> CovarianceType:
    """The type of a marginal or a conditional. Only the plain constraints survive those."""
    if type(kind) is CovarianceType:
        return kind
    return COVARIANCE_TYPES["full" if kind.form is DENSE else "diag"]
