"""mclust's EVE and VVE: all components have the same axes, which have no closed form.

Browne and McNicholas (2014) alternate between the lengths and a step that turns the axes. Their
step is bounded by the largest variance, and crawls when columns have different units. Here every
pair of axes turns at once by the angle that would be best for it alone, as in Jacobi's method.
"""

from dataclasses import dataclass

from ..._arrays.linalg import at_least, eigh, from_spectrum, identity, transposed
from ..._arrays.place import Array, Place, namespace
from ..._arrays.records import gather
from ..covariance import CovarianceType
from ..forms import DENSE, DIAGONAL
from .equal_volume import EVI

# EM's next step turns on from where this one ends. A start has further to go, from the pooled axes.
_TURNS, _FIRST_TURNS = 1, 10
# Pairs that turn together may overshoot, so these parts of the step are tried. None cannot lose.
_PARTS = (0.0, 1.0, 0.4, 0.1)


@dataclass(frozen=True, kw_only=True)
class Aligned(CovarianceType):
    """A diagonal type, along axes that the components share."""

    along_axes: CovarianceType
    linear = False

    def constrain(self, covariances: Array, shares: Array, previous: Array = None) -> Array:
        _, axes = eigh(DENSE.average(covariances if previous is None else previous, shares))
        turned = transposed(axes) @ covariances @ axes
        for _ in range(_FIRST_TURNS if previous is None else _TURNS):
            turn = self._best_turn(turned, shares)
            axes, turned = axes @ turn, transposed(turn) @ turned @ turn
        return from_spectrum(self.along_axes.constrain(DENSE.diagonal(turned), shares), axes)

    def _best_turn(self, turned: Array, shares: Array) -> Array:
        """A rotation (B, 1, D, D) after which the covariances are nearer to diagonal ones."""
        place, own = Place.of(shares), DENSE.diagonal(turned)
        xp, pulls = place.xp, shares[..., None] / self.along_axes.constrain(own, shares)
        contrast = pulls[..., :, None] - pulls[..., None, :]  # (B, K, D, D)
        slope = xp.sum(contrast * turned, axis=1, keepdims=True)
        bend = xp.sum(contrast * (own[..., None, :] - own[..., :, None]), axis=1, keepdims=True)
        angles = xp.atan2(2 * slope, abs(bend)) / 2
        halves = xp.where(xp.isfinite(angles), angles, 0.0) / 2
        halves = halves * place.put(_PARTS, place.wide)[:, None, None]  # (B, parts, D, D)
        turns = xp.linalg.solve(identity(halves) - halves, identity(halves) + halves)  # Cayley's
        after = xp.sum(
            (turned[:, None, ...] @ turns[:, :, None, ...]) * turns[:, :, None, ...], axis=-2
        )
        return gather(turns, xp.argmin(self._loss(after, shares), axis=1, keepdims=True))

    def _loss(self, variances: Array, shares: Array) -> Array:
        """What falls as the likelihood rises, for variances (B, parts, K, D) along the axes."""
        xp = namespace(shares)
        logs = xp.mean(xp.log(at_least(variances, 1e-300)), axis=-1)
        return xp.sum(
            shares[:, None, :] * (xp.exp(logs) if self.along_axes is EVI else logs), axis=-1
        )

    def n_parameters(self, n_components: int, n_features: int) -> int:
        angles = n_features * (n_features - 1) // 2
        return self.along_axes.n_parameters(n_components, n_features) + angles


TYPES = (
    Aligned("EVE", DENSE, along_axes=EVI),
    Aligned("VVE", DENSE, along_axes=CovarianceType("VVI", DIAGONAL)),
)
