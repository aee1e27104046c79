"""The public `Mixture`: parameters alone. What follows from them is in its base classes."""

from typing import Any, Self

from .._arrays.linalg import log_softmax
from .._arrays.place import HOST, Array, Place, detached, dtype_of, widened
from .._arrays.validation import as_array, working_dtype
from .._core.checks import check_finite, check_shapes, check_weights, checked_factors
from .._core.covariance import LOW_RANK, CovarianceType, covariance_type_named
from .._core.parameters import Parameters
from .._core.redundancy import Redundancy
from .distribution import Distribution
from .scoring import Scoring
from .segments import Segments, Statistics

__all__ = ["Mixture", "Statistics"]


class Mixture(Scoring, Segments, Distribution):
    """A Gaussian mixture, or a batch of them along a leading axis. Treat it as immutable.

    Parameters
    ----------
    weights : array (K,)
    means : array (K, D)
        All three are kept in the array type, on the device and in the dtype of the means.
    covariances : array
        In scikit-learn's shape for the type. On torch, gradients reach each of the three.
    covariance_type : str
        As for `GaussianMixture`. A low-rank or Student mixture, or one with a background, comes
        from an estimator's `mixture_`.

    Examples
    --------
    >>> import gmm_accel as ga
    >>> pair = ga.Mixture([0.5, 0.5], [[-1.0], [1.0]], [1.0, 1.0], "spherical")
    >>> pair.responsibilities([[0.0]])
    array([[0.5, 0.5]])
    """

    def __init__(
        self, weights: Any, means: Any, covariances: Any, covariance_type: str = "full"
    ) -> None:
        precise = "16" not in dtype_of(weights := as_array(weights, "weights"))
        kind, stored, batched = _as_stored(covariance_type, weights, means, covariances, "weights")
        check_weights(stored.weights, "weights", 1e-4 if precise else 1e-2)
        check_finite(detached(stored.means), "means")
        with Place.of(stored.means).active():
            factors = checked_factors(kind.form, widened(stored.covariances), "covariances")
        if getattr(stored.covariances, "requires_grad", False):
            factors = None  # each use needs its own graph, and an optimiser's latest values
        self._kind, self._stored, self._batched = kind, stored.replace(factors=factors), batched

    @classmethod
    def from_logits(
        cls, logits: Any, means: Any, covariances: Any, covariance_type: str = "full"
    ) -> "Mixture":
        """A mixture from a network's outputs. Only shapes are checked, so it compiles.

        Parameters
        ----------
        logits : array (K,) or (B, K)
            The weights are their softmax. Gradients stay finite however far apart they lie.
        means, covariances, covariance_type
            As for `Mixture`. Diagonal types take variances, not deviations.

        Returns
        -------
        Mixture

        Examples
        --------
        >>> import gmm_accel as ga
        >>> ga.Mixture.from_logits([2.0, 2.0], [[-1.0], [1.0]], [1.0, 1.0], "spherical").weights
        array([0.5, 0.5])
        """
        kind, stored, batched = _as_stored(covariance_type, logits, means, covariances, "logits")
        place = Place.of(stored.means)
        with place.active():
            logs = log_softmax(stored.weights)
            stored = stored.replace(weights=place.xp.exp(logs))
        return object.__new__(cls)._holding(kind, stored, batched, logs)

    @staticmethod
    def _trusted(
        kind: CovarianceType, stored: Parameters, *, batched: bool, logs: Array = None,
        redundancy: Redundancy | None = None,
    ) -> "Mixture":  # fmt: skip
        mixture = object.__new__(Mixture)._holding(kind, stored, batched, logs)
        mixture._redundancy = redundancy
        return mixture

    def _holding(
        self, kind: CovarianceType, stored: Parameters, batched: bool, logs: Array
    ) -> Self:
        self._kind, self._stored, self._batched = kind, stored, batched
        self._exact_log_weights = logs
        return self


def _as_stored(
    covariance_type: str, weights: Any, means: Any, covariances: Any, weights_name: str
) -> tuple[CovarianceType, Parameters, bool]:
    """The type, the parts as a batch in one place and dtype, and whether they were one already."""
    if (kind := covariance_type_named(covariance_type)) is LOW_RANK:
        raise ValueError(
            "A low-rank Mixture comes from an estimator's mixture_. To make one by hand, "
            "assign its weights_, means_, loadings_ and residual_variances_."
        )
    names = weights_name, "means", "covariances"
    parts = [as_array(*named) for named in zip((weights, means, covariances), names, strict=True)]
    places = [Place.of(parts[index]) for index in (1, 2, 0)]  # the means decide first
    place = next((place for place in places if place.backend != "numpy"), HOST)
    parts = [place.put(part, working_dtype(dtype_of(parts[1]), place)) for part in parts]
    check_shapes(kind, parts, names)
    batched = parts[1].ndim == 3
    weights, means, covariances = parts if batched else [part[None, ...] for part in parts]
    covariances = kind.expand(covariances, means.shape[-1])
    return kind, Parameters(weights=weights, means=means, covariances=covariances), batched
