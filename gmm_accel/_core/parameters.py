"""The parameters that every family has. A family that has more extends the record."""

import math
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any, ClassVar, Self

from .._arrays.place import Array, namespace
from .._arrays.records import Record, apply, gather, where
from .forms import Form, form_of

if TYPE_CHECKING:
    from .families.uniform import Uniform

LOG_TWO_PI = math.log(2 * math.pi)
PARTS = ("weights", "means", "covariances")  # as users name them in `fixed=`


class PerComponent(Record):
    """Arrays whose second axis is the components, or has length one if they all share it."""

    weights: Array  # (B, K)
    means: Array  # (B, K, D)
    covariances: Array = None  # (B, K or 1, D[, D])
    background: Any = None  # not one of the K components

    def of_components(self, indices: Array) -> Self:
        """The record with the components that indices (B, M) name."""
        count = self.weights.shape[1]
        own = self.replace(background=None)
        own = own.map(lambda field: gather(field, indices) if field.shape[1] == count else field)
        return own.replace(background=self.background)


class Parameters(PerComponent):
    factors: Array = None  # of the precisions, shaped as the covariances
    background: "Uniform | None" = None

    # The fields that make up each of the PARTS.
    FIELDS: ClassVar[dict[str, tuple[str, ...]]] = {
        "weights": ("weights", "background"),
        "means": ("means",),
        "covariances": ("covariances", "factors"),
    }

    @property
    def form(self) -> Form:
        return form_of(self.covariances if self.factors is None else self.factors, self.means)

    @property
    def variances(self) -> Array:
        """The diagonals (B, K or 1, D) of `matrices`."""
        return self.form.diagonal(self.covariances)

    @property
    def matrices(self) -> Array:
        """The covariances (B, K or 1, D, D), however they are stored."""
        return self.form.dense(self.covariances)

    def with_directions(self, mapped: Callable[[Array], Array]) -> Self:
        """With a linear map of vectors (B, M, D) applied to any that a family adds."""
        return self

    def with_parts(self, parts: Collection[str], source: Self) -> Self:
        """The parameters with these of the PARTS taken from `source`."""
        names = [name for part in parts for name in self.FIELDS[part]]
        return self.replace(**{name: getattr(source, name) for name in names})

    def with_components(self, chosen: Array, source: Self) -> Self:
        """The parameters with the `chosen` (K,) components taken from `source`."""

        def mixed(own: Array, other: Array) -> Array:
            return where(chosen[None, :], other, own) if own.shape[1] == len(chosen) else own

        both = apply(mixed, self.replace(background=None), source.replace(background=None))
        total = namespace(both.weights).sum(both.weights, axis=1, keepdims=True)
        return both.replace(background=self.background).with_weights(both.weights / total)

    def with_weights(self, weights: Array) -> Self:
        """The parameters with weights that sum to one, scaled to leave any background its own."""
        if self.background:
            weights = weights * (1 - self.background.weight[:, None])
        return self.replace(weights=weights)

    def with_total_weight(self, total: Array) -> Self:
        """The parameters with all weights, a background's too, scaled to sum to `total` (B,)."""
        uniform, present = self.background, namespace(total).sum(self.weights, axis=1)
        scale = total / (present + uniform.weight if uniform else present)
        uniform = uniform and uniform.replace(weight=scale * uniform.weight)
        return self.replace(weights=scale[:, None] * self.weights, background=uniform)


def log_weights(weights: Array) -> Array:
    """Logarithms whose gradient is finite where a weight is zero."""
    xp = namespace(weights)
    return xp.where(weights > 0, xp.log(xp.where(weights > 0, weights, 1.0)), -math.inf)


def overall_moments(weights: Array, means: Array, covariances: Array) -> tuple[Array, Array]:
    """The mean (B, D) and covariance (B, D[, D]) of the whole mixture."""
    xp, form = namespace(means), form_of(covariances, means)
    mean = xp.sum(weights[..., None] * means, axis=1)
    offsets = means - mean[:, None, :]
    within = covariances if covariances.shape[1] == 1 else form.average(covariances, weights)
    return mean, (within + form.summed_outer(weights[..., None] * offsets, offsets))[:, 0, ...]
