"""The public `Mixture`: parameters alone. What follows from them is in its base classes."""

import math
import os
from collections.abc import Callable
from typing import Any, Self, TypeAlias

from .._arrays import records
from .._arrays.linalg import log_softmax
from .._arrays.place import HOST, Array, Place, detached, dtype_of, is_transformed, widened
from .._arrays.validation import as_array, check_shape, working_dtype
from .._data.sources import ArraySource
from .._model.covariance import LOW_RANK, CovarianceType, covariance_type_named
from .._model.families.low_rank import LowRankParameters
from .._model.forms import DENSE
from .._model.parameters import (
    Parameters,
    check_finite,
    check_shapes,
    check_weights,
    checked_factors,
)
from .distribution import Distribution
from .functionals import Functionals
from .saving import save_mixture
from .segments import Segments, Statistics

__all__ = ["Mixture", "Statistics", "density_of", "mixture_of"]

# From rows and a mixture, it gives the next mixture and this one's mean log-likelihood.
EMStep: TypeAlias = Callable[[ArraySource, "Mixture"], tuple["Mixture", Array]]


class Mixture(Functionals, Segments, Distribution):
    """A Gaussian mixture, or a batch of them along leading axes. Treat it as immutable.

    Parameters
    ----------
    weights : array (K,)
    means : array (K, D)
        All three are kept in the array type, on the device and in the dtype of the means.
    covariances : array
        In scikit-learn's shape for the type. On torch, gradients reach each of the three.
    covariance_type : str
        As for `GaussianMixture`. A Student mixture, or one with a background, comes from an
        estimator's `mixture_`.
    loadings : array (K, D, rank), optional
        For "low_rank", whose `covariances` are then the residual variances (K, D).

    Examples
    --------
    >>> import gmm_accel as ga
    >>> pair = ga.Mixture([0.5, 0.5], [[-1.0], [1.0]], [1.0, 1.0], "spherical")
    >>> pair.responsibilities([[0.0]])
    array([[0.5, 0.5]])
    """

    def __init__(
        self, weights: Any, means: Any, covariances: Any, covariance_type: str = "full", *,
        loadings: Any = None,
    ) -> None:  # fmt: skip
        precise = "16" not in dtype_of(weights := as_array(weights, "weights"))
        given = {"weights": weights, "means": means, "covariances": covariances}
        kind, stored, shape = _as_stored(covariance_type, given, loadings)
        self._holding(kind, stored, shape)
        if is_transformed(*records.arrays(stored)):
            return
        check_weights(stored.weights, "weights", 1e-4 if precise else 1e-2)
        check_finite(detached(stored.means), "means")
        if isinstance(stored, LowRankParameters):
            check_finite(detached(stored.loadings), "loadings")
        with Place.of(stored.means).active():
            factors = checked_factors(kind.form, widened(stored.covariances), "covariances")
        # With gradients, each use needs its own graph, and an optimiser's latest values.
        if not getattr(stored.covariances, "requires_grad", False):
            self._stored = stored.replace(factors=factors)

    @classmethod
    def from_logits(
        cls, logits: Any, means: Any, covariances: Any = None, covariance_type: str = "full", *,
        scale_tril: Any = None, loadings: Any = None,
    ) -> "Mixture":  # fmt: skip
        """A mixture from a network's outputs. Only shapes are checked, so it compiles.

        Parameters
        ----------
        logits : array (..., K)
            The weights are their softmax. Gradients stay finite however far apart they lie.
        means, covariances, covariance_type, loadings
            As for `Mixture`, after the same leading axes. Diagonal types take variances, not
            deviations.
        scale_tril : array (..., K, D, D), or for "tied" (..., D, D)
            In the place of `covariances`: their lower Cholesky factors, with positive diagonals.
            Nothing above a diagonal is read.

        Returns
        -------
        Mixture

        Examples
        --------
        >>> import gmm_accel as ga
        >>> ga.Mixture.from_logits([2.0, 2.0], [[-1.0], [1.0]], [1.0, 1.0], "spherical").weights
        array([0.5, 0.5])
        """
        if (covariances is None) == (scale_tril is None):
            raise TypeError("from_logits takes either covariances or scale_tril.")
        given, roots = {"logits": logits, "means": means}, None
        given |= {"covariances": covariances} if scale_tril is None else {"scale_tril": scale_tril}
        kind, stored, shape = _as_stored(covariance_type, given, loadings)
        if scale_tril is not None:
            stored, roots = stored.replace(covariances=None), stored.covariances
        place = Place.of(stored.means)
        with place.active():
            logs = log_softmax(stored.weights)
            stored = stored.replace(weights=place.xp.exp(logs))
        return object.__new__(cls)._holding(kind, stored, shape, logs, roots)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it to one safetensors file, which `gmm_accel.load` opens anywhere.

        Parameters
        ----------
        path : path
            If the write fails, an earlier file there stays whole.
        """
        save_mixture(self, path)

    @staticmethod
    def _trusted(
        kind: CovarianceType, stored: Parameters, *, batch_shape: tuple[int, ...],
        logs: Array = None, roots: Array = None,
    ) -> "Mixture":  # fmt: skip
        return object.__new__(Mixture)._holding(kind, stored, batch_shape, logs, roots)

    def __setstate__(self, state: dict[str, Any]) -> None:
        from .redundant import restore  # which extends this class

        super().__setstate__(restore(self, state))

    def _stepped(self, source: ArraySource, step: EMStep) -> tuple["Mixture", Array]:
        return step(source, self)

    def _holding(
        self, kind: CovarianceType, stored: Parameters, batch_shape: tuple[int, ...],
        logs: Array = None, roots: Array = None,
    ) -> Self:  # fmt: skip
        self._kind, self._stored, self._batch_shape = kind, stored, batch_shape
        self._exact_log_weights, self._roots = logs, roots
        return self


def _as_stored(
    covariance_type: str, given: dict[str, Any], loadings: Any
) -> tuple[CovarianceType, Parameters, tuple[int, ...]]:
    """The type, the three parts as a flat batch in one place and dtype, and the batch's shape."""
    kind = covariance_type_named(covariance_type)
    if (kind is LOW_RANK) != (loadings is not None):
        raise ValueError(
            'A low-rank Mixture takes covariance_type="low_rank", loadings=, and its residual '
            "variances as the covariances. No other type takes loadings."
        )
    if "scale_tril" in given and kind.form is not DENSE:
        raise ValueError(f"scale_tril is for dense types. Give {kind.name!r} its variances.")
    given = given if loadings is None else given | {"loadings": loadings}
    parts = [as_array(value, name) for name, value in given.items()]
    places = [Place.of(part) for part in (*parts[1:], parts[0])]  # the means decide first
    place = next((place for place in places if place.backend != "numpy"), HOST)
    parts = [place.put(part, working_dtype(dtype_of(parts[1]), place)) for part in parts]
    check_shapes(kind, parts[:3], list(given), ndim=(max(2, parts[1].ndim),))
    if loadings is not None:
        check_shape(parts[3], (*parts[1].shape, *parts[3].shape[-1:]), "loadings")
    shape = tuple(parts[1].shape[:-2])
    if len(shape) != 1:
        with place.current():
            parts = [place.xp.reshape(a, (math.prod(shape), *a.shape[len(shape) :])) for a in parts]
    weights, means, covariances = parts[0], parts[1], kind.expand(parts[2], parts[1].shape[-1])
    stored = Parameters(weights=weights, means=means, covariances=covariances)
    if loadings is not None:
        stored = LowRankParameters.extending(stored, loadings=parts[3])
    return kind, stored, shape


from .redundant import density_of, mixture_of  # noqa: E402
