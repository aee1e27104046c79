"""The public `Mixture`. It holds a `Density`, and its methods call this package's functions."""

import os
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from .._arrays.backends import choose_destination
from .._arrays.place import Array, backend_of, to_numpy
from .._arrays.random import RandomState
from .._arrays.validation import working_dtype
from .._model.components import Wanted
from .._model.density import Density, from_logits, from_weights
from . import distribution, errors, integration, modes, quantiles, saving, scoring, segments
from .segments import Statistics

__all__ = ["Mixture", "Statistics", "density_of", "mixture_of"]


class Mixture:
    """A Gaussian mixture, or a batch of them along leading axes. Treat it as immutable.

    Parameters
    ----------
    weights : array (K,)
    means : array (K, D)
        All three are kept in the array type, on the device and in the dtype of the means.
    covariances : array
        In scikit-learn's shape for the type. On torch, gradients reach each of the three.
    covariance_type : str, default "full"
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
        self._density = from_weights(weights, means, covariances, covariance_type, loadings)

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
        scale_tril : array (..., K, D, D), or for "tied" (..., D, D), optional
            In the place of `covariances`: their lower Cholesky factors, with positive diagonals.
            Nothing above a diagonal is read.

        Returns
        -------
        `Mixture`

        Examples
        --------
        >>> import gmm_accel as ga
        >>> ga.Mixture.from_logits([2.0, 2.0], [[-1.0], [1.0]], [1.0, 1.0], "spherical").weights
        array([0.5, 0.5])
        """
        density = from_logits(logits, means, covariances, covariance_type, scale_tril, loadings)
        return mixture_of(density, cls)

    # Its parameters.

    @property
    def covariance_type(self) -> str:
        """The name that it was given or fitted with."""
        return self._density.kind.name

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes of a batch, and () for one mixture."""
        return self._density.batch_shape

    @property
    def n_components(self) -> int:
        """K, without any background."""
        return self._density.n_components

    @property
    def n_features(self) -> int:
        """D, the number of columns."""
        return self._density.n_features

    @property
    def weights(self) -> Array:
        """(K,). They sum to one, less the weight of any background."""
        return self._density.as_given(self._density.stored.weights)

    @property
    def means(self) -> Array:
        """(K, D)."""
        return self._density.as_given(self._density.stored.means)

    @property
    def covariances(self) -> Array:
        """In scikit-learn's shape for the type, and (K, D, D) for a low-rank one."""
        with (own := self._density).place.active():
            return own.as_given(own.family.covariances(own.with_covariances()))

    # A result for each row.

    def log_prob(self, X: Any, *, error_covariance: Any = None) -> Array:
        """The log-density of each row. On torch, gradients reach the rows and the errors too.

        Parameters
        ----------
        X : array (N, D), or for a batch also (B, N, D)
        error_covariance : number or array, optional
            The rows' measurement errors, which are added to each component's covariance. They are
            variances that broadcast to X, such as a number, (D,), (N, 1) or (N, D). With one axis
            more than X they are matrices, such as (N, D, D) or (1, D, D).

        Returns
        -------
        array (N,), or for a batch (B, N)

        Examples
        --------
        >>> import gmm_accel as ga
        >>> one = ga.Mixture([1.0], [[0.0]], [1.0], "spherical")
        >>> one.log_prob([[0.0], [0.0]], error_covariance=[[0.0], [3.0]]).round(2)
        array([-0.92, -1.61])
        """
        return self._score(X, error_covariance, "log_density")

    def log_prob_each(self, X: Any) -> Array:
        """Each member's log-density of its own row, which is a density head's likelihood.

        Only shapes are checked. NaN in a row gives NaN, and so does an invalid covariance.

        Parameters
        ----------
        X : array (..., D)
            With the batch's leading axes.

        Returns
        -------
        array (...)

        Examples
        --------
        >>> import gmm_accel as ga
        >>> means = [[[0.0]], [[5.0]]]
        >>> batch = ga.Mixture.from_logits([[0.0], [0.0]], means, [1.0, 1.0], "tied_spherical")
        >>> batch.log_prob_each([[0.0], [6.0]]).round(2)
        array([-0.92, -1.42])
        """
        return scoring.log_prob_each(self._density, X)

    def responsibilities(self, X: Any, *, error_covariance: Any = None) -> Array:
        """Each component's probability given each row.

        Parameters
        ----------
        X : array (N, D), or for a batch also (B, N, D)
        error_covariance : number or array, optional
            As for `log_prob`.

        Returns
        -------
        array (N, K), or for a batch (B, N, K)
            A background adds a last column.
        """
        return self._score(X, error_covariance, "responsibilities")

    def component_log_prob(self, X: Any) -> Array:
        """Each component's own log-density, without its weight. It is finite however far a row is.

        Parameters
        ----------
        X : array (N, D), or for a batch also (B, N, D)

        Returns
        -------
        array (N, K), or for a batch (B, N, K)
            A background has no column.
        """
        return scoring.component_log_prob(self._density, X)

    def mahalanobis(self, X: Any) -> Array:
        """Each row's squared distance from each mean, by that covariance or a Student's scale.

        Parameters
        ----------
        X : array (N, D), or for a batch also (B, N, D)

        Returns
        -------
        array (N, K), or for a batch (B, N, K)

        Examples
        --------
        >>> import gmm_accel as ga
        >>> ga.Mixture([0.5, 0.5], [[-1.0], [1.0]], [1.0, 4.0], "spherical").mahalanobis([[3.0]])
        array([[16.,  1.]])
        """
        return scoring.mahalanobis(self._density, X)

    def top_components(self, X: Any, k: int) -> tuple[Array, Array]:
        """Each row's most probable components, best first. Nothing N×K is held.

        Parameters
        ----------
        X : array (N, D), or for a batch also (B, N, D)
        k : int

        Returns
        -------
        indices : array (N, k), or for a batch (B, N, k)
            A background's is -1.
        responsibilities : array of the same shape
            Among all the components, so they sum to at most one.

        Examples
        --------
        >>> import gmm_accel as ga
        >>> three = ga.Mixture([0.2, 0.3, 0.5], [[0.0], [1.0], [9.0]], 1.0, "tied_spherical")
        >>> indices, probabilities = three.top_components([[0.5]], 2)
        >>> indices, probabilities.round(2)
        (array([[1, 0]]), array([[0.6, 0.4]]))
        """
        return scoring.top_components(self._density, X, k)

    def cdf(self, X: Any) -> Array:
        """The distribution function of each column's marginal. On torch it is differentiable.

        Parameters
        ----------
        X : array (N, D), or for a batch also (B, N, D)
            Infinity is allowed, and NaN gives NaN.

        Returns
        -------
        array (N, D), or for a batch (B, N, D)

        Examples
        --------
        >>> import gmm_accel as ga
        >>> ga.Mixture([0.5, 0.5], [[0.0], [9.0]], 1.0, "tied_spherical").cdf([[0.0]])
        array([[0.25]])
        """
        return quantiles.cdf(self._density, X)

    def tail_probability(
        self, X: Any, *, n: int | None = None, random_state: RandomState = 0
    ) -> Array:
        """The mixture's mass where its density is lower than at each row: a p-value for anomalies.

        A background's mass lies in its box, so here it adds no density outside that box.

        Parameters
        ----------
        X : array (N, D), or for a batch also (B, N, D)
        n : int, optional
            As for `entropy`. The draws reach tails of about 1e-30, or less far if they are few.
        random_state : None, int, Generator or RandomState, default 0
            It is fixed by default, so that a row always gets the same result.

        Returns
        -------
        array (N,), or for a batch (B, N)

        Examples
        --------
        >>> import gmm_accel as ga
        >>> ga.Mixture([1.0], [[0.0]], [1.0], "spherical").tail_probability([[1.96]]).round(3)
        array([0.05])
        """
        return integration.tail_probability(self._density, X, n, random_state)

    # Its distribution.

    def sample(self, n: int = 1, random_state: RandomState = None) -> tuple[Array, Array]:
        """Draw rows, in random order.

        Parameters
        ----------
        n : int, default 1
        random_state : int, Generator or RandomState, optional

        Returns
        -------
        rows : array (n, D)
        labels : array (n,)
            The component that each came from, or -1 for a background.
        """
        return distribution.sample(self._density, n, random_state)

    def rsample(self, n: int = 1, random_state: RandomState = None) -> Array:
        """Draw rows whose gradients in the means and the covariances are unbiased.

        The choice of a component is discrete, so no gradient reaches the weights.

        Parameters
        ----------
        n : int, default 1
        random_state : int, Generator or RandomState, optional
            On torch, None follows ``torch.manual_seed``, and compiles.

        Returns
        -------
        array (n, D), or for a batch (B, n, D)
        """
        return distribution.rsample(self._density, n, random_state)

    def mean(self) -> Array:
        """The mean of the whole mixture.

        Returns
        -------
        array (D,)
        """
        return distribution.mean(self._density)

    def covariance(self) -> Array:
        """The covariance of the whole mixture, whatever the type of its components.

        Returns
        -------
        array (D, D)
        """
        return distribution.covariance(self._density)

    def quantile(self, q: Any) -> Array:
        """The quantiles of each column's marginal, which invert `cdf`.

        Parameters
        ----------
        q : number or array (Q,)
            Levels from 0 to 1.

        Returns
        -------
        array (Q, D), or for a batch (B, Q, D)
            For a number there is no axis Q. On torch, gradients reach the parameters.

        Examples
        --------
        >>> import gmm_accel as ga
        >>> ga.Mixture([1.0], [[0.0]], [1.0], "spherical").quantile([0.025, 0.975]).round(2)
        array([[-1.96],
               [ 1.96]])
        """
        return quantiles.quantile(self._density, q)

    def mode(self) -> Array:
        """The highest point of the density, by ascent from the means and from between them.

        Returns
        -------
        array (D,)
            It has no gradient.
        """
        return modes.mode(self._density)

    def boundaries(self) -> Array:
        """The values at which the likeliest component changes, in a mixture of one column.

        Returns
        -------
        array (M,), or for a batch (B, M)
            In rising order. A wider component also wins far out on a narrower one's other side.
            In a batch, NaN follows each member's last.

        Examples
        --------
        >>> import gmm_accel as ga
        >>> ga.Mixture([0.5, 0.5], [[0.0], [3.0]], 1.0, "tied_spherical").boundaries()
        array([1.5])
        """
        return quantiles.boundaries(self._density)

    def entropy(self, *, n: int | None = None, random_state: RandomState = None) -> Array:
        """The differential entropy, in nats. It is exact for one normal, and else an unbiased mean.

        Parameters
        ----------
        n : int, optional
            The draws for each member. By default 100,000; a batch of over twenty members shares
            two million, but each gets at least 200.
        random_state : int, Generator or RandomState, optional

        Returns
        -------
        array (), or for a batch (B,)
        """
        return integration.entropy(self._density, n, random_state)

    def marginal(self, columns: Sequence[int]) -> "Mixture":
        """The mixture of some columns alone.

        Parameters
        ----------
        columns : sequence of int
            In the order wanted.

        Returns
        -------
        `Mixture`
        """
        return mixture_of(distribution.marginal(self._density, columns))

    def condition(self, columns: Sequence[int], values: Any) -> "Mixture":
        """The mixture of the other columns, given the values of some.

        Parameters
        ----------
        columns : sequence of int (C,)
        values : array (C,) or (M, C)

        Returns
        -------
        `Mixture`
            One, or a batch of M, in the array type and on the device of the values.
        """
        return mixture_of(distribution.condition(self._density, columns, values))

    def affine(self, A: Any, b: Any = None) -> "Mixture":
        """The mixture of ``A @ x + b``. On torch, gradients reach both.

        Parameters
        ----------
        A : array (M, D)
            Its rows must be linearly independent, so that the result has a density.
        b : array (M,), optional

        Returns
        -------
        `Mixture`
            Of the type "tied" if the covariances are shared, and else "full".

        Examples
        --------
        >>> import gmm_accel as ga
        >>> ga.Mixture([1.0], [[1.0, 2.0]], [1.0], "spherical").affine([[1, 1]], [10]).means
        array([[13.]])
        """
        return mixture_of(distribution.affine(self._density, A, b))

    # A result for a set of rows, or for each segment of one.

    def statistics(self, X: Any, *, lengths: Any = None, sample_weight: Any = None) -> Statistics:
        """The Baum-Welch statistics of the rows, or of each segment of them, around the means.

        Parameters
        ----------
        X : array (N, D), or for a batch also (B, N, D)
        lengths : integers (R,), optional
            Cuts the rows into segments, such as utterances. They sum to N, and any may be zero.
        sample_weight : array (N,) or (B, N), optional

        Returns
        -------
        `Statistics`
            `counts`, `first` and `second`. A background's share of a row is in none of them.

        Examples
        --------
        >>> import gmm_accel as ga
        >>> one = ga.Mixture([1.0], [[1.0]], [1.0], "spherical")
        >>> one.statistics([[2.0], [3.0], [0.0]], lengths=[2, 1]).first.ravel()
        array([ 3., -1.])
        """
        return segments.statistics(self._density, X, lengths, sample_weight)

    def adapt(
        self,
        X: Any,
        *,
        relevance: float = 16.0,
        parts: Collection[str] = ("means",),
        lengths: Any = None,
    ) -> "Mixture":
        """The mixture moved towards some rows, by MAP adaptation (Reynolds et al., 2000).

        Parameters
        ----------
        X, lengths
            As for `statistics`.
        relevance : float, default 16.0
            A component that owns this many rows moves halfway.
        parts : any of "weights", "means" and "covariances", default ("means",)
            Tied and spherical covariances stay so; mclust's further types lose their constraint.

        Returns
        -------
        `Mixture`
            With `lengths`, a batch of one for each segment. It follows the rows' type and device.

        Examples
        --------
        >>> import gmm_accel as ga
        >>> ga.Mixture([1.0], [[0.0]], [1.0], "spherical").adapt([[4.0]] * 16).means
        array([[2.]])
        """
        return mixture_of(segments.adapt(self._density, X, relevance, parts, lengths))

    def fisher_vectors(self, X: Any, *, lengths: Any = None, improved: bool = True) -> Array:
        """A vector of fixed length for a set of rows, as scikit-image's `fisher_vector` gives.

        Parameters
        ----------
        X, lengths
            As for `statistics`. The mixture must be of a diagonal type.
        improved : bool, default True
            Take signed square roots, and scale to unit length.

        Returns
        -------
        array (K + 2 K D,), or with `lengths` (R, K + 2 K D)
        """
        return segments.fisher_vectors(self._density, X, lengths, improved)

    # Moving, indexing and storing it.

    def to(self, backend: Any = None, device: Any = None, dtype: Any = None) -> "Mixture":
        """The same mixture somewhere else, or in another dtype. On torch, gradients flow back.

        As in torch, the first argument may also be a device, a dtype, or an array from which
        to take both. torch's own devices and dtypes then give tensors.

        Parameters
        ----------
        backend : "numpy", "cupy" or "torch", optional
        device : optional
        dtype : float32 or float64, optional

        Returns
        -------
        `Mixture`

        Examples
        --------
        >>> import gmm_accel as ga
        >>> ga.Mixture([1.0], [[0.0]], [1.0], "spherical").to("float32").means.dtype
        dtype('float32')
        """
        place, wanted = choose_destination(backend, device, dtype, self._density.place)
        dtype = working_dtype(wanted or self._density.dtype, place)
        return mixture_of(self._density.map(lambda part: place.put(part, dtype)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it to one safetensors file, which `gmm_accel.load` opens anywhere.

        Parameters
        ----------
        path : path
            If the write fails, an earlier file there stays whole.
        """
        saving.save(self._density, path)

    def _score(self, X: Any, error_covariance: Any, wanted: Wanted) -> Array:
        if error_covariance is None:
            return scoring.score(self._density, X, wanted)
        return errors.score_noisy(self._density, X, error_covariance, wanted)

    def __len__(self) -> int:
        if not self.batch_shape:
            raise TypeError("This is one mixture, not a batch of them.")
        return self.batch_shape[0]

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: Any) -> "Mixture":
        """Any index of NumPy's, with masks and lists of members from any backend."""
        len(self)  # it raises for one mixture
        parts = index if isinstance(index, tuple) else (index,)
        index = tuple(to_numpy(part) if backend_of(part) else part for part in parts)
        return mixture_of(self._density.members(np.asarray(self._density.indices[index])))

    def __repr__(self) -> str:
        return self._density.describe()

    def __getstate__(self) -> dict[str, Any]:
        return saving.state_of(self._density)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._density = saving.from_state(state)


def density_of(mixture: Mixture) -> Density:
    """What a mixture holds. The rest of the package works with that."""
    return mixture._density


def mixture_of(density: Density, cls: type[Mixture] = Mixture) -> Mixture:
    mixture = object.__new__(cls)
    mixture._density = density
    return mixture
