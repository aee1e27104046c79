"""mclust's EVI and EVV: each component has its own shape, and all have one volume.

The updates of this file and its two neighbours are those of Celeux and Govaert (1995).
"""

from ..._arrays.place import Array, namespace
from ..covariance import CovarianceType
from ..forms import DENSE, DIAGONAL, Form


def volumes(form: Form, covariances: Array) -> Array:
    """The D-th roots (B, K) of the determinants, and NaN for a singular covariance."""
    xp, (lower, singular) = namespace(covariances), form.cholesky(covariances)
    logs = 2 * form.log_determinant(lower) / covariances.shape[-1]
    return xp.where(singular, xp.nan, xp.exp(logs))


class EqualVolume(CovarianceType):
    linear = False

    def constrain(self, covariances: Array, shares: Array, previous: Array = None) -> Array:
        own = volumes(self.form, covariances)
        common = namespace(own).sum(shares * own, axis=1, keepdims=True)
        return covariances * self.form.broadcast(common / own)

    def n_parameters(self, n_components: int, n_features: int) -> int:
        return super().n_parameters(n_components, n_features) - (n_components - 1)


EVI, EVV = TYPES = EqualVolume("EVI", DIAGONAL), EqualVolume("EVV", DENSE)
