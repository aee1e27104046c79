"""mclust's VEI, VEE, EEV and VEV: the components' axes all have the same proportions."""

from dataclasses import dataclass

from ..._arrays.linalg import at_least, eigh, from_spectrum
from ..._arrays.place import Array, namespace
from ..covariance import CovarianceType
from ..forms import DENSE, DIAGONAL

# Each round improves on the last, and EM's next step goes on from there, so a few are enough.
_ROUNDS, _FIRST_ROUNDS = 2, 20


class Proportional(CovarianceType):
    """Multiples of one matrix. That and the multipliers are each best given the other."""

    linear = False

    def constrain(self, covariances: Array, shares: Array, previous: Array = None) -> Array:
        xp, form = namespace(shares), self.form
        sizes = xp.mean(form.diagonal(covariances if previous is None else previous), axis=-1)
        for _ in range(_FIRST_ROUNDS if previous is None else _ROUNDS):
            common = form.average(covariances, shares / at_least(sizes, 1e-300))
            precision = form.precisions(form.factorise(common)[0])
            sizes = form.total(precision * covariances) / covariances.shape[-1]
        return form.broadcast(sizes) * common

    def n_parameters(self, n_components: int, n_features: int) -> int:
        return super().n_parameters(1, n_features) + n_components - 1

    def fewest_rows(self, n_features: int) -> int:
        return 2


@dataclass(frozen=True, kw_only=True)
class Rotated(CovarianceType):
    """A diagonal type, along each component's own axes in the order of their lengths."""

    along_axes: CovarianceType
    linear = False

    def constrain(self, covariances: Array, shares: Array, previous: Array = None) -> Array:
        lengths, axes = eigh(covariances)
        lengths = abs(lengths)  # with columns in very unlike units, the shortest is only rounding
        # Of previous variances, the diagonal types read only the sums, which no rotation changes.
        before = None if previous is None else DENSE.diagonal(previous)
        return from_spectrum(self.along_axes.constrain(lengths, shares, before), axes)

    def n_parameters(self, n_components: int, n_features: int) -> int:
        angles = n_components * n_features * (n_features - 1) // 2
        return self.along_axes.n_parameters(n_components, n_features) + angles


_VEI = Proportional("VEI", DIAGONAL)
TYPES = (
    _VEI,
    Proportional("VEE", DENSE),
    Rotated("EEV", DENSE, along_axes=CovarianceType("EEI", DIAGONAL, shared=True)),
    Rotated("VEV", DENSE, along_axes=_VEI),
)
