"""The means and covariances that a mixture of any family implies."""

from .._arrays.place import Array, namespace
from .covariance import CovarianceType
from .families.student import variance_ratios
from .forms import DENSE, form_of
from .parameters import Parameters, overall_moments


def component_covariances(kind: CovarianceType, parameters: Parameters) -> Array:
    """A batch in the users' shape. Students that share a scale still each have their own."""
    if parameters.loadings is not None:
        return parameters.matrices
    if parameters.dof is None:
        return kind.squeeze(parameters.covariances)
    each = _times_ratios(parameters.covariances, parameters)
    return each[..., 0] if kind.isotropic else each


def mixture_moments(parameters: Parameters) -> tuple[Array, Array]:
    """The mean (B, D) and the covariance (B, D, D) of the whole mixture."""
    weights, means, matrices = parameters.weights, parameters.means, parameters.matrices
    if parameters.dof is not None:
        matrices = _times_ratios(matrices, parameters)
    if uniform := parameters.background:
        xp, low, high = namespace(means), uniform.bounds[:, :1, :], uniform.bounds[:, 1:, :]
        matrices = xp.broadcast_to(matrices, (*means.shape, means.shape[-1]))
        weights = xp.concat([weights, uniform.weight[:, None]], axis=1)
        means = xp.concat([means, (low + high) / 2], axis=1)
        matrices = xp.concat([matrices, DENSE.from_diagonal((high - low) ** 2 / 12)], axis=1)
    return overall_moments(weights, means, matrices)


def _times_ratios(scales: Array, parameters: Parameters) -> Array:
    ratios = form_of(scales, parameters.means).broadcast(variance_ratios(parameters.dof))
    return namespace(scales).where(scales == 0, 0.0, scales * ratios)
